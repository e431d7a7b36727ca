//! 512-bit vectors: AVX-512F.

use std::arch::x86_64::*;
use std::mem::transmute;

use half::{bf16, f16};
use monokern_formulas::Arithmetic;
use monokern_macros::unroll;

use super::{
    ByPairs, HalfVector, MAX_LANES, Multiply, Vector, access, arithmetic, operators, outlined,
};
use crate::element::DType;

#[derive(Clone, Copy)]
pub(in crate::cpu) struct F32x16(__m512);

#[derive(Clone, Copy)]
pub(in crate::cpu) struct F64x8(__m512d);

operators!(F32x16: _mm512_add_ps, _mm512_sub_ps, _mm512_mul_ps, _mm512_div_ps);

impl Arithmetic for F32x16 {
    type Mask = __mmask16;
    const IS_DOUBLE: bool = false;
    const IS_FUSED: bool = true;

    arithmetic! {
        fn constant(self, value: f64) -> Self = Self::splat(value as f32);
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm512_fmadd_ps(self.0, factor.0, addend.0));
        fn sqrt(self) -> Self = Self(_mm512_sqrt_ps(self.0));
        fn abs(self) -> Self = Self(_mm512_abs_ps(self.0));
        fn lt(self, other: Self) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0);
        fn le(self, other: Self) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_LE_OQ>(self.0, other.0);
        fn select(mask: __mmask16, then: Self, otherwise: Self) -> Self = Self(_mm512_mask_blend_ps(mask, otherwise.0, then.0));
        fn shift_to_exponent(self) -> Self = Self(_mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(self.0))));
        fn shift_from_exponent(self) -> Self = Self(_mm512_castsi512_ps(_mm512_srli_epi32::<23>(_mm512_castps_si512(self.0))));
        fn and_bits(self, other: Self) -> Self = Self(_mm512_castsi512_ps(_mm512_and_si512(_mm512_castps_si512(self.0), _mm512_castps_si512(other.0))));
        fn or_bits(self, other: Self) -> Self = Self(_mm512_castsi512_ps(_mm512_or_si512(_mm512_castps_si512(self.0), _mm512_castps_si512(other.0))));
        fn unless(self, mask: __mmask16, then: impl FnOnce() -> Self) -> Self =
            if mask == 0 { self } else { Self::select(mask, then(), self) };
        fn ldexp(self, n: Self) -> Self = Self(_mm512_scalef_ps(self.0, n.0));
        // `max` and `min` return their second operand if either is NaN.
        fn at_least(self, min: Self) -> Self = Self(_mm512_max_ps(min.0, self.0));
        fn clamp(self, min: Self, max: Self) -> Self = Self(_mm512_min_ps(max.0, _mm512_max_ps(min.0, self.0)));
    }
}

impl Vector for F32x16 {
    type Scalar = f32;
    const LANES: usize = 16;

    outlined!("avx512f");

    access! {
        fn splat(value: f32) -> Self = Self(_mm512_set1_ps(value));
        fn load(source: *const f32) -> Self = Self(_mm512_loadu_ps(source));
        fn store(self, target: *mut f32) = _mm512_storeu_ps(target, self.0);
        fn load_partial(source: *const f32, count: usize) -> Self = Self(_mm512_maskz_loadu_ps(first_lanes(count), source));
        fn store_partial(self, target: *mut f32, count: usize) = _mm512_mask_storeu_ps(target, first_lanes(count), self.0);
    }

    arithmetic! {
        fn max_magnitude(self, other: Self) -> Self =
            Self(_mm512_max_ps(self.0, _mm512_min_ps(other.abs().0, _mm512_set1_ps(f32::INFINITY))));
        fn if_beats(self, best: Self, then: Self, otherwise: Self) -> Self = {
            let beats = _mm512_cmp_ps_mask::<_CMP_GT_OQ>(self.0, best.0) | _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(self.0, self.0);
            Self::select(beats, then, otherwise)
        };
    }

    #[inline(always)]
    fn transpose(rows: &mut [Self; MAX_LANES]) {
        // In this order, a caller that wants only the first rows is spared the most.
        swap_corners::<Self, 8, 8>(rows);
        swap_corners::<Self, 4, 4>(rows);
        swap_corners::<Self, 2, 2>(rows);
        swap_corners::<Self, 1, 1>(rows);
    }
}

impl HalfVector for F32x16 {
    access! {
        fn load_f16(source: *const f16) -> Self = Self(_mm512_cvtph_ps(_mm256_loadu_si256(source.cast())));
        fn store_f16(self, target: *mut f16) =
            _mm256_storeu_si256(target.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0));
        fn load_bf16(source: *const bf16) -> Self = {
            let bits = _mm512_cvtepu16_epi32(_mm256_loadu_si256(source.cast()));
            Self(_mm512_castsi512_ps(_mm512_slli_epi32::<16>(bits)))
        };
        fn store_bf16(self, target: *mut bf16) = {
            let bits = _mm512_castps_si512(self.0);
            let odd = _mm512_and_si512(_mm512_srli_epi32::<16>(bits), _mm512_set1_epi32(1));
            let rounded = _mm512_add_epi32(bits, _mm512_add_epi32(odd, _mm512_set1_epi32(0x7fff)));
            // Rounding could carry a NaN's payload into its sign, or leave an infinity.
            let is_nan = _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(self.0, self.0);
            let kept = _mm512_mask_or_epi32(rounded, is_nan, bits, _mm512_set1_epi32(0x40_0000));
            _mm256_storeu_si256(target.cast(), _mm512_cvtepi32_epi16(_mm512_srli_epi32::<16>(kept)))
        };
    }
}

impl Multiply<F32x16> for ByPairs {
    const OPERAND: DType = DType::Bf16;
    type GroupA = [bf16; 2];
    type GroupB = [bf16; 2];
    type Register = __m512bh;

    access! {
        fn broadcast(group: *const [bf16; 2]) -> __m512bh = transmute::<__m512i, __m512bh>(_mm512_set1_epi32(group.cast::<i32>().read_unaligned()));
        fn load(groups: *const [bf16; 2]) -> __m512bh = transmute::<__m512i, __m512bh>(_mm512_loadu_si512(groups.cast()));
        fn accumulate(a: __m512bh, b: __m512bh, sum: F32x16) -> F32x16 = F32x16(_mm512_dpbf16_ps(sum.0, a, b));
    }
}

operators!(F64x8: _mm512_add_pd, _mm512_sub_pd, _mm512_mul_pd, _mm512_div_pd);

impl Arithmetic for F64x8 {
    type Mask = __mmask8;
    const IS_DOUBLE: bool = true;
    const IS_FUSED: bool = true;

    arithmetic! {
        fn constant(self, value: f64) -> Self = Self::splat(value);
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm512_fmadd_pd(self.0, factor.0, addend.0));
        fn sqrt(self) -> Self = Self(_mm512_sqrt_pd(self.0));
        fn abs(self) -> Self = Self(_mm512_abs_pd(self.0));
        fn lt(self, other: Self) -> __mmask8 = _mm512_cmp_pd_mask::<_CMP_LT_OQ>(self.0, other.0);
        fn le(self, other: Self) -> __mmask8 = _mm512_cmp_pd_mask::<_CMP_LE_OQ>(self.0, other.0);
        fn select(mask: __mmask8, then: Self, otherwise: Self) -> Self = Self(_mm512_mask_blend_pd(mask, otherwise.0, then.0));
        fn shift_to_exponent(self) -> Self = Self(_mm512_castsi512_pd(_mm512_slli_epi64::<52>(_mm512_castpd_si512(self.0))));
        fn shift_from_exponent(self) -> Self = Self(_mm512_castsi512_pd(_mm512_srli_epi64::<52>(_mm512_castpd_si512(self.0))));
        fn and_bits(self, other: Self) -> Self = Self(_mm512_castsi512_pd(_mm512_and_si512(_mm512_castpd_si512(self.0), _mm512_castpd_si512(other.0))));
        fn or_bits(self, other: Self) -> Self = Self(_mm512_castsi512_pd(_mm512_or_si512(_mm512_castpd_si512(self.0), _mm512_castpd_si512(other.0))));
        fn unless(self, mask: __mmask8, then: impl FnOnce() -> Self) -> Self =
            if mask == 0 { self } else { Self::select(mask, then(), self) };
        fn ldexp(self, n: Self) -> Self = Self(_mm512_scalef_pd(self.0, n.0));
        fn at_least(self, min: Self) -> Self = Self(_mm512_max_pd(min.0, self.0));
        fn clamp(self, min: Self, max: Self) -> Self = Self(_mm512_min_pd(max.0, _mm512_max_pd(min.0, self.0)));
    }
}

impl Vector for F64x8 {
    type Scalar = f64;
    const LANES: usize = 8;

    outlined!("avx512f");

    access! {
        fn splat(value: f64) -> Self = Self(_mm512_set1_pd(value));
        fn load(source: *const f64) -> Self = Self(_mm512_loadu_pd(source));
        fn store(self, target: *mut f64) = _mm512_storeu_pd(target, self.0);
        fn load_partial(source: *const f64, count: usize) -> Self = Self(_mm512_maskz_loadu_pd(first_lanes(count) as u8, source));
        fn store_partial(self, target: *mut f64, count: usize) = _mm512_mask_storeu_pd(target, first_lanes(count) as u8, self.0);
    }

    arithmetic! {
        fn max_magnitude(self, other: Self) -> Self =
            Self(_mm512_max_pd(self.0, _mm512_min_pd(other.abs().0, _mm512_set1_pd(f64::INFINITY))));
        fn if_beats(self, best: Self, then: Self, otherwise: Self) -> Self = {
            let beats = _mm512_cmp_pd_mask::<_CMP_GT_OQ>(self.0, best.0) | _mm512_cmp_pd_mask::<_CMP_UNORD_Q>(self.0, self.0);
            Self::select(beats, then, otherwise)
        };
    }

    #[inline(always)]
    fn transpose(rows: &mut [Self; MAX_LANES]) {
        swap_corners::<Self, 4, 8>(rows);
        swap_corners::<Self, 2, 4>(rows);
        swap_corners::<Self, 1, 2>(rows);
    }
}

#[inline(always)]
fn first_lanes(count: usize) -> u16 {
    ((1u32 << count) - 1) as u16
}

/// One step of a transposition: in each square of `2 × SIDE` lanes, swaps the two corners off the
/// diagonal. A corner is `WORDS` 32-bit words wide. `V` is one of this module's vectors.
#[inline(always)]
fn swap_corners<V: Vector, const SIDE: usize, const WORDS: usize>(rows: &mut [V; MAX_LANES]) {
    const { assert!(size_of::<V>() == size_of::<__m512>()) };
    let [upper_words, lower_words] = const {
        // Indices from 16 on choose from the lower row.
        let (mut indices, mut word) = ([[0i32; 16]; 2], 0);
        while word < 16 {
            let left = (word & !WORDS) + if word & WORDS == 0 { 0 } else { 16 };
            (indices[0][word], indices[1][word]) = (left as i32, (left + WORDS) as i32);
            word += 1;
        }
        indices
    };
    unroll!(i < MAX_LANES <= 16 {
        if i & SIDE == 0 && i < V::LANES {
            // SAFETY: a vector exists only where its instructions do, and is 16 words of any bits.
            unsafe {
                let rows = rows.as_mut_ptr().cast::<__m512>();
                let (upper, lower) = (*rows.add(i), *rows.add(i + SIDE));
                *rows.add(i) = _mm512_permutex2var_ps(upper, _mm512_loadu_epi32(upper_words.as_ptr()), lower);
                *rows.add(i + SIDE) = _mm512_permutex2var_ps(upper, _mm512_loadu_epi32(lower_words.as_ptr()), lower);
            }
        }
    });
}
