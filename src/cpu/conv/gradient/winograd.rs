//! The Winograd path of the weight gradient: the adjoint of the forward one.
//!
//! For each point, the transformed target times the transformed source, summed over tiles, is the
//! gradient of the transformed weights.

use super::{Blocking, Buffers, INPUTS_LAST, Job, Method, Planned, Step};
use crate::cpu::conv::guard::GradientGuard;
use crate::cpu::conv::tiling::{Folding, Pitches, Tiling};
use crate::cpu::conv::winograd_transform::{CHANNELS, WinogradTransform};
use crate::cpu::gemm::{CALL, LINE, Model, odd_lines};
use crate::cpu::grid::{even_part, pieces};
use crate::cpu::kernel::{KLoop, MatrixA, MatrixB, MatrixC, Real, Rows, Stage, TileEpilogue};
use crate::lower::axis::{Axis, inside};
use crate::lower::{CHANNEL, Correlation, GROUP, volume};
use crate::tensor::{Layout, Raw, RawMut};

/// About how many sums of each point are transformed together.
const SUMS: usize = 256;

/// Tries a block of channels whose sums stay in the cache, and larger ones that transform less.
pub(super) fn blockings(model: &Model, problem: &Correlation, tiling: Tiling) -> [Blocking; 3] {
    let sides = [2048, 1024, 512].map(|share| (model.l2 / share).clamp(LINE, 256));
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
    let Folding { together, len: columns, .. } = tiling.folding(model, groups * inputs);
    let per_tile = points * (groups * outputs + columns);
    // The tiles are the terms, so there must be enough of them even if they leave the cache.
    let sets = tiling.fill(all, (model.l2 / per_tile).clamp(48, 128));
    let mut blocking = Blocking::new(tiling.outputs(sets), channels, INPUTS_LAST, true);
    let tiles = tiling.tiles(all).div_ceil(blocking.boxes(problem));

    let inputs_cycles =
        tiling.staged_cycles(model, Stage::Input, sets, &problem.source, groups * inputs, together);
    let (stage, target) = (Stage::OutputAdjoint, &problem.target);
    let outputs_cycles = tiling.staged_cycles(model, stage, sets, target, groups * outputs, 1);
    let (sums, transformed) =
        (volume([points, outputs, columns]) as f32, (tiles * per_tile) as f32);
    let traffic = 2.0 * model.revisit(sums, transformed) + 3.0 * model.revisit(transformed, sums);
    let (_, product) = model.kernel.best_nr([outputs, columns / groups, tiles], 1);
    let products = (points * groups) as f32 * (product + CALL / 2.0);
    let per_box = folds as f32 * inputs_cycles + outputs_cycles + traffic + products;
    let [source, target] = blocking.memory_waits(model, problem, CHANNELS);
    blocking.cycles = blocking.boxes(problem) as f32 * blocking.whole_blocks(problem) * per_box
        + folds.min(2) as f32 * source
        + target
        + GradientGuard::new(model, problem).cycles();

    let contract = tiling.single().cycles(model, Stage::WeightAdjoint, [1; 4], outputs * columns);
    let store = problem.weights() as f32 * model.copy(&problem.weight, CHANNEL, inputs);
    blocking.per_split =
        blocking.whole_blocks(problem) * (contract + 2.0 * model.revisit(sums, 0.0)) + store;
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
    let sums = Pitches { point: odd_lines(outputs * columns), tile: 0 };
    let (nr, _) = model.kernel.best_nr([outputs, columns / groups, tiles], 1);
    let spare = points * (tiles * folding.lanes().max(CHANNELS)).max(SUMS.max(columns));
    // The last group's columns are read to a whole vector.
    let [x, dy, all] = [source, target, sums].map(|pitches| points * pitches.point);
    let buffers = [x + LINE, dy, all, spare, spare, 0];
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
        let [x, dy, sums, first, second, _] = buffers;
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
            self.transform(&mut job, &step, transform, [x, dy]);
            let (terms, epilogue) =
                (KLoop::run(tiling.tiles(sets)), TileEpilogue::plain(!step.is_first));
            for point in 0..tiling.points() {
                let (x, dy) = (&x[point * self.source.point..], &dy[point * self.target.point..]);
                let sums = &mut sums[point * self.sums.point..];
                for group in 0..groups {
                    let a = MatrixA::new(&dy[group * outputs..], rows, self.target.tile);
                    let b = MatrixB::new(&x[group * inputs..], self.source.tile);
                    let c = MatrixC::in_slice(&mut sums[group * inputs..], sum_rows, columns);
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
        [x, dy]: [&mut [A]; 2],
    ) {
        let [groups, outputs, inputs] = job.channels();
        let [source, target] = step.channels().map(|view| view.join(GROUP));
        for channels in pieces(0..groups * inputs, CHANNELS) {
            let (points, source) = (&mut x[channels.start..], source.narrow(GROUP, channels));
            let layout = (self.source, self.folding);
            transform.expand_inputs(source, &step.positions, &self.axes, points, layout);
        }
        for channels in pieces(0..groups * outputs, CHANNELS) {
            let (staged, spare) =
                transform.stage_outputs(target.narrow(GROUP, channels.clone()), &step.positions);
            job.add_to_bias(staged.split(GROUP, groups).insert(CHANNEL), channels.start, spare);
            transform.expand(Stage::OutputAdjoint, &mut dy[channels.start..], self.target);
        }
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
        // The axes become taps, outputs, groups and inputs.
        let mut gradient = gradient.permute([2, 3, 4, 1, 0, 5]);
        for rows in pieces(0..outputs, (SUMS / pitch).max(1)) {
            let (sums, len) = (&sums[rows.start * pitch..], rows.len() * pitch);
            let (taps, is_finite) = transform.contract(Stage::WeightAdjoint, sums, self.sums, len);
            is_finite.then_some(())?;
            let taps = Raw::of(taps, Layout::dense(&[d, h, w, rows.len(), pitch]));
            for fold in 0..folds {
                let first = fold * self.folding.pitch;
                let mut taps = taps.narrow(4, first..first + groups * inputs).split(4, groups);
                let mut gradient = gradient.reborrow().narrow(3, rows.clone());
                for (axis, (start, step)) in self.tiling.taps_of(fold).into_iter().enumerate() {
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
