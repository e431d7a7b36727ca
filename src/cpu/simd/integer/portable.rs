//! 128-bit vectors of integers through `wide`, and NEON's dot product.
#![expect(unused_unsafe, reason = "the macros serve intrinsics too")]

use std::mem::transmute;

use bytemuck::cast;
use wide::{f32x4, i16x8, i32x4};

use super::Integers;
use crate::cpu::simd::portable::F32x4;
use crate::cpu::simd::{access, arithmetic};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(in crate::cpu) struct I32x4(i32x4);

impl Integers for I32x4 {
    type Floats = F32x4;

    access! {
        fn splat(value: i32) -> Self = Self(i32x4::splat(value));
        fn load_bytes(source: *const u8) -> Self = Self(cast(source.cast::<[u8; 4]>().read().map(i32::from)));
        fn load_pairs(source: *const [i8; 2]) -> Self = Self(cast(source.cast::<[i8; 8]>().read().map(i16::from)));
        fn store_bytes(self, target: *mut u8) = target.cast::<[u8; 4]>().write(self.0.to_array().map(|it| it as u8));
    }

    arithmetic! {
        fn add(self, other: Self) -> Self = Self(self.0 + other.0);
        fn mul(self, other: Self) -> Self = Self(self.0 * other.0);
        fn xor(self, other: Self) -> Self = Self(self.0 ^ other.0);
        fn paired_with(self, upper: Self) -> Self =
            Self(if cfg!(target_endian = "little") { self.0 | upper.0 << 16 } else { upper.0 | self.0 << 16 });
        fn add_pairs(self, a: Self, b: Self) -> Self = Self(self.0 + cast::<_, i16x8>(a.0).dot(cast(b.0)));
        fn to_floats(self) -> F32x4 = transmute::<f32x4, F32x4>(f32x4::from_i32x4(self.0));
        fn nearest(floats: F32x4) -> Self = Self(transmute::<F32x4, f32x4>(floats).round_int());
    }
}

#[cfg(target_arch = "aarch64")]
mod neon {
    use std::arch::aarch64::int32x4_t;

    use super::*;
    use crate::cpu::simd::integer::{ByQuads, quads};

    quads!(ByQuads, I32x4, I8, |a, b, sum| sdot(a, b, sum));

    /// Its intrinsic is not stable.
    #[inline]
    #[target_feature(enable = "dotprod")]
    fn sdot(a: I32x4, b: I32x4, sum: I32x4) -> I32x4 {
        // SAFETY: both types are four `i32`. The instruction is the feature's, and touches only
        // these registers.
        unsafe {
            let [a, b, mut sum] = transmute::<[I32x4; 3], [int32x4_t; 3]>([a, b, sum]);
            std::arch::asm!(
                "sdot {sum:v}.4s, {a:v}.16b, {b:v}.16b",
                sum = inout(vreg) sum,
                a = in(vreg) a,
                b = in(vreg) b,
                options(pure, nomem, nostack, preserves_flags),
            );
            transmute::<int32x4_t, I32x4>(sum)
        }
    }
}
