//! The operators on 8-bit integers, which only the CPU has.

mod convert;
mod epilogue;
mod layer;
mod matmul;
mod pool;

pub use epilogue::QuantizedEpilogue;
pub use layer::{QuantizedLayer, QuantizedPlan};
pub(crate) use matmul::matmul;
#[cfg(feature = "capi")]
pub(crate) use {convert::add, epilogue::RawQuantizedEpilogue};

use crate::backend::{Backend, Quantization};
use crate::error::Result;
use crate::tensor::Raw;

/// Refuses any device but the CPU.
pub(crate) fn check_device<D: Backend>(device: &D) -> Result<()> {
    if D::IS_HOST { Ok(()) } else { device.lacks("int8") }
}

/// A tensor of bytes, with what they stand for.
pub(crate) type RawQuantized<'a> = (Raw<'a>, Quantization);

fn checked<'a>(
    name: &'static str,
    (view, quantization): RawQuantized<'a>,
) -> Result<RawQuantized<'a>> {
    Ok((view, quantization.check(name, view.dtype())?))
}
