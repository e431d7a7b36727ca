//! The Winograd path: for each point of the transform, a product of tiles by output channels.

use std::ops::Range;

use super::schedule::{Estimate, Schedule, block, boxes};
use super::{Buffers, Format, Job, Method, Origin, Part, Planned};
use crate::cpu::conv::guard::magnitude_cycles;
use crate::cpu::conv::patches::memory_wait;
use crate::cpu::conv::tiling::{Folding, MOST_FOLDS, Sets, Tiling, staging_cycles};
use crate::cpu::conv::winograd_transform::{CHANNELS, WinogradTransform};
use crate::cpu::gemm::{CALL, Model, cheapest, odd_lines};
use crate::cpu::grid::{Block, even_part, pieces};
use crate::cpu::kernel::{
    KLoop, Loop, MatrixA, MatrixB, MatrixC, Nest, Pitches, Prefetch, PrefetchQueue, Real, Rows,
    Segment, Stage, TileEpilogue,
};
use crate::cpu::path::Path;
use crate::lower::axis::Axis;
use crate::lower::{CHANNEL, Correlation, GROUP, volume};
use crate::tensor::RawMut;

/// Shorter sums would spend too much of their time on loading and storing tiles.
const LEAST_TERMS: usize = 64;
const MOST_TILES: usize = 384;

/// If the weights are stored in panels of some width, each new panel lies within one of those.
pub(super) fn formats(
    model: &Model,
    problem: &Correlation,
    stored: Option<usize>,
) -> impl Iterator<Item = Format> {
    let &Correlation { inputs, outputs, .. } = problem;
    let fits = move |nr: &usize| stored.is_none_or(|it| it >= outputs || it.is_multiple_of(*nr));
    Tiling::candidates(model, problem).filter_map(move |tiling| {
        let (tiles, folds) = (tiling.tiles(tiling.sets(&problem.extents())), tiling.folds());
        let cycles = |nr| model.kernel.cycles(nr, [tiles.min(24), outputs, inputs * folds], folds);
        let nrs = model.kernel.useful_nrs(outputs).filter(fits);
        let (width, _) = cheapest(nrs.map(|nr| (nr, cycles(nr))))?;

        let cached = model.l2 / 2 / (tiling.points() * folds * width);
        let kc = even_part(inputs, cached.max(LEAST_TERMS / folds), CHANNELS).min(inputs);
        Some(Format::new((Path::Winograd, tiling), model.kernel, problem, [width, kc]))
    })
}

/// Tries the block whose points stay in the cache, and larger ones that fetch the weights less often.
pub(super) fn estimates(
    model: &Model,
    problem: &Correlation,
    format: &Format,
) -> impl Iterator<Item = Estimate> {
    let &Correlation { inputs, outputs, .. } = problem;
    let &Format { tiling, width, kc, .. } = format;
    // Narrow groups are transformed side by side, to fill vectors and cache lines.
    let side_by_side =
        if outputs <= width && inputs <= kc { CHANNELS / inputs.max(outputs) } else { 1 };
    let groups = even_part(problem.groups, side_by_side, 1);
    let transformed = volume([tiling.points(), tiling.folding(model, groups * inputs).len]);
    let per_tile = transformed.saturating_add(tiling.points() * groups * outputs.min(width));
    let height = model.kernel.mr(width);
    let cached = (model.l2 / 4 / per_tile / height).clamp(2, 8) * height;
    let all = tiling.sets(&problem.extents());
    let most =
        MOST_TILES.min(16 * model.l2 / transformed).min(tiling.tiles(all).saturating_mul(2) - 1);
    let sizes = (0..5).map(move |doublings| cached << doublings);
    let sizes = sizes.filter(move |&tiles| tiles <= most.max(cached));
    sizes.map(move |tiles| estimate(model, problem, format, tiling.fill(all, tiles), groups))
}

fn estimate(
    model: &Model,
    problem: &Correlation,
    format: &Format,
    sets: Sets,
    groups: usize,
) -> Estimate {
    let &Correlation { inputs, outputs, source, target, .. } = problem;
    let &Format { tiling, width, kc, .. } = format;
    let (points, folds, all) = (tiling.points(), tiling.folds(), tiling.sets(&problem.extents()));
    let block = block(tiling.outputs(sets), groups, outputs);
    let count = problem.groups as f32 / groups as f32 * volume(all) as f32 / volume(sets) as f32;
    let (channels, columns) = (groups * inputs, groups * outputs.min(width));
    let (panels, chunks) = (outputs.div_ceil(width) as f32, inputs.div_ceil(kc) as f32);
    let values = (points * tiling.tiles(sets)) as f32;
    let folding = tiling.folding(model, channels);
    let transformed = values * folding.len as f32;
    let sums = values * columns as f32;

    let expand = tiling.input_cycles(model, problem, sets, channels);
    let prepare = expand + 3.0 * model.revisit(transformed, 0.0);

    let boxes = boxes(problem, &block);
    let rows = tiling.tiles(all).div_ceil(boxes);
    let product = model.kernel.cycles(width, [rows, outputs, folds * kc], folds / folding.together);
    let products =
        volume([boxes, problem.groups, points]) as f32 * chunks * (product + panels * 0.4 * CALL);
    let traffic = 1.6 * model.revisit(transformed, sums)
        + 1.2 * chunks * model.revisit(sums, transformed.min(sums));

    let pixels = volume(tiling.outputs(sets));
    let store =
        staging_cycles(model, &target, pixels, columns) + (pixels * columns) as f32 * model.sweep();
    let contract = tiling.cycles(model, Stage::Output, tiling.tiles(sets), columns);
    let per_panel = traffic + contract + store + 4.0 * CALL;
    let reading = folds.min(2) as f32 * memory_wait(model, &source, channels.min(CHANNELS));
    let work = products + count * panels * per_panel + memory_wait(model, &target, columns);
    // The guards read the source and any dense weights, and need a direct plan beside this one.
    let checked = if format.origin == Origin::Dense { problem.weights() as f32 } else { 0.0 };
    let guards = magnitude_cycles(model, &source) + checked * model.sweep() + 240.0 * CALL;
    let (prepare, work) = (count * prepare + reading, work + guards);
    Estimate { block, prepare, work, resident: transformed + sums }
}

/// The transformed inputs are `(block of KC, point, tile, fold, channel)`, and the sums `(point, tile,
/// channel)`.
pub(super) struct Winograd {
    axes: [Axis; 3],
    kc_pitch: usize,
    inputs: Pitches,
    folding: Folding,
    /// Whether the transformed inputs leave the cache.
    are_far: bool,
    sums: Pitches,
}

pub fn new(model: &Model, problem: &Correlation, format: &Format, plan: &Schedule) -> Planned {
    let &Format { tiling, width, kc, .. } = format;
    let (points, tiles) = (tiling.points(), tiling.tiles(tiling.sets(&plan.block)));
    let pitches = |tile| Pitches { point: odd_lines(volume([tiles, tile])), tile };
    let folding = tiling.folding(model, plan.block[GROUP] * kc);
    let inputs = pitches(folding.len);
    let kc_pitch = volume([points, inputs.point]);
    let transformed = volume([kc_pitch, problem.inputs.div_ceil(kc)]);
    let are_far = transformed > model.l2 / 2;
    let sums = pitches(model.padded(plan.block[GROUP] * problem.outputs.min(width)));
    let sets = tiling.sets(&plan.block);
    let outputs = volume([volume(tiling.outputs(sets)), sums.tile]);
    let staged = tiling.staging_len(&problem.axes, sets, folding).max(outputs);
    let method = Winograd { axes: problem.axes, kc_pitch, inputs, folding, are_far, sums };
    Ok((Method::Winograd(method), [transformed, points * sums.point, staged, tiling.spare_len()]))
}

impl Winograd {
    /// Gives up if a sum is not finite, unless it is a suspect's and so will be computed again.
    #[inline(never)]
    pub fn compute<A: Real>(
        &self,
        mut job: Job<A>,
        buffers: Buffers<A>,
        mut target: RawMut,
    ) -> Option<()> {
        let [transformed, sums, first, second] = buffers;
        let (block, &Format { tiling, width, .. }) = (job.block, job.panels.format);
        let sets = tiling.sets(&block.len);
        let mut transform = WinogradTransform::new(job.kernels, tiling, sets, [first, second]);
        if !job.is_prepared {
            self.transform_inputs(&job, &mut transform, transformed);
        }
        for panel in pieces(block.range(CHANNEL), width) {
            let (part, mut target) = block.part(CHANNEL, panel.clone(), target.reborrow());
            let residual = job.output.residual.map(|it| Prefetch::of(&part.of(it)));
            let ahead = [Prefetch::of(&target), residual.unwrap_or(Prefetch::NOTHING)];
            self.multiply(&mut job, &panel, transformed, sums, ahead);
            let (points, channels) = ((&*sums, self.sums), block.len[GROUP] * panel.len());
            let pitch = job.table.gemm.padded(channels);
            let mut pixels = target.reborrow().join(GROUP);
            if job.suspects.is_none() && channels == pitch && pixels.is_contiguous(GROUP, A::DTYPE)
            {
                transform.contract(Stage::Output, points, pixels.reborrow()).then_some(())?;
                job.output.finish_in_place(job.kernels, &part, pixels);
                continue;
            }
            let [n, d, h, w, ..] = block.len;
            let shape = [n, d, h, w, pitch];
            let is_finite = transform.contract_staged(Stage::Output, points, shape);
            (is_finite || are_trusted_finite(&job, &part, transform.staged, pitch)).then_some(())?;
            job.output.store_pixels(job.kernels, &part, transform.staged, shape, 0, target);
        }
        Some(())
    }

    fn transform_inputs<A: Real>(
        &self,
        job: &Job<A>,
        transform: &mut WinogradTransform<A>,
        transformed: &mut [A],
    ) {
        let source = job.source.narrow(GROUP, job.block.range(GROUP)).join(GROUP);
        let blocks = pieces(0..source.shape()[GROUP], job.block.len[GROUP] * job.panels.format.kc);
        for (channels, points) in blocks.zip(transformed.chunks_mut(self.kc_pitch)) {
            let (source, window) = (source.narrow(GROUP, channels), (&job.block, &self.axes));
            transform.expand_inputs(source, window, self.folding, (points, self.inputs));
        }
    }

    /// Sums one panel of each of the block's groups, at every point, and prefetches what is `ahead`.
    fn multiply<A: Real>(
        &self,
        job: &mut Job<A>,
        panel: &Range<usize>,
        transformed: &[A],
        sums: &mut [A],
        ahead: [Prefetch; 2],
    ) {
        let (table, inputs, groups) = (job.table, job.inputs(), job.block.range(GROUP));
        let format @ &Format { tiling, width, kc, .. } = job.panels.format;
        let tiles = tiling.tiles(tiling.sets(&job.block.len));
        let (rows, sum_rows) =
            (Rows::strided(tiles, self.inputs.tile), Rows::strided(tiles, self.sums.tile));
        let mut segments = [Segment::default(); MOST_FOLDS];
        let folds = Loop::new(tiling.folds(), self.folding.pitch, kc * width);
        let mut queue =
            PrefetchQueue::new(ahead, groups.len() * inputs.div_ceil(kc) * tiling.points());
        // The transform reads whole vectors, so the lanes past the last column must be finite.
        let columns = if groups.len() == 1 { table.gemm.padded(panel.len()) } else { panel.len() };
        if !(groups.len() * columns).is_multiple_of(table.lanes) {
            sums.fill(A::zero());
        }
        for (index, group) in groups.enumerate() {
            for (channels, transformed) in
                pieces(0..inputs, kc).zip(transformed.chunks(self.kc_pitch))
            {
                let nest = Nest::new([folds, Loop::new(channels.len(), 1, width)]);
                let (terms, [a_step, b_step]) = KLoop::of(nest, &mut segments);
                let part = Part { group, outputs: panel.clone(), inputs: channels.clone() };
                let (weights, next) = job.panels.slot(&part);
                let mut next = PrefetchQueue::new(next, tiling.points());
                let weights = weights.chunks(format.point_pitch());
                let operands = transformed.chunks(self.inputs.point).zip(weights);
                let points = operands.zip(sums.chunks_mut(self.sums.point));
                for ((transformed, weights), sums) in points.take(tiling.points()) {
                    let ahead = match self.are_far {
                        true => [next.share(), Prefetch::after(transformed)],
                        false => [next.share(), queue.share()],
                    };
                    let a = MatrixA::new(&transformed[index * inputs..], rows, a_step);
                    let b = MatrixB::new(weights, b_step);
                    let c = MatrixC::in_slice(&mut sums[index * columns..], sum_rows, columns);
                    let terms = terms.fetching(ahead);
                    let epilogue = TileEpilogue::plain(channels.start > 0);
                    table.gemm.multiply(width, (a, b, terms), c, epilogue);
                }
            }
        }
    }
}

/// Whether the sums of `block`, whose pixels are `pitch` apart, are finite at each that is no suspect.
fn are_trusted_finite<A: Real>(job: &Job<A>, block: &Block, sums: &[A], pitch: usize) -> bool {
    let channels = block.len[GROUP] * block.len[CHANNEL];
    job.suspects.is_some_and(|suspects| {
        suspects.among(block).zip(sums.chunks(pitch)).all(|(is_suspect, sums)| {
            is_suspect || sums[..channels].iter().fold(true, |all, sum| all & sum.is_finite())
        })
    })
}
