//! The tensors of a model, from its own file or from those beside it.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use monokern::graph::Array;
use monokern::{DType, Layout, Storable, Tensor};
use rten_onnx::onnx::{DataLocation, DataType, StringStringEntryProto, TensorProto};

use crate::error::{Error, Result};
use crate::file;
use crate::table::Table;

/// Tensors may share external data, but together take no more than so many times its size.
const MOST_SHARING: u64 = 4;
/// The bytes from which a table is worth leaving in its file.
const LEAST_TABLE: usize = 16 << 20;

/// The element type that has this number in ONNX.
pub fn dtype(number: i64) -> Result<DType> {
    let code = DataType(number.try_into().unwrap_or(0));
    Ok(match code {
        DataType::FLOAT => DType::F32,
        DataType::DOUBLE => DType::F64,
        DataType::FLOAT16 => DType::F16,
        DataType::BFLOAT16 => DType::Bf16,
        DataType::BOOL => DType::Bool,
        DataType::INT8 => DType::I8,
        DataType::UINT8 => DType::U8,
        DataType::INT32 => DType::I32,
        DataType::INT64 => DType::I64,
        _ => return Err(Error::lacks(format_args!("the element type {code}"))),
    })
}

/// Makes arrays of a model's tensors.
#[derive(Default)]
pub struct Tensors {
    /// The model's file, if it has one.
    model: Option<PathBuf>,
    /// The bytes that have been read from each file, by its real path.
    files: HashMap<PathBuf, u64>,
}

impl Tensors {
    pub fn beside(model: &Path) -> Self {
        Self { model: Some(model.into()), files: HashMap::new() }
    }

    pub fn array(&mut self, tensor: TensorProto) -> Result<Array> {
        let TensorProto { name, dims, data_type, raw_data, external_data, data_location, .. } =
            tensor;
        let wrong = |error: &dyn std::fmt::Display| {
            Error::format(format_args!("the tensor {:?}: {error}", name.as_deref().unwrap_or("")))
        };
        let dtype = dtype(data_type.map_or(0, |it| it.0.into()))?;
        let shape: Vec<usize> = dims
            .iter()
            .map(|&len| len.try_into())
            .collect::<Result<_, _>>()
            .map_err(|_| wrong(&"a length is negative"))?;
        let size = Layout::row_major(&shape).map_err(|error| wrong(&error))?.len() * dtype.size();
        fn owning<T: Storable>(elements: Vec<T>, shape: &[usize]) -> monokern::Result<Array> {
            Tensor::from_vec(elements, shape).map(Array::from)
        }
        let array = match (raw_data, dtype) {
            _ if data_location == Some(DataLocation::EXTERNAL) => Array::from_bytes(
                dtype,
                &shape,
                in_host_order(self.read(&external_data, size)?, dtype),
            ),
            (Some(bytes), _) => {
                Array::from_bytes(dtype, &shape, in_host_order(bytes.into_inner(), dtype))
            }
            (None, DType::F32) => owning(tensor.float_data, &shape),
            (None, DType::F64) => owning(tensor.double_data, &shape),
            (None, DType::I64) => owning(tensor.int64_data, &shape),
            // Each of the narrower types is in the low bits of a word.
            (None, _) => {
                let bytes = tensor
                    .int32_data
                    .iter()
                    .flat_map(|word| word.to_le_bytes().into_iter().take(dtype.size()));
                Array::from_bytes(dtype, &shape, in_host_order(bytes.collect(), dtype))
            }
        };
        array.map_err(|error| wrong(&error))
    }

    /// The same as a table that stays in its file, if it is a large one of external floats.
    pub fn table(&mut self, tensor: &TensorProto) -> Result<Option<Table>> {
        let shape = Vec::from_iter(tensor.dims.iter().map_while(|&len| usize::try_from(len).ok()));
        let size = Layout::row_major(&shape).map_or(0, |it| it.len() * size_of::<f32>());
        let is_external = tensor.data_location == Some(DataLocation::EXTERNAL)
            && tensor.data_type == Some(DataType::FLOAT);
        if !is_external || shape.len() != tensor.dims.len() || size < LEAST_TABLE {
            return Ok(None);
        }
        let (file, path, offset) = self.open(&tensor.external_data, size)?;
        Table::new(file, offset, shape).map(Some).map_err(Error::reading(&path))
    }

    /// The `size` bytes of external data that these entries describe.
    fn read(&mut self, entries: &[StringStringEntryProto], size: usize) -> Result<Vec<u8>> {
        let ((mut file, path, offset), mut bytes) = (self.open(entries, size)?, Vec::new());
        let read = bytes.try_reserve_exact(size).map_err(io::Error::from).and_then(|()| {
            file.seek(SeekFrom::Start(offset))?;
            file.take(size as u64).read_to_end(&mut bytes)
        });
        read.map(|_| bytes).map_err(Error::reading(&path))
    }

    /// The file that holds them, its path, and where they start.
    fn open(
        &mut self,
        entries: &[StringStringEntryProto],
        size: usize,
    ) -> Result<(File, PathBuf, u64)> {
        let entry =
            |key: &str| entries.iter().find(|it| it.key.as_deref() == Some(key))?.value.as_deref();
        let number = |key: &str| {
            let parsed = entry(key).map(str::parse::<u64>).transpose();
            parsed.map_err(|_| {
                Error::format(format_args!("the {key} of some external data is not a number"))
            })
        };
        let location = entry("location")
            .filter(|it| !it.is_empty())
            .ok_or_else(|| Error::format("some external data has no location"))?;
        let (offset, path) = (number("offset")?.unwrap_or(0), self.locate(location)?);
        if let Some(length) = number("length")?.filter(|&length| length != size as u64) {
            return Err(Error::format(format_args!(
                "a tensor of {size} bytes has {length} in {location:?}"
            )));
        }
        let file = file::open(&path)?;
        let len = file.metadata().map_err(Error::reading(&path))?.len();
        let taken = self.files.entry(path.clone()).or_default();
        *taken = taken.saturating_add(size as u64);
        if offset.saturating_add(size as u64) > len {
            let message = format_args!(
                "{location:?} is cut short, or a Git LFS pointer: it has {len} bytes, and a tensor of {size} at {offset}"
            );
            return Err(Error::format(message));
        }
        if *taken > len.saturating_mul(MOST_SHARING) {
            return Err(Error::TooLarge(format!(
                "its tensors take over {MOST_SHARING} times the bytes of {location:?}"
            )));
        }
        Ok((file, path, offset))
    }

    /// The real path of a file of external data, which must lie in the model's folder. In a hub's
    /// cache both files are links into one other folder, so that of the model's real file counts too.
    fn locate(&self, location: &str) -> Result<PathBuf> {
        let no_folder = || {
            Error::format(format_args!(
                "it has external data in {location:?}, so it must be loaded from its path"
            ))
        };
        let model = self.model.as_deref().ok_or_else(no_folder)?;
        let real = |path: &Path| path.canonicalize().map_err(Error::reading(path));
        let outside =
            || Error::format(format_args!("its external data {location:?} is outside its folder"));
        if !Path::new(location)
            .components()
            .all(|it| matches!(it, Component::Normal(_) | Component::CurDir))
        {
            return Err(outside());
        }
        let path = real(&model.with_file_name(location))?;
        let (folder, real_model) = (real(&model.with_file_name("."))?, real(model)?);
        if path.starts_with(folder) || path.parent() == real_model.parent() {
            Ok(path)
        } else {
            Err(outside())
        }
    }
}

/// A file's elements are little-endian.
fn in_host_order(mut bytes: Vec<u8>, dtype: DType) -> Vec<u8> {
    if cfg!(target_endian = "big") {
        bytes.chunks_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    bytes
}
