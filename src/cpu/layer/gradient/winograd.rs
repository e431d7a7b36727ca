//! The Winograd path of the weight gradient: the adjoint of the forward one.
//!
//! For each point, the transformed target times the transformed source, summed over tiles, is the
//! gradient of the transformed weights.

use super::{Buffers, Cut, INPUTS_LAST, Job};
use crate::cpu::axis::{Axis, inside};
use crate::cpu::grid::{Grid, even_part, fill_block, pieces};
use crate::cpu::kernel::{Finish, Left, Real, Right, Rows, Stage, Target, Terms};
use crate::cpu::layer::cost::{CALL, Model};
use crate::cpu::layer::lower::Correlation;
use crate::cpu::layer::patches::odd_lines;
use crate::cpu::layer::tiling::{Pitches, Tiling};
use crate::cpu::layer::{LINE, volume};
use crate::tensor::{Layout, Raw, RawMut};

/// The channels that are transformed together.
const CHANNELS: usize = 32;
/// About how many sums of each point are transformed together.
const SUMS: usize = 256;

pub(super) fn cuts(model: &Model, problem: &Correlation) -> impl Iterator<Item = (Tiling, Cut)> {
    let sides = [model.l2 / 2048, model.l2 / 1024].map(|side| side.clamp(LINE, 256));
    Tiling::candidates(model, problem)
        .flat_map(move |tiling| sides.map(|side| (tiling, cut(model, problem, tiling, side))))
}

fn cut(model: &Model, problem: &Correlation, tiling: Tiling, side: usize) -> Cut {
    let (points, folds, all) = (tiling.points(), tiling.folds(), tiling.sets(&problem.extents()));
    let part = |len: usize, most: usize| even_part(len, most, LINE).min(len);
    let side = if points > 64 { side / 2 } else { side };
    let (outputs, inputs) =
        (part(problem.outputs, side), part(problem.inputs, side / folds.min(2)));
    let columns = folds * model.padded(inputs);
    let tiles = (model.l2 / (points * (outputs + columns))).clamp(48, 128);
    let (sets, unit) = (fill_block(all, (tiles / tiling.interleaved()).max(1)), tiling.unit());
    let pixels = [0, 1, 2, 3].map(|i| sets[i] * unit[i]);
    let boxes = Grid::new(&problem.extents(), &pixels).count();
    let tiles = tiling.tiles(all).div_ceil(boxes);

    let transform = |stage, view, channels: usize| {
        let run = channels.min(CHANNELS);
        let copy =
            volume(tiling.pixels(stage, sets)) as f32 * run as f32 * model.copy(view, 5, run)
                + 4.0 * CALL;
        channels as f32 / run as f32 * (copy + tiling.cycles(model, stage, sets, run))
    };
    let transforms = folds as f32 * transform(Stage::Input, &problem.source, inputs)
        + transform(Stage::OutputAdjoint, &problem.target, outputs);
    let (sums, transformed) =
        ((points * outputs * columns) as f32, (points * tiles * (outputs + columns)) as f32);
    let traffic = 2.0 * model.revisit(sums, transformed) + 3.0 * model.revisit(transformed, sums);
    let products = points as f32 * model.best_product(outputs, columns, tiles, 1).1;
    let blocks = problem.groups as f32
        * (problem.outputs as f32 / outputs as f32)
        * (problem.inputs as f32 / inputs as f32);
    let back = tiling.single().cycles(model, Stage::WeightAdjoint, [1; 4], outputs * columns)
        + 2.0 * model.revisit(sums, 0.0);
    let store = problem.weights() as f32 * model.copy(&problem.weight, 5, inputs);
    let cycles = boxes as f32 * blocks * (transforms + traffic + products);
    Cut {
        pixels,
        channels: [1, outputs, inputs],
        order: INPUTS_LAST,
        can_be_gradient: true,
        cycles,
        per_split: blocks * back + store,
    }
}

pub(super) struct Winograd {
    tiling: Tiling,
    axes: [Axis; 3],
    vectors: usize,
    source: Pitches,
    target: Pitches,
    /// The distance between the sums of two points.
    sums: usize,
}

impl Winograd {
    pub fn new(
        model: &Model,
        problem: &Correlation,
        tiling: Tiling,
        cut: &Cut,
    ) -> (Self, Buffers<usize>) {
        let (points, tiles, [_, outputs, inputs]) =
            (tiling.points(), tiling.tiles(tiling.sets(&cut.pixels)), cut.channels);
        let columns = tiling.folds() * model.padded(inputs);
        let pitches = |channels| Pitches {
            point: odd_lines(tiles * odd_lines(channels)),
            tile: odd_lines(channels),
        };
        let (source, target, sums) =
            (pitches(columns), pitches(outputs), odd_lines(outputs * columns));
        let (vectors, _) = model.best_product(outputs, columns, tiles, 1);
        let spare = points * (tiles * CHANNELS).max(SUMS.max(columns));
        let buffers = [points * source.point, points * target.point, points * sums, spare, spare];
        (Self { tiling, axes: problem.axes, vectors, source, target, sums }, buffers)
    }

    /// Gives up if a sum is not finite.
    pub fn compute<A: Real>(
        &self,
        mut job: Job<A>,
        [x, dy, sums, first, second]: Buffers<&mut [A]>,
        gradient: RawMut,
    ) -> Option<()> {
        let (tiling, task) = (self.tiling, job.task);
        let (outputs, inputs, fold_pitch) =
            (task.len[2], task.len[6], job.table.padded(task.len[6]));
        let columns = tiling.folds() * fold_pitch;
        for step in job.steps() {
            let (block, sets) = (&step.positions, tiling.sets(&step.positions.len));
            let (source, target) = (
                step.source.index(4, task.start[1]).narrow(4, task.range(6)),
                step.target.index(4, task.start[1]).narrow(4, task.range(2)),
            );
            for channels in pieces(0..inputs, CHANNELS) {
                for fold in 0..tiling.folds() {
                    let pitch = tiling.stage(
                        job.family,
                        (Stage::Input, &self.axes, fold),
                        source.narrow(4, channels.clone()),
                        block,
                        first,
                    );
                    tiling.expand(
                        job.table,
                        Stage::Input,
                        (sets, pitch),
                        [first, second],
                        &mut x[fold * fold_pitch + channels.start..],
                        self.source,
                    );
                }
            }
            for channels in pieces(0..outputs, CHANNELS) {
                let pitch = tiling.stage(
                    job.family,
                    (Stage::OutputAdjoint, &self.axes, 0),
                    target.narrow(4, channels.clone()),
                    block,
                    first,
                );
                let [n, d, h, w] = tiling.pixels(Stage::OutputAdjoint, sets);
                job.add_to_bias(
                    Raw::of(first, Layout::dense(&[n, d, h, w, 1, pitch]))
                        .narrow(5, 0..channels.len()),
                    channels.start,
                    second,
                );
                tiling.expand(
                    job.table,
                    Stage::OutputAdjoint,
                    (sets, pitch),
                    [first, second],
                    &mut dy[channels.start..],
                    self.target,
                );
            }
            for point in 0..tiling.points() {
                let a = Left {
                    data: &dy[point * self.target.point..],
                    rows: Rows::strided(outputs, 1),
                    step: self.target.tile,
                };
                let b = Right { data: &x[point * self.source.point..], step: self.source.tile };
                let c = Target::in_slice(
                    &mut sums[point * self.sums..],
                    Rows::strided(outputs, columns),
                    columns,
                );
                job.table.multiply(
                    self.vectors,
                    a,
                    b,
                    Terms::run(tiling.tiles(sets)),
                    c,
                    Finish::plain(!step.is_first),
                );
            }
        }

        let (single, mut gradient) =
            (tiling.single(), gradient.index(0, 0).permute([1, 2, 3, 0, 4]));
        let [_, d, h, w] = single.pixels(Stage::WeightAdjoint, [1; 4]);
        for rows in pieces(0..outputs, (SUMS / columns).max(1)) {
            let (points, pitches) =
                (&sums[rows.start * columns..], Pitches { point: self.sums, tile: 0 });
            let taps = single.contract(
                job.table,
                Stage::WeightAdjoint,
                ([1; 4], rows.len() * columns),
                points,
                pitches,
                [first, second],
            )?;
            let taps =
                Raw::of(taps, Layout::dense(&[d, h, w, rows.len(), tiling.folds(), fold_pitch]))
                    .narrow(5, 0..inputs);
            for fold in 0..tiling.folds() {
                let (mut taps, mut gradient) =
                    (taps.index(4, fold), gradient.reborrow().narrow(3, rows.clone()));
                for (axis, (start, step)) in tiling.taps_of(fold).into_iter().enumerate() {
                    let count = inside(start, step, taps.shape()[axis], gradient.shape()[axis]).end;
                    (taps, gradient) = (
                        taps.narrow(axis, 0..count),
                        gradient.step(axis, start as usize, step as isize, count),
                    );
                }
                job.family.copy(taps, gradient);
            }
        }
        Some(())
    }
}
