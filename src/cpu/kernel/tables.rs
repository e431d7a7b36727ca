//! The instantiation of the kernels for each instruction set.
//!
//! A tile's sums, a row of one operand and an element of the other must fit the vector registers.
//! Its row addresses must fit the integer registers, which limits it to ten rows. AVX2's 4×3 tile
//! would fit exactly, but the compiler spills it.

use half::{bf16, f16};
use monokern_macros::kernel_table;

use super::{
    KernelTable, Microkernels, copy, depthwise, dot, magnitude, map, maximum, reduce, tile,
    winograd,
};
use crate::cpu::simd::{self, Isa, Vector};

#[cfg(target_arch = "x86_64")]
mod avx512 {
    use super::*;

    kernel_table! {
        features: "avx512f",
        vectors: [simd::avx512::F32x16, simd::avx512::F64x8],
        tile_rows: [10, 10, 8, 6],
        pair_features: "avx512f,avx512bf16",
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use super::*;

    kernel_table! {
        features: "avx2,fma,f16c",
        vectors: [simd::avx2::F32x8, simd::avx2::F64x4],
        tile_rows: [10, 6, 3, 3],
    }
}

mod portable {
    use super::*;

    #[cfg(target_arch = "aarch64")]
    kernel_table! {
        features: "",
        vectors: [simd::portable::F32x4, simd::portable::F64x2],
        tile_rows: [8, 8, 8, 6],
    }

    #[cfg(not(target_arch = "aarch64"))]
    kernel_table! {
        features: "",
        vectors: [simd::portable::F32x4, simd::portable::F64x2],
        tile_rows: [8, 5, 3],
    }
}

impl KernelTable {
    /// The kernels of `isa`, if the processor has it.
    pub fn of(isa: Isa) -> Option<&'static Self> {
        isa.is_available().then_some(match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 if simd::has_fast_pairs() => &avx512::KERNELS_WITH_PAIRS,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => &avx512::KERNELS,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => &avx2::KERNELS,
            _ => &portable::KERNELS,
        })
    }

    /// Kernels with AVX-512's lanes and tiles that run anywhere.
    #[cfg(test)]
    pub fn emulated(has_pairs: bool) -> &'static Self {
        if has_pairs { &emulated::KERNELS_WITH_PAIRS } else { &emulated::KERNELS }
    }
}

#[cfg(test)]
mod emulated {
    use super::*;

    kernel_table! {
        features: "",
        vectors: [simd::emulated::Lanes<f32, 16>, simd::emulated::Lanes<f64, 8>],
        tile_rows: [10, 10, 8, 6],
        pair_features: "",
    }
}
