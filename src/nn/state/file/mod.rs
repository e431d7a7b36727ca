//! Safetensors files: the size of a header, the header in JSON, and the tensors' bytes.
//!
//! The safetensors crate checks the header. Its reader and writer want the whole file in memory,
//! and abort without room for it, so the tensors are streamed here.

mod header;
mod impostors;
mod index;
mod overwrite;
mod read;
mod write;

use std::fmt::Display;
use std::io;
use std::path::Path;

use crate::error::{Error, ErrorKind};

#[cfg(target_endian = "big")]
compile_error!("the feature `safetensors` needs a little-endian processor");

fn failed(action: &str, error: &io::Error) -> Error {
    let kind = match error.kind() {
        io::ErrorKind::OutOfMemory => ErrorKind::OutOfMemory,
        _ => ErrorKind::Io,
    };
    Error::with_message(kind, "path", format!("cannot {action} it: {error}"))
}

fn within_file(error: Error, path: &Path) -> Error {
    error.within(&path.display().to_string())
}

fn not_safetensors(what: impl Display) -> Error {
    format_error("safetensors", what)
}

fn format_error(expected: impl Display, got: impl Display) -> Error {
    Error::new(ErrorKind::Format, "checkpoint", expected, got)
}
