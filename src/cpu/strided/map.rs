//! Visits each element once: for a formula, or for a caller's own loop.

use std::array::from_fn;

use monokern_formulas::Formula;

use super::walk::{Walk, Wanted};
use super::{Operands, TASK, share};
use crate::backend::ScalarOrTensor;
use crate::cpu::arena;
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::{MAX_OPERANDS, Matrices, Real};
use crate::error::Result;
use crate::tensor::{Nest, Raw, RawMut};

/// A guess at a closure's cost for each element, between a sum and a `tanh`.
const CLOSURE_CYCLES: f32 = 4.0;

impl CpuInfo {
    /// Writes `formula` of `inputs` into `output`. A parameter that is a tensor lies along axis 1.
    pub fn apply<A: Real>(
        &self,
        formula: Formula,
        inputs: &[Raw],
        parameters: &[ScalarOrTensor],
        output: RawMut,
    ) {
        let (mut operands, mut scalars) = (Operands::writing(output), [A::zero(); MAX_OPERANDS]);
        inputs.iter().for_each(|input| _ = operands.and(input));
        for (parameter, scalar) in parameters.iter().zip(&mut scalars) {
            operands.parameter(1, parameter, scalar);
        }
        self.map::<A>(formula, &operands);
    }

    /// Writes `formula` of the other operands into the first.
    pub fn map<A: Real>(&self, formula: Formula, operands: &Operands) {
        assert!(operands.count == 1 + formula.inputs() + formula.parameters());
        let table = self.table::<A>();
        // SAFETY: the block has each of the formula's operands as `A`.
        let visit = |block: &Matrices| unsafe { table.map(formula, block) };
        // Most of the others take an exponential or the like.
        let cycles = operands.cycles() * if formula.has_channels() { 1.0 } else { 2.0 };
        self.for_each_block(operands, Wanted::Vectors(A::DTYPE), cycles, &visit);
    }

    /// Shows `visit` each block once, on any thread, with the output's elements all to itself.
    fn for_each_block(
        &self,
        operands: &Operands,
        wanted: Wanted,
        cycles: f32,
        visit: &(dyn Fn(&Matrices) + Sync),
    ) {
        assert!(operands.has_output);
        if operands.len() == 0 {
            return;
        }
        // Along a shorter row, transposing costs less than starting the kernel's loop.
        let shortest = if matches!(wanted, Wanted::Slices) { 32 } else { 4 };
        let (mut nest, mut start) = (Nest::NONE, [0; MAX_OPERANDS]);
        operands.sort_into(&mut nest, &(0..0), false);
        nest.turn_forwards(0, &mut start);
        let longest = nest.iter().map(|axis| axis.len).max().unwrap_or(1);
        let columns = nest.take(|axis| axis.len >= shortest.min(longest));
        let columns = columns.unwrap_or_else(|| nest.pop());
        let rows = operands.take_rows(&mut nest, &columns);
        let mut walk = Walk::new(operands, wanted, (rows, &nest), (columns, &Nest::NONE));
        walk.start = start;
        walk.cut([usize::MAX, walk.widest(TASK)], TASK);

        let (across, blocks) = (walk.pieces(), walk.pieces() * walk.bands());
        if blocks == 1 && !walk.has_stage() {
            return visit(&walk.block(0, 0));
        }
        let each = TASK / (walk.width * walk.height);
        share(blocks.div_ceil(each), cycles, |tasks| {
            walk.with_stage(self.kernels, |stage| {
                for index in tasks.flat_map(|task| task * each..blocks.min((task + 1) * each)) {
                    let block = walk.block(index / across, index % across);
                    // SAFETY: each index is drawn once, and the output's blocks are disjoint.
                    unsafe {
                        let staged = stage.load(&block);
                        visit(&staged);
                        stage.store(&staged, &block);
                    }
                }
            });
        });
    }
}

/// The addresses of `len` adjacent elements of each operand, which have the same indices.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Run<const N: usize> {
    pub target: *mut u8,
    pub sources: [*const u8; N],
    pub len: usize,
}

/// Shows `visit` each element once, on any thread. During a call, it may read the run's elements,
/// and has the target's to itself.
pub(in crate::cpu) fn for_each_run<const N: usize>(
    target: RawMut,
    sources: [Raw; N],
    visit: &(dyn Fn(Run<N>) + Sync),
) -> Result<()> {
    let (cpu, mut operands) = (CpuInfo::current()?, Operands::writing(target));
    sources.iter().for_each(|source| _ = operands.and(source));
    let rows = |block: &Matrices| {
        for row in 0..block.rows.len {
            let sources = from_fn(|i| block.start::<u8>(1 + i, row).cast_const());
            visit(Run { target: block.start(0, row), sources, len: block.columns.len });
        }
    };
    let cycles = CLOSURE_CYCLES * operands.len() as f32;
    arena::open(|| cpu.for_each_block(&operands, Wanted::Slices, cycles, &rows))
}
