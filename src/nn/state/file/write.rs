//! Writes a file from the entries where they lie.

use std::cmp::Reverse;
use std::path::Path;

use super::overwrite::overwrite;
use super::{failed, header, within_file};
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

    /// Writes a safetensors file. Like a plain write, it follows symbolic links and refuses a
    /// write-protected file.
    ///
    /// An old file stays until the new one is whole, and its other hard links keep the old contents.
    /// Only what cannot be replaced is written in place: a pipe, a device, a mount point, or a file
    /// in a write-protected folder.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        self.with_pieces(|pieces| overwrite(path, pieces).map_err(|it| failed("write", &it)))
            .map_err(|error| within_file(error, path))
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
