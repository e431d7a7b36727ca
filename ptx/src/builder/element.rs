//! The four element types, and conversions between them.

use super::arithmetic::Real;
use super::entry::Target;
use super::register::{Operand, Reg, Value, value};

/// The bits of an IEEE 754 half-precision number.
#[derive(Clone, Copy, Debug, Default)]
pub struct F16(u16);

/// The upper half of the bits of an `f32`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bf16(u16);

value!(F16, "h", "b16", |value| value.0.to_string());
value!(Bf16, "h", "b16", |value| value.0.to_string());

/// A type that tensors hold.
pub trait Element: Value {
    /// The type in which sums are kept.
    type Acc: Real + Element<Acc = Self::Acc>;

    /// The size in bytes.
    const SIZE: u32 = size_of::<Self>() as u32;

    /// The same value in the type of sums.
    fn widen(value: Reg<Self>) -> Reg<Self::Acc>;
    /// The nearest value, ties to even.
    fn narrow(value: Reg<Self::Acc>) -> Reg<Self>;
    /// The same value as an `f64`.
    fn to_f64(value: Reg<Self>) -> Reg<f64>;
    /// The nearest value, ties to even.
    fn from_f32(value: Reg<f32>) -> Reg<Self>;
    /// The nearest value, ties to even.
    fn from_f64(value: Reg<f64>) -> Reg<Self>;

    /// The nearest value of another type.
    fn convert<U: Element>(value: Reg<Self>) -> Reg<U>;
}

macro_rules! summed_in_f32 {
    ($type:ty, $widen:expr, $narrow:expr, $from_f64:expr) => {
        impl Element for $type {
            type Acc = f32;

            fn widen(value: Reg<Self>) -> Reg<f32> {
                $widen(value)
            }

            fn narrow(value: Reg<f32>) -> Reg<Self> {
                $narrow(value)
            }

            fn to_f64(value: Reg<Self>) -> Reg<f64> {
                compute!("cvt.f64.f32", Self::widen(value))
            }

            fn from_f32(value: Reg<f32>) -> Reg<Self> {
                Self::narrow(value)
            }

            fn from_f64(value: Reg<f64>) -> Reg<Self> {
                $from_f64(value)
            }

            fn convert<U: Element>(value: Reg<Self>) -> Reg<U> {
                U::from_f32(Self::widen(value))
            }
        }
    };
}

summed_in_f32!(f32, |x| x, |x| x, |x: Reg<f64>| compute!("cvt.rn.f32.f64", x));
summed_in_f32!(
    F16,
    |x: Reg<F16>| compute!("cvt.f32.f16", x),
    |x: Reg<f32>| compute!("cvt.rn.f16.f32", x),
    |x: Reg<f64>| compute!("cvt.rn.f16.f64", x)
);
summed_in_f32!(Bf16, widen_bf16, narrow_bf16, |x| narrow_bf16(round_to_odd(x)));

impl Element for f64 {
    type Acc = f64;

    fn widen(value: Reg<f64>) -> Reg<f64> {
        value
    }

    fn narrow(value: Reg<f64>) -> Reg<f64> {
        value
    }

    fn to_f64(value: Reg<f64>) -> Reg<f64> {
        value
    }

    fn from_f32(value: Reg<f32>) -> Reg<f64> {
        f32::to_f64(value)
    }

    fn from_f64(value: Reg<f64>) -> Reg<f64> {
        value
    }

    fn convert<U: Element>(value: Reg<f64>) -> Reg<U> {
        U::from_f64(value)
    }
}

impl Reg<f32> {
    /// The number's bits.
    pub fn to_bits(self) -> Reg<u32> {
        compute!("mov.b32", self)
    }

    /// The number with these bits.
    pub fn from_bits(bits: Reg<u32>) -> Self {
        compute!("mov.b32", bits)
    }

    /// The bits of the nearest TF32 number.
    pub fn to_tf32(self) -> Reg<u32> {
        compute!("cvt.rna.tf32.f32", self)
    }
}

fn widen_bf16(value: Reg<Bf16>) -> Reg<f32> {
    let bits: Reg<u32> = compute!("cvt.u32.u16", value);
    Reg::from_bits(bits << 16)
}

fn narrow_bf16(value: Reg<f32>) -> Reg<Bf16> {
    if Target::current() >= Target::Sm80 {
        return compute!("cvt.rn.bf16.f32", value);
    }
    let bits = value.to_bits();
    let rounded = (bits + ((bits >> 16) & 1) + 0x7fff) >> 16;
    compute!("cvt.u16.u32", value.is_nan().select::<u32>(0x7fff, rounded))
}

/// Rounds so that a second rounding, to fewer bits, gives what a single one would have.
fn round_to_odd(value: Reg<f64>) -> Reg<f32> {
    let truncated: Reg<f32> = compute!("cvt.rz.f32.f64", value);
    let is_inexact = f32::to_f64(truncated).ne(value);
    Reg::from_bits(truncated.to_bits() | is_inexact.select::<u32>(1, 0))
}
