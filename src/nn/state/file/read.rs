//! Reads a file a tensor at a time, and trusts no size before it is checked.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::Path;

use super::header::{self, SIZE_BYTES};
use super::index::{self, Shard};
use super::{failed, impostors, not_safetensors, within_file};
use crate::device::Contents;
use crate::error::Result;
use crate::nn::state::State;
use crate::nn::state::entry::Entry;
use crate::tensor::{HostBuffer, check_room};

/// Enough of a file to tell what kind it is.
const START_BYTES: u64 = 64;

impl State {
    /// Reads a safetensors file, or a sharded checkpoint from its `*.index.json`.
    ///
    /// An index may name only files within its folder, and each must hold exactly the tensors that
    /// are listed for it.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let in_file = |error| within_file(error, path);
        let (mut file, len) = open(path).map_err(in_file)?;
        let start = at_most(&mut file, START_BYTES).map_err(in_file)?;
        let file = &mut start.as_slice().chain(file);
        if !impostors::is_json(&start) {
            return decode(file, len).map_err(in_file);
        }
        let json = at_most(file, index::MAX_SIZE + 1).map_err(in_file)?;
        join(&index::decode(&json, path.parent().unwrap_or(path)).map_err(in_file)?)
    }

    /// Reads the contents of a safetensors file.
    pub fn from_bytes(mut bytes: &[u8]) -> Result<Self> {
        let len = bytes.len() as u64;
        decode(&mut bytes, Some(len))
    }
}

fn join(shards: &[Shard]) -> Result<State> {
    // An unfinished download is reported before gigabytes are read. Opening a pipe would hang.
    for Shard { path, .. } in shards {
        let found = fs::metadata(path).and_then(|found| match found.is_file() {
            true => Ok(()),
            false => Err(io::Error::other("it is not a regular file")),
        });
        found.map_err(|error| within_file(failed("read", &error), path))?;
    }
    let mut whole = State::new();
    for shard in shards {
        let part = open(&shard.path).and_then(|(mut file, len)| decode(&mut file, len));
        let part = part.and_then(|part| shard.check(&part).map(|()| part));
        whole.merge(part.map_err(|error| within_file(error, &shard.path))?);
    }
    Ok(whole)
}

/// A file and its length, which a pipe does not have.
fn open(path: &Path) -> Result<(BufReader<File>, Option<u64>)> {
    let file = File::open(path).map_err(|error| failed("read", &error))?;
    let len = file.metadata().ok().filter(|it| it.is_file()).map(|it| it.len());
    Ok((BufReader::new(file), len))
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
