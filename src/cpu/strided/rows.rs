//! Formulas that reduce each row, and then map it.

use monokern_formulas::RowFormula;

use super::walk::{Stage, Walk, Wanted};
use super::{Operands, STAGED, TASK, share};
use crate::backend::RowJob;
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::{Along, Axis, MAX_OPERANDS, Matrices, Pieces, Real, RowShape, SAVED};
use crate::element::DType;
use crate::tensor::{Nest, RawMut};

/// What the passes over a row cost, in streams through it.
const PASSES: f32 = 1.5;
/// For a row of so many vectors or fewer, a transposition costs less than adding up their lanes.
const SHORT: usize = 3;
/// The most vectors in a piece, which keeps the kernel's sums accurate.
const LONGEST: usize = 512;

impl CpuInfo {
    pub fn rows<A: Real>(&self, job: RowJob, output: Option<RawMut>) {
        let (x, mut scalars) = (job.x(), [A::zero(); MAX_OPERANDS]);
        let saves = if job.formula == RowFormula::ArgMax { DType::I64 } else { A::DTYPE };
        let mut operands = output.map_or_else(|| Operands::reading(&x), Operands::writing);
        for (parameter, room) in job.operands.iter().chain(&job.given).zip(&mut scalars) {
            operands.parameter(0, parameter, room);
        }
        // These join the loops, but are written where they lie.
        for (operand, saved) in (SAVED..).zip(&job.saved) {
            if let Some(saved) = saved {
                assert!(saved.dtype() == saves && saved.layout().rank() == job.axis);
                operands.count = operand;
                operands.push(saved, 0);
            }
        }
        operands.count = SAVED;

        let (mut rows, mut elements, row) = (Nest::NONE, Nest::NONE, job.axis..x.layout().rank());
        operands.sort_into(&mut rows, &row, false);
        operands.sort_into(&mut elements, &row, true);
        let (len, run, lanes) = (elements.count(), elements.pop(), self.table::<A>().lanes);
        let is_faster = |it: &Axis| it.steps[0].unsigned_abs() < run.steps[0].unsigned_abs();
        let is_across = rows
            .first()
            .is_some_and(|it| 2 * it.len >= lanes && (is_faster(it) || len <= SHORT * lanes));
        let (wanted, mut walk) = (Wanted::Vectors(A::DTYPE), None);
        let walk = if is_across {
            let side_by_side = rows.pop();
            let walk = walk.insert(
                Walk::new(&operands, wanted, (run, &elements), (side_by_side, &rows))
                    .reading_once(),
            );
            let is_whole = len == run.len && len <= LONGEST.min(walk.room(TASK) / lanes);
            let width = if is_whole { walk.room(TASK / 2) / len } else { lanes };
            walk.cut_in_vectors([LONGEST, width.max(lanes)], lanes);
            walk
        } else {
            let down = operands.take_rows(&mut rows, &run);
            let walk = walk.insert(
                Walk::new(&operands, wanted, (down, &rows), (run, &elements)).reading_once(),
            );
            let longest = STAGED.min(LONGEST * lanes);
            walk.cut(
                [if len == run.len && len <= longest { usize::MAX } else { 1 }, longest],
                TASK / 2,
            );
            walk
        };
        let (along, tasks, pieces) = match is_across {
            true => (Along::Columns, walk.pieces(), walk.bands()),
            false => (Along::Rows, walk.bands(), walk.pieces()),
        };
        let shape = RowShape { along, len, pieces, keeps_output: pieces == 1 || !walk.stages(0) };
        share(tasks, PASSES * operands.cycles(), |tasks| {
            walk.with_stage(self.kernels, |stage| {
                for task in tasks {
                    let mut rows = WholeRows { walk, stage, shape, task, loaded: None };
                    // SAFETY: the operands are in the kernel's order, and are staged as `A`.
                    unsafe { self.table::<A>().rows(job.formula, shape, &mut rows) };
                }
            });
        });
    }
}

/// Some rows, which no other thread has.
struct WholeRows<'a, 's> {
    walk: &'a Walk<'a>,
    stage: &'a mut Stage<'s>,
    shape: RowShape,
    task: usize,
    /// The last piece as it was staged, and where it lies.
    loaded: Option<[Matrices; 2]>,
}

impl Pieces for WholeRows<'_, '_> {
    fn load(&mut self, piece: usize) -> Matrices {
        assert!(piece < self.shape.pieces);
        let block = match self.shape.along {
            Along::Rows => self.walk.block(self.task, piece),
            Along::Columns => self.walk.block(piece, self.task),
        };
        // SAFETY: the block is the walk's, and its rows are this thread's.
        self.loaded.insert([unsafe { self.stage.load(&block) }, block])[0]
    }

    fn store(&mut self) {
        let [staged, block] = self.loaded.as_ref().expect("a piece was loaded");
        // SAFETY: those are from the last load.
        unsafe { self.stage.store(staged, block) };
    }
}
