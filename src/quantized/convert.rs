//! Quantizing, dequantizing and adding.

use super::epilogue::check_merged;
use super::{RawQuantized, check_device, checked};
use crate::backend::{Backend, Quantization, Requantization, byte_range};
use crate::cpu::int8;
use crate::element::{DType, Storable};
use crate::error::{Error, Result};
use crate::op::{Add, check_shape};
use crate::tensor::{Raw, RawMut, Tensor, TensorRef};

/// A new tensor is laid out as its input is. A GPU refuses each of these.
impl Quantization {
    /// Dynamic quantization: the one that spreads the 256 values of `T` over those of `x` and zero.
    /// For `u8` it is that of ONNX's `DynamicQuantizeLinear`. Every value must be finite.
    pub fn fit<T: Storable, D: Backend>(x: &TensorRef<f32, D>) -> Result<Self> {
        check_device(x.device())?;
        Self::fit_raw(x.raw(), DType::of::<T>())
    }

    /// Returns the nearest `i8` or `u8` to each value: `x / scale` is rounded, ties to even, and the zero
    /// point is added. What is out of range saturates, and NaN gives the zero point.
    pub fn quantize<T: Storable, D: Backend>(&self, x: &TensorRef<f32, D>) -> Result<Tensor<T, D>> {
        let mut y = Tensor::for_result(x.device(), x.layout().result_like(x.shape())?)?;
        self.quantize_into(x, &mut y).map(|()| y)
    }

    /// The same, into `y`.
    pub fn quantize_into<T: Storable, D: Backend>(
        &self,
        x: &TensorRef<f32, D>,
        y: &mut TensorRef<T, D>,
    ) -> Result<()> {
        check_device(x.device())?;
        self.quantize_raw(x.raw(), y.raw_mut())
    }

    /// Returns the real numbers that a tensor of `i8` or `u8` stands for.
    pub fn dequantize<T: Storable, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
    ) -> Result<Tensor<f32, D>> {
        let mut y = Tensor::for_result(x.device(), x.layout().result_like(x.shape())?)?;
        self.dequantize_into(x, &mut y).map(|()| y)
    }

    /// The same, into `y`.
    pub fn dequantize_into<T: Storable, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        y: &mut TensorRef<f32, D>,
    ) -> Result<()> {
        check_device(x.device())?;
        self.dequantize_raw(x.raw(), y.raw_mut())
    }

    pub(crate) fn fit_raw(x: Raw, dtype: DType) -> Result<Self> {
        let (least, extremes) = (*byte_range("T", dtype)?.start(), int8::extremes(x)?);
        // A range so narrow would give a scale that nothing takes.
        let is_tiny = extremes[1] - extremes[0] < 255.0 * f32::MIN_POSITIVE;
        match Self::spanning(if is_tiny { [0.0; 2] } else { extremes }) {
            Self { scale, zero_point } if scale.is_finite() => {
                Ok(Self::new(scale, least + zero_point))
            }
            _ => Err(Error::option(
                "x",
                "values whose range is finite",
                "a NaN, or an infinite range",
            )),
        }
    }

    pub(crate) fn quantize_raw(self, x: Raw, y: RawMut) -> Result<()> {
        check_shape("y", y.shape(), x.shape())?;
        let output = self.check("y", y.dtype())?;
        int8::convert((x, 0), &Requantization { output, ..Requantization::NONE }, y)
    }

    pub(crate) fn dequantize_raw(self, x: Raw, y: RawMut) -> Result<()> {
        check_shape("y", y.shape(), x.shape())?;
        let Self { scale, zero_point } = self.check("x", x.dtype())?;
        int8::convert((x, zero_point), &Requantization { scale, ..Requantization::NONE }, y)
    }
}

impl Add {
    /// The sum of two tensors of `i8` or `u8`, as a third. Each comes with what it stands for.
    pub fn forward_quantized_into<A: Storable, B: Storable, Y: Storable, D: Backend>(
        &self,
        a: (&TensorRef<A, D>, Quantization),
        b: (&TensorRef<B, D>, Quantization),
        y: (&mut TensorRef<Y, D>, Quantization),
    ) -> Result<()> {
        check_device(a.0.device())?;
        add(self.scales, [(a.0.raw(), a.1), (b.0.raw(), b.1)], (y.0.raw_mut(), y.1))
    }
}

pub(crate) fn add(
    factors: [f64; 2],
    [a, b]: [RawQuantized; 2],
    (y, output): (RawMut, Quantization),
) -> Result<()> {
    let ((a, first), (b, second)) = (checked("a", a)?, checked("b", b)?);
    check_shape("b", b.shape(), a.shape())?;
    check_shape("y", y.shape(), a.shape())?;
    let given = Requantization {
        scale: first.scale * factors[0] as f32,
        residual: Some((b, Quantization { scale: second.scale * factors[1] as f32, ..second })),
        output: output.check("y", y.dtype())?,
        ..Requantization::NONE
    };
    check_merged(&given, 1.0)?;
    int8::convert((a, first.zero_point), &given, y)
}
