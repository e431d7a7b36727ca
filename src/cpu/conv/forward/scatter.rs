//! The scatter path, for spreading into few channels, as a first layer's input gradient does.
//!
//! A tile's rows are positions, and its columns are a whole row of the kernel by the channels,
//! which is one run of a channels-last image. So the vectors are full, and each position is read
//! once for all phases. The axes here are those of the windows: their input is the target.

use super::schedule::{Estimate, Schedule, block, boxes};
use super::{Buffers, Format, Job, Method, Planned};
use crate::cpu::conv::patches::{Order, Patches, memory_wait};
use crate::cpu::conv::tiling::Tiling;
use crate::cpu::gemm::{CALL, Model};
use crate::cpu::grid::{Block, fill_block};
use crate::cpu::kernel::{
    KLoop, Lists, MAX_ROWS, MatrixA, MatrixB, MatrixC, Real, Rows, TileEpilogue,
};
use crate::cpu::path::Path;
use crate::lower::axis::Axis;
use crate::lower::{CHANNEL, Correlation, GROUP, volume};
use crate::tensor::{Layout, RawMut};

/// With more columns, the channels alone fill the vectors.
const MOST_COLUMNS: usize = 96;
/// The most positions that one pixel may be in, or pixels that one position may stand for.
const MOST_FAN: usize = 256;
/// The most inputs, which are all summed in one register.
const MOST_INPUTS: usize = 1 << 14;

pub(super) fn format(model: &Model, problem: &Correlation) -> Option<Format> {
    let [.., width] = problem.axes;
    let columns = volume([width.kernel, problem.outputs]);
    let fans = [|axis: Axis| axis.stride, |axis: Axis| axis.kernel.div_ceil(axis.stride)]
        .map(|fan| volume(problem.axes.map(fan)));
    let applies = columns <= MOST_COLUMNS
        && problem.inputs <= MOST_INPUTS
        && problem.axes.iter().all(|axis| axis.dilation == 1)
        && fans.iter().all(|&fan| fan <= MOST_FAN);
    applies.then(|| {
        Format::new(
            (Path::Scatter, Tiling::NONE),
            model.kernel,
            problem,
            [model.padded(columns), problem.inputs],
        )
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

pub(super) fn estimate(model: &Model, problem: &Correlation) -> Estimate {
    let &Correlation { inputs, outputs, axes: [d, h, w], source, target, .. } = problem;
    let spacing = d.stride * h.stride * w.stride;
    let cached = spacing * (model.l2 / 2 / (inputs + spacing * outputs)).clamp(48, MAX_ROWS / 2);
    let mut smaller = (0..).map(|halvings| fill_block(problem.extents(), cached >> halvings));
    let pixels = smaller
        .find(|&pixels| rows(&problem.axes, pixels) <= MAX_ROWS)
        .expect("one pixel has one row");
    let block = block(pixels, 1, outputs);
    let (boxes, classes) = (boxes(problem, &block), classes(&w));
    let count = boxes as f32 * problem.groups as f32;
    let prepare = count
        * patches(model, problem, &block).staging_cycles(model.copy(&source, CHANNEL, inputs));

    let rows = (problem.batch * d.output * h.output * w.output).div_ceil(volume([boxes, classes]));
    // The sums are loaded as well as stored, and a partial vector goes piece by piece.
    let (_, product) = model.kernel.best_nr([rows, w.kernel * outputs, inputs + 4], 1);
    let products =
        (d.kernel * h.kernel * classes) as f32 * (product + 4.0 * rows as f32 + 2.0 * CALL);
    let store =
        volume(block) as f32 * (model.copy(&target, CHANNEL, outputs * pixels[3]) + model.sweep());
    let exposed = memory_wait(model, &source, inputs) + memory_wait(model, &target, outputs);
    let work = count * (products + store + 8.0 * CALL) + exposed;
    Estimate { block, prepare, work, resident: model.l2 as f32 / 2.0 }
}

/// The sums' rows have a margin at each end, for the parts of windows that overhang the block.
pub(super) struct Scatter {
    axes: [Axis; 3],
    patches: Patches,
    nr: usize,
    margin: usize,
}

pub fn new(model: &Model, problem: &Correlation, _: &Format, plan: &Schedule) -> Planned {
    let (&Correlation { inputs, outputs, axes, .. }, [n, d, h, w, ..]) = (problem, plan.block);
    let (patches, margin) = (patches(model, problem, &plan.block), axes[2].kernel - 1);
    let (nr, _) =
        model.kernel.best_nr([rows(&axes, [n, d, h, w]), axes[2].kernel * outputs, inputs], 1);
    let sums = volume([n, d, h, w + 2 * margin, outputs]);
    let buffers = [patches.buffer_len(), sums, Lists::LEN, 0];
    Ok((Method::Scatter(Scatter { axes, patches, nr, margin }), buffers))
}

impl Scatter {
    #[inline(never)]
    pub fn compute<A: Real>(&self, mut job: Job<A>, buffers: Buffers<A>, target: RawMut) {
        let ([staged, sums, lists, _], [n, d, h, w, _, outputs, ..]) = (buffers, job.block.len);
        let shape = [n, d, h, w + 2 * self.margin, outputs];
        sums[..volume(shape)].fill(A::zero());
        let axes = [0, 1, 2].map(|i| self.axes[i].within(job.block.range(1 + i)));
        let mut window = job.window();
        for (i, live) in axes.iter().map(Axis::live_outputs).enumerate() {
            (window.start[1 + i], window.len[1 + i]) = (live.start, live.len());
        }
        if !window.len.contains(&0) {
            self.patches.stage(job.kernels, job.source, &window, staged);
            let (data, first) = self.patches.locate(job.source, &window, staged);
            let layout = Layout::dense(&shape);
            self.spread(&mut job, &axes, &window, &data[first..], layout, [sums, lists]);
        }
        job.output.store_pixels(job.kernels, &job.block, sums, shape, self.margin, target);
    }

    /// Adds the windows of the positions in `window`, whose channels are `data`, to `sums`.
    fn spread<A: Real>(
        &self,
        job: &mut Job<A>,
        axes: &[Axis; 3],
        window: &Block,
        data: &[A],
        layout: Layout,
        [sums, lists]: [&mut [A]; 2],
    ) {
        let (inputs, outputs, pitch) =
            (job.inputs(), job.block.len[CHANNEL], job.panels.format.width);
        let (pixel, sum_pixel, classes) = (self.patches.pixel, layout.strides(), classes(&axes[2]));
        let steps = [1, 1, 1, classes];
        let strides = [1, axes[0].stride, axes[1].stride, axes[2].stride * classes];
        let weights = job.panels.slot(job.block.start[GROUP], &(0..outputs), &(0..inputs));
        let taps = (0..axes[0].kernel).flat_map(|d| (0..axes[1].kernel).map(move |h| [d, h, 0]));
        let [source_rows, sum_rows] = Lists::new(lists).rows;
        for (taps, weights) in taps.zip(weights.chunks(inputs * pitch)) {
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
                let to = (self.margin * outputs).strict_add_signed(to);
                let rows = (0..4).map(|i| (lens[i], (steps[i] * pixel[i]) as isize));
                let a = MatrixA::new(&data[from..], Rows::grid(rows, source_rows), 1);
                let rows = (0..4).map(|i| (lens[i], strides[i] as isize * sum_pixel[i]));
                let rows = Rows::grid(rows, sum_rows);
                let c = MatrixC::in_slice(&mut sums[to..], rows, axes[2].kernel * outputs);
                let (b, terms) = (MatrixB::new(weights, pitch), KLoop::run(inputs));
                job.table.gemm.multiply(self.nr, (a, b, terms), c, TileEpilogue::plain(true));
            }
        }
    }
}
