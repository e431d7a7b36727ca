//! Writes a file from the entries where they lie.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use super::{failed, header};
use crate::error::{Error, Result};
use crate::nn::state::State;
use crate::tensor::check_room;

impl State {
    /// The contents of a safetensors file.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.with_pieces(|pieces| {
            let (mut bytes, len) = (Vec::new(), pieces.iter().map(|piece| piece.len()).sum());
            bytes.try_reserve_exact(len).map_err(|_| Error::out_of_memory(len))?;
            pieces.iter().for_each(|piece| bytes.extend_from_slice(piece));
            Ok(bytes)
        })
    }

    /// Writes a safetensors file. Whatever was at `path` stays there until the new file is whole.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        self.with_pieces(|pieces| replace_file(path, pieces).map_err(|it| failed("write", &it)))
            .map_err(|error| error.within(&path.display().to_string()))
    }

    /// Lends `consume` the bytes of a file, in order.
    fn with_pieces<R>(&self, consume: impl FnOnce(&[&[u8]]) -> Result<R>) -> Result<R> {
        check_room(self.names().map(header::overhead).fold(0, usize::saturating_add))?;
        let mut entries = Vec::from_iter(&self.entries);
        // With the widest types first, every tensor is aligned.
        entries.sort_by_key(|(_, entry)| Reverse(header::dtype_of(entry.kind)));
        let json = header::encode(&entries)?;
        let size = (json.len() as u64).to_le_bytes();
        let data = entries.iter().map(|(_, entry)| entry.bytes.bytes());
        consume(&Vec::from_iter([&size[..], &json].into_iter().chain(data)))
    }
}

/// Writes a file beside `path`, and renames it once it is on the disk.
fn replace_file(path: &Path, pieces: &[&[u8]]) -> io::Result<()> {
    // A link stays a link.
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let old = fs::metadata(&path).ok();
    let (Some(folder), true) = (path.parent(), old.as_ref().is_none_or(fs::Metadata::is_file))
    else {
        return Err(io::Error::other("it is not a regular file"));
    };
    // A plain temporary file would be readable by its owner alone.
    let mut new = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    if let Some(old) = old {
        new.as_file().set_permissions(old.permissions())?;
    }
    let mut buffered = BufWriter::new(new.as_file_mut());
    pieces.iter().try_for_each(|piece| buffered.write_all(piece))?;
    buffered.into_inner()?.sync_all()?;
    new.persist(&path)?;
    Ok(())
}
