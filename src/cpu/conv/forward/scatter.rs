//! The scatter path, for spreading where phases would be too narrow or too many: into few channels,
//! from few positions, or with a long stride.
//!
//! A tile's rows are positions, and its columns run along a whole row of the kernel by a panel of
//! channels, which is one run of a channels-last image. So the vectors are full, and each position
//! is read once for all phases. The axes here are those of the windows: their input is the target.

use super::schedule::{Estimate, Schedule, block, boxes};
use super::{Buffers, Format, Job, Method, Part, Planned};
use crate::cpu::conv::patches::{Order, Patches, memory_wait};
use crate::cpu::conv::tiling::Tiling;
use crate::cpu::gemm::{CALL, Model};
use crate::cpu::grid::{Block, even_part, fill_block, pieces};
use crate::cpu::kernel::{
    KLoop, Lists, MAX_ROWS, MatrixA, MatrixB, MatrixC, PrefetchQueue, Real, Rows, TileEpilogue,
};
use crate::cpu::path::Path;
use crate::lower::axis::Axis;
use crate::lower::{CHANNEL, Correlation, GROUP, volume};
use crate::tensor::{Layout, RawMut};

/// About the most columns of a panel, unless one channel's row of the kernel is longer.
const COLUMNS: usize = 256;
/// The most positions that one pixel may be in. They are added to it one by one.
const MOST_FAN: usize = 256;
/// Shorter sums would spend too much of their time on loading and storing tiles.
const LEAST_TERMS: usize = 64;

pub(super) fn format(model: &Model, problem: &Correlation) -> Option<Format> {
    let (&Correlation { inputs, outputs, axes, .. }, [d, h, w]) = (problem, problem.kernel());
    let fan = volume(axes.map(|axis| axis.kernel.div_ceil(axis.stride)));
    (fan <= MOST_FAN && axes.iter().all(|axis| axis.dilation == 1)).then(|| {
        let unit = if COLUMNS / w >= model.lanes { model.lanes } else { 1 };
        let width = even_part(outputs, COLUMNS / w, unit).min(outputs);
        let cached = model.l2 / 4 / volume([d, h, model.padded(w * width)]);
        let kc = even_part(inputs, cached.max(LEAST_TERMS), 1);
        Format::new((Path::Scatter, Tiling::NONE), model.kernel, problem, [width, kc])
    })
}

/// The most positions that reach a block, along batch, depth, height and width.
fn positions(axes: &[Axis; 3], block: &[usize]) -> [usize; 4] {
    let reaching =
        |i: usize| ((block[1 + i] + axes[i].kernel - 2) / axes[i].stride + 1).min(axes[i].output);
    [block[0], reaching(0), reaching(1), reaching(2)]
}

/// Where the source lies. It has one pixel for each position.
fn patches(model: &Model, problem: &Correlation, block: &[usize]) -> Patches {
    let (&Correlation { inputs, .. }, [n, d, h, w]) = (problem, positions(&problem.axes, block));
    let (axes, order) = (problem.positions(), Order::Channels { pitch: inputs });
    Patches::in_place(&axes, &problem.source, model.dtype)
        .unwrap_or_else(|| Patches::staged(&axes, [n, d, h, w, 1, inputs], order))
}

/// The positions along the width fall into so many classes, by their remainder. Two of one class
/// reach no pixel in common, and so can share a tile.
fn classes(width: &Axis) -> usize {
    width.kernel.div_ceil(width.stride)
}

/// The most rows of one product: the positions of one class that reach the block with one tap.
fn rows([d, h, w]: &[Axis; 3], block: [usize; 4]) -> usize {
    let along_width = (block[3] + w.kernel - 1).div_ceil(w.stride * classes(w));
    volume([block[0], block[1].div_ceil(d.stride), block[2].div_ceil(h.stride), along_width])
}

/// The pixels that windows may overhang a block by, before each of its rows and after.
fn margins(width: &Axis, block: [usize; 4]) -> [usize; 2] {
    let overhang = if block[3] < width.input { [usize::MAX; 2] } else { width.overhang() };
    overhang.map(|pixels| pixels.min(width.kernel - 1))
}

/// The shape of the sums of a block of `channels`.
fn sums_shape(margins: [usize; 2], [n, d, h, w]: [usize; 4], channels: usize) -> [usize; 5] {
    [n, d, h, margins[0] + w + margins[1], channels]
}

/// Estimates a block that stays in the cache, and a larger one that fetches the weights less often.
pub(super) fn estimates(
    model: &Model,
    problem: &Correlation,
    format: &Format,
) -> impl Iterator<Item = Estimate> {
    let (axes, spacing) = (&problem.axes, volume(problem.axes.map(|axis| axis.stride)));
    let per_position = volume([spacing, format.width]).saturating_add(problem.inputs);
    let cached = (model.l2 / 2 / per_position).clamp(48, MAX_ROWS / 2);
    let fits = move |&pixels: &[usize; 4]| {
        let sums = volume(sums_shape(margins(&axes[2], pixels), pixels, format.width));
        rows(axes, pixels) <= MAX_ROWS && (sums <= model.l2 || pixels == [1; 4])
    };
    let sizes =
        [cached, 4 * cached].into_iter().take(1 + usize::from(format.slots() > problem.groups));
    sizes.map(move |positions| {
        let most = volume([positions, spacing]).min(problem.pixels());
        let mut smaller = (0..).map(|halvings| fill_block(problem.extents(), most >> halvings));
        estimate(model, problem, format, smaller.find(fits).expect("one pixel has one row"))
    })
}

fn estimate(model: &Model, problem: &Correlation, format: &Format, pixels: [usize; 4]) -> Estimate {
    let &Correlation { inputs, outputs, axes: [d, h, w], source, target, .. } = problem;
    let (&Format { width, kc, .. }, block) = (format, block(pixels, 1, outputs));
    let (boxes, classes) = (boxes(problem, &block), classes(&w).min(w.output).max(1));
    let count = boxes as f32 * problem.groups as f32;
    let prepare = count
        * patches(model, problem, &block).staging_cycles(model.copy(&source, CHANNEL, inputs));

    // A block that is shorter than the kernel meets only some of its rows.
    let taps = [(d, pixels[1]), (h, pixels[2])].map(|(axis, len)| {
        axis.kernel.min(len + (axis.output.max(1) - 1).saturating_mul(axis.stride))
    });
    let [all_d, all_h] = [d, h].map(|axis| axis.kernel as f32 * axis.output as f32);
    let halo = if pixels[3] < w.input { (w.kernel - 1) as f32 / pixels[3] as f32 } else { 0.0 };
    let windows = problem.batch as f32 * all_d * all_h * w.output as f32 * (1.0 + halo);
    let products = volume([taps[0], taps[1], classes]);
    let rows = (windows / boxes as f32 / products as f32).ceil() as usize;
    // The sums are loaded as well as stored, and a partial vector goes piece by piece.
    let (_, product) = model.kernel.best_nr([rows, w.kernel * width, kc + 4], 1);
    let per_slot = products as f32 * (product + 4.0 * rows as f32 + 2.0 * CALL);
    let run = if width == outputs { width * pixels[3] } else { width };
    let sums = volume(sums_shape(margins(&w, pixels), pixels, width)) as f32;
    let store =
        (volume(pixels) * width) as f32 * model.copy(&target, CHANNEL, run) + sums * model.sweep();
    let blocks = inputs.div_ceil(kc) as f32;
    let per_panel = blocks * (per_slot + model.revisit(sums, 0.0)) + store + 8.0 * CALL;
    let exposed = memory_wait(model, &source, inputs) + memory_wait(model, &target, width);
    let work = count * outputs as f32 / width as f32 * per_panel + exposed;
    Estimate { block, prepare, work, resident: model.l2 as f32 / 2.0 }
}

pub(super) struct Scatter {
    axes: [Axis; 3],
    patches: Patches,
    nr: usize,
    margins: [usize; 2],
}

pub fn new(model: &Model, problem: &Correlation, format: &Format, plan: &Schedule) -> Planned {
    let (axes, [n, d, h, w, ..]) = (problem.axes, plan.block);
    let (patches, margins) =
        (patches(model, problem, &plan.block), margins(&axes[2], [n, d, h, w]));
    let shape = [rows(&axes, [n, d, h, w]), axes[2].kernel * format.width, format.kc];
    let (nr, _) = model.kernel.best_nr(shape, 1);
    let sums = volume(sums_shape(margins, [n, d, h, w], format.width));
    let buffers = [patches.buffer_len(), sums, Lists::LEN, 0];
    Ok((Method::Scatter(Scatter { axes, patches, nr, margins }), buffers))
}

impl Scatter {
    #[inline(never)]
    pub fn compute<A: Real>(&self, mut job: Job<A>, buffers: Buffers<A>, mut target: RawMut) {
        let ([staged, sums, lists, _], block) = (buffers, job.block);
        let (&Format { width, kc, .. }, [n, d, h, w, ..]) = (job.panels.format, block.len);
        let axes = [0, 1, 2].map(|i| self.axes[i].within(block.range(1 + i)));
        let mut window = job.window();
        for (i, live) in axes.iter().map(Axis::live_outputs).enumerate() {
            (window.start[1 + i], window.len[1 + i]) = (live.start, live.len());
        }
        let inputs = if window.len.contains(&0) { 0 } else { job.inputs() };
        if inputs > 0 && !job.is_prepared {
            self.patches.stage(job.kernels, job.source, &window, staged);
        }
        for outputs in pieces(block.range(CHANNEL), width) {
            let shape = sums_shape(self.margins, [n, d, h, w], outputs.len());
            sums[..volume(shape)].fill(A::zero());
            for inputs in pieces(0..inputs, kc) {
                let (data, first) = self.patches.locate(job.source, &window, staged);
                let data = &data[first + inputs.start..];
                let part = Part { group: block.start[GROUP], outputs: outputs.clone(), inputs };
                let sums = (&mut *sums, Layout::dense(&shape));
                self.spread(&mut job, &axes, (&window, data), &part, sums, lists);
            }
            let (part, target) = block.part(CHANNEL, outputs, target.reborrow());
            job.output.store_pixels(job.kernels, &part, sums, shape, self.margins[0], target);
        }
    }

    /// Adds `part` of the windows of the positions in `window`, whose channels are `data`, to `sums`.
    fn spread<A: Real>(
        &self,
        job: &mut Job<A>,
        axes: &[Axis; 3],
        (window, data): (&Block, &[A]),
        part: &Part,
        (sums, layout): (&mut [A], Layout),
        lists: &mut [A],
    ) {
        let (format, outputs) = (job.panels.format, part.outputs.len());
        let (pixel, sum_pixel, classes) = (self.patches.pixel, layout.strides(), classes(&axes[2]));
        let steps = [1, 1, 1, classes];
        let strides = [1, axes[0].stride, axes[1].stride, axes[2].stride * classes];
        let [depths, heights] = [0, 1].map(|i| axes[i].live_taps(window.range(1 + i)));
        let (weights, ahead) = job.panels.slot(part);
        let mut queue = PrefetchQueue::new(ahead, depths.len() * heights.len() * classes);
        let [source_rows, sum_rows] = Lists::new(lists).rows;
        for taps in depths.flat_map(|d| heights.clone().map(move |h| [d, h, 0])) {
            let row = taps[0] * axes[1].kernel + taps[1];
            let b = MatrixB::new(&weights[row * format.kc * format.pitch()..], format.pitch());
            // Classes are counted from the image's edge, so that no sum depends on the blocks.
            for class in 0..classes {
                let first =
                    window.start[3] + (class + classes - window.start[3] % classes) % classes;
                let [d, h] = [0, 1].map(|i| axes[i].outputs_inside(taps[i]));
                let w = first..window.range(3).end;
                let lens = [window.len[0], d.len(), h.len(), w.len().div_ceil(classes)];
                let starts = [d.start, h.start, w.start];
                if lens.contains(&0) {
                    continue;
                }
                let from: usize =
                    (0..3).map(|i| (starts[i] - window.start[1 + i]) * pixel[1 + i]).sum();
                let to: isize =
                    (0..3).map(|i| axes[i].position(starts[i], taps[i]) * sum_pixel[1 + i]).sum();
                let to = (self.margins[0] * outputs).strict_add_signed(to);
                let rows = (0..4).map(|i| (lens[i], (steps[i] * pixel[i]) as isize));
                let a = MatrixA::new(&data[from..], Rows::grid(rows, source_rows), 1);
                let rows = (0..4).map(|i| (lens[i], strides[i] as isize * sum_pixel[i]));
                let rows = Rows::grid(rows, sum_rows);
                let c = MatrixC::in_slice(&mut sums[to..], rows, axes[2].kernel * outputs);
                let terms = KLoop::run(part.inputs.len()).fetching(queue.share_of_each());
                job.table.gemm.multiply(self.nr, (a, b, terms), c, TileEpilogue::plain(true));
            }
        }
    }
}
