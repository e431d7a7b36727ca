//! Batch norm for `specialize!`: on the caller's thread, and in an arena of its own.

use crate::cpu::arena::Arena;
use crate::cpu::info::CpuInfo;
use crate::error::Result;
use crate::op::{NormBackward, NormForward};
use crate::tensor::{Raw, RawMut};

/// Runs the passes with no allocation, lock or system call, on any thread.
pub(crate) struct SerialNorm {
    cpu: CpuInfo,
    arena: Arena,
}

impl SerialNorm {
    /// For tensors of `len` elements.
    pub fn new(len: usize) -> Result<Self> {
        // No pass holds 16 buffers, and none of them is longer than the tensor in `f64`.
        let arena = Arena::new(len.saturating_add(32).saturating_mul(16 * size_of::<f64>()))?;
        Ok(Self { cpu: CpuInfo { is_serial: true, ..CpuInfo::current()? }, arena })
    }

    /// With no `y`, it only records the statistics.
    pub fn forward(&mut self, norm: &mut NormForward, x: &Raw, y: Option<&mut RawMut>) {
        let Self { cpu, arena } = self;
        cpu.scope(|| {
            arena.open(|| with_real!(x.dtype(), |A| super::forward::<A>(cpu, norm, x, y)))
        });
    }

    pub fn backward(&mut self, norm: &mut NormBackward, dy: &Raw, dx: Option<&mut RawMut>) {
        let Self { cpu, arena } = self;
        cpu.scope(|| {
            arena.open(|| with_real!(dy.dtype(), |A| super::backward::<A>(cpu, norm, dy, dx)))
        });
    }
}
