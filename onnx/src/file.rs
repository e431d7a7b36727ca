//! Reads a model's messages.
//!
//! The parser trusts the lengths and the nesting that a file claims. So a first pass checks those, and
//! skips over the weights.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

use rten_onnx::onnx::ModelProto;
use rten_onnx::protobuf::{ProtobufError, ReadValue, ValueReader};

use crate::error::{Error, Result};

/// The most graphs that lie within each other.
const MOST_DEPTH: usize = 16;
/// The most nodes, attributes and tensors. The parser takes up to 500 bytes for each, however short it is.
const MOST_PARTS: usize = 1 << 19;
/// The most fields of any kind. A packed list is one.
const MOST_FIELDS: usize = 1 << 23;

/// What other files that are mistaken for a model start with.
const IMPOSTORS: [(&[u8], &str); 4] = [
    (b"version https://git-lfs", "a Git LFS pointer: fetch the model with `git lfs pull`"),
    (b"PK\x03\x04", "a ZIP archive, such as `torch.save` writes"),
    (b"\x1f\x8b", "compressed with gzip"),
    (b"<", "a web page"),
];

/// The messages that hold others, by their names in `onnx.proto`.
#[derive(Clone, Copy, PartialEq)]
enum Message {
    Model,
    Graph,
    Node,
    Attribute,
    Tensor,
    ValueInfo,
    Type,
    TensorType,
    SequenceType,
    Shape,
    Leaf,
}

impl Message {
    /// The message in the field of this number, if the parser reads one there.
    fn child(self, field: u64) -> Result<Option<Self>> {
        Ok(Some(match (self, field) {
            (Self::Model, 7) | (Self::Attribute, 6) => Self::Graph,
            (Self::Graph, 1) => Self::Node,
            (Self::Node, 5) => Self::Attribute,
            (Self::Graph | Self::Attribute, 5) => Self::Tensor,
            (Self::Graph, 11..=13) => Self::ValueInfo,
            (Self::ValueInfo, 2) | (Self::SequenceType, 1) => Self::Type,
            (Self::Type, 1) => Self::TensorType,
            (Self::Type, 4) => Self::SequenceType,
            (Self::TensorType, 2) => Self::Shape,
            (Self::Model, 8 | 14) | (Self::Tensor, 13) | (Self::Shape, 1) => Self::Leaf,
            (Self::Graph, 15) => return Err(Error::lacks("sparse initializers")),
            (Self::Tensor, 1) | (Self::Attribute, 7 | 8) => {
                return Err(Error::lacks(
                    "lists packed as in proto3: load the file with Python's `onnx` and save it again",
                ));
            }
            _ => return Ok(None),
        }))
    }
}

pub fn from_path(path: &Path) -> Result<ModelProto> {
    let reading = Error::reading(path);
    let (mut file, mut start) = (open(path)?, Vec::new());
    let len = file.metadata().map_err(&reading)?.len();
    file.by_ref().take(32).read_to_end(&mut start).and_then(|_| file.rewind()).map_err(&reading)?;
    check(&start, len, ValueReader::from_file(file.try_clone().map_err(&reading)?))?;
    file.rewind().map_err(&reading)?;
    ModelProto::parse_file(file).map_err(damaged)
}

pub fn from_bytes(bytes: &[u8]) -> Result<ModelProto> {
    check(bytes, bytes.len() as u64, ValueReader::from_buf(bytes))?;
    ModelProto::parse_buf(bytes).map_err(damaged)
}

/// Opens a regular file. A pipe or a device might never end.
pub fn open(path: &Path) -> Result<File> {
    let is_file = path.metadata().map_err(Error::reading(path))?.is_file();
    let file = if is_file {
        File::open(path)
    } else {
        Err(std::io::Error::other("it is not a regular file"))
    };
    file.map_err(Error::reading(path))
}

fn damaged(error: ProtobufError) -> Error {
    Error::format(format_args!("it is damaged, or in another format ({error})"))
}

fn check(start: &[u8], len: u64, mut reader: impl ReadValue) -> Result<()> {
    if let Some((_, what)) = IMPOSTORS.iter().find(|(magic, _)| start.starts_with(magic)) {
        return Err(Error::format(format_args!("it is {what}")));
    }
    // Each message that is open, with its end.
    let (mut open, mut parts, mut fields) = (vec![(Message::Model, len)], 0, 0);
    while let Some(&(message, end)) = open.last() {
        if reader.position() == end {
            open.pop();
            continue;
        }
        let tag = reader.read_varint().map_err(damaged)?;
        let size = match tag & 7 {
            0 => reader.read_varint().map(|_| 0).map_err(damaged)?,
            1 => 8,
            2 => reader.read_varint().map_err(damaged)?,
            5 => 4,
            _ => return Err(Error::format("it is damaged, or in another format")),
        };
        let field_end = reader.position().saturating_add(size);
        if field_end > end {
            return Err(Error::format(match open.len() {
                1 => format!(
                    "it is cut short, or in another format: it has {len} bytes, and a field that ends at {field_end}"
                ),
                _ => format!(
                    "it is damaged: the field at byte {} runs past the end of its message",
                    reader.position()
                ),
            }));
        }
        match if tag & 7 == 2 { message.child(tag >> 3)? } else { None } {
            Some(child) => {
                parts += usize::from(matches!(
                    child,
                    Message::Node | Message::Attribute | Message::Tensor
                ));
                open.push((child, field_end));
            }
            None => reader.skip(size as usize).map_err(damaged)?,
        }
        fields += 1;
        // A graph within another lies three messages down, and its types take a few more.
        let limit = if open.len() > 3 * MOST_DEPTH + 4 {
            format!("{MOST_DEPTH} graphs within each other")
        } else if parts > MOST_PARTS {
            format!("{MOST_PARTS} nodes, attributes and tensors")
        } else if fields > MOST_FIELDS {
            format!("{MOST_FIELDS} fields")
        } else {
            continue;
        };
        return Err(Error::TooLarge(format!("it has over {limit}")));
    }
    Ok(())
}
