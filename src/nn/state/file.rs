//! Safetensors files.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use safetensors::{Dtype, SafeTensorError, SafeTensors};

use super::State;
use super::entry::{Entry, Kind};
use crate::element::DType;
use crate::error::{Error, ErrorKind, Result};

#[cfg(target_endian = "big")]
compile_error!("the feature `safetensors` needs a little-endian processor");

/// How the files start that are most often mistaken for safetensors, and what they are.
const IMPOSTORS: [(&[u8], &str); 9] = [
    (b"version https://git-lfs", "a Git LFS pointer: fetch the file itself with `git lfs pull`"),
    (
        b"PK\x03\x04",
        "a zip archive, as a pickled PyTorch .pth is: convert it with `safetensors.torch.save_file`",
    ),
    (b"\x80", "a pickle, as an old PyTorch .pth is: convert it with `safetensors.torch.save_file`"),
    (b"\x1f\x8b", "a gzip archive: unpack it first"),
    (b"GGUF", "a GGUF file"),
    (b"\x89HDF", "an HDF5 file"),
    (b"<", "a web page, which a failed download may have left"),
    (b"{", "JSON, such as a model's configuration or an index of its shards"),
    (b"\xef\xbb\xbf", "text"),
];

impl State {
    /// Reads a safetensors file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = fs::read(path).map_err(|error| failed("read", path, &error))?;
        Self::from_bytes(&bytes).map_err(|error| error.within(&path.display().to_string()))
    }

    /// Reads the contents of a safetensors file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let tensors = SafeTensors::deserialize(bytes).map_err(|error| {
            Error::new(ErrorKind::Format, "checkpoint", "safetensors", describe(bytes, &error))
        })?;
        Self::from_entries(tensors.iter().map(|(name, tensor)| {
            let kind = match tensor.dtype() {
                Dtype::F16 => Kind::Float(DType::F16),
                Dtype::BF16 => Kind::Float(DType::Bf16),
                Dtype::F32 => Kind::Float(DType::F32),
                Dtype::F64 => Kind::Float(DType::F64),
                Dtype::I64 => Kind::I64,
                other => Kind::Foreign(other),
            };
            Ok((name.to_owned(), Entry::of_bytes(kind, tensor.shape(), tensor.data())?))
        }))
    }

    /// The contents of a safetensors file.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        const RESERVED: &str = "__metadata__";
        if self.entries.contains_key(RESERVED) {
            return Err(Error::new(
                ErrorKind::Format,
                "state",
                "names that are not reserved",
                RESERVED,
            ));
        }
        // Hugging Face's loaders look for this.
        let metadata = [("format".to_owned(), "pt".to_owned())].into_iter().collect();
        safetensors::serialize(&self.entries, Some(metadata))
            .map_err(|error| Error::with_message(ErrorKind::Format, "state", error.to_string()))
    }

    /// Writes a safetensors file. Whatever was at `path` stays there until the new file is whole.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        replace_file(path, &self.to_bytes()?).map_err(|error| failed("write", path, &error))
    }
}

impl safetensors::View for &Entry {
    fn dtype(&self) -> Dtype {
        match self.kind {
            Kind::Float(DType::F16) => Dtype::F16,
            Kind::Float(DType::Bf16) => Dtype::BF16,
            Kind::Float(DType::F32) => Dtype::F32,
            Kind::Float(DType::F64) => Dtype::F64,
            Kind::I64 => Dtype::I64,
            Kind::Foreign(dtype) => dtype,
        }
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn data(&self) -> Cow<'_, [u8]> {
        self.bytes.bytes().into()
    }

    fn data_len(&self) -> usize {
        self.bytes.bytes().len()
    }
}

/// What `bytes` are, given that they are not valid safetensors.
fn describe(bytes: &[u8], error: &SafeTensorError) -> String {
    use SafeTensorError::{HeaderTooSmall, InvalidHeaderLength, MetadataIncompleteBuffer};
    // A header is JSON after a length of eight bytes, the upper half of which is zero.
    let has_header = bytes.get(4..9) == Some(b"\0\0\0\0{");
    let impostor = IMPOSTORS.iter().find(|(start, _)| bytes.trim_ascii_start().starts_with(start));
    match (error, impostor) {
        _ if bytes.is_empty() => "an empty file".to_owned(),
        (HeaderTooSmall | InvalidHeaderLength, _) if has_header || bytes.len() <= 8 => {
            format!("a file that is truncated within its header, at {} bytes", bytes.len())
        }
        (MetadataIncompleteBuffer, _) => {
            format!(
                "a file that is truncated or overlong: its header is not for {} bytes",
                bytes.len()
            )
        }
        _ if has_header => format!("a damaged file: {error}"),
        (_, Some((_, what))) => (*what).to_owned(),
        (_, None) => "a file of another kind".to_owned(),
    }
}

/// Writes a file beside `path`, and renames it once it is on the disk.
fn replace_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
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
    new.write_all(bytes)?;
    new.as_file().sync_all()?;
    new.persist(&path)?;
    Ok(())
}

fn failed(action: &str, path: &Path, error: &io::Error) -> Error {
    let kind = match error.kind() {
        io::ErrorKind::OutOfMemory => ErrorKind::OutOfMemory,
        _ => ErrorKind::Io,
    };
    Error::with_message(kind, "path", format!("cannot {action} {}: {error}", path.display()))
}
