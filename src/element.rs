//! The types that tensors hold.
//!
//! No match on a [`DType`] here has a wildcard, so a new type does not compile until it is handled.

use std::fmt::{self, Debug, Display};
use std::ops::Index;

use bytemuck::Pod;
use half::{bf16, f16};
use num_traits::Float;

use crate::error::{Error, ErrorKind, Result};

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
    /// One byte, which is 0 or 1.
    Bool,
    /// A signed integer of 8 bits.
    I8,
    /// An unsigned integer of 8 bits.
    U8,
    /// A signed integer of 32 bits.
    I32,
    /// A signed integer of 64 bits.
    I64,
}

impl DType {
    /// The value that stands for `T`.
    pub const fn of<T: Storable>() -> Self {
        T::TAG
    }

    /// The size of one element in bytes.
    pub const fn size(self) -> usize {
        with_storable!(self, |T| size_of::<T>())
    }

    /// The type in which sums of this type are kept.
    pub const fn accumulator(self) -> Self {
        match self {
            Self::F16 | Self::Bf16 | Self::F32 => Self::F32,
            Self::F64 => Self::F64,
            Self::I8 | Self::U8 => Self::I32,
            Self::Bool | Self::I32 | Self::I64 => Self::I64,
        }
    }

    /// Whether it is one of the four [`Element`] types, which the operations take.
    pub const fn is_float(self) -> bool {
        self.float().is_some()
    }

    #[inline]
    pub(crate) const fn float(self) -> Option<FloatType> {
        match self {
            Self::F16 => Some(FloatType::F16),
            Self::Bf16 => Some(FloatType::Bf16),
            Self::F32 => Some(FloatType::F32),
            Self::F64 => Some(FloatType::F64),
            Self::Bool | Self::I8 | Self::U8 | Self::I32 | Self::I64 => None,
        }
    }

    /// Refuses any type but a float. A type that a caller gives as a value must pass this first.
    pub(crate) fn check_float(self, argument: &'static str) -> Result<()> {
        let refusal = || Error::new(ErrorKind::Type, argument, "f16, bf16, f32 or f64", self);
        self.float().map(drop).ok_or_else(refusal)
    }

    /// For a type that comes from an [`Element`], or that has been [checked](Self::check_float).
    #[inline]
    pub(crate) const fn as_float(self) -> FloatType {
        self.float().expect("only floats get this far")
    }
}

impl Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(with_storable!(self, |T| T::NAME))
    }
}

/// An [`Element`] type as a run-time value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FloatType {
    F16,
    Bf16,
    F32,
    F64,
}

/// A table with an entry for each [`FloatType`].
#[derive(Clone, Copy)]
pub(crate) struct ByFloat<T> {
    pub f16: T,
    pub bf16: T,
    pub f32: T,
    pub f64: T,
}

impl<T> Index<FloatType> for ByFloat<T> {
    type Output = T;

    #[inline]
    fn index(&self, float: FloatType) -> &T {
        match float {
            FloatType::F16 => &self.f16,
            FloatType::Bf16 => &self.bf16,
            FloatType::F32 => &self.f32,
            FloatType::F64 => &self.f64,
        }
    }
}

/// Matches `$value` against the variants of `$enum`, and evaluates `$body` with `$name` naming the
/// type of the one that matches.
macro_rules! match_type {
    ($value:expr, $enum:ident, |$name:ident| $body:expr, $($variant:ident => $type:ty),*
        $(; $($other:ident)|* => $otherwise:expr)?) => {
        match $value {
            $($crate::element::$enum::$variant => {
                type $name = $type;
                $body
            })*
            $($($crate::element::$enum::$other)|* => $otherwise)?
        }
    };
}

/// Evaluates `$body` with `$name` naming the [`Storable`] type that `$dtype` stands for.
macro_rules! with_storable {
    ($dtype:expr, |$name:ident| $body:expr) => {
        $crate::element::match_type!($dtype, DType, |$name| $body,
            F16 => $crate::f16, Bf16 => $crate::bf16, F32 => f32, F64 => f64,
            Bool => bool, I8 => i8, U8 => u8, I32 => i32, I64 => i64)
    };
}

/// The same for an [`Element`] type, which `$dtype` [must be](DType::as_float).
macro_rules! with_element {
    ($dtype:expr, |$name:ident| $body:expr) => {
        $crate::element::match_type!($dtype.as_float(), FloatType, |$name| $body,
            F16 => $crate::f16, Bf16 => $crate::bf16, F32 => f32, F64 => f64)
    };
}

/// The same for an integer or `bool`. For a float it evaluates `$otherwise`.
macro_rules! with_integral {
    ($dtype:expr, |$name:ident| $body:expr, else $otherwise:expr) => {
        $crate::element::match_type!($dtype, DType, |$name| $body,
            Bool => bool, I8 => i8, U8 => u8, I32 => i32, I64 => i64;
            F16 | Bf16 | F32 | F64 => $otherwise)
    };
}
pub(crate) use {match_type, with_element, with_integral, with_storable};

/// Seals [`Storable`]. Each type's default is zero, and its bytes are then zero too.
pub(crate) trait Tagged {
    const TAG: DType;
    const NAME: &str;
}

/// A type that tensors hold: an [`Element`], `i8`, `u8`, `i32`, `i64` or `bool`. The trait is sealed.
///
/// [`DType::of`] gives its run-time value.
#[expect(private_bounds, reason = "sealed")]
pub trait Storable:
    Tagged + Copy + Default + PartialEq + PartialOrd + Debug + Display + Send + Sync + 'static
{
}

macro_rules! storable {
    ($($type:ident => $variant:ident),*) => {$(
        impl Tagged for $type {
            const TAG: DType = DType::$variant;
            const NAME: &str = stringify!($type);
        }

        impl Storable for $type {}
    )*};
}

storable!(f16 => F16, bf16 => Bf16, f32 => F32, f64 => F64);
storable!(bool => Bool, i8 => I8, u8 => U8, i32 => I32, i64 => I64);

/// Any bytes are a value. It keeps `bytemuck` out of the public API.
pub(crate) trait Plain: Pod {}

impl<T: Pod> Plain for T {}

/// A floating-point type that operations compute on: `f64`, `f32`, [`f16`](struct@f16) or [`bf16`].
/// The trait is sealed.
#[expect(private_bounds, reason = "sealed")]
pub trait Element: Storable + Float + Plain {
    /// The type in which sums are kept: `f64` for `f64`, otherwise `f32`.
    type Acc: Element<Acc = Self::Acc>;

    /// This type as a run-time value.
    const DTYPE: DType = DType::of::<Self>();

    /// The nearest value of this type, ties to even.
    fn narrow(value: f64) -> Self;

    /// The same value as an `f64`, which holds it exactly.
    fn widen(self) -> f64;
}

macro_rules! element {
    ($type:ty, $acc:ty, $narrow:expr) => {
        impl Element for $type {
            type Acc = $acc;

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

element!(f16, f32, |value| f16::from_f32(round_to_odd(value)));
element!(bf16, f32, |value| bf16::from_f32(round_to_odd(value)));
element!(f32, f32, |value| value as f32);
element!(f64, f64, |value| value);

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
