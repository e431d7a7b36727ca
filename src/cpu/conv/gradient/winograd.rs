//! The Winograd path of the weight gradient: the adjoint of the forward one.
//!
//! For each point, the transformed target times the transformed source, summed over tiles, is the
//! gradient of the transformed weights.

use super::{Blocking, Buffers, INPUTS_LAST, Job, Method, Planned, Step};
use crate::cpu::conv::guard::GradientGuard;
use crate::cpu::conv::tiling::{Folding, Tiling, staging_cycles};
use crate::cpu::conv::winograd_transform::{CHANNELS, STAGED, WinogradTransform};
use crate::cpu::gemm::{CALL, LINE, Model, odd_lines};
use crate::cpu::grid::{even_part, pieces};
use crate::cpu::kernel::{
    KLoop, MatrixA, MatrixB, MatrixC, Pitches, PrefetchQueue, Real, Rows, Stage, TileEpilogue,
};
use crate::lower::axis::{Axis, inside};
use crate::lower::{CHANNEL, Correlation, GROUP, volume};
use crate::tensor::{Layout, Raw, RawMut};

/// About how many sums of each point are transformed together.
const SUMS: usize = 512;

/// Tries a block of channels whose sums stay in the cache, and a larger one that transforms less.
pub(super) fn blockings(model: &Model, problem: &Correlation, tiling: Tiling) -> [Blocking; 2] {
    let sides = [64, 128].map(|side| (model.l2 / 1024).clamp(LINE, side));
    sides.map(|side| blocking(model, problem, tiling, channels(problem, tiling, side)))
}

/// A block's groups, outputs and inputs.
fn channels(problem: &Correlation, tiling: Tiling, side: usize) -> [usize; 3] {
    let part = |len: usize, most: usize| even_part(len, most, LINE).min(len);
    let side = if tiling.points() > 64 { side / 2 } else { side };
    let outputs = part(problem.outputs, side);
    let inputs = part(problem.inputs, side / tiling.folds().min(2));
    // Narrow groups are transformed side by side, to fill vectors and cache lines.
    let is_whole = tiling.folds() == 1 && (outputs, inputs) == (problem.outputs, problem.inputs);
    let side_by_side = if is_whole { CHANNELS / inputs.max(outputs) } else { 1 };
    [even_part(problem.groups, side_by_side, 1), outputs, inputs]
}

fn blocking(
    model: &Model,
    problem: &Correlation,
    tiling: Tiling,
    channels: [usize; 3],
) -> Blocking {
    let [groups, outputs, inputs] = channels;
    let (points, folds, all) = (tiling.points(), tiling.folds(), tiling.sets(&problem.extents()));
    let columns = tiling.folding(model, groups * inputs).len;
    let per_tile = points * (groups * outputs + columns);
    // The tiles are the terms, so there must be enough of them even if they leave the cache.
    let sets =
        tiling.fill(all, (model.l2 / 2 / per_tile).clamp(if points > 64 { 24 } else { 48 }, 128));
    let mut blocking = Blocking::new(tiling.outputs(sets), channels, INPUTS_LAST, true);
    let tiles = tiling.tiles(all).div_ceil(blocking.boxes(problem));

    let (target, channels) = (&problem.target, groups * outputs);
    let transforms = tiling.input_cycles(model, problem, sets, groups * inputs)
        + staging_cycles(model, target, volume(blocking.pixels), channels)
        + tiling.cycles(model, Stage::OutputAdjoint, tiles, channels);
    let (sums, transformed) =
        (volume([points, outputs, columns]) as f32, (tiles * per_tile) as f32);
    let traffic = 1.3 * model.revisit(sums, transformed) + 3.0 * model.revisit(transformed, sums);
    let (_, product) = model.kernel.best_nr([outputs, columns / groups, tiles], 1);
    let products = (points * groups) as f32 * (product + 0.4 * CALL);
    let per_box = transforms + traffic + products;
    let [source, target] = blocking.memory_waits(model, problem, STAGED);
    blocking.cycles = blocking.boxes(problem) as f32 * blocking.whole_blocks(problem) * per_box
        + folds.min(2) as f32 * source
        + target
        + GradientGuard::new(model, problem).cycles();

    let contract = tiling.cycles(model, Stage::WeightAdjoint, outputs, columns);
    let copies =
        blocking.whole_blocks(problem) * (outputs.div_ceil((SUMS / columns).max(1)) * folds) as f32;
    let each = if folds > 1 && problem.weight.strides()[CHANNEL] != 1 {
        1.5
    } else {
        model.copy(&problem.weight, CHANNEL, inputs)
    };
    let store = problem.weights() as f32 * each + copies * 6.0 * CALL;
    blocking.per_split =
        blocking.whole_blocks(problem) * (contract + 2.4 * model.revisit(sums, 0.0)) + store;
    blocking
}

/// The sums are `(point, output, fold, group, input)`.
pub(super) struct Winograd {
    tiling: Tiling,
    axes: [Axis; 3],
    nr: usize,
    folding: Folding,
    source: Pitches,
    target: Pitches,
    sums: Pitches,
}

pub fn new(model: &Model, problem: &Correlation, tiling: Tiling, blocking: &Blocking) -> Planned {
    let [groups, outputs, inputs] = blocking.channels;
    let (points, tiles) = (tiling.points(), tiling.tiles(tiling.sets(&blocking.pixels)));
    let folding = tiling.folding(model, groups * inputs);
    let columns = folding.len;
    let [source, target] = [columns, groups * outputs]
        .map(odd_lines)
        .map(|tile| Pitches { point: odd_lines(tiles * tile), tile });
    let sums = Pitches { point: odd_lines(outputs * columns), tile: columns };
    let (nr, _) = model.kernel.best_nr([outputs, columns / groups, tiles], 1);
    let source_len = tiling.staging_len(&problem.axes, tiling.sets(&blocking.pixels), folding);
    let staged = source_len.max(volume(blocking.pixels) * STAGED).max(points * SUMS.max(columns));
    // The last group's columns are read to a whole vector.
    let [x, dy, all] = [source, target, sums].map(|pitches| points * pitches.point);
    let buffers = [x + LINE, dy, all, staged, tiling.spare_len(), groups * outputs];
    Ok((
        Method::Winograd(Winograd {
            tiling,
            axes: problem.axes,
            nr,
            folding,
            source,
            target,
            sums,
        }),
        buffers,
    ))
}

impl Winograd {
    /// Gives up if a sum is not finite.
    #[inline(never)]
    pub fn compute<A: Real>(
        &self,
        mut job: Job<A>,
        buffers: Buffers<A>,
        gradient: RawMut,
    ) -> Option<()> {
        let [x, dy, sums, first, second, bias] = buffers;
        let (tiling, [groups, outputs, inputs]) = (self.tiling, job.channels());
        let pitch = self.folding.len;
        // The transform reads whole vectors, so the lanes past the last column must be finite.
        let columns = if groups == 1 && tiling.folds() > 1 { pitch } else { inputs };
        if groups * columns < pitch {
            sums.fill(A::zero());
        }
        if tiling.folds() > 1 && inputs < self.folding.pitch {
            x.fill(A::zero());
        }
        let [rows, sum_rows] = [1, pitch].map(|stride| Rows::strided(outputs, stride));
        for step in job.steps() {
            let sets = tiling.sets(&step.positions.len);
            let transform = WinogradTransform::new(job.kernels, tiling, sets, [first, second]);
            self.transform(&mut job, &step, transform, [x, dy, bias]);
            let ahead = step.ahead([&self.axes, &self.axes.map(|it| Axis::pointwise(it.output))]);
            let mut queue = PrefetchQueue::new(ahead, tiling.points() * groups);
            let (terms, epilogue) =
                (KLoop::run(tiling.tiles(sets)), TileEpilogue::plain(!step.is_first));
            for point in 0..tiling.points() {
                let (x, dy) = (&x[point * self.source.point..], &dy[point * self.target.point..]);
                let sums = &mut sums[point * self.sums.point..];
                for group in 0..groups {
                    let a = MatrixA::new(&dy[group * outputs..], rows, self.target.tile);
                    let b = MatrixB::new(&x[group * inputs..], self.source.tile);
                    let c = MatrixC::in_slice(&mut sums[group * inputs..], sum_rows, columns);
                    let terms = terms.fetching(queue.share_of_each());
                    job.table.gemm.multiply(self.nr, (a, b, terms), c, epilogue);
                }
            }
        }
        let transform = WinogradTransform::of_taps(job.kernels, tiling, [first, second]);
        self.store(&job, transform, sums, gradient)
    }

    /// Transforms a box of both operands, and adds the target to the bias's sums.
    fn transform<A: Real>(
        &self,
        job: &mut Job<A>,
        step: &Step,
        mut transform: WinogradTransform<A>,
        [x, dy, spare]: [&mut [A]; 3],
    ) {
        let [source, target] = step.channels();
        let window = (&step.positions, &self.axes);
        transform.expand_inputs(source.join(GROUP), window, self.folding, (x, self.source));
        let target = target.block(&step.positions.start[..GROUP], &step.positions.len[..GROUP]);
        transform.expand_outputs(target.join(GROUP), (dy, self.target));
        job.add_to_bias(target.insert(CHANNEL), spare);
    }

    /// Transforms the sums into taps, and puts those of each fold in their places.
    fn store<A: Real>(
        &self,
        job: &Job<A>,
        mut transform: WinogradTransform<A>,
        sums: &[A],
        gradient: RawMut,
    ) -> Option<()> {
        let (folds, [groups, outputs, inputs]) = (self.tiling.folds(), job.channels());
        let pitch = self.folding.len;
        let [_, d, h, w] = self.tiling.single().pixels(Stage::WeightAdjoint, [1; 4]);
        // The axes become outputs, taps, groups and inputs.
        let mut gradient = gradient.permute([1, 2, 3, 4, 0, 5]);
        for rows in pieces(0..outputs, (SUMS / pitch).max(1)) {
            let (sums, shape) = (&sums[rows.start * pitch..], [rows.len(), d, h, w, pitch]);
            transform
                .contract_staged(Stage::WeightAdjoint, (sums, self.sums), shape)
                .then_some(())?;
            let taps = Raw::of(transform.staged, Layout::dense(&shape));
            for fold in 0..folds {
                let first = fold * self.folding.pitch;
                let mut taps = taps.narrow(4, first..first + groups * inputs).split(4, groups);
                let mut gradient = gradient.reborrow().narrow(0, rows.clone());
                for (axis, (start, step)) in (1..).zip(self.tiling.taps_of(fold)) {
                    let count = inside(start, step, taps.shape()[axis], gradient.shape()[axis]).end;
                    taps = taps.narrow(axis, 0..count);
                    gradient = gradient.step(axis, start as usize, step as isize, count);
                }
                job.kernels.copy(taps, gradient);
            }
        }
        Some(())
    }
}
