//! DLPack's tensor, and the validation of its fields.

use std::ffi::c_void;

use super::device::{Location, Signature};
use super::status::unsupported;
use crate::element::with_storable;
use crate::foreign::Place;
use crate::tensor::MAX_RANK;
use crate::{DType, Error, Layout, Result};

const DEVICE_CPU: i32 = 1;
#[cfg(feature = "cuda")]
const DEVICE_CUDA: i32 = 2;
/// The host's memory, pinned.
const DEVICE_CUDA_HOST: i32 = 3;
#[cfg(feature = "cuda")]
const DEVICE_CUDA_MANAGED: i32 = 13;
const CODE_INT: u8 = 0;
const CODE_UINT: u8 = 1;
const CODE_FLOAT: u8 = 2;
const CODE_BFLOAT: u8 = 4;
const CODE_BOOL: u8 = 6;

/// A tensor as C describes it. `shape` and `strides` are each null or point at `ndim` values.
#[repr(C)]
pub(super) struct DLTensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// The methods take the name of the argument, for their messages.
impl DLTensor {
    pub fn signature(&self, name: &'static str) -> Result<Signature> {
        Ok(Signature { location: self.location(name)?, dtype: self.dtype(name)? })
    }

    /// The same for a tensor that may hold indices or flags.
    pub fn any_signature(&self, name: &'static str) -> Result<Signature> {
        let dtype = match (self.code, self.bits, self.lanes) {
            (CODE_INT, 64, 1) => DType::I64,
            (CODE_BOOL, 8, 1) => DType::Bool,
            _ => self.dtype(name)?,
        };
        Ok(Signature { location: self.location(name)?, dtype })
    }

    /// The same for an argument of a quantized operator, which only the host has.
    pub fn quantized_dtype(&self, name: &'static str) -> Result<DType> {
        if self.location(name)? != Location::Cpu {
            return Err(unsupported(name, "the host's memory, for 8-bit integers", "a GPU's"));
        }
        match (self.code, self.bits, self.lanes) {
            (CODE_INT, 8, 1) => Ok(DType::I8),
            (CODE_UINT, 8, 1) => Ok(DType::U8),
            (CODE_INT, 32, 1) => Ok(DType::I32),
            (CODE_FLOAT, 32, 1) => Ok(DType::F32),
            _ => Err(self.wrong_type(name, "i8, u8, i32 or f32")),
        }
    }

    /// Its elements, which are of this type.
    pub fn place(&self, name: &'static str, dtype: DType) -> Result<Place> {
        with_storable!(dtype, |T| Place::new::<T>(
            name,
            self.first(name)?.cast(),
            self.layout(name)?
        ))
    }

    fn wrong_type(&self, name: &'static str, expected: &str) -> Error {
        let Self { code, bits, lanes, .. } = *self;
        let got = format_args!("type code {code} with {bits} bits and {lanes} lane(s)");
        unsupported(name, format_args!("the element type {expected}"), got)
    }

    fn location(&self, name: &'static str) -> Result<Location> {
        match self.device_type {
            DEVICE_CPU | DEVICE_CUDA_HOST => Ok(Location::Cpu),
            #[cfg(feature = "cuda")]
            DEVICE_CUDA | DEVICE_CUDA_MANAGED => {
                usize::try_from(self.device_id).map(Location::Cuda).map_err(|_| {
                    Error::option(name, "a device_id that is not negative", self.device_id)
                })
            }
            other => {
                let or_cuda = if cfg!(feature = "cuda") { ", kDLCUDA, kDLCUDAManaged" } else { "" };
                let expected = format_args!("the device kDLCPU{or_cuda} or kDLCUDAHost");
                Err(unsupported(name, expected, format_args!("device type {other}")))
            }
        }
    }

    fn dtype(&self, name: &'static str) -> Result<DType> {
        match (self.code, self.bits, self.lanes) {
            (CODE_FLOAT, 16, 1) => Ok(DType::F16),
            (CODE_BFLOAT, 16, 1) => Ok(DType::Bf16),
            (CODE_FLOAT, 32, 1) => Ok(DType::F32),
            (CODE_FLOAT, 64, 1) => Ok(DType::F64),
            _ => Err(self.wrong_type(name, "f16, bf16, f32 or f64")),
        }
    }

    pub fn layout(&self, name: &'static str) -> Result<Layout> {
        let Ok(rank @ ..=MAX_RANK) = usize::try_from(self.ndim) else {
            let expected = format_args!("an ndim of 0 to {MAX_RANK}");
            return Err(Error::option(name, expected, self.ndim));
        };
        // SAFETY: each pointer is null or has `ndim` values, as the type promises.
        let (shape, strides) = unsafe { (values(self.shape, rank), values(self.strides, rank)) };
        let shape = shape.ok_or_else(|| Error::option(name, "a shape", "null"))?;
        let shape = convert(name, "a shape of sizes that are not negative", shape)?;
        let layout = match strides {
            None => Layout::row_major(&shape[..rank]),
            Some(strides) => {
                let strides = convert(name, "strides that are not too large", strides)?;
                Layout::strided(&shape[..rank], &strides[..rank])
            }
        };
        layout.map_err(|error| error.blaming(name))
    }

    /// The address of the element whose indices are all zero. Null data stays null.
    pub fn first(&self, name: &'static str) -> Result<*mut c_void> {
        let offset = isize::try_from(self.byte_offset).ok();
        match offset.filter(|&offset| self.data.addr().checked_add_signed(offset).is_some()) {
            Some(_) if self.data.is_null() => Ok(self.data),
            Some(offset) => Ok(self.data.wrapping_byte_offset(offset)),
            None => {
                let expected = "a byte_offset that does not overflow the address";
                Err(Error::option(name, expected, self.byte_offset))
            }
        }
    }
}

/// The array at `start`, or `None` if it is missing.
///
/// # Safety
/// `start` must be null or point at `len` values that outlive `'a`.
unsafe fn values<'a>(start: *const i64, len: usize) -> Option<&'a [i64]> {
    if len == 0 {
        return Some(&[]);
    }
    // SAFETY: the pointer is not null, and the caller vouches for the rest.
    (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start, len) })
}

/// Converts C's values for each axis to Rust's integer type. The entries past them are zero.
pub(super) fn convert<I: TryFrom<i64> + Copy + Default>(
    name: &'static str,
    expected: &str,
    values: &[i64],
) -> Result<[I; MAX_RANK]> {
    let refusal = |_| Error::option(name, expected, format_args!("{values:?}"));
    let mut converted = [I::default(); MAX_RANK];
    for (slot, &value) in converted.iter_mut().zip(values) {
        *slot = value.try_into().map_err(refusal)?;
    }
    Ok(converted)
}
