//! The Winograd path: for each point of the transform, a product of tiles by output channels.

use super::schedule::{Estimate, block, boxes};
use super::{Buffers, Format, Job};
use crate::cpu::axis::Axis;
use crate::cpu::grid::{even_part, fill_block, pieces};
use crate::cpu::kernel::{
    Along, Finish, Left, List, Loop, Nest, Real, Right, Rows, Segment, Stage, Target, Terms,
};
use crate::cpu::layer::cost::{CALL, Model};
use crate::cpu::layer::lower::Correlation;
use crate::cpu::layer::patches::odd_lines;
use crate::cpu::layer::tiling::{Pitches, Tiling};
use crate::cpu::layer::{Path, volume};
use crate::tensor::RawMut;

/// The input channels that are transformed together.
const CHANNELS: usize = 32;

pub(super) fn formats(model: &Model, problem: &Correlation) -> impl Iterator<Item = Format> {
    Tiling::candidates(model, problem).map(|tiling| {
        let (tiles, folds) = (tiling.tiles(tiling.sets(&problem.extents())), tiling.folds());
        let (vectors, _) =
            model.best_product(tiles.min(24), problem.outputs, problem.inputs * folds, folds);
        let width = vectors * model.lanes;
        let chunk = even_part(
            problem.inputs,
            (model.l2 / 2 / (tiling.points() * folds * width)).max(64),
            16,
        )
        .min(problem.inputs);
        Format::new(Path::Winograd, problem, tiling, width, chunk)
    })
}

pub(super) fn estimates(
    model: &Model,
    problem: &Correlation,
    format: &Format,
) -> impl Iterator<Item = Estimate> {
    let (&Correlation { inputs, outputs, .. }, &Format { tiling, width, chunk, .. }) =
        (problem, format);
    let (points, folds, all) = (tiling.points(), tiling.folds(), tiling.sets(&problem.extents()));
    let height = model.tile_rows(width / model.lanes);
    let per_tile = volume([points, folds, model.padded(inputs)]);
    let cached =
        (model.l2 / 2 / per_tile.saturating_add(points * width) / height).clamp(2, 16) * height;
    // Larger blocks leave the cache, but fetch the weights less often.
    let is_useful = move |&tiles: &usize| {
        tiles == cached
            || (tiles < 2 * tiling.tiles(all)
                && tiles <= 384
                && volume([tiles, per_tile]) <= 16 * model.l2)
    };
    [1, 2, 4, 8, 16].into_iter().map(move |times| times * cached).filter(is_useful).map(
        move |tiles| {
            let (sets, unit) =
                (fill_block(all, (tiles / tiling.interleaved()).max(1)), tiling.unit());
            let block = block([0, 1, 2, 3].map(|i| sets[i] * unit[i]), 1, outputs);
            let (boxes, tiles) = (boxes(problem, &block), tiling.tiles(sets));
            let count = problem.groups as f32 * volume(all) as f32 / volume(sets) as f32;
            let (transformed, sums) =
                (tiles as f32 * per_tile as f32, (points * tiles * width) as f32);
            let pixels = |stage| volume(tiling.pixels(stage, sets)) as f32;
            let (passes, run) = (inputs.div_ceil(CHANNELS), inputs.min(CHANNELS));
            let stage = pixels(Stage::Input) * run as f32 * model.copy(&problem.source, 5, run)
                + 4.0 * CALL;
            let prepare = (passes * folds) as f32
                * (stage + tiling.cycles(model, Stage::Input, sets, run))
                + 2.0 * model.revisit(transformed, 0.0);
            let (panels, chunks) = (outputs.div_ceil(width) as f32, inputs.div_ceil(chunk) as f32);
            let rows = tiling.tiles(all).div_ceil(boxes);
            let products = boxes as f32
                * problem.groups as f32
                * chunks
                * points as f32
                * model.product(width / model.lanes, rows, outputs, folds * chunk, folds);
            let store = pixels(Stage::Output)
                * width as f32
                * (model.copy(&problem.target, 5, width) + 1.5 / model.lanes as f32)
                + 4.0 * CALL;
            let traffic = model.revisit(transformed, sums)
                + 2.0 * chunks * model.revisit(sums, transformed.min(sums));
            let per_panel = tiling.cycles(model, Stage::Output, sets, width) + store + traffic;
            Estimate {
                block,
                prepare: count * prepare,
                work: products + count * panels * per_panel,
                resident: transformed + sums,
            }
        },
    )
}

pub(super) struct Winograd {
    axes: [Axis; 3],
    /// The distance between two folds of a tile.
    fold_pitch: usize,
    inputs: Pitches,
    sums: Pitches,
}

impl Winograd {
    pub fn new(
        model: &Model,
        problem: &Correlation,
        format: &Format,
        block: [usize; 6],
    ) -> (Self, Buffers<usize>) {
        let (tiling, fold_pitch) = (format.tiling, model.padded(problem.inputs));
        let (points, tiles) = (tiling.points(), tiling.tiles(tiling.sets(&block)));
        let pitches = |tile| Pitches { point: odd_lines(volume([tiles, tile])), tile };
        let (inputs, sums) = (pitches(volume([tiling.folds(), fold_pitch])), pitches(format.width));
        let spare = points * tiles * format.width.max(CHANNELS.min(fold_pitch));
        (
            Self { axes: problem.axes, fold_pitch, inputs, sums },
            [volume([points, inputs.point]), points * sums.point, spare, spare],
        )
    }

    /// Gives up if a sum is not finite.
    pub fn compute<A: Real>(
        &self,
        job: Job<A>,
        [transformed, sums, first, second]: Buffers<&mut [A]>,
        mut target: RawMut,
    ) -> Option<()> {
        let (block, inputs, &Format { tiling, width, chunk, .. }) =
            (job.block, job.source.shape()[5], job.panels.format);
        let (group, sets, folds) = (block.start[4], tiling.sets(&block.len), tiling.folds());
        if !job.is_prepared {
            for channels in pieces(0..inputs, CHANNELS) {
                let source = job.source.index(4, group).narrow(4, channels.clone());
                for fold in 0..folds {
                    let pitch = tiling.stage(
                        job.family,
                        (Stage::Input, &self.axes, fold),
                        source,
                        &block,
                        first,
                    );
                    let points = &mut transformed[fold * self.fold_pitch + channels.start..];
                    tiling.expand(
                        job.table,
                        Stage::Input,
                        (sets, pitch),
                        [first, second],
                        points,
                        self.inputs,
                    );
                }
            }
        }
        let (tiles, mut segments) = (tiling.tiles(sets), List::new());
        let by_fold = Nest::new([Loop::new(folds, self.fold_pitch, chunk * width)]);
        let terms = Terms::new(
            segments.fill(&by_fold, |[a, b]| Segment { a: a as usize, b: b as usize }),
            1,
        );
        let (rows, sum_rows) =
            (Rows::strided(tiles, self.inputs.tile), Rows::strided(tiles, width));
        for panel in pieces(block.range(5), width) {
            let columns = job.table.padded(panel.len());
            for channels in pieces(0..inputs, chunk) {
                let weights = job.panels.slot(group, &panel, &channels);
                for point in 0..tiling.points() {
                    let a = Left {
                        data: &transformed[point * self.inputs.point + channels.start..],
                        rows,
                        step: 1,
                    };
                    let b = Right { data: &weights[point * folds * chunk * width..], step: width };
                    let c =
                        Target::in_slice(&mut sums[point * self.sums.point..], sum_rows, columns);
                    job.table.multiply(
                        width / job.table.lanes,
                        a,
                        b,
                        terms.with_len(channels.len()),
                        c,
                        Finish::plain(channels.start > 0),
                    );
                }
            }
            let pixels = tiling.contract(
                job.table,
                Stage::Output,
                (sets, columns),
                sums,
                self.sums,
                [first, second],
            )?;
            let [n, d, h, w] = tiling.pixels(Stage::Output, sets);
            let matrix = (
                RawMut::dense(pixels, &[n * d * h * w, columns]).narrow(1, 0..panel.len()),
                Along::Columns,
            );
            job.output.store(
                job.family,
                (&block, group, &panel),
                matrix,
                |matrix| matrix.split(0, n).split(1, d).split(2, h),
                &mut target,
            );
        }
        Some(())
    }
}
