//! 128-bit vectors through `wide`: NEON, WebAssembly SIMD, SSE2, or scalars.
#![expect(unused_unsafe, reason = "the macros serve intrinsics too")]

use std::ops::{Add, Div, Mul, Sub};

use bytemuck::cast;
use monokern_formulas::Arithmetic;
use wide::{f32x4, f64x2, u32x4, u64x2};

use super::{HalfVector, MAX_LANES, Vector, access, arithmetic, operators};

#[derive(Clone, Copy)]
pub(in crate::cpu) struct F32x4(f32x4);

#[derive(Clone, Copy)]
pub(in crate::cpu) struct F64x2(f64x2);

macro_rules! portable_vector {
    ($name:ident, $wide:ident, $bits:ident, $scalar:ty, $lanes:literal) => {
        operators!($name: Add::add, Sub::sub, Mul::mul, Div::div);

        impl Arithmetic for $name {
            type Mask = $wide;
            const IS_DOUBLE: bool = size_of::<$scalar>() == 8;

            arithmetic! {
                fn constant(self, value: f64) -> Self = Self::splat(value as $scalar);
                fn mul_add(self, factor: Self, addend: Self) -> Self = Self(self.0.mul_add(factor.0, addend.0));
                fn sqrt(self) -> Self = Self(self.0.sqrt());
                fn abs(self) -> Self = Self(self.0.abs());
                fn lt(self, other: Self) -> $wide = self.0.simd_lt(other.0);
                fn le(self, other: Self) -> $wide = self.0.simd_le(other.0);
                fn select(mask: $wide, then: Self, otherwise: Self) -> Self = Self(mask.select(then.0, otherwise.0));
                fn shift_to_exponent(self) -> Self = Self(cast(cast::<_, $bits>(self.0) << (<$scalar>::MANTISSA_DIGITS - 1)));
                fn shift_from_exponent(self) -> Self = Self(cast(cast::<_, $bits>(self.0) >> (<$scalar>::MANTISSA_DIGITS - 1)));
                fn and_bits(self, other: Self) -> Self = Self(self.0 & other.0);
                fn or_bits(self, other: Self) -> Self = Self(self.0 | other.0);
                fn unless(self, mask: $wide, then: impl FnOnce() -> Self) -> Self =
                    if mask.any() { Self::select(mask, then(), self) } else { self };
            }
        }

        impl Vector for $name {
            type Scalar = $scalar;
            const LANES: usize = $lanes;

            access! {
                fn splat(value: $scalar) -> Self = Self($wide::splat(value));
                // An array needs only the alignment of its elements.
                fn load(source: *const $scalar) -> Self = Self($wide::from_array(source.cast::<[$scalar; $lanes]>().read()));
                fn store(self, target: *mut $scalar) = target.cast::<[$scalar; $lanes]>().write(self.0.to_array());
            }

            arithmetic! {
                fn max_magnitude(self, other: Self) -> Self =
                    Self(self.0.fast_max(other.0.is_nan().select($wide::splat(<$scalar>::INFINITY), other.0.abs())));
                fn if_beats(self, best: Self, then: Self, otherwise: Self) -> Self =
                    Self::select(self.0.simd_gt(best.0) | self.0.is_nan(), then, otherwise);
            }

            #[inline(always)]
            fn transpose(rows: &mut [Self; MAX_LANES]) {
                let square = $wide::transpose(std::array::from_fn(|row| rows[row].0));
                rows[..$lanes].copy_from_slice(&square.map(Self));
            }
        }
    };
}

portable_vector!(F32x4, f32x4, u32x4, f32, 4);
portable_vector!(F64x2, f64x2, u64x2, f64, 2);

impl HalfVector for F32x4 {}
