//! Reads a file a tensor at a time, and trusts no size before it is checked.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use super::header::{self, SIZE_BYTES};
use super::{failed, impostors, not_safetensors};
use crate::device::Contents;
use crate::error::Result;
use crate::nn::state::State;
use crate::nn::state::entry::Entry;
use crate::tensor::{HostBuffer, check_room};

/// Enough of a file to tell what kind it is.
const START_BYTES: u64 = 64;

impl State {
    /// Reads a safetensors file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let state = File::open(path).map_err(|error| failed("read", &error)).and_then(|file| {
            // A pipe has no length.
            let len = file.metadata().ok().filter(|it| it.is_file()).map(|it| it.len());
            decode(&mut BufReader::new(file), len)
        });
        state.map_err(|error| error.within(&path.display().to_string()))
    }

    /// Reads the contents of a safetensors file.
    pub fn from_bytes(mut bytes: &[u8]) -> Result<Self> {
        let len = bytes.len() as u64;
        decode(&mut bytes, Some(len))
    }
}

fn decode(file: &mut dyn Read, len: Option<u64>) -> Result<State> {
    let start = at_most(file, START_BYTES)?;
    let size = header_size(&start)?;
    let file = &mut start[SIZE_BYTES..].chain(file);
    let mut json = HostBuffer::new(size, Contents::Zeros)?;
    fill(file, json.bytes_mut(), "its header")?;
    let tensors = header::decode(json.bytes())?;

    // Damage must not be taken for a lack of memory.
    let data = tensors.last().map_or(0, |(_, info)| info.data_offsets.1);
    let expected = (SIZE_BYTES + size) as u128 + data as u128;
    if let Some(len) = len.filter(|&len| u128::from(len) != expected) {
        let fault = if u128::from(len) < expected { "truncated" } else { "overlong" };
        let what = format_args!("a file that is {fault}: it has {len} bytes, not {expected}");
        return Err(not_safetensors(what));
    }
    let overheads = tensors.iter().map(|(name, _)| header::overhead(name));
    check_room(overheads.fold(data, usize::saturating_add))?;

    let state = State::from_entries(tensors.into_iter().map(|(name, info)| {
        let (kind, (begin, end)) = (header::kind_of(info.dtype), info.data_offsets);
        let entry = Entry::new(kind, &info.shape, end - begin, |bytes| fill(file, bytes, &name))?;
        Ok((name, entry))
    }))?;
    if !at_most(file, 1)?.is_empty() {
        let what = format_args!("a file that is overlong: it has more than {expected} bytes");
        return Err(not_safetensors(what));
    }
    Ok(state)
}

fn header_size(start: &[u8]) -> Result<usize> {
    match start.split_first_chunk::<SIZE_BYTES>() {
        Some((&size, [_, ..])) => match impostors::identify(start) {
            Some(what) => Err(not_safetensors(what)),
            None => header::check_size(u64::from_le_bytes(size)),
        },
        _ if start.is_empty() => Err(not_safetensors("an empty file")),
        _ => Err(not_safetensors("a file that is truncated before its header")),
    }
}

fn at_most(file: &mut dyn Read, count: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(count).read_to_end(&mut bytes).map_err(|error| failed("read", &error))?;
    Ok(bytes)
}

fn fill(file: &mut dyn Read, bytes: &mut [u8], part: &str) -> Result<()> {
    file.read_exact(bytes).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => {
            not_safetensors(format_args!("a file that is truncated within {part}"))
        }
        _ => failed("read", &error),
    })
}
