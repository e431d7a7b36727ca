//! 128-bit vectors through `wide`: NEON, WebAssembly SIMD, SSE2, or scalars.

use wide::{f32x4, f64x2};

use super::{HalfVector, MAX_LANES, Vector};

#[derive(Clone, Copy)]
pub(in crate::cpu) struct F32x4(f32x4);

#[derive(Clone, Copy)]
pub(in crate::cpu) struct F64x2(f64x2);

macro_rules! portable_vector {
    ($name:ident, $wide:ident, $scalar:ty, $lanes:literal) => {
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
            fn add(self, other: Self) -> Self {
                Self(self.0 + other.0)
            }

            #[inline(always)]
            fn sub(self, other: Self) -> Self {
                Self(self.0 - other.0)
            }

            #[inline(always)]
            fn mul(self, other: Self) -> Self {
                Self(self.0 * other.0)
            }

            #[inline(always)]
            fn mul_add(self, factor: Self, addend: Self) -> Self {
                Self(self.0.mul_add(factor.0, addend.0))
            }

            #[inline(always)]
            fn clamp(self, min: Self, max: Self) -> Self {
                let raised = self.0.simd_lt(min.0).select(min.0, self.0);
                Self(raised.simd_gt(max.0).select(max.0, raised))
            }

            #[inline(always)]
            fn max_magnitude(self, other: Self) -> Self {
                let infinity = $wide::splat(<$scalar>::INFINITY);
                Self(self.0.fast_max(other.0.is_nan().select(infinity, other.0.abs())))
            }

            #[inline(always)]
            fn if_positive(self, then: Self, otherwise: Self) -> Self {
                Self(self.0.simd_gt($wide::ZERO).select(then.0, otherwise.0))
            }

            #[inline(always)]
            fn if_beats(self, best: Self, then: Self, otherwise: Self) -> Self {
                Self((self.0.simd_gt(best.0) | self.0.is_nan()).select(then.0, otherwise.0))
            }

            #[inline(always)]
            fn zero_unless_positive(self, test: Self) -> Self {
                Self(test.0.simd_le($wide::ZERO).select($wide::ZERO, self.0))
            }

            #[inline(always)]
            fn transpose(rows: &mut [Self; MAX_LANES]) {
                let square = $wide::transpose(std::array::from_fn(|row| rows[row].0));
                rows[..$lanes].copy_from_slice(&square.map(Self));
            }
        }
    };
}

portable_vector!(F32x4, f32x4, f32, 4);
portable_vector!(F64x2, f64x2, f64, 2);

impl HalfVector for F32x4 {}
