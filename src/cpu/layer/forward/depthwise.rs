//! The depthwise path: a tile's rows are output pixels, and its columns run across groups.
//!
//! There is too little arithmetic to pay for a copy, so a channels-last source is read in place,
//! and each region of outputs leaves out the taps that it has in the padding.

use super::schedule::{Estimate, block, boxes};
use super::{Buffers, Format, Job};
use crate::cpu::grid::fill_block;
use crate::cpu::kernel::{
    Addend, Left, List, Loop, MAX_ROWS, Nest, Real, Right, Rows, Segment, Target, Terms,
};
use crate::cpu::layer::cost::{CALL, Model};
use crate::cpu::layer::lanes::{self, Lanes};
use crate::cpu::layer::lower::Correlation;
use crate::cpu::layer::tiling::Tiling;
use crate::cpu::layer::{Path, volume};
use crate::tensor::RawMut;

pub(super) fn format(model: &Model, problem: &Correlation) -> Option<Format> {
    lanes::width(model, problem)
        .map(|width| Format::new(Path::Depthwise, problem, Tiling::NONE, width, 1))
}

fn is_native(model: &Model, problem: &Correlation) -> bool {
    problem.target.join(4).is_contiguous(4, model.dtype)
}

pub(super) fn estimates(
    model: &Model,
    problem: &Correlation,
    format: &Format,
) -> impl Iterator<Item = Estimate> {
    let groups = format.width.min(problem.groups);
    let block =
        block(fill_block(problem.extents(), (model.l2 / 2 / groups).clamp(1, MAX_ROWS)), groups, 1);
    let (lanes, count) = (
        Lanes::new(model, problem, &problem.axes, &problem.source, block),
        (boxes(problem, &block) * problem.groups.div_ceil(groups)) as f32,
    );
    let store =
        if is_native(model, problem) { 0.0 } else { model.copy(&problem.target, 4, groups) };
    let pixels = problem.pixels() as f32;
    let work = model.lanewise(pixels, problem.groups, problem.taps() as f32)
        + pixels * problem.groups as f32 * store
        + count * 8.0 * CALL;
    std::iter::once(Estimate {
        block,
        prepare: count * lanes.staging_cycles(model, &problem.source, groups),
        work,
        resident: 0.0,
    })
}

pub(super) struct Depthwise {
    lanes: Lanes,
    kernel: [usize; 3],
}

impl Depthwise {
    pub fn new(model: &Model, problem: &Correlation, block: [usize; 6]) -> (Self, Buffers<usize>) {
        let lanes = Lanes::new(model, problem, &problem.axes, &problem.source, block);
        let staged = if is_native(model, problem) { 0 } else { volume(block) };
        (Self { lanes, kernel: problem.kernel() }, [lanes.patches.buffer_len(), staged, 0, 0])
    }

    pub fn compute<A: Real>(
        &self,
        job: Job<A>,
        [window, staged, ..]: Buffers<&mut [A]>,
        target: RawMut,
    ) {
        let (block, width, patches) = (job.block, job.panels.format.width, &self.lanes.patches);
        let (data, first) = self.lanes.fetch(job.family, job.source, &block, window);
        let weights = job.panels.slot(0, &block.range(4), &(0..1));
        let weight_steps = [self.kernel[1] * self.kernel[2] * width, self.kernel[2] * width, width];
        let (mut source_rows, mut target_rows, mut segments) =
            (List::new(), List::new(), List::new());
        job.output.in_tiles(job.family, &block, target, staged, |mut view, residual| {
            self.lanes.for_each_region(&block, |region| {
                let mut taps = Nest::new((0..3).map(|i| {
                    Loop::new(region.taps[i].len(), self.lanes.tap_steps[i], weight_steps[i])
                }));
                let inner = taps.pop();
                let terms = match region.has_taps() {
                    true => Terms::new(
                        segments.fill(&taps, |[a, b]| Segment { a: a as usize, b: b as usize }),
                        inner.len,
                    ),
                    false => Terms::new(&[], 0),
                };
                let first_weight: usize =
                    (0..3).map(|i| region.taps[i].start * weight_steps[i]).sum();
                let (data, weights) = if region.has_taps() {
                    (&data[first.wrapping_add(region.offset)..], &weights[first_weight..])
                } else {
                    (data, weights)
                };
                let a = Left {
                    data,
                    rows: Rows::grid(patches.outputs(&region.len), &mut source_rows),
                    step: inner.steps[0] as usize,
                };
                let b = Right { data: weights, step: inner.steps[1] as usize };
                let mut view = view.reborrow().block(&region.start, &region.len);
                let residual =
                    residual.map(|twin| twin.map(|twin| twin.block(&region.start, &region.len)));
                let finish = job.output.finish(block.start[4], Addend::of_residual(&residual));
                job.table.multiply_lanewise(
                    a,
                    b,
                    terms,
                    Target::of_view(&mut view, &mut target_rows),
                    finish,
                );
            });
        });
    }
}
