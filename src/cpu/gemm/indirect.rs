//! A batch of small products whose addresses are all worked out when they are planned.

use super::{CALL, try_collect};
use crate::cpu::grid::pieces;
use crate::cpu::kernel::{
    KLoop, MatrixA, MatrixB, MatrixC, Microkernel, OwnedRows, Real, Segment, TileEpilogue,
};
use crate::error::Result;
use crate::tensor::{Loop, Nest, RawMut};

/// The most terms that are summed in a register, so that a long sum keeps its precision.
const MOST_TERMS: usize = 512;

/// The loops of `C = A · B` over three dense arrays. The N columns lie side by side in B and in C.
pub struct GemmLoops {
    /// Where the first turn is in each array.
    origin: [isize; 3],
    batch: Nest<Loop<3>>,
    m: Nest<Loop<3>>,
    /// Each turn is a segment of K, along which `run` moves forwards.
    segments: Nest<Loop<3>>,
    run: Loop<3>,
    n: usize,
    nr: usize,
    /// The distance in B from one NR columns to the next, if they are packed apart.
    panel: Option<usize>,
    pub cycles: f32,
}

impl GemmLoops {
    /// Sorts `loops`, which come outermost first, by the arrays that they move in. If B is packed,
    /// `panels` has its NR and the distance between its panels.
    pub fn new(
        kernel: &Microkernel,
        (loops, origin): (&[Loop<3>], [isize; 3]),
        n: usize,
        panels: Option<(usize, usize)>,
    ) -> Self {
        let [mut batch, mut m, mut segments] = [Nest::new([]); 3];
        for &each in loops.iter().rev() {
            match each.steps {
                [_, _, 0] => segments.wrap(each),
                [_, 0, _] => m.wrap(each),
                _ => batch.wrap(each),
            }
        }
        let length = |each: &Loop<3>| if each.steps.iter().all(|&s| s >= 0) { each.len } else { 0 };
        let (k, longest) = (segments.count(), segments.iter().map(length).fold(1, usize::max));
        let run = segments.take(|each| length(each) == longest).unwrap_or(Loop::ONCE);
        let (shape, count) = ([m.count(), n, k], segments.count());
        let (nr, cycles) = match panels {
            Some((nr, _)) => (nr, kernel.cycles(nr, shape, count)),
            None => kernel.best_nr(shape, count),
        };
        let cycles = batch.count() as f32 * (cycles + k.div_ceil(MOST_TERMS) as f32 * CALL / 2.0);
        let panel = panels.map(|(_, distance)| distance);
        Self { origin, batch, m, segments, run, n, nr, panel, cycles }
    }

    pub fn tabulate(&self) -> Result<IndirectGemm> {
        // Segments count from the lowest, which is not the first if a loop runs backwards.
        let mut lowest = [0; 3];
        self.segments.for_each(|at| lowest = [0, 1, 2].map(|i| lowest[i].min(at[i])));
        let start = |at: [isize; 3]| [0, 1, 2].map(|i| (self.origin[i] + lowest[i] + at[i]) as _);
        let segment =
            |[a, b, _]: [isize; 3]| Segment { a: (a - lowest[0]) as _, b: (b - lowest[1]) as _ };
        let rows = |side: usize| {
            let axes = self.m.iter().rev().map(|each| (each.len, each.steps[side]));
            let len = if self.m.len() > 1 { self.m.count() } else { 0 };
            Ok(OwnedRows::new(axes, try_collect(len, std::iter::repeat_n(0, len).map(Ok))?))
        };
        Ok(IndirectGemm {
            starts: table(&self.batch, start)?,
            rows: [rows(0)?, rows(2)?],
            segments: table(&self.segments, segment)?,
            together: (MOST_TERMS / self.run.len).max(1),
            run: self.run,
            n: self.n,
            nr: self.nr,
            panel: self.panel,
        })
    }
}

fn table<T>(nest: &Nest<Loop<3>>, item: impl Fn([isize; 3]) -> T) -> Result<Vec<T>> {
    let mut table = try_collect(nest.count(), std::iter::empty())?;
    nest.for_each(|offsets| table.push(item(offsets)));
    Ok(table)
}

/// [`GemmLoops`] with tables in place of the loops.
pub struct IndirectGemm {
    run: Loop<3>,
    n: usize,
    nr: usize,
    panel: Option<usize>,
    /// Where each product of the batch starts in A, B and C.
    starts: Vec<[usize; 3]>,
    /// Those of A and of C.
    rows: [OwnedRows; 2],
    segments: Vec<Segment>,
    /// How many segments are summed in a register.
    together: usize,
}

impl IndirectGemm {
    /// Stores the products in `c`, which is dense, and adds a `bias` for each column.
    #[inline]
    pub fn run<A: Real>(
        &self,
        kernel: &Microkernel,
        [a, b]: [&[A]; 2],
        c: &mut RawMut,
        bias: Option<&[A]>,
    ) {
        let &Self { run, n, nr, panel, .. } = self;
        let ([a_step, b_step, _], [a_rows, c_rows]) = (run.steps.map(|it| it as usize), &self.rows);
        let mut epilogue = TileEpilogue { bias, ..TileEpilogue::plain(false) };
        for segments in self.segments.chunks(self.together) {
            for terms in pieces(0..run.len, MOST_TERMS) {
                let (a, b) = (&a[terms.start * a_step..], &b[terms.start * b_step..]);
                let k = KLoop::new(segments, terms.len());
                for start in &self.starts {
                    let a = MatrixA::new(&a[start[0]..], a_rows.get(), a_step);
                    let b = MatrixB::new(&b[start[1]..], b_step).in_panels(panel);
                    let c = MatrixC::in_dense(c, start[2], c_rows.get(), n);
                    kernel.multiply(nr, (a, b, k), c, epilogue);
                }
                epilogue = TileEpilogue::plain(true);
            }
        }
    }
}
