//! NumPy's `.npy` files.

use std::error::Error;
use std::fs::{self, File};
use std::io::BufWriter;
use std::path::Path;

use monokern::{DType, Storable, View, f16};
use monokern_onnx::Array;
use npyz::{
    AutoSerialize, Deserialize, NpyFile, NpyHeader, Order, TypeChar, WriteOptions, WriterBuilder,
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

pub fn read(path: &Path) -> Result<Array> {
    let bytes = fs::read(path)?;
    let mut rest = &bytes[..];
    let header = NpyHeader::from_reader(&mut rest)?;
    let file = NpyFile::with_header(header, rest);
    let npyz::DType::Plain(kind) = file.dtype() else {
        return Err("its elements are records".into());
    };
    // The reader would trust the header for how much to allocate.
    let size = file.shape().iter().try_fold(kind.size_field(), |size, &len| size.checked_mul(len));
    if size.is_none_or(|size| size > rest.len() as u64) {
        return Err("it is cut short".into());
    }
    match (kind.type_char(), kind.size_field()) {
        (TypeChar::Float, 2) => elements::<f16>(file),
        (TypeChar::Float, 4) => elements::<f32>(file),
        (TypeChar::Float, 8) => elements::<f64>(file),
        (TypeChar::Int, 1) => elements::<i8>(file),
        (TypeChar::Int, 4) => elements::<i32>(file),
        (TypeChar::Int, 8) => elements::<i64>(file),
        (TypeChar::Uint, 1) => elements::<u8>(file),
        (TypeChar::Bool, 1) => elements::<bool>(file),
        _ => Err(format!("no model takes its element type {kind}").into()),
    }
}

fn elements<T: Storable + Deserialize>(file: NpyFile<&[u8]>) -> Result<Array> {
    let mut shape = Vec::from_iter(file.shape().iter().map(|&len| len as usize));
    let mut order = Vec::from_iter(0..shape.len());
    if file.order() == Order::Fortran {
        shape.reverse();
        order.reverse();
    }
    Ok(View::new(&file.into_vec::<T>()?, &shape)?.permute(&order)?.to_row_major()?.into())
}

/// NumPy has no `bf16`, so that is written as `f32`.
pub fn write(path: &Path, array: &Array) -> Result<()> {
    match array.dtype() {
        DType::F16 => write_as::<f16>(path, array),
        DType::F64 => write_as::<f64>(path, array),
        DType::I8 => write_as::<i8>(path, array),
        DType::I32 => write_as::<i32>(path, array),
        DType::I64 => write_as::<i64>(path, array),
        DType::U8 => write_as::<u8>(path, array),
        DType::Bool => write_as::<bool>(path, array),
        _ => write_as::<f32>(path, array),
    }
}

fn write_as<T: Storable + AutoSerialize>(path: &Path, array: &Array) -> Result<()> {
    let shape = Vec::from_iter(array.shape().iter().map(|&len| len as u64));
    let options = WriteOptions::<T>::new().default_dtype().shape(&shape);
    let mut writer = options.writer(BufWriter::new(File::create(path)?)).begin_nd()?;
    writer.extend(array.to_vec::<T>()?)?;
    Ok(writer.finish()?)
}
