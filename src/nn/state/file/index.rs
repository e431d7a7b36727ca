//! The index of a sharded checkpoint: JSON whose `weight_map` gives each tensor's file.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use super::impostors::BYTE_ORDER_MARK;
use super::{format_error, header};
use crate::error::{Error, Result};
use crate::nn::state::State;

/// Parsing may take many times as much memory.
pub(super) const MAX_SIZE: u64 = 64 << 20;

/// One file of a checkpoint, with the names of the tensors that the index gives it.
pub(super) struct Shard {
    pub path: PathBuf,
    names: BTreeSet<String>,
}

impl Shard {
    /// Refuses contents that differ from the index, as those of another checkpoint's shard may.
    pub fn check(&self, contents: &State) -> Result<()> {
        let refuse =
            |got| Err(format_error("the tensors that the index lists for this shard", got));
        if let Some(name) = self.names.iter().find(|&name| !contents.entries.contains_key(name)) {
            return refuse(format!("no {name:.200}"));
        }
        match contents.names().find(|&name| !self.names.contains(name)) {
            Some(name) => refuse(format!("{name} too")),
            None => Ok(()),
        }
    }
}

/// The shards of an index that lies in `folder`.
pub(super) fn decode(json: &[u8], folder: &Path) -> Result<Vec<Shard>> {
    if json.len() as u64 > MAX_SIZE {
        return Err(header::too_large(
            format_args!("an index of at most {MAX_SIZE} bytes"),
            "more",
        ));
    }
    header::check_room_to_parse(json)?;
    let json = json.strip_prefix(BYTE_ORDER_MARK).unwrap_or(json);
    let mut index: Value = serde_json::from_slice(json)
        .map_err(|error| not_an_index(format_args!("damaged JSON: {error}")))?;
    let Some(Value::Object(files)) = index.get_mut("weight_map").map(Value::take) else {
        return Err(not_an_index("JSON with no `weight_map`, such as a model's configuration"));
    };
    let mut shards = BTreeMap::<_, BTreeSet<_>>::new();
    for (name, file) in files {
        let Some(path) = file.as_str().map(Path::new).filter(|path| stays_inside(path)) else {
            let expected = format_args!("a file within the index's folder for {name:.200}");
            return Err(format_error(expected, format_args!("{:.200}", file.to_string())));
        };
        let parts = path.components().filter(|&part| part != Component::CurDir);
        shards.entry(folder.join(PathBuf::from_iter(parts))).or_default().insert(name);
    }
    Ok(shards.into_iter().map(|(path, names)| Shard { path, names }).collect())
}

/// Only the name counts. A shard may be a link to anywhere, as in Hugging Face's cache.
fn stays_inside(path: &Path) -> bool {
    path.file_name().is_some()
        && path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

fn not_an_index(what: impl Display) -> Error {
    format_error("safetensors or an index of shards", what)
}
