//! The instantiation of the kernels for each instruction set.
//!
//! A tile's sums, a row of one operand and an element of the other must fit the vector registers.
//! Its row addresses must fit the integer registers, which limits it to ten rows. AVX2's 4×3 tile
//! would fit exactly, but the compiler spills it.

use half::{bf16, f16};
use monokern_macros::kernel_table;

use super::*;
use crate::cpu::simd::{self, Isa, Multiply, Vector};
use crate::element::DType;

#[cfg(target_arch = "x86_64")]
mod avx512 {
    use super::*;

    const INT8: &[&Int8Kernels] = int8::tables::AVX512;

    kernel_table! {
        features: "avx512f",
        vectors: [simd::avx512::F32x16, simd::avx512::F64x8],
        mr: [10, 10, 8, 6],
        cost: Cost::AVX512,
    }

    monokern_macros::microkernel! {
        name: bf16_pairs,
        features: "avx512f,avx512bf16",
        kernel: tile::gemm,
        vector: simd::avx512::F32x16,
        multiply: simd::ByPairs,
        mr: [10, 10, 8, 6],
        packing: Some(microkernel::interleave_bf16),
        cost: Cost::AVX512,
    }

    pub static WITH_MASKS: KernelTable = KernelTable { spaced: Some(copy::spaced), ..KERNELS };

    pub static WITH_BF16: KernelTable =
        KernelTable { gemm: &[&bf16_pairs::GEMM, &gemm_f32::GEMM, &gemm_f64::GEMM], ..WITH_MASKS };
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use super::*;

    const INT8: &[&Int8Kernels] = int8::tables::AVX2;

    kernel_table! {
        features: "avx2,fma,f16c",
        vectors: [simd::avx2::F32x8, simd::avx2::F64x4],
        mr: [10, 6, 3, 3],
        cost: Cost::AVX2,
    }
}

mod portable {
    use super::*;

    const INT8: &[&Int8Kernels] = int8::tables::PORTABLE;

    #[cfg(target_arch = "aarch64")]
    kernel_table! {
        features: "",
        vectors: [simd::portable::F32x4, simd::portable::F64x2],
        mr: [8, 8, 8, 6],
        cost: Cost::AVX2,
    }

    #[cfg(not(target_arch = "aarch64"))]
    kernel_table! {
        features: "",
        vectors: [simd::portable::F32x4, simd::portable::F64x2],
        mr: [8, 5, 3],
        cost: Cost::AVX2,
    }
}

impl KernelTable {
    /// The kernels of `isa`, if the processor has it.
    pub fn of(isa: Isa) -> Option<&'static Self> {
        isa.is_available().then_some(match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 if simd::has_fast_pairs() => &avx512::WITH_BF16,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => &avx512::WITH_MASKS,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => &avx2::KERNELS,
            _ => &portable::KERNELS,
        })
    }

    /// The kernels for 8-bit integers that the processor can run, the fastest first.
    pub fn int8(&self) -> impl Iterator<Item = &'static Int8Kernels> {
        self.int8.iter().copied().filter(|kernels| (kernels.is_available)())
    }

    /// The microkernel that multiplies operands of `dtype` as they are, if there is one.
    pub fn microkernel(&self, dtype: DType) -> Option<&'static Microkernel> {
        self.gemm.iter().copied().find(|kernel| kernel.operand == dtype)
    }
}
