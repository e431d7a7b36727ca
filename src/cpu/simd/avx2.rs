//! 256-bit vectors: AVX2 with FMA and F16C.

use std::arch::x86_64::*;

use half::{bf16, f16};
use monokern_formulas::Arithmetic;

use super::{HalfVector, MAX_LANES, Vector, access, arithmetic, operators, outlined};

#[derive(Clone, Copy)]
pub(in crate::cpu) struct F32x8(__m256);

#[derive(Clone, Copy)]
pub(in crate::cpu) struct F64x4(__m256d);

operators!(F32x8: _mm256_add_ps, _mm256_sub_ps, _mm256_mul_ps, _mm256_div_ps);

impl Arithmetic for F32x8 {
    type Mask = __m256;
    const IS_DOUBLE: bool = false;
    const IS_FUSED: bool = true;

    arithmetic! {
        fn constant(self, value: f64) -> Self = Self::splat(value as f32);
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm256_fmadd_ps(self.0, factor.0, addend.0));
        fn sqrt(self) -> Self = Self(_mm256_sqrt_ps(self.0));
        fn abs(self) -> Self = Self(_mm256_andnot_ps(_mm256_set1_ps(-0.0), self.0));
        fn lt(self, other: Self) -> __m256 = _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0);
        fn le(self, other: Self) -> __m256 = _mm256_cmp_ps::<_CMP_LE_OQ>(self.0, other.0);
        fn select(mask: __m256, then: Self, otherwise: Self) -> Self = Self(_mm256_blendv_ps(otherwise.0, then.0, mask));
        fn shift_to_exponent(self) -> Self = Self(_mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(self.0))));
        fn shift_from_exponent(self) -> Self = Self(_mm256_castsi256_ps(_mm256_srli_epi32::<23>(_mm256_castps_si256(self.0))));
        fn and_bits(self, other: Self) -> Self = Self(_mm256_and_ps(self.0, other.0));
        fn or_bits(self, other: Self) -> Self = Self(_mm256_or_ps(self.0, other.0));
        fn unless(self, mask: __m256, then: impl FnOnce() -> Self) -> Self =
            if _mm256_movemask_ps(mask) == 0 { self } else { Self::select(mask, then(), self) };
        fn round(self) -> Self = Self(_mm256_round_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self.0));
        // `max` and `min` return their second operand if either is NaN.
        fn at_least(self, min: Self) -> Self = Self(_mm256_max_ps(min.0, self.0));
        fn clamp(self, min: Self, max: Self) -> Self = Self(_mm256_min_ps(max.0, _mm256_max_ps(min.0, self.0)));
    }
}

impl Vector for F32x8 {
    type Scalar = f32;
    const LANES: usize = 8;

    outlined!("avx2,fma,f16c");

    access! {
        fn splat(value: f32) -> Self = Self(_mm256_set1_ps(value));
        fn load(source: *const f32) -> Self = Self(_mm256_loadu_ps(source));
        fn store(self, target: *mut f32) = _mm256_storeu_ps(target, self.0);
        fn load_partial(source: *const f32, count: usize) -> Self = Self(_mm256_maskload_ps(source, first_words(count)));
        fn store_partial(self, target: *mut f32, count: usize) = store_words(self.0, target, count);
    }

    arithmetic! {
        fn max_magnitude(self, other: Self) -> Self =
            Self(_mm256_max_ps(self.0, _mm256_min_ps(other.abs().0, _mm256_set1_ps(f32::INFINITY))));
        fn if_beats(self, best: Self, then: Self, otherwise: Self) -> Self = {
            let beats = _mm256_or_ps(_mm256_cmp_ps::<_CMP_GT_OQ>(self.0, best.0), _mm256_cmp_ps::<_CMP_UNORD_Q>(self.0, self.0));
            Self::select(beats, then, otherwise)
        };
    }

    #[inline(always)]
    fn transpose(rows: &mut [Self; MAX_LANES]) {
        // SAFETY: a vector exists only where its instructions do.
        unsafe {
            // Transpose the four 4×4 quarters, then swap the two off the diagonal.
            for i in [0, 4] {
                let (a, b, c, d) = (rows[i].0, rows[i + 1].0, rows[i + 2].0, rows[i + 3].0);
                let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
                let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
                rows[i].0 = _mm256_shuffle_ps::<0x44>(ab_low, cd_low);
                rows[i + 1].0 = _mm256_shuffle_ps::<0xee>(ab_low, cd_low);
                rows[i + 2].0 = _mm256_shuffle_ps::<0x44>(ab_high, cd_high);
                rows[i + 3].0 = _mm256_shuffle_ps::<0xee>(ab_high, cd_high);
            }
            for i in 0..4 {
                let (top, bottom) = (rows[i].0, rows[i + 4].0);
                rows[i].0 = _mm256_permute2f128_ps::<0x20>(top, bottom);
                rows[i + 4].0 = _mm256_permute2f128_ps::<0x31>(top, bottom);
            }
        }
    }
}

impl HalfVector for F32x8 {
    access! {
        fn load_f16(source: *const f16) -> Self = Self(_mm256_cvtph_ps(_mm_loadu_si128(source.cast())));
        fn store_f16(self, target: *mut f16) =
            _mm_storeu_si128(target.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0));
        fn load_bf16(source: *const bf16) -> Self = {
            let bits = _mm256_cvtepu16_epi32(_mm_loadu_si128(source.cast()));
            Self(_mm256_castsi256_ps(_mm256_slli_epi32::<16>(bits)))
        };
        fn store_bf16(self, target: *mut bf16) = {
            let bits = _mm256_castps_si256(self.0);
            let odd = _mm256_and_si256(_mm256_srli_epi32::<16>(bits), _mm256_set1_epi32(1));
            let rounded = _mm256_add_epi32(bits, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff)));
            // Rounding could carry a NaN's payload into its sign, or leave an infinity.
            let is_nan = _mm256_castps_si256(_mm256_cmp_ps::<_CMP_UNORD_Q>(self.0, self.0));
            let quiet = _mm256_or_si256(bits, _mm256_set1_epi32(0x40_0000));
            let upper = _mm256_srli_epi32::<16>(_mm256_blendv_epi8(rounded, quiet, is_nan));
            let packed = _mm_packus_epi32(_mm256_castsi256_si128(upper), _mm256_extracti128_si256::<1>(upper));
            _mm_storeu_si128(target.cast(), packed)
        };
    }
}

operators!(F64x4: _mm256_add_pd, _mm256_sub_pd, _mm256_mul_pd, _mm256_div_pd);

impl Arithmetic for F64x4 {
    type Mask = __m256d;
    const IS_DOUBLE: bool = true;
    const IS_FUSED: bool = true;

    arithmetic! {
        fn constant(self, value: f64) -> Self = Self::splat(value);
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm256_fmadd_pd(self.0, factor.0, addend.0));
        fn sqrt(self) -> Self = Self(_mm256_sqrt_pd(self.0));
        fn abs(self) -> Self = Self(_mm256_andnot_pd(_mm256_set1_pd(-0.0), self.0));
        fn lt(self, other: Self) -> __m256d = _mm256_cmp_pd::<_CMP_LT_OQ>(self.0, other.0);
        fn le(self, other: Self) -> __m256d = _mm256_cmp_pd::<_CMP_LE_OQ>(self.0, other.0);
        fn select(mask: __m256d, then: Self, otherwise: Self) -> Self = Self(_mm256_blendv_pd(otherwise.0, then.0, mask));
        fn shift_to_exponent(self) -> Self = Self(_mm256_castsi256_pd(_mm256_slli_epi64::<52>(_mm256_castpd_si256(self.0))));
        fn shift_from_exponent(self) -> Self = Self(_mm256_castsi256_pd(_mm256_srli_epi64::<52>(_mm256_castpd_si256(self.0))));
        fn and_bits(self, other: Self) -> Self = Self(_mm256_and_pd(self.0, other.0));
        fn or_bits(self, other: Self) -> Self = Self(_mm256_or_pd(self.0, other.0));
        fn unless(self, mask: __m256d, then: impl FnOnce() -> Self) -> Self =
            if _mm256_movemask_pd(mask) == 0 { self } else { Self::select(mask, then(), self) };
        fn round(self) -> Self = Self(_mm256_round_pd::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self.0));
        fn at_least(self, min: Self) -> Self = Self(_mm256_max_pd(min.0, self.0));
        fn clamp(self, min: Self, max: Self) -> Self = Self(_mm256_min_pd(max.0, _mm256_max_pd(min.0, self.0)));
    }
}

impl Vector for F64x4 {
    type Scalar = f64;
    const LANES: usize = 4;

    outlined!("avx2,fma,f16c");

    access! {
        fn splat(value: f64) -> Self = Self(_mm256_set1_pd(value));
        fn load(source: *const f64) -> Self = Self(_mm256_loadu_pd(source));
        fn store(self, target: *mut f64) = _mm256_storeu_pd(target, self.0);
        fn load_partial(source: *const f64, count: usize) -> Self = Self(_mm256_maskload_pd(source, first_words(2 * count)));
        fn store_partial(self, target: *mut f64, count: usize) = store_words(_mm256_castpd_ps(self.0), target.cast(), 2 * count);
    }

    arithmetic! {
        fn max_magnitude(self, other: Self) -> Self =
            Self(_mm256_max_pd(self.0, _mm256_min_pd(other.abs().0, _mm256_set1_pd(f64::INFINITY))));
        fn if_beats(self, best: Self, then: Self, otherwise: Self) -> Self = {
            let beats = _mm256_or_pd(_mm256_cmp_pd::<_CMP_GT_OQ>(self.0, best.0), _mm256_cmp_pd::<_CMP_UNORD_Q>(self.0, self.0));
            Self::select(beats, then, otherwise)
        };
    }

    #[inline(always)]
    fn transpose(rows: &mut [Self; MAX_LANES]) {
        let (a, b, c, d) = (rows[0].0, rows[1].0, rows[2].0, rows[3].0);
        // SAFETY: a vector exists only where its instructions do.
        unsafe {
            let (ab_low, ab_high) = (_mm256_unpacklo_pd(a, b), _mm256_unpackhi_pd(a, b));
            let (cd_low, cd_high) = (_mm256_unpacklo_pd(c, d), _mm256_unpackhi_pd(c, d));
            rows[0].0 = _mm256_permute2f128_pd::<0x20>(ab_low, cd_low);
            rows[1].0 = _mm256_permute2f128_pd::<0x20>(ab_high, cd_high);
            rows[2].0 = _mm256_permute2f128_pd::<0x31>(ab_low, cd_low);
            rows[3].0 = _mm256_permute2f128_pd::<0x31>(ab_high, cd_high);
        }
    }
}

/// A mask of the first `count` 32-bit words.
#[inline]
#[target_feature(enable = "avx2")]
fn first_words(count: usize) -> __m256i {
    _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
}

/// Stores the first `count <= 8` words piece by piece, because a masked store is microcoded on
/// AMD's processors.
#[inline(always)]
unsafe fn store_words(words: __m256, mut target: *mut f32, count: usize) {
    // SAFETY: the pieces add up to `count`, for which the caller vouches.
    unsafe {
        if count == 8 {
            return _mm256_storeu_ps(target, words);
        }
        let mut rest = _mm256_castps256_ps128(words);
        if count & 4 != 0 {
            _mm_storeu_ps(target, rest);
            (rest, target) = (_mm256_extractf128_ps::<1>(words), target.add(4));
        }
        if count & 2 != 0 {
            _mm_storeu_si64(target.cast(), _mm_castps_si128(rest));
            (rest, target) = (_mm_movehl_ps(rest, rest), target.add(2));
        }
        if count & 1 != 0 {
            _mm_store_ss(target, rest);
        }
    }
}
