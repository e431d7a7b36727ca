//! The depthwise path of the weight gradient: a tile's rows are taps, and its columns groups.

use super::{Blocking, Buffers, GROUPS_LAST, Job, Method, Planned};
use crate::cpu::conv::depthwise::{self, DepthwiseOperand};
use crate::cpu::gemm::{CALL, Model};
use crate::cpu::kernel::{
    KLoop, Lists, Loop, MatrixA, MatrixB, MatrixC, Nest, Real, Rows, TileEpilogue,
};
use crate::lower::{Correlation, GROUP, volume};
use crate::tensor::{Layout, Raw, RawMut};

pub(super) fn blocking(model: &Model, problem: &Correlation) -> Option<Blocking> {
    let groups = depthwise::width(model, problem)?.min(problem.groups);
    let pixels = depthwise::pixels(model, problem, groups);
    let blocking = Blocking::new(pixels, [groups, 1, 1], GROUPS_LAST, false);
    let [source, target] = operands(model, problem, &blocking);
    let staging = source.patches.staging_cycles(model.copy(&problem.source, GROUP, groups))
        + target.patches.staging_cycles(model.copy(&problem.target, GROUP, groups));
    let products =
        depthwise::cycles(model, problem.taps() as f32, groups, volume(blocking.pixels) as f32);
    let count = volume([blocking.boxes(problem), problem.repeats, blocking.blocks(problem)]) as f32;
    let [source, target] = blocking.memory_waits(model, problem, usize::MAX);
    Some(Blocking {
        cycles: count * (products + staging + 8.0 * CALL) + source + target,
        ..blocking
    })
}

pub(super) struct Depthwise {
    source: DepthwiseOperand,
    target: DepthwiseOperand,
}

pub fn new(model: &Model, problem: &Correlation, blocking: &Blocking) -> Planned {
    let [groups, ..] = blocking.channels;
    let [source, target] = operands(model, problem, blocking);
    let lens = [source.patches.buffer_len(), target.patches.buffer_len(), groups, Lists::LEN, 0, 0];
    Ok((Method::Depthwise(Depthwise { source, target }), lens))
}

fn operands(model: &Model, problem: &Correlation, blocking: &Blocking) -> [DepthwiseOperand; 2] {
    [(problem.axes, &problem.source), (problem.positions(), &problem.target)].map(|(axes, view)| {
        DepthwiseOperand::new(model, &axes, view, blocking.pixels, blocking.channels[0])
    })
}

impl Depthwise {
    #[inline(never)]
    pub fn compute<A: Real>(&self, mut job: Job<A>, buffers: Buffers<A>, sums: RawMut) {
        let (Self { source, target }, [window, positions, spare, lists, ..]) = (self, buffers);
        let (x_pixel, dy_pixel, [groups, ..]) =
            (source.patches.pixel, target.patches.pixel, job.channels());
        // The axes become the taps and the groups.
        let mut sums = sums.index(5, 0).index(1, 0).permute([1, 2, 3, 0]);
        job.kernels.zero(sums.reborrow());
        let Lists { rows: [tap_rows, sum_rows], segments } = Lists::new(lists);
        for step in job.steps() {
            let (x, first) = source.fetch(job.kernels, step.source, &step.window, window);
            let (dy, dy_first) = target.fetch(job.kernels, step.target, &step.positions, positions);
            let (dy, ahead) =
                (&dy[dy_first..], step.ahead([source.patches.axes(), target.patches.axes()]));
            source.for_each_region(&step.window, ahead, |region| {
                if !region.has_taps() {
                    return;
                }
                let pixels = (0..4).map(|i| Loop::new(region.len[i], x_pixel[i], dy_pixel[i]));
                let (terms, [a_step, b_step]) = KLoop::of(Nest::new(pixels), segments);
                let taps = (0..3).map(|i| (region.taps[i].len(), source.tap_steps[i] as isize));
                let x = &x[first.wrapping_add(region.offset)..];
                let a = MatrixA::new(x, Rows::grid(taps, tap_rows), a_step);
                let first_output: usize = (0..4).map(|i| region.start[i] * dy_pixel[i]).sum();
                let b = MatrixB::new(&dy[first_output..], b_step);
                let mut sums =
                    (0..3).fold(sums.reborrow(), |sums, i| sums.narrow(i, region.taps[i].clone()));
                let c = MatrixC::of_view(&mut sums, sum_rows);
                let k = terms.fetching(region.ahead);
                job.table.multiply_depthwise((a, b, k), c, TileEpilogue::plain(true));
            });
            let pixels = target.patches.outputs(&step.positions.len);
            let layout = Layout::from_axes(pixels.into_iter().chain([(groups, 1), (1, 0), (1, 0)]));
            job.add_to_bias(Raw::of(dy, layout), spare);
        }
    }
}
