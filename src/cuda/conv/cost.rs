//! Estimates the cycles that kernels take, from the GPU's published rates.
//!
//! The figures have not been fitted to measurements. They only have to rank the choices.

use monokern_ptx::{Engine, Gemm, Kernel, Type};

use crate::cuda::gpu::Properties;

/// What one more kernel in the queue costs.
pub(super) const LAUNCH: f32 = 4000.0;
/// The wait for a load from the device's memory.
pub(super) const LATENCY: f32 = 600.0;
/// The bytes that a multiprocessor gets in a cycle from the second cache, and from memory.
pub(super) const CACHE_RATE: f32 = 40.0;
pub(super) const MEMORY_RATE: f32 = 12.0;
/// The instructions that a multiprocessor issues in a cycle, counted for each thread.
pub(super) const ISSUE_RATE: f32 = 128.0;

/// The shared memory that the driver keeps for each block.
const RESERVED_BYTES: u32 = 1024;

impl Properties {
    /// The multiply-adds of a multiprocessor in a cycle. Cards for computing have more for `f64`
    /// and in their tensor cores, and cards for graphics more for `f32`.
    pub(super) fn products_per_cycle(&self, Gemm { engine, element, .. }: Gemm) -> f32 {
        let is_for_computing = matches!(self.capability, 60 | 70 | 80 | 90..=109);
        match (engine, element) {
            (Engine::Tensor, _) => {
                (if is_for_computing { 2048.0 } else { 1024.0 }) / element.size() as f32
            }
            (_, Type::F64) if !is_for_computing => 2.0,
            (_, Type::F64) if self.capability >= 90 => 64.0,
            (_, Type::F64) => 32.0,
            _ if matches!(self.capability, 60 | 70..=80) => 64.0,
            _ => 128.0,
        }
    }

    /// How many of a kernel's blocks a multiprocessor holds at once.
    pub(super) fn resident_blocks(&self, kernel: Kernel) -> usize {
        let by_memory = self.shared_per_multiprocessor / (kernel.shared_bytes() + RESERVED_BYTES);
        kernel.resident_blocks().min(by_memory).max(1) as usize
    }

    /// The cycles of a grid whose blocks each keep a multiprocessor `busy`, and leave it `idle`
    /// unless another block is there to use it.
    pub(super) fn grid_cycles(&self, kernel: Kernel, blocks: usize, busy: f32, idle: f32) -> f32 {
        let each = blocks.div_ceil(self.multiprocessors as usize);
        LAUNCH + each as f32 * busy + each.div_ceil(self.resident_blocks(kernel)) as f32 * idle
    }

    /// The cycles of a kernel that writes `bytes`, and for which they are read again.
    pub(super) fn copy_cycles(&self, bytes: usize) -> f32 {
        LAUNCH + 2.0 * bytes as f32 / (MEMORY_RATE * self.multiprocessors as f32)
    }
}
