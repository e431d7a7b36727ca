//! 512-bit vectors of integers: AVX-512BW, and its VNNI.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::{ByQuads, BySmallQuads, Integers, add_in_place, quads};
use crate::cpu::simd::avx512::F32x16;
use crate::cpu::simd::{access, arithmetic};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(in crate::cpu) struct I32x16(__m512i);

add_in_place!("avx512f", __m512i, zmm_reg);

impl Integers for I32x16 {
    type Floats = F32x16;

    access! {
        fn splat(value: i32) -> Self = Self(_mm512_set1_epi32(value));
        fn load_bytes(source: *const u8) -> Self = Self(_mm512_cvtepu8_epi32(_mm_loadu_si128(source.cast())));
        fn load_pairs(source: *const [i8; 2]) -> Self = Self(_mm512_cvtepi8_epi16(_mm256_loadu_si256(source.cast())));
        fn store_bytes(self, target: *mut u8) = _mm_storeu_si128(target.cast(), _mm512_cvtepi32_epi8(self.0));
    }

    arithmetic! {
        fn add(self, other: Self) -> Self = Self(_mm512_add_epi32(self.0, other.0));
        fn mul(self, other: Self) -> Self = Self(_mm512_mullo_epi32(self.0, other.0));
        fn xor(self, other: Self) -> Self = Self(_mm512_xor_si512(self.0, other.0));
        fn paired_with(self, upper: Self) -> Self = Self(_mm512_or_si512(self.0, _mm512_slli_epi32::<16>(upper.0)));
        fn add_pairs(self, a: Self, b: Self) -> Self = Self(add_in_place(self.0, _mm512_madd_epi16(a.0, b.0)));
        fn to_floats(self) -> F32x16 = transmute::<__m512, F32x16>(_mm512_cvtepi32_ps(self.0));
        fn nearest(floats: F32x16) -> Self = Self(_mm512_cvtps_epi32(transmute::<F32x16, __m512>(floats)));
    }
}

quads!(ByQuads, I32x16, U8, |a, b, sum| I32x16(_mm512_dpbusd_epi32(sum.0, a.0, b.0)));
quads!(BySmallQuads, I32x16, U8, |a, b, sum| {
    sum.add_pairs(I32x16(_mm512_maddubs_epi16(a.0, b.0)), I32x16(_mm512_set1_epi16(1)))
});
