//! 128-bit vectors through `wide`: NEON, WebAssembly SIMD, SSE2, or scalars.

use std::ops::{Add, Div, Mul, Sub};

use bytemuck::cast;
use monokern_formulas::Arithmetic;
use wide::{f32x4, f64x2, u32x4, u64x2};

use super::{HalfVector, MAX_LANES, Vector, operators};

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

            #[inline(always)]
            fn constant(self, value: f64) -> Self {
                Self($wide::splat(value as $scalar))
            }

            #[inline(always)]
            fn mul_add(self, factor: Self, addend: Self) -> Self {
                Self(self.0.mul_add(factor.0, addend.0))
            }

            #[inline(always)]
            fn sqrt(self) -> Self {
                Self(self.0.sqrt())
            }

            #[inline(always)]
            fn abs(self) -> Self {
                Self(self.0.abs())
            }

            #[inline(always)]
            fn lt(self, other: Self) -> $wide {
                self.0.simd_lt(other.0)
            }

            #[inline(always)]
            fn le(self, other: Self) -> $wide {
                self.0.simd_le(other.0)
            }

            #[inline(always)]
            fn select(mask: $wide, then: Self, otherwise: Self) -> Self {
                Self(mask.select(then.0, otherwise.0))
            }

            #[inline(always)]
            fn shift_to_exponent(self) -> Self {
                Self(cast(cast::<_, $bits>(self.0) << (<$scalar>::MANTISSA_DIGITS - 1)))
            }
        }

        impl Vector for $name {
            type Scalar = $scalar;
            const LANES: usize = $lanes;

            #[inline(always)]
            unsafe fn splat(value: $scalar) -> Self {
                Self($wide::splat(value))
            }

            #[inline(always)]
            unsafe fn load(source: *const $scalar) -> Self {
                // SAFETY: the caller vouches for the elements, and an array has their alignment.
                Self($wide::from_array(unsafe { source.cast::<[$scalar; $lanes]>().read() }))
            }

            #[inline(always)]
            unsafe fn store(self, target: *mut $scalar) {
                // SAFETY: as in `load`.
                unsafe { target.cast::<[$scalar; $lanes]>().write(self.0.to_array()) }
            }

            #[inline(always)]
            fn max_magnitude(self, other: Self) -> Self {
                let infinity = $wide::splat(<$scalar>::INFINITY);
                Self(self.0.fast_max(other.0.is_nan().select(infinity, other.0.abs())))
            }

            #[inline(always)]
            fn if_beats(self, best: Self, then: Self, otherwise: Self) -> Self {
                Self((self.0.simd_gt(best.0) | self.0.is_nan()).select(then.0, otherwise.0))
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
