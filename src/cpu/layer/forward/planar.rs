//! The planar path: a tile's rows are output channels, and its columns run along pixels.
//!
//! It fills the vectors when a group has few output channels, and needs no transposition for
//! row-major tensors. The staged rows are taken end to end, so the outputs that would fall in
//! their halo are computed and dropped.

use super::direct::TapSegments;
use super::schedule::{Estimate, block, boxes};
use super::{Buffers, Format, Job};
use crate::cpu::grid::{even_part, fill_block, pieces};
use crate::cpu::kernel::{Along, Finish, Left, Real, Right, Rows, Segment, Target, Terms};
use crate::cpu::layer::cost::{CALL, Model};
use crate::cpu::layer::lower::Correlation;
use crate::cpu::layer::patches::{Order, Patches, odd_lines};
use crate::cpu::layer::tiling::Tiling;
use crate::cpu::layer::{Path, volume};
use crate::error::Result;
use crate::tensor::RawMut;

/// The most output channels in a panel: a multiple of every tile's height.
const WIDTH: usize = 48;

pub(super) fn format(model: &Model, problem: &Correlation) -> Option<Format> {
    let width = problem.outputs.min(WIDTH);
    let chunk = even_part(problem.inputs, model.l2 / 8 / volume([problem.taps(), width]), 1);
    let has_run = problem.pixels() >= model.lanes || model.insists_on(Path::Planar);
    has_run.then(|| Format::new(Path::Planar, problem, Tiling::NONE, width, chunk))
}

fn patches(problem: &Correlation, mut block: [usize; 6]) -> Patches {
    block[5] = problem.inputs;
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

pub(super) fn estimates(
    model: &Model,
    problem: &Correlation,
    format: &Format,
) -> impl Iterator<Item = Estimate> {
    let &Correlation { inputs, outputs, .. } = problem;
    let groups = even_part(
        problem.groups,
        if problem.source.strides()[5] == 1 { 16 } else { 4 } / inputs,
        1,
    );
    let spacing = volume(problem.axes.map(|axis| axis.stride.min(axis.kernel)));
    let pixels = (model.l2 / 3 / volume([groups, spacing, inputs]).saturating_add(format.width))
        .clamp(48, 4096);
    let block = block(fill_block(problem.extents(), pixels), groups, outputs);
    let (patches, count) =
        (patches(problem, block), boxes(problem, &block) as f32 * problem.groups as f32);
    let looped = looped_axes(&patches, &block);
    let (runs, run) =
        (volume(block[..looped].iter().copied()) as f32, run_len(&patches, &block, looped));
    let (_, products) =
        model.best_product(format.width, run, problem.taps() * format.chunk, problem.taps());
    let (panels, chunks) =
        (outputs as f32 / format.width as f32, inputs.div_ceil(format.chunk) as f32);
    let (window, step) = (patches.group as f32, problem.axes[2].stride as isize);
    let sampled =
        problem.source.step(3, 0, step, problem.source.shape()[3].div_ceil(step as usize));
    let stage = window * model.copy(&sampled, 3, block[3])
        + (4 * patches.copies()) as f32 * CALL / groups as f32;
    let store = volume(block[..4].iter().copied()) as f32
        * outputs as f32
        * (model.copy(&problem.target, 3, block[3]) + 1.5 / model.lanes as f32);
    let work =
        panels * (runs * chunks * products + model.revisit(window, 0.0) + 4.0 * CALL) + store;
    std::iter::once(Estimate {
        block,
        prepare: count * stage,
        work: count * work,
        resident: window * groups as f32,
    })
}

pub(super) struct Planar {
    patches: Patches,
    segments: TapSegments,
    block: [usize; 6],
    looped: usize,
    vectors: usize,
    /// The distance between the sums of two output channels.
    pitch: usize,
}

impl Planar {
    pub fn new(
        model: &Model,
        problem: &Correlation,
        format: &Format,
        block: [usize; 6],
    ) -> Result<(Self, Buffers<usize>)> {
        let patches = patches(problem, block);
        let segments = TapSegments::new(problem, format, &patches, 1, |b, a| Segment { a, b })?;
        let (looped, pitch) =
            (looped_axes(&patches, &block), odd_lines(volume([block[0], patches.pixel[0]])));
        let (vectors, _) = model.best_product(
            format.width,
            run_len(&patches, &block, looped),
            problem.taps() * format.chunk,
            problem.taps(),
        );
        Ok((
            Self { patches, segments, block, looped, vectors, pitch },
            [patches.buffer_len(), volume([format.width, pitch]), 0, 0],
        ))
    }

    pub fn compute<A: Real>(
        &self,
        job: Job<A>,
        [window, sums, ..]: Buffers<&mut [A]>,
        mut target: RawMut,
        is_first: bool,
    ) {
        let (block, inputs, &Format { width, chunk, .. }) =
            (job.block, job.source.shape()[5], job.panels.format);
        if is_first {
            // The lanes that are dropped must not hold subnormal numbers, which can be slow.
            window.fill(A::zero());
            sums.fill(A::zero());
        }
        if !job.is_prepared {
            self.patches.stage(job.family, job.source, &job.window(), window);
        }
        let (Patches { pixel, .. }, run) =
            (self.patches, run_len(&self.patches, &block.len, self.looped));
        let [images, planes] =
            [0, 1].map(|axis| if axis < self.looped { block.len[axis] } else { 1 });
        let terms = Terms::new(self.segments.live(|axis| block.range(axis)), 1);
        for (index, group) in block.range(4).enumerate() {
            for panel in pieces(block.range(5), width) {
                for channels in pieces(0..inputs, chunk) {
                    let a = Left {
                        data: job.panels.slot(group, &panel, &channels),
                        rows: Rows::strided(panel.len(), 1),
                        step: width,
                    };
                    let window = &window
                        [index * self.patches.group + channels.start * self.patches.channel..];
                    for first in (0..images)
                        .flat_map(|n| (0..planes).map(move |d| n * pixel[0] + d * pixel[1]))
                    {
                        let b = Right { data: &window[first..], step: self.patches.channel };
                        let c = Target::in_slice(
                            &mut sums[first..],
                            Rows::strided(panel.len(), self.pitch),
                            run,
                        );
                        job.table.multiply(
                            self.vectors,
                            a,
                            b,
                            terms.with_len(channels.len()),
                            c,
                            Finish::plain(channels.start > 0),
                        );
                    }
                }
                let matrix = RawMut::dense(sums, &[panel.len(), self.pitch])
                    .narrow(1, 0..self.block[0] * pixel[0]);
                job.output.store(
                    job.family,
                    (&block, group, &panel),
                    (matrix, Along::Rows),
                    |matrix| {
                        matrix
                            .split(1, self.block[0])
                            .split(2, pixel[0] / pixel[1])
                            .split(3, pixel[1] / pixel[2])
                            .permute([1, 2, 3, 4, 0])
                    },
                    &mut target,
                );
            }
        }
    }
}
