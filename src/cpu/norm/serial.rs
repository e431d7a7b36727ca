//! Batch norm for `specialize!`: on the caller's thread, and in an arena of its own.

use monokern_formulas::Formula;

use crate::backend::{NormBackward, NormForward};
use crate::cpu::arena::Arena;
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::Real;
use crate::cpu::strided::Operands;
use crate::error::Result;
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

    /// Works out `weight / sqrt(var + eps)`, which is the same for every evaluation.
    pub fn fold(weight: &Raw, var: &Raw, eps: f64, scale: RawMut) {
        with_real!(scale.dtype(), |A| {
            let scale: &mut [A] = scale.into_dense_slice().expect("it is the layer's own");
            scale.copy_from_slice(own(var));
            super::invert_variance(scale, eps);
            super::multiply(scale, own(weight));
        });
    }

    /// Evaluates, given the mean, the [folded](Self::fold) scale and the bias.
    pub fn normalize(&mut self, x: &Raw, parameters: &[Raw; 3], y: RawMut) {
        let (Self { cpu, arena }, mut operands) = (self, Operands::writing(y));
        operands.and(x);
        parameters.iter().for_each(|values| _ = operands.along(1, values));
        let map = || with_real!(x.dtype(), |A| cpu.map::<A>(Formula::Normalize, &operands));
        cpu.scope(|| arena.open(map));
    }

    pub fn backward(&mut self, norm: &mut NormBackward, dy: &Raw, dx: Option<&mut RawMut>) {
        let Self { cpu, arena } = self;
        cpu.scope(|| {
            arena.open(|| with_real!(dy.dtype(), |A| super::backward::<A>(cpu, norm, dy, dx)))
        });
    }
}

fn own<'a, A: Real>(values: &Raw<'a>) -> &'a [A] {
    values.dense_slice().expect("they are the layer's own")
}
