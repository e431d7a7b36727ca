//! The four element types.

use std::fmt::{self, Debug, Display};

use bytemuck::Pod;
use half::{bf16, f16};
use num_traits::Float;

/// An element type as a run-time value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// IEEE 754 half precision.
    F16,
    /// The upper half of an `f32`.
    Bf16,
    /// IEEE 754 single precision.
    F32,
    /// IEEE 754 double precision.
    F64,
}

impl DType {
    /// The size of one element in bytes.
    pub const fn size(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }

    /// The type in which sums of this type are kept.
    pub const fn accumulator(self) -> Self {
        match self {
            Self::F64 => Self::F64,
            _ => Self::F32,
        }
    }
}

impl Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
        })
    }
}

/// Evaluates `$body` with `$element` naming the type that `$dtype` stands for.
macro_rules! with_element {
    ($dtype:expr, |$element:ident| $body:expr) => {
        $crate::element::with_element!($dtype, $element, $body,
            F16 => $crate::f16, Bf16 => $crate::bf16, F32 => f32, F64 => f64)
    };
    ($dtype:expr, $element:ident, $body:expr, $($variant:ident => $type:ty),*) => {
        match $dtype {
            $($crate::element::DType::$variant => {
                type $element = $type;
                $body
            })*
        }
    };
}
pub(crate) use with_element;

pub(crate) trait Sealed: Pod {}

/// A type that tensors hold: `f64`, `f32`, [`f16`](struct@f16) or [`bf16`]. The trait is sealed.
#[expect(private_bounds, reason = "sealed")]
pub trait Element: Sealed + Float + Default + Debug + Display + Send + Sync + 'static {
    /// The type in which sums are kept: `f64` for `f64`, otherwise `f32`.
    type Acc: Element<Acc = Self::Acc>;

    /// This type as a run-time value.
    const DTYPE: DType;

    /// The nearest value of this type, ties to even.
    fn narrow(value: f64) -> Self;

    /// The same value as an `f64`, which holds it exactly.
    fn widen(self) -> f64;
}

macro_rules! element {
    ($type:ty, $acc:ty, $dtype:ident, $narrow:expr) => {
        impl Sealed for $type {}

        impl Element for $type {
            type Acc = $acc;
            const DTYPE: DType = DType::$dtype;

            #[inline]
            fn narrow(value: f64) -> Self {
                $narrow(value)
            }

            #[inline]
            fn widen(self) -> f64 {
                self.into()
            }
        }
    };
}

element!(f16, f32, F16, |value| f16::from_f32(round_to_odd(value)));
element!(bf16, f32, Bf16, |value| bf16::from_f32(round_to_odd(value)));
element!(f32, f32, F32, |value| value as f32);
element!(f64, f64, F64, |value| value);

/// Rounds so that a second rounding, to fewer bits, gives what a single one would have.
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || !nearest.is_finite() {
        return nearest;
    }
    let rounded_away = f64::from(nearest).abs() > value.abs();
    f32::from_bits((nearest.to_bits() - u32::from(rounded_away)) | 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn narrowing_rounds_once() {
        let nudge = 2f64.powi(-40);
        assert_eq!(f16::narrow(1.0 + 2f64.powi(-11) + nudge).widen(), 1.0 + 2f64.powi(-10));
        assert_eq!(f16::narrow(1.0 + 2f64.powi(-11)).widen(), 1.0);
        assert_eq!(bf16::narrow(-1.0 - 3.0 * 2f64.powi(-8) + nudge).widen(), -1.0 - 2f64.powi(-7));
        assert_eq!(bf16::narrow(1e-300).widen(), 0.0);
        assert!(f16::narrow(1e300).is_infinite() && f16::narrow(f64::NAN).is_nan());
    }
}
