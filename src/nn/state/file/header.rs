//! The header of a safetensors file, and its limits.

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use super::not_safetensors;
use crate::element::DType;
use crate::error::{Error, ErrorKind, Result};
use crate::nn::state::entry::{Entry, Kind};
use crate::tensor::{MAX_RANK, check_room};

/// A file starts with the size of its header, in this many bytes.
pub(super) const SIZE_BYTES: usize = size_of::<u64>();

/// Enough for over 100,000 tensors. Parsing may take many times as much memory.
const MAX_SIZE: u64 = 16 << 20;
const MAX_NAME: usize = 1024;
const RESERVED_NAME: &str = "__metadata__";

const KINDS: [(Kind, Dtype); 5] = [
    (Kind::Native(DType::F16), Dtype::F16),
    (Kind::Native(DType::Bf16), Dtype::BF16),
    (Kind::Native(DType::F32), Dtype::F32),
    (Kind::Native(DType::F64), Dtype::F64),
    (Kind::Native(DType::I64), Dtype::I64),
];

pub(super) fn kind_of(dtype: Dtype) -> Kind {
    KINDS.iter().find(|pair| pair.1 == dtype).map_or(Kind::Foreign(dtype), |pair| pair.0)
}

pub(super) fn dtype_of(kind: Kind) -> Dtype {
    match kind {
        Kind::Foreign(dtype) => dtype,
        _ => KINDS.iter().find(|pair| pair.0 == kind).expect("every other kind is listed").1,
    }
}

/// A bound on the memory that goes into keeping track of one tensor, in small allocations.
pub(super) fn overhead(name: &str) -> usize {
    // JSON may take six bytes for one, in a buffer that doubles.
    1024 + 16 * name.len()
}

pub(super) fn check_size(size: u64) -> Result<usize> {
    if size > MAX_SIZE {
        return Err(too_large(format_args!("a header of at most {MAX_SIZE} bytes"), size));
    }
    Ok(size as usize)
}

/// The parser builds a tree of the whole text, and aborts without room for it.
pub(super) fn check_room_to_parse(json: &[u8]) -> Result<()> {
    let room = |byte: &u8| match byte {
        b'[' | b'{' => 320,
        b',' | b':' => 128,
        _ => 8,
    };
    check_room(json.iter().map(room).fold(0, usize::saturating_add))
}

/// The tensors that a header lists, in the order of their bytes, which have no gaps.
pub(super) fn decode(json: &[u8]) -> Result<Vec<(String, TensorInfo)>> {
    check_room_to_parse(json)?;
    let metadata: Metadata = serde_json::from_slice(json)
        // The message may quote a string of any length.
        .map_err(|error| {
            not_safetensors(format_args!("a damaged file: {:.200}", error.to_string()))
        })?;
    let mut tensors = Vec::new();
    for (name, info) in metadata.tensors() {
        check_tensor(&name, &info.shape)?;
        tensors.push((name, info.clone()));
    }
    tensors.sort_unstable_by_key(|(_, info)| info.data_offsets);
    Ok(tensors)
}

/// The header of a file that holds `entries` in this order, padded to align them.
pub(super) fn encode(entries: &[(&String, &Entry)]) -> Result<Vec<u8>> {
    let (mut tensors, mut end) = (Vec::new(), 0);
    for &(name, entry) in entries {
        check_tensor(name, &entry.shape)?;
        if name == RESERVED_NAME {
            let expected = "names that are not reserved";
            return Err(Error::new(ErrorKind::Format, "state", expected, name));
        }
        let data_offsets = (end, end + entry.bytes.bytes().len());
        let (dtype, shape) = (dtype_of(entry.kind), entry.shape.clone());
        tensors.push((name.clone(), TensorInfo { dtype, shape, data_offsets }));
        end = data_offsets.1;
    }
    // Hugging Face's loaders look for this.
    let notes = [("format".to_owned(), "pt".to_owned())].into_iter().collect();
    let mut json = Metadata::new(Some(notes), tensors)
        .and_then(|metadata| Ok(serde_json::to_vec(&metadata)?))
        .map_err(|error| Error::with_message(ErrorKind::Format, "state", error.to_string()))?;
    json.resize(json.len().next_multiple_of(SIZE_BYTES), b' ');
    check_size(json.len() as u64).map(|_| json)
}

fn check_tensor(name: &str, shape: &[usize]) -> Result<()> {
    if name.len() > MAX_NAME {
        let got = format_args!("{} in {name:.40}...", name.len());
        return Err(too_large(format_args!("names of at most {MAX_NAME} bytes"), got));
    }
    if shape.len() > MAX_RANK {
        let got = format_args!("{} in {name}", shape.len());
        return Err(too_large(format_args!("tensors of at most {MAX_RANK} axes"), got));
    }
    Ok(())
}

pub(super) fn too_large(expected: impl std::fmt::Display, got: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::TooLarge, "checkpoint", expected, got)
}
