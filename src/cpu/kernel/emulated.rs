//! Kernels with AVX-512's lanes and tiles that run on any processor, for the tests.

use half::{bf16, f16};
use monokern_macros::{kernel_table, microkernel};

use super::*;
use crate::cpu::simd::{self, Multiply, Vector};

const INT8: &[&Int8Kernels] = int8::tables::EMULATED;

kernel_table! {
    features: "",
    vectors: [simd::emulated::Lanes<f32, 16>, simd::emulated::Lanes<f64, 8>],
    mr: [10, 10, 8, 6],
    cost: Cost::AVX512,
}

microkernel! {
    name: bf16_pairs,
    features: "",
    kernel: tile::gemm,
    vector: simd::emulated::Lanes<f32, 16>,
    multiply: simd::ByPairs,
    mr: [10, 10, 8, 6],
    packing: Some(microkernel::interleave_bf16),
    cost: Cost::AVX512,
}

pub static KERNELS_WITH_BF16: KernelTable =
    KernelTable { gemm: &[&bf16_pairs::GEMM, &gemm_f32::GEMM, &gemm_f64::GEMM], ..KERNELS };
