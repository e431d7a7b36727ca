//! Formulas that reduce each row, and then map it.

use super::walk::{Stage, Walk, Wanted};
use super::{Operands, STAGED, TASK, share};
use crate::backend::RowJob;
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::{MAX_OPERANDS, Matrices, Pieces, Real};
use crate::tensor::{Nest, RawMut};

/// What the passes over a row cost, in streams through it.
const PASSES: f32 = 1.5;

impl CpuInfo {
    pub fn rows<A: Real>(&self, rows: RowJob, output: RawMut) {
        let (rank, mut scalars) = (output.layout().rank(), [A::zero(); MAX_OPERANDS]);
        let mut operands = Operands::writing(output);
        for (parameter, room) in rows.operands.iter().chain(&rows.given).zip(&mut scalars) {
            operands.parameter(0, parameter, room);
        }
        for saved in &rows.saved {
            match saved {
                // A kernel writes it where it lies, so it must not need staging.
                Some(saved) if saved.dtype() == A::DTYPE && saved.layout().rank() == rows.axis => {
                    operands.push(saved, 0)
                }
                Some(_) => unreachable!("the operator has checked it"),
                None => {
                    (operands.dtypes[operands.count], operands.count) =
                        (A::DTYPE, operands.count + 1)
                }
            }
        }
        let (mut more_rows, mut more_columns) = (Nest::NONE, Nest::NONE);
        operands.sort_into(&mut more_rows, &(rows.axis..rank), false);
        operands.sort_into(&mut more_columns, &(rows.axis..rank), true);
        let (len, columns) = (more_columns.count(), more_columns.pop());
        let down = operands.take_rows(&mut more_rows, &columns);
        let mut walk = Walk::new(
            &operands,
            Wanted::Vectors(A::DTYPE),
            (down, &more_rows),
            (columns, &more_columns),
        );
        // Short pieces keep the kernel's sums accurate.
        let is_whole = len == columns.len && len <= STAGED;
        walk.cut([if is_whole { usize::MAX } else { 1 }, STAGED], TASK / 2);
        share(walk.bands(), PASSES * operands.cycles(), |bands| {
            walk.with_stage(self.kernels, |stage| {
                for band in bands {
                    let mut band = Band { walk: &walk, stage, band, loaded: None };
                    // SAFETY: the operands are in the kernel's order, and are staged as `A`.
                    unsafe {
                        self.table::<A>().rows(rows.formula, [len, walk.pieces()], &mut band)
                    };
                }
            });
        });
    }
}

/// Some whole rows, which no other thread has.
struct Band<'a, 's> {
    walk: &'a Walk<'a>,
    stage: &'a mut Stage<'s>,
    band: usize,
    /// The last piece as it was staged, and where it lies.
    loaded: Option<[Matrices; 2]>,
}

impl Pieces for Band<'_, '_> {
    fn load(&mut self, piece: usize) -> Matrices {
        assert!(piece < self.walk.pieces());
        let block = self.walk.block(self.band, piece);
        // SAFETY: the block is the walk's, and its band is this thread's.
        self.loaded.insert([unsafe { self.stage.load(&block) }, block])[0]
    }

    fn store(&mut self) {
        let [staged, block] = self.loaded.as_ref().expect("a piece was loaded");
        // SAFETY: those are from the last load.
        unsafe { self.stage.store(staged, block) };
    }
}
