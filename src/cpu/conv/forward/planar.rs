//! The planar path: a tile's rows are output channels, and its columns run along pixels.
//!
//! It fills the vectors when a group has few output channels, and needs no transposition for
//! row-major tensors. The staged rows are taken end to end, so the outputs that would fall in
//! their halo are computed and dropped.

use std::ops::Range;

use super::schedule::{Estimate, Schedule, block, boxes};
use super::segments::TapSegments;
use super::{Buffers, Format, Job, Method, Part, Planned};
use crate::cpu::conv::patches::{Order, Patches, memory_wait};
use crate::cpu::conv::tiling::Tiling;
use crate::cpu::gemm::{CALL, LINE, Model, odd_lines};
use crate::cpu::grid::{even_part, fill_block, pieces};
use crate::cpu::kernel::{
    Along, Loop, MatrixA, MatrixB, MatrixC, Nest, Real, Rows, Segment, TileEpilogue,
};
use crate::cpu::path::Path;
use crate::lower::{CHANNEL, Correlation, GROUP, volume};
use crate::tensor::RawMut;

/// The most output channels in a panel: a multiple of most tiles' heights.
const WIDTH: usize = 48;

pub(super) fn format(model: &Model, problem: &Correlation) -> Option<Format> {
    let width = problem.outputs.min(WIDTH);
    let kc = even_part(problem.inputs, model.l2 / 8 / volume([problem.taps(), width]), 1);
    let has_run = problem.pixels() >= model.lanes || model.insists_on(Path::Planar);
    has_run.then(|| Format::new((Path::Planar, Tiling::NONE), model.kernel, problem, [width, kc]))
}

fn patches(problem: &Correlation, mut block: [usize; 6]) -> Patches {
    block[CHANNEL] = problem.inputs;
    Patches::staged(&problem.axes, block, Order::Pixels)
}

/// How many leading axes of a block are looped over. The rest are taken as one run, which must
/// not cross the halo between planes.
fn looped_axes(patches: &Patches, block: &[usize]) -> usize {
    let is_tight = |axis: usize| patches.pixel[axis] == block[axis + 1] * patches.pixel[axis + 1];
    if !is_tight(1) { 2 } else { usize::from(!is_tight(0)) }
}

/// The pixels from the first output to the last along the axes from `first`.
fn run_len(patches: &Patches, block: &[usize], first: usize) -> usize {
    (first..4)
        .map(|axis| (block[axis] - 1).saturating_mul(patches.pixel[axis]))
        .fold(1, usize::saturating_add)
}

pub(super) fn estimate(model: &Model, problem: &Correlation, format: &Format) -> Estimate {
    let &Correlation { inputs, outputs, source, target, .. } = problem;
    // Groups that lie side by side are taken a few cache lines at a time.
    let channels = if source.strides()[CHANNEL] == 1 { 4 * LINE } else { 4 };
    let channels = if outputs > format.width { 1 } else { channels };
    let groups = even_part(problem.groups, channels / inputs.max(outputs / 4), 1);
    let per_pixel = groups * (problem.spacing() * inputs + format.width);
    let pixels = fill_block(problem.extents(), (model.l2 / 3 / per_pixel).clamp(48, 4096));
    let (block, [.., row]) = (block(pixels, groups, outputs), pixels);
    let (patches, count) =
        (patches(problem, block), boxes(problem, &block) as f32 * problem.groups as f32);

    // Rows with no halo between them are copied as one.
    let row = if patches.pixel[2] == row { volume(pixels[1..].iter().copied()) } else { row };
    let each = model.copy(&problem.sampled_source(), 3, row);
    let prepare = count / groups as f32 * patches.staging_cycles(each);

    let looped = looped_axes(&patches, &block);
    let (_, product) = best_nr(problem, format, run_len(&patches, &block, looped));
    let products = volume(pixels[..looped].iter().copied()) as f32
        * inputs.div_ceil(format.kc) as f32
        * product;
    let (window, panels) = (patches.group as f32, outputs as f32 / format.width as f32);
    let store =
        volume(pixels) as f32 * outputs as f32 * (model.copy(&target, 3, row) + model.sweep());
    let work = panels * (products + model.revisit(window, 0.0) + 4.0 * CALL) + store;
    Estimate {
        block,
        prepare: prepare + memory_wait(model, &source, groups * inputs),
        work: count * work + memory_wait(model, &target, groups * format.width),
        resident: window * groups as f32,
    }
}

fn best_nr(problem: &Correlation, format: &Format, run: usize) -> (usize, f32) {
    format.kernel.best_nr([format.width, run, problem.taps() * format.kc], problem.taps())
}

pub(super) struct Planar {
    patches: Patches,
    segments: TapSegments,
    /// The most images in a block.
    batch: usize,
    looped: usize,
    nr: usize,
    /// The distance between the sums of two output channels, whose pixels lie as the patches' do.
    pitch: usize,
}

pub fn new(_: &Model, problem: &Correlation, format: &Format, plan: &Schedule) -> Planned {
    let &Schedule { block, bands, .. } = plan;
    let (patches, [batch, ..]) = (patches(problem, block), block);
    let segments = TapSegments::new(problem, format, bands, &patches, 1, |b, a| Segment { a, b })?;
    let looped = looped_axes(&patches, &block);
    let (nr, _) = best_nr(problem, format, run_len(&patches, &block, looped));
    let pitch = odd_lines(volume([batch, patches.pixel[0]]));
    let buffers = [patches.buffer_len(), volume([block[GROUP], format.width, pitch]), 0, 0];
    Ok((Method::Planar(Planar { patches, segments, batch, looped, nr, pitch }), buffers))
}

impl Planar {
    #[inline(never)]
    pub fn compute<A: Real>(&self, mut job: Job<A>, buffers: Buffers<A>, mut target: RawMut) {
        let ([window, sums, ..], block) = (buffers, job.block);
        if job.is_first {
            // The lanes that are dropped must not hold subnormal numbers, which can be slow.
            window.fill(A::zero());
            sums.fill(A::zero());
        }
        if !job.is_prepared {
            self.patches.stage(job.kernels, job.source, &job.window(), window);
        }
        for panel in pieces(block.range(CHANNEL), job.panels.format.width) {
            let each =
                window.chunks(self.patches.group).zip(sums.chunks_mut(panel.len() * self.pitch));
            for (group, (window, sums)) in block.range(GROUP).zip(each) {
                self.multiply(&mut job, group, &panel, window, sums);
            }
            // Several groups are one panel each, so their channels follow one another.
            let matrix = RawMut::dense(sums, &[block.len[GROUP] * panel.len(), self.pitch]);
            let matrix = matrix.narrow(1, 0..self.batch * self.patches.pixel[0]);
            let (part, target) = block.part(CHANNEL, panel, target.reborrow());
            job.output
                .store(job.kernels, &part, (matrix, Along::Rows), target, |it| self.unfold(it));
        }
    }

    fn multiply<A: Real>(
        &self,
        job: &mut Job<A>,
        group: usize,
        panel: &Range<usize>,
        window: &[A],
        sums: &mut [A],
    ) {
        let (block, Patches { pixel, channel, .. }) = (job.block, self.patches);
        let &Format { width, kc, .. } = job.panels.format;
        let run = run_len(&self.patches, &block.len, self.looped);
        let runs =
            Nest::new((0..self.looped).map(|axis| Loop::new(block.len[axis], pixel[axis], 0)));
        let (terms, sum_rows) =
            (self.segments.terms(&block), Rows::strided(panel.len(), self.pitch));
        for channels in pieces(0..job.inputs(), kc) {
            let part = Part { group, outputs: panel.clone(), inputs: channels.clone() };
            let (weights, _) = job.panels.slot(&part);
            let a = MatrixA::new(weights, Rows::strided(panel.len(), 1), width);
            let (terms, epilogue) =
                (terms.with_len(channels.len()), TileEpilogue::plain(channels.start > 0));
            runs.for_each(|[first, _]| {
                let b = MatrixB::new(&window[channels.start * channel + first as usize..], channel);
                let c = MatrixC::in_slice(&mut sums[first as usize..], sum_rows, run);
                job.table.gemm.multiply(self.nr, (a, b, terms), c, epilogue);
            });
        }
    }

    /// Gives a matrix of sums the axes `(batch, depth, height, width, channel)`.
    fn unfold<'a>(&self, matrix: RawMut<'a>) -> RawMut<'a> {
        let [image, plane, row, _] = self.patches.pixel;
        let images = matrix.split(1, self.batch).split(2, image / plane).split(3, plane / row);
        images.permute([1, 2, 3, 4, 0])
    }
}
