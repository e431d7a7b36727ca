//! Arrays as wide as AVX-512's vectors, which multiply as its instructions are specified to.
#![expect(unused_unsafe, reason = "the macros serve intrinsics too")]

use std::array::from_fn;

use bytemuck::cast;

use super::{ByQuads, BySmallQuads, Integers, quads};
use crate::cpu::simd::emulated::Lanes;
use crate::cpu::simd::{Vector, access, arithmetic};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(in crate::cpu) struct I32x16([i32; 16]);

impl I32x16 {
    // Not inlined, to keep the tests quick to compile.
    #[inline(never)]
    fn zip(self, other: Self, lane: impl Fn(i32, i32) -> i32) -> Self {
        Self(from_fn(|i| lane(self.0[i], other.0[i])))
    }

    /// Adds the products of four bytes, each two of which pass through `limit`.
    #[inline(never)]
    fn add_quads(self, a: Self, b: Self, limit: fn(i32) -> i32) -> Self {
        self.add(a.zip(b, |a, b| {
            let (a, b) =
                (cast::<_, [u8; 4]>(a).map(i32::from), cast::<_, [i8; 4]>(b).map(i32::from));
            limit(a[0] * b[0] + a[1] * b[1]) + limit(a[2] * b[2] + a[3] * b[3])
        }))
    }
}

impl Integers for I32x16 {
    type Floats = Lanes<f32, 16>;

    access! {
        fn splat(value: i32) -> Self = Self([value; 16]);
        fn load_bytes(source: *const u8) -> Self = Self(source.cast::<[u8; 16]>().read().map(i32::from));
        fn load_pairs(source: *const [i8; 2]) -> Self = Self(cast(source.cast::<[i8; 32]>().read().map(i16::from)));
        fn store_bytes(self, target: *mut u8) = target.cast::<[u8; 16]>().write(self.0.map(|it| it as u8));
    }

    arithmetic! {
        fn add(self, other: Self) -> Self = self.zip(other, i32::wrapping_add);
        fn mul(self, other: Self) -> Self = self.zip(other, i32::wrapping_mul);
        fn xor(self, other: Self) -> Self = self.zip(other, |a, b| a ^ b);
        fn paired_with(self, upper: Self) -> Self = self.zip(upper, |a, b| cast([a as i16, b as i16]));
        fn to_floats(self) -> Self::Floats = Vector::load(self.0.map(|it| it as f32).as_ptr());
        fn nearest(floats: Self::Floats) -> Self = Self(floats.to_array().map(|it| it.round_ties_even() as i32));
    }

    #[inline(never)]
    fn add_pairs(self, a: Self, b: Self) -> Self {
        self.add(a.zip(b, |a, b| {
            let [a, b] = [a, b].map(|it| cast::<_, [i16; 2]>(it).map(i32::from));
            a[0] * b[0] + a[1] * b[1]
        }))
    }
}

quads!(ByQuads, I32x16, U8, |a, b, sum| sum.add_quads(a, b, |pair| pair));
quads!(BySmallQuads, I32x16, U8, |a, b, sum| sum.add_quads(a, b, |pair| pair.clamp(-32768, 32767)));
