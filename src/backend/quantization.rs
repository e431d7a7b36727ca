//! What quantized integers stand for, and what becomes of their sums.

use std::ops::RangeInclusive;

use super::Nonlinearity;
use crate::element::DType;
use crate::error::{Error, ErrorKind, Result};
use crate::tensor::Raw;

/// How 8-bit integers stand for real numbers: `real = scale × (integer − zero_point)`.
///
/// ```
/// use monokern::{Quantization, Tensor};
///
/// let x = Tensor::from_vec(vec![-1.0, 0.25, 0.75, 1e9], &[4])?;
/// let halves = Quantization::new(0.5, 10);
/// let bytes = halves.quantize::<u8, _>(&x)?;
/// assert_eq!(bytes.to_vec()?, [8, 10, 12, 255]);
/// assert_eq!(halves.dequantize(&bytes)?.to_vec()?, [-1.0, 0.0, 1.0, 122.5]);
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub struct Quantization {
    /// The step from one integer to the next. It must be a positive, normal number.
    pub scale: f32,
    /// The integer that stands for zero. The tensor's type must hold it.
    pub zero_point: i32,
}

impl Quantization {
    /// Each integer stands for itself.
    pub const NONE: Self = Self::new(1.0, 0);

    /// The two are checked when they are used.
    pub const fn new(scale: f32, zero_point: i32) -> Self {
        Self { scale, zero_point }
    }

    /// Spreads the 256 values of `u8` over a range that holds zero, as ONNX's dynamic quantization
    /// does. The scale is NaN if an end is.
    pub(crate) fn spanning([low, high]: [f32; 2]) -> Self {
        let scale = (high - low) / 255.0;
        let scale = if scale == 0.0 { 1.0 } else { scale };
        Self::new(scale, (-low / scale).round_ties_even().clamp(0.0, 255.0) as i32)
    }

    /// Refuses one that does not suit a tensor of this name and type.
    pub(crate) fn check(self, name: &'static str, dtype: DType) -> Result<Self> {
        let range = byte_range(name, dtype)?;
        if !(self.scale.is_normal() && self.scale > 0.0) {
            return Err(Error::option(name, "a scale that is positive and normal", self.scale));
        }
        if !range.contains(&self.zero_point) {
            let expected = format_args!("a zero point in {range:?}");
            return Err(Error::option(name, expected, self.zero_point));
        }
        Ok(self)
    }
}

/// The values of `i8` or of `u8`. Any other type is refused.
pub(crate) fn byte_range(name: &'static str, dtype: DType) -> Result<RangeInclusive<i32>> {
    match dtype {
        DType::I8 => Ok(-128..=127),
        DType::U8 => Ok(0..=255),
        _ => Err(Error::new(ErrorKind::Type, name, "i8 or u8", dtype)),
    }
}

/// `y = activation(scale × scales × integers + bias + residual)`, where the integers are the sums of
/// a product, or a tensor less its zero point. A `y` of `i32` is the sums and the bias alone.
#[derive(Clone, Copy)]
pub(crate) struct Requantization<'a> {
    pub scale: f32,
    /// These two have a value for each of a product's channels, and the type `f32`. A bias has that of a `y` of `i32`.
    pub scales: Option<Raw<'a>>,
    pub bias: Option<Raw<'a>>,
    /// It has the shape of `y`, and holds bytes or `f32`.
    pub residual: Option<(Raw<'a>, Quantization)>,
    /// Whether the residual is a factor instead, as a gate is.
    pub multiplies: bool,
    pub activation: Option<Nonlinearity>,
    /// That of `y`, which is [`Quantization::NONE`] unless it holds bytes.
    pub output: Quantization,
}

impl Requantization<'_> {
    /// The one that changes nothing.
    pub const NONE: Self = Self {
        scale: 1.0,
        scales: None,
        bias: None,
        residual: None,
        multiplies: false,
        activation: None,
        output: Quantization::NONE,
    };
}
