//! The instantiation of the kernels for each instruction set, in lists that start with the fastest.

#[cfg(target_arch = "x86_64")]
use std::arch::is_x86_feature_detected as has;

use super::{Int8Kernels, depthwise, extremes, requantize, widen, winograd};
use crate::cpu::kernel::{Cost, Microkernel, tile};
use crate::cpu::simd::Multiply;
use crate::cpu::simd::integer::{self, Integers};

/// Defines a module with a microkernel, `GEMM`.
macro_rules! gemm {
    ($name:ident, $features:tt, $multiply:ident, $mr:tt) => {
        monokern_macros::microkernel! {
            name: $name,
            features: $features,
            kernel: tile::integer_gemm,
            vector: Vector,
            multiply: integer::$multiply,
            mr: $mr,
            packing: None,
            cost: COST,
        }
    };
}

/// The kernels on `Vector`, with the microkernel that every instruction set has.
macro_rules! kernels {
    ($name:literal $(, $features:literal)?) => {
        Int8Kernels {
            name: $name,
            is_available: || true,
            gemm: &words::GEMM,
            small_gemm: None,
            winograd: Some(&winograd::Winograd {
                gemm: &wide_words::GEMM,
                transform: kernels!(@entry $($features)? fn(transform: winograd::Transform) = winograd::transform::<{ Vector::LANES }>),
            }),
            depthwise: kernels!(@entry $($features)? fn(args: &depthwise::Arguments) = depthwise::depthwise::<Vector>),
            requantize: kernels!(@entry $($features)? fn(args: &requantize::Arguments) = requantize::requantize::<Vector>),
            extremes: kernels!(@entry $($features)? fn(values: &[f32]) -> [f32; 2] = extremes::extremes::<<Vector as Integers>::Floats>),
            widen: kernels!(@entry $($features)? fn(bytes: &[u8], flip: u8, words: &mut [u16]) = widen),
        }
    };
    (@entry $($features:literal)? fn($($argument:ident: $type:ty),*) $(-> $result:ty)? = $kernel:expr) => {{
        $(#[target_feature(enable = $features)])?
        #[allow(unused_unsafe, reason = "some kernels are safe")]
        unsafe fn entry($($argument: $type),*) $(-> $result)? {
            // SAFETY: the caller keeps the kernel's contract.
            unsafe { $kernel($($argument),*) }
        }
        entry
    }};
}

#[cfg(target_arch = "x86_64")]
pub static AVX512: &[&Int8Kernels] = &[&avx512::VNNI, &avx512::PLAIN, &avx2::PLAIN];
#[cfg(target_arch = "x86_64")]
pub static AVX2: &[&Int8Kernels] = &[&avx2::VNNI, &avx2::PLAIN];
pub static PORTABLE: &[&Int8Kernels] = &[
    #[cfg(target_arch = "aarch64")]
    &portable::DOT,
    &portable::PLAIN,
];
#[cfg(test)]
pub static EMULATED: &[&Int8Kernels] = &[&emulated::VNNI, &emulated::PLAIN];

#[cfg(target_arch = "x86_64")]
mod avx512 {
    use super::*;

    type Vector = integer::avx512::I32x16;
    const COST: Cost = Cost::AVX512;

    gemm!(words, "avx512f,avx512bw", ByWords, [8, 8, 6, 6]);
    gemm!(wide_words, "avx512f,avx512bw", ByWideWords, [8, 8, 6, 6]);
    gemm!(small_quads, "avx512f,avx512bw", BySmallQuads, [8, 8, 6, 6]);
    gemm!(quads, "avx512f,avx512vnni", ByQuads, [10, 10, 8, 6]);

    pub static PLAIN: Int8Kernels = Int8Kernels {
        is_available: || has!("avx512bw"),
        small_gemm: Some(&small_quads::GEMM),
        ..kernels!("avx512", "avx512f,avx512bw")
    };
    pub static VNNI: Int8Kernels = Int8Kernels {
        name: "avx512 vnni",
        is_available: || has!("avx512bw") && has!("avx512vnni"),
        gemm: &quads::GEMM,
        small_gemm: None,
        winograd: None,
        ..PLAIN
    };
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use super::*;

    type Vector = integer::avx2::I32x8;
    const COST: Cost = Cost::AVX2;

    gemm!(words, "avx2", ByWords, [8, 6]);
    gemm!(wide_words, "avx2", ByWideWords, [8, 6]);
    gemm!(small_quads, "avx2", BySmallQuads, [8, 5]);
    gemm!(quads, "avx2,avxvnni", ByQuads, [10, 6]);

    pub static PLAIN: Int8Kernels =
        Int8Kernels { small_gemm: Some(&small_quads::GEMM), ..kernels!("avx2", "avx2,fma,f16c") };
    pub static VNNI: Int8Kernels = Int8Kernels {
        name: "avx vnni",
        is_available: || has!("avxvnni"),
        gemm: &quads::GEMM,
        small_gemm: None,
        winograd: None,
        ..PLAIN
    };
}

mod portable {
    use super::*;

    type Vector = integer::portable::I32x4;
    const COST: Cost = Cost::AVX2;

    gemm!(words, "", ByWords, [6, 5]);
    gemm!(wide_words, "", ByWideWords, [6, 5]);
    #[cfg(target_arch = "aarch64")]
    gemm!(quads, "dotprod", ByQuads, [8, 8, 8, 6]);

    pub static PLAIN: Int8Kernels = kernels!("portable");
    #[cfg(target_arch = "aarch64")]
    pub static DOT: Int8Kernels = Int8Kernels {
        name: "neon dot",
        is_available: || std::arch::is_aarch64_feature_detected!("dotprod"),
        gemm: &quads::GEMM,
        winograd: None,
        ..PLAIN
    };
}

#[cfg(test)]
mod emulated {
    use super::*;

    type Vector = integer::emulated::I32x16;
    const COST: Cost = Cost::AVX512;

    gemm!(words, "", ByWords, [8, 8, 6, 6]);
    gemm!(wide_words, "", ByWideWords, [8, 8, 6, 6]);
    gemm!(small_quads, "", BySmallQuads, [8, 8, 6, 6]);
    gemm!(quads, "", ByQuads, [10, 10, 8, 6]);

    pub static PLAIN: Int8Kernels =
        Int8Kernels { small_gemm: Some(&small_quads::GEMM), ..kernels!("emulated") };
    pub static VNNI: Int8Kernels = Int8Kernels {
        name: "emulated vnni",
        gemm: &quads::GEMM,
        small_gemm: None,
        winograd: None,
        ..PLAIN
    };
}
