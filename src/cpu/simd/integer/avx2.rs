//! 256-bit vectors of integers: AVX2, and AVX-VNNI.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::{ByQuads, BySmallQuads, Integers, add_in_place, quads};
use crate::cpu::simd::avx2::F32x8;
use crate::cpu::simd::{access, arithmetic};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(in crate::cpu) struct I32x8(__m256i);

add_in_place!("avx2", __m256i, ymm_reg);

impl Integers for I32x8 {
    type Floats = F32x8;

    access! {
        fn splat(value: i32) -> Self = Self(_mm256_set1_epi32(value));
        fn load_bytes(source: *const u8) -> Self = Self(_mm256_cvtepu8_epi32(_mm_loadl_epi64(source.cast())));
        fn load_pairs(source: *const [i8; 2]) -> Self = Self(_mm256_cvtepi8_epi16(_mm_loadu_si128(source.cast())));
        fn store_bytes(self, target: *mut u8) = {
            let gathered = _mm256_shuffle_epi8(self.0, _mm256_set1_epi32(0x0c08_0400));
            let (low, high) = (_mm256_castsi256_si128(gathered), _mm256_extracti128_si256::<1>(gathered));
            _mm_storel_epi64(target.cast(), _mm_unpacklo_epi32(low, high))
        };
        fn store_bytes_of_four(vectors: [Self; 4], target: *mut u8) = {
            let ([a, b, c, d], lowest) = (vectors, _mm256_set1_epi32(0xff));
            let first = _mm256_packus_epi32(_mm256_and_si256(a.0, lowest), _mm256_and_si256(b.0, lowest));
            let second = _mm256_packus_epi32(_mm256_and_si256(c.0, lowest), _mm256_and_si256(d.0, lowest));
            // Packing keeps to each half of a vector.
            let order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
            _mm256_storeu_si256(target.cast(), _mm256_permutevar8x32_epi32(_mm256_packus_epi16(first, second), order))
        };
    }

    arithmetic! {
        fn add(self, other: Self) -> Self = Self(_mm256_add_epi32(self.0, other.0));
        fn mul(self, other: Self) -> Self = Self(_mm256_mullo_epi32(self.0, other.0));
        fn xor(self, other: Self) -> Self = Self(_mm256_xor_si256(self.0, other.0));
        fn paired_with(self, upper: Self) -> Self = Self(_mm256_or_si256(self.0, _mm256_slli_epi32::<16>(upper.0)));
        fn add_pairs(self, a: Self, b: Self) -> Self = Self(add_in_place(self.0, _mm256_madd_epi16(a.0, b.0)));
        fn to_floats(self) -> F32x8 = transmute::<__m256, F32x8>(_mm256_cvtepi32_ps(self.0));
        fn nearest(floats: F32x8) -> Self = Self(_mm256_cvtps_epi32(transmute::<F32x8, __m256>(floats)));
    }
}

quads!(ByQuads, I32x8, U8, |a, b, sum| I32x8(_mm256_dpbusd_avx_epi32(sum.0, a.0, b.0)));
quads!(BySmallQuads, I32x8, U8, |a, b, sum| {
    sum.add_pairs(I32x8(_mm256_maddubs_epi16(a.0, b.0)), I32x8(_mm256_set1_epi16(1)))
});
