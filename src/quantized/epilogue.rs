//! What becomes of the sums of a quantized product.

use std::fmt;

use super::checked;
use crate::backend::{Nonlinearity, Quantization, Requantization};
use crate::element::{DType, Storable};
use crate::error::{Error, ErrorKind, Result};
use crate::op::{Relu, check_per_channel, check_shape};
use crate::tensor::{Raw, TensorRef};

/// What happens to the exact sums of a quantized product. The type of `y` decides.
///
/// | `y` | what it gets |
/// | --- | --- |
/// | `i32` | `sums + bias`, exactly. The bias is of `i32`, and nothing else may be set. |
/// | `f32` | `activation(scales × sums + bias + residual)`, where `scales` is the product of both operands' |
/// | `i8`, `u8` | the same, [requantized](Self::requantize) |
///
/// The arithmetic after the sums is in `f32`. Only an activation other than a clamp or ReLU may give
/// other bits on another processor.
#[derive(Clone, Copy, Default)]
#[must_use]
pub struct QuantizedEpilogue<'a>(pub(crate) RawQuantizedEpilogue<'a>);

/// The same, on the host and not yet checked.
#[derive(Clone, Copy, Default)]
pub(crate) struct RawQuantizedEpilogue<'a> {
    pub bias: Option<Raw<'a>>,
    /// It has no quantization if it is to hold `f32`.
    pub residual: Option<(Raw<'a>, Option<Quantization>)>,
    pub activation: Option<Nonlinearity>,
    pub output: Option<Quantization>,
}

impl<'a> QuantizedEpilogue<'a> {
    /// The epilogue that leaves the sums as they are.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a value to each output channel: a real number in `f32`, or for a `y` of `i32` an `i32`.
    pub fn bias<T: Storable>(self, bias: &'a TensorRef<T>) -> Self {
        Self(RawQuantizedEpilogue { bias: Some(bias.raw()), ..self.0 })
    }

    /// Adds a tensor of the output's shape before the activation.
    pub fn residual(self, residual: &'a TensorRef<f32>) -> Self {
        Self(RawQuantizedEpilogue { residual: Some((residual.raw(), None)), ..self.0 })
    }

    /// The same for one of `i8` or `u8`.
    pub fn quantized_residual<T: Storable>(
        self,
        residual: &'a TensorRef<T>,
        quantization: Quantization,
    ) -> Self {
        Self(RawQuantizedEpilogue {
            residual: Some((residual.raw(), Some(quantization))),
            ..self.0
        })
    }

    /// Applies any activation, such as [`Clamp`](crate::Clamp) or [`Gelu`](crate::Gelu).
    pub fn activation(self, activation: impl Into<Nonlinearity>) -> Self {
        Self(RawQuantizedEpilogue { activation: Some(activation.into()), ..self.0 })
    }

    /// Applies [`Relu`].
    pub fn relu(self) -> Self {
        self.activation(Relu::new())
    }

    /// Says what a `y` of `i8` or `u8` stands for. Ties go to even, and what is out of range saturates.
    pub fn requantize(self, quantization: Quantization) -> Self {
        Self(RawQuantizedEpilogue { output: Some(quantization), ..self.0 })
    }
}

impl<'a> RawQuantizedEpilogue<'a> {
    /// Checks it against a `y` of this type and shape, with so many channels.
    pub(super) fn check(
        self,
        (dtype, y): (DType, &[usize]),
        channels: usize,
    ) -> Result<Requantization<'a>> {
        let wrong_type =
            |name, expected: &str, got| Err(Error::new(ErrorKind::Type, name, expected, got));
        let output = match (dtype, self.output) {
            (_, Some(output)) => output.check("y", dtype)?,
            (DType::I32, None) if self.residual.is_some() || self.activation.is_some() => {
                return wrong_type("y", "f32, i8 or u8, for a residual or an activation", dtype);
            }
            (DType::I32 | DType::F32, None) => Quantization::NONE,
            (_, None) => {
                return wrong_type("y", "i32 or f32, unless the epilogue requantizes", dtype);
            }
        };
        check_per_channel("bias", self.bias, channels)?;
        match (self.bias.map(|it| it.dtype()), dtype == DType::I32) {
            (None, _) | (Some(DType::I32), true) | (Some(DType::F32), false) => {}
            (Some(other), _) => {
                return wrong_type("bias", "i32 for a y of i32, and else f32", other);
            }
        }
        let residual = self.residual.map(|(view, quantization)| {
            check_shape("residual", view.shape(), y)?;
            quantization
                .map_or(Ok((view, Quantization::NONE)), |it| checked("residual", (view, it)))
        });
        let (residual, activation) =
            (residual.transpose()?, self.activation.map(Nonlinearity::check).transpose()?);
        Ok(Requantization { bias: self.bias, residual, activation, output, ..Requantization::NONE })
    }
}

/// Refuses scales that `f32` cannot merge. `largest` is the largest of the channels' own.
pub(super) fn check_merged(given: &Requantization, largest: f32) -> Result<()> {
    let residual = given.residual.map_or(0.0, |(_, it)| it.scale);
    let merged = (largest * given.scale).max(residual) / given.output.scale;
    if merged.is_finite() {
        return Ok(());
    }
    Err(Error::option("quantization", "scales whose product over the output's fits f32", merged))
}

impl fmt::Debug for QuantizedEpilogue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("QuantizedEpilogue");
        fields
            .field("activation", &self.0.activation)
            .field("output", &self.0.output)
            .finish_non_exhaustive()
    }
}
