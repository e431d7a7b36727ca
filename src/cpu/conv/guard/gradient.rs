//! Decides whether a weight gradient may be transformed.
//!
//! Its terms are `source × target` at every position. A transform errs as if each term had the
//! largest source of its tile, which a mask on the target does not hide. So at each tap the source's
//! magnitude, averaged with the target's as weights, must be a fair share of its largest.

use super::{Signs, least_safe, magnitude_cycles};
use crate::cpu::gemm::{Model, carve, carved_len};
use crate::cpu::grid::{Grid, block_of, fill_block};
use crate::cpu::kernel::{KernelTable, Microkernels, Real};
use crate::cpu::parallel::WorkQueue;
use crate::lower::axis::Axis;
use crate::lower::{CHANNEL, Correlation, GROUP, volume};
use crate::tensor::{Raw, RawMut};

/// How many times the source's largest magnitude may exceed that average.
const MOST_CONTRAST: f64 = 32.0;
/// The elements whose signs are looked at together.
const PIECE: usize = 1024;
/// The most such pieces that are looked at.
const MOST_PIECES: usize = 32;
/// The pixels that a thread takes at a time.
const TASK: usize = 1024;

pub(in crate::cpu::conv) struct GradientGuard {
    axes: [Axis; 3],
    /// For the source and the target: the groups and pixels, and the cycles of their magnitudes.
    maps: [([usize; 5], f32); 2],
}

impl GradientGuard {
    pub fn new(model: &Model, problem: &Correlation) -> Self {
        let maps = [problem.source, problem.target].map(|view| {
            ([GROUP, 0, 1, 2, 3].map(|axis| view.shape()[axis]), magnitude_cycles(model, &view))
        });
        Self { axes: problem.axes, maps }
    }

    pub fn cycles(&self) -> f32 {
        self.maps[0].1 + self.maps[1].1
    }

    fn buffer_lens(&self) -> [usize; 3] {
        [volume(self.maps[0].0), volume(self.maps[1].0), PIECE]
    }

    /// The elements of scratch that [`allows`](Self::allows) needs.
    pub fn scratch_len(&self) -> usize {
        carved_len(&self.buffer_lens())
    }

    /// Whether the gradient for this source and target may be transformed.
    pub fn allows<A: Real>(
        &self,
        kernels: &KernelTable,
        views: [Raw; 2],
        mut scratch: &mut [A],
    ) -> bool {
        let [source, target, piece] = carve(&mut scratch, self.buffer_lens());
        // If all terms have one sign, so must each sum.
        if !views.iter().rev().any(|&view| has_both_signs(kernels, view, piece)) {
            return false;
        }
        let table = A::table(kernels);
        let [source, target] = [(0, source), (1, target)].map(|(i, map)| {
            let (shape, cycles) = self.maps[i];
            fill_map(table, views[i], RawMut::dense(map, &shape), cycles);
            map[..volume(shape)].chunks(volume(shape) / shape[0])
        });
        source.zip(target).all(|(source, target)| self.is_even(table, source, target))
    }

    /// Applies the rule to the magnitudes of one group.
    fn is_even<A: Real>(&self, table: &Microkernels<A>, source: &[A], target: &[A]) -> bool {
        let (largest, [total, squares]) =
            (table.largest(source).widen(), table.sum_and_squares(target));
        // The errors of many positions partly cancel, but not those of a few outliers in the target.
        let concentrated = 0.5 * (squares * target.len() as f64).sqrt();
        let needed = largest * total.max(concentrated) / MOST_CONTRAST;
        if !needed.is_normal()
            || largest.min(total / target.len() as f64) < least_safe::<A>().widen()
        {
            return needed == 0.0 && (largest == 0.0 || total == 0.0);
        }
        // A few outliers in the target must not vouch for all the other positions.
        let most = total / MOST_CONTRAST / (4 + target.len() / 1024) as f64;
        let kernel = self.axes.map(|axis| axis.kernel);
        Grid::new(&kernel, &[1; 3]).blocks().all(|tap| {
            let mut sum = 0.0;
            self.rows(tap.start, source, target).any(|(source, target)| {
                let pairs = source.iter().step_by(self.axes[2].stride).zip(target);
                sum += pairs.map(|(x, y)| x.widen() * y.widen().min(most)).sum::<f64>();
                sum >= needed
            })
        })
    }

    /// Each row of the target's positions for which `tap` lies in the source, with the source from
    /// the first such pixel on.
    fn rows<'a, A>(
        &self,
        tap: [usize; 8],
        source: &'a [A],
        target: &'a [A],
    ) -> impl Iterator<Item = (&'a [A], &'a [A])> {
        let ([d, h, w], batch) = (self.axes, self.maps[0].0[1]);
        let inside = [0, 1, 2].map(|i| self.axes[i].outputs_inside(tap[i]));
        let [depths, heights, widths] = inside.each_ref().map(|range| range.len());
        (0..batch * depths * heights * widths.min(1)).map(move |row| {
            let (n, row) = (row / (depths * heights), row % (depths * heights));
            let at =
                [inside[0].start + row / heights, inside[1].start + row % heights, inside[2].start];
            let pixel = [d, h, w].into_iter().zip(at).zip(tap);
            let [from, to] = pixel.fold([n, n], |[from, to], ((axis, output), tap)| {
                [from * axis.input + axis.position(output, tap) as usize, to * axis.output + output]
            });
            (&source[from..], &target[to..to + widths])
        })
    }
}

/// Writes the largest magnitude of each pixel of `view` to `map`, whose first axis is the groups.
fn fill_map<A: Real>(table: &Microkernels<A>, view: Raw, map: RawMut, cycles: f32) {
    let &[n, d, h, w, groups, _] = view.shape() else { unreachable!("it has six axes") };
    let [n, d, h, w] = fill_block([n, d, h, w], TASK);
    let view = view.permute([GROUP, 0, 1, 2, 3, CHANNEL]);
    WorkQueue::new([(map, &[groups, n, d, h, w][..])]).run(cycles, |worker| {
        worker.for_each(|(block, [map])| table.magnitudes(block.of(view), map));
    });
}

/// It may miss a sign that is rare, which only costs speed.
fn has_both_signs<A: Real>(kernels: &KernelTable, view: Raw, buffer: &mut [A]) -> bool {
    let view = view.permute(view.layout().memory_order());
    let (block, mut signs) = (block_of(view.shape(), 0..6, buffer.len()), Signs::default());
    let grid = Grid::new(view.shape(), &block[..6]);
    (0..grid.count()).step_by(grid.count().div_ceil(MOST_PIECES).max(1)).any(|index| {
        let piece = grid.block(index).of(view);
        kernels.copy(piece, RawMut::dense(buffer, piece.shape()));
        signs.see(&buffer[..piece.layout().len()])
    })
}
