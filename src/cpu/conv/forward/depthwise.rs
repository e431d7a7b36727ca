//! The depthwise path: a tile's rows are output pixels, and its columns run across groups.
//!
//! There is too little arithmetic to pay for a copy, so a channels-last source is read in place,
//! and each region of outputs leaves out the taps that it has in the padding.

use super::schedule::{Estimate, Schedule, block, boxes};
use super::{Buffers, Format, Job, Method, Part, Planned};
use crate::cpu::conv::depthwise::{self, DepthwiseOperand};
use crate::cpu::conv::patches::memory_wait;
use crate::cpu::conv::tiling::Tiling;
use crate::cpu::gemm::{CALL, Model};
use crate::cpu::kernel::{
    Addend, KLoop, Lists, Loop, MatrixA, MatrixB, MatrixC, Nest, Prefetch, Real, Rows,
};
use crate::cpu::path::Path;
use crate::lower::{Correlation, GROUP, volume};
use crate::tensor::RawMut;

pub(super) fn format(model: &Model, problem: &Correlation) -> Option<Format> {
    let width = depthwise::width(model, problem)?;
    Some(Format::new((Path::Depthwise, Tiling::NONE), model.kernel, problem, [width, 1]))
}

pub(super) fn estimate(model: &Model, problem: &Correlation, format: &Format) -> Estimate {
    let &Correlation { source, target, .. } = problem;
    let groups = format.width.min(problem.groups);
    let pixels = depthwise::pixels(model, problem, groups);
    let block = block(pixels, groups, 1);
    let count = volume([boxes(problem, &block), problem.groups.div_ceil(groups)]) as f32;
    let operand = DepthwiseOperand::new(model, &problem.axes, &source, pixels, groups);
    let prepare = count * operand.patches.staging_cycles(model.copy(&source, GROUP, groups));
    let pixels = problem.pixels() as f32;
    let products = depthwise::cycles(model, pixels, problem.groups, problem.taps() as f32)
        + count * 8.0 * CALL;
    let store = if problem.has_native_target() { 0.0 } else { model.copy(&target, GROUP, groups) };
    let exposed = memory_wait(model, &source, usize::MAX) + memory_wait(model, &target, usize::MAX);
    let work = products + pixels * problem.groups as f32 * store + exposed;
    Estimate { block, prepare, work, resident: 0.0 }
}

pub(super) struct Depthwise {
    operand: DepthwiseOperand,
    /// The distance between the weights of taps along each axis.
    weight_steps: [usize; 3],
}

pub fn new(model: &Model, problem: &Correlation, format: &Format, plan: &Schedule) -> Planned {
    let ([n, d, h, w, groups, _], [_, height, width]) = (plan.block, problem.kernel());
    let operand =
        DepthwiseOperand::new(model, &problem.axes, &problem.source, [n, d, h, w], groups);
    let weight_steps = [height * width, width, 1].map(|taps| taps * format.width);
    let staged = if problem.has_native_target() { 0 } else { volume(plan.block) };
    let buffers = [operand.patches.buffer_len(), staged, Lists::LEN, 0];
    Ok((Method::Depthwise(Depthwise { operand, weight_steps }), buffers))
}

impl Depthwise {
    #[inline(never)]
    pub fn compute<A: Real>(&self, job: Job<A>, buffers: Buffers<A>, target: RawMut) {
        let (Self { operand, weight_steps }, [window, staged, lists, _], block) =
            (self, buffers, job.block);
        let (data, first) = operand.fetch(job.kernels, job.source, &block, window);
        let ahead = [job.upcoming_source(operand.patches.axes()), Prefetch::NOTHING];
        let part = Part { group: 0, outputs: block.range(GROUP), inputs: 0..1 };
        let (weights, _) = job.panels.slot(&part);
        let Lists { rows: [source_rows, target_rows], segments } = Lists::new(lists);
        job.output.in_tiles(job.kernels, &block, target, None, staged, |mut view, addend| {
            operand.for_each_region(&block, ahead, |region| {
                let taps = (0..3).map(|i| {
                    Loop::new(region.taps[i].len(), operand.tap_steps[i], weight_steps[i])
                });
                let (terms, [a_step, b_step]) = KLoop::of(Nest::new(taps), segments);
                let first_weight = (0..3).map(|i| region.taps[i].start * weight_steps[i]).sum();
                let starts = if region.has_taps() {
                    [first.wrapping_add(region.offset), first_weight]
                } else {
                    [0; 2]
                };
                let rows = Rows::grid(operand.patches.outputs(&region.len), source_rows);
                let a = MatrixA::new(&data[starts[0]..], rows, a_step);
                let b = MatrixB::new(&weights[starts[1]..], b_step);
                let mut view = view.reborrow().block(&region.start, &region.len);
                let c = MatrixC::of_view(&mut view, target_rows);
                let addend = match addend {
                    Addend::Residual(residual) => {
                        Addend::Residual(&residual.block(&region.start, &region.len))
                    }
                    other => other,
                };
                let epilogue = job.output.epilogue(block.start[GROUP], addend);
                job.table.multiply_depthwise((a, b, terms.fetching(region.ahead)), c, epilogue);
            });
        });
    }
}
