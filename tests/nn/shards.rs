//! A checkpoint in several files, which an index lists.

use std::fs;
use std::path::PathBuf;

use monokern::nn::*;
use monokern::{Cpu, ErrorKind, Result};
use tempfile::TempDir;

use crate::support::{assert_mentions, noise, trained};

const FIRST: &str = "model-00001-of-00002.safetensors";
const SECOND: &str = "model-00002-of-00002.safetensors";

/// As Hugging Face's libraries write it.
const INDEX: &str = r#"{
  "metadata": {
    "total_size": 44
  },
  "weight_map": {
    "0.bias": "model-00002-of-00002.safetensors",
    "0.weight": "model-00001-of-00002.safetensors",
    "1.weight": "model-00002-of-00002.safetensors"
  }
}
"#;

fn net() -> Sequential<f32> {
    Sequential::new().then(Linear::new(4, 2)).then(PRelu::new(1))
}

struct Checkpoint {
    root: TempDir,
    state: State,
}

impl Checkpoint {
    fn new() -> Result<Self> {
        let state = trained(net(), &noise(&[1, 4], 0)).state()?;
        let checkpoint = Self { root: tempfile::tempdir().unwrap(), state };
        fs::create_dir(checkpoint.at("")).unwrap();
        checkpoint.write(FIRST, &["0.weight"])?;
        checkpoint.write(SECOND, &["0.bias", "1.weight"])?;
        Ok(checkpoint)
    }

    fn at(&self, name: &str) -> PathBuf {
        self.root.path().join("snapshot").join(name)
    }

    fn write(&self, file: &str, names: &[&str]) -> Result<()> {
        self.state
            .renamed(|name| names.contains(&name).then(|| name.to_owned()))?
            .write(self.at(file))
    }

    /// Loads it by `index`, and checks that the module then has all of it, or none.
    fn load(&self, index: impl AsRef<[u8]>) -> Result<()> {
        let (path, mut net) = (self.at("model.safetensors.index.json"), net());
        fs::write(&path, index).unwrap();
        net.initialize(&Cpu, 1)?;
        let (before, outcome) = (net.state()?, net.load(&Cpu, path));
        let expected = if outcome.is_ok() { &self.state } else { &before };
        assert!(net.state()?.to_bytes()? == expected.to_bytes()?);
        outcome
    }

    #[track_caller]
    fn assert_refused(&self, index: impl AsRef<[u8]>, kind: ErrorKind, words: &[&str]) {
        let outcome = self.load(index);
        assert_eq!(outcome.as_ref().map_err(|error| error.kind()), Err(kind), "{outcome:?}");
        assert_mentions(outcome, words);
    }
}

#[test]
fn an_index_loads_however_it_was_saved() -> Result<()> {
    let checkpoint = Checkpoint::new()?;
    checkpoint.load(INDEX)?;
    checkpoint.load(INDEX.replace([' ', '\n'], ""))?;
    checkpoint.load(format!("\u{feff}\r\n{}", INDEX.replace('\n', "\r\n")))?;
    checkpoint.load(INDEX.replacen(SECOND, &format!("./{SECOND}"), 1))?;
    fs::create_dir(checkpoint.at("pärts")).unwrap();
    fs::rename(checkpoint.at(FIRST), checkpoint.at("pärts/a b")).unwrap();
    checkpoint.load(INDEX.replace(FIRST, r"p\u00e4rts/a b"))
}

#[cfg(unix)]
#[test]
fn the_links_of_hugging_faces_cache_are_followed() -> Result<()> {
    let checkpoint = Checkpoint::new()?;
    fs::write(checkpoint.at("model.safetensors.index.json"), "").unwrap();
    for (blob, name) in ["model.safetensors.index.json", FIRST, SECOND].into_iter().enumerate() {
        let blob = format!("../{blob}");
        fs::rename(checkpoint.at(name), checkpoint.at(&blob)).unwrap();
        std::os::unix::fs::symlink(blob, checkpoint.at(name)).unwrap();
    }
    checkpoint.load(INDEX)
}

#[test]
fn a_name_that_leaves_the_folder_is_refused() -> Result<()> {
    let checkpoint = Checkpoint::new()?;
    checkpoint.write("../outside", &["0.weight"])?;
    let absolute = checkpoint.root.path().join("outside");
    let names = ["../outside", "a/../../outside", absolute.to_str().unwrap(), "", ".", ".."];
    for file in names.map(|name| format!("{name:?}")).into_iter().chain(["7".into(), "null".into()])
    {
        let index = INDEX.replace(&format!("{FIRST:?}"), &file);
        let words = ["index.json", "within the index's folder for 0.weight", &file];
        checkpoint.assert_refused(index, ErrorKind::Format, &words);
    }
    Ok(())
}

#[test]
fn a_missing_or_damaged_shard_is_named() -> Result<()> {
    let checkpoint = Checkpoint::new()?;
    let (path, whole) = (checkpoint.at(SECOND), fs::read(checkpoint.at(SECOND)).unwrap());
    for (contents, what) in [
        (&whole[..whole.len() - 1], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"PK\x03\x04\0\0\x08\x08\0\0\0\0\0\0archive/data.pkl", "pickled"),
        // This one lists itself.
        (INDEX.as_bytes(), "JSON"),
    ] {
        fs::write(&path, contents).unwrap();
        checkpoint.assert_refused(INDEX, ErrorKind::Format, &[SECOND, what]);
    }
    fs::remove_file(&path).unwrap();
    checkpoint.assert_refused(INDEX, ErrorKind::Io, &[SECOND, "cannot read"]);
    fs::create_dir(&path).unwrap();
    checkpoint.assert_refused(INDEX, ErrorKind::Io, &[SECOND, "not a regular file"]);
    Ok(())
}

#[test]
fn a_shard_that_differs_from_the_index_is_refused() -> Result<()> {
    let checkpoint = Checkpoint::new()?;
    checkpoint.write(SECOND, &["0.bias"])?;
    checkpoint.assert_refused(INDEX, ErrorKind::Format, &[SECOND, "got no 1.weight"]);
    checkpoint.write(SECOND, &["0.bias", "0.weight", "1.weight"])?;
    checkpoint.assert_refused(INDEX, ErrorKind::Format, &[SECOND, "got 0.weight too"]);
    Ok(())
}

#[test]
fn other_json_is_called_what_it_is() -> Result<()> {
    let checkpoint = Checkpoint::new()?;
    let utf_16 = format!("\u{feff}{INDEX}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (json, what) in [
        (br#"{"architectures": ["Wav2Vec2Model"]}"#.to_vec(), "no `weight_map`"),
        (br#"{"weight_map": []}"#.to_vec(), "no `weight_map`"),
        (b"{}".to_vec(), "no `weight_map`"),
        (INDEX.replace("44", "44,").into_bytes(), "line 4"),
        (br#"{"a":"#.repeat(10_000), "damaged JSON"),
        (format!("```json\n{INDEX}```").into_bytes(), "text of another kind"),
        (utf_16, "UTF-16"),
    ] {
        checkpoint.assert_refused(json, ErrorKind::Format, &["index.json", what]);
    }
    for len in 1..INDEX.trim_end().len() {
        checkpoint.assert_refused(&INDEX[..len], ErrorKind::Format, &["damaged JSON"]);
    }
    let vast = [INDEX.as_bytes(), &vec![b' '; 64 << 20]].concat();
    checkpoint.assert_refused(vast, ErrorKind::TooLarge, &["at most 67108864 bytes"]);
    Ok(())
}

#[test]
fn safetensors_is_not_taken_for_an_index() -> Result<()> {
    let checkpoint = Checkpoint::new()?;
    checkpoint.load(checkpoint.state.to_bytes()?)?;
    // The size of this header starts with a brace.
    let file = [&u64::from(b'{').to_le_bytes()[..], format!("{:123}", "{}").as_bytes()].concat();
    fs::write(checkpoint.at(FIRST), file).unwrap();
    assert_eq!(State::read(checkpoint.at(FIRST))?.names().count(), 0);
    Ok(())
}
