//! Pooling on 8-bit integers.

use super::{RawQuantized, check_device, checked};
use crate::backend::{Backend, Quantization, Temporary, byte_range};
use crate::cpu::int8;
use crate::device::Cpu;
use crate::element::{DType, Storable};
use crate::error::{Error, ErrorKind, Result};
use crate::op::{AvgPool, MaxPool, check_shape};
use crate::tensor::{Raw, RawMut, TensorRef};

impl MaxPool {
    /// The maximum of each window of `i8` or `u8`, which keeps its quantization. A window that holds
    /// only padding gives the type's least value.
    pub fn forward_quantized_into<T: Storable, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        y: &mut TensorRef<T, D>,
    ) -> Result<()> {
        check_device(x.device())?;
        self.forward_quantized_raw(x.raw(), y.raw_mut())
    }

    pub(crate) fn forward_quantized_raw(&self, x: Raw, y: RawMut) -> Result<()> {
        byte_range("x", x.dtype())?;
        if y.dtype() != x.dtype() {
            return Err(Error::new(ErrorKind::Type, "y", x.dtype(), y.dtype()));
        }
        let (windows, expected) = self.resolve(x.shape())?;
        check_shape("y", y.shape(), expected.shape())?;
        int8::max_pool(&windows, x, y)
    }
}

impl AvgPool {
    /// The average of each window of `i8` or `u8`. Each tensor comes with what it stands for, and
    /// padding stands for zero.
    pub fn forward_quantized_into<X: Storable, Y: Storable, D: Backend>(
        &self,
        x: (&TensorRef<X, D>, Quantization),
        y: (&mut TensorRef<Y, D>, Quantization),
    ) -> Result<()> {
        check_device(x.0.device())?;
        self.forward_quantized_raw((x.0.raw(), x.1), (y.0.raw_mut(), y.1))
    }

    pub(crate) fn forward_quantized_raw(
        &self,
        x: RawQuantized,
        (y, output): (RawMut, Quantization),
    ) -> Result<()> {
        let ((x, input), output) = (checked("x", x)?, output.check("y", y.dtype())?);
        check_shape("y", y.shape(), self.resolve(x.shape())?.1.shape())?;
        let reals = |shape| Temporary::new(&Cpu, DType::F32, x.layout().result_like(shape)?);
        let (mut pixels, mut averages) = (reals(x.shape())?, reals(y.shape())?);
        // Whole numbers sum exactly, so the scale comes last.
        Quantization { scale: 1.0, ..input }.dequantize_raw(x, pixels.raw_mut())?;
        self.forward_pass(&Cpu, pixels.raw(), averages.raw_mut())?;
        let scale = (output.scale / input.scale).clamp(f32::MIN_POSITIVE, f32::MAX);
        Quantization { scale, ..output }.quantize_raw(averages.raw(), y)
    }
}
