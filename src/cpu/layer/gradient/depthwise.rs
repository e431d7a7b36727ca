//! The depthwise path of the weight gradient: a tile's rows are taps, and its columns groups.

use super::{Buffers, Cut, Job};
use crate::cpu::axis::Axis;
use crate::cpu::grid::{Grid, fill_block};
use crate::cpu::kernel::{
    Finish, Left, List, Loop, MAX_ROWS, Nest, Real, Right, Rows, Segment, Target, Terms,
};
use crate::cpu::layer::cost::{CALL, Model};
use crate::cpu::layer::lanes::{self, Lanes};
use crate::cpu::layer::lower::Correlation;
use crate::cpu::layer::volume;
use crate::tensor::{Layout, Raw, RawMut};

fn operands(
    model: &Model,
    problem: &Correlation,
    [n, d, h, w]: [usize; 4],
    groups: usize,
) -> [Lanes; 2] {
    let (block, pointwise) =
        ([n, d, h, w, groups, 1], problem.axes.map(|axis| Axis::pointwise(axis.output)));
    [
        Lanes::new(model, problem, &problem.axes, &problem.source, block),
        Lanes::new(model, problem, &pointwise, &problem.target, block),
    ]
}

pub(super) fn cut(model: &Model, problem: &Correlation) -> Option<Cut> {
    let groups = lanes::width(model, problem)?.min(problem.groups);
    let pixels = fill_block(problem.extents(), (model.l2 / 4 / groups).clamp(1, MAX_ROWS));
    let [source, target] = operands(model, problem, pixels, groups);
    let count = volume([
        Grid::new(&problem.extents(), &pixels).count(),
        problem.repeats,
        problem.groups.div_ceil(groups),
    ]) as f32;
    let staging = source.staging_cycles(model, &problem.source, groups)
        + target.staging_cycles(model, &problem.target, groups);
    let cycles = count
        * (model.lanewise(problem.taps() as f32, groups, volume(pixels) as f32)
            + staging
            + 8.0 * CALL);
    Some(Cut {
        pixels,
        channels: [groups, 1, 1],
        order: [0, 2, 6, 3, 4, 5, 1],
        can_be_gradient: false,
        cycles,
        per_split: 0.0,
    })
}

pub(super) struct Depthwise([Lanes; 2]);

impl Depthwise {
    pub fn new(model: &Model, problem: &Correlation, cut: &Cut) -> (Self, Buffers<usize>) {
        let [source, target] = operands(model, problem, cut.pixels, cut.channels[0]);
        (
            Self([source, target]),
            [source.patches.buffer_len(), target.patches.buffer_len(), cut.channels[0], 0, 0],
        )
    }

    pub fn compute<A: Real>(
        &self,
        mut job: Job<A>,
        [window, positions, spare, ..]: Buffers<&mut [A]>,
        sums: RawMut,
    ) {
        let (Self([source, target]), mut sums) =
            (self, sums.index(1, 0).index(4, 0).permute([1, 2, 3, 0]));
        job.family.zero(sums.reborrow());
        let (mut segments, mut tap_rows, mut sum_rows) = (List::new(), List::new(), List::new());
        for step in job.steps() {
            let (x, first) = source.fetch(job.family, step.source, &step.window, window);
            let (dy, dy_first) = target.fetch(job.family, step.target, &step.positions, positions);
            let (dy, dy_pixel) = (&dy[dy_first..], target.patches.pixel);
            source.for_each_region(&step.window, |region| {
                if !region.has_taps() {
                    return;
                }
                let mut pixels = Nest::new(
                    (0..4).map(|i| Loop::new(region.len[i], source.patches.pixel[i], dy_pixel[i])),
                );
                let inner = pixels.pop();
                let terms = Terms::new(
                    segments.fill(&pixels, |[a, b]| Segment { a: a as usize, b: b as usize }),
                    inner.len,
                );
                let rows = Rows::grid(
                    (0..3).map(|i| (region.taps[i].len(), source.tap_steps[i] as isize)),
                    &mut tap_rows,
                );
                let a = Left {
                    data: &x[first.wrapping_add(region.offset)..],
                    rows,
                    step: inner.steps[0] as usize,
                };
                let b = Right {
                    data: &dy[(0..4).map(|i| region.start[i] * dy_pixel[i]).sum()..],
                    step: inner.steps[1] as usize,
                };
                let mut sums =
                    (0..3).fold(sums.reborrow(), |sums, i| sums.narrow(i, region.taps[i].clone()));
                job.table.multiply_lanewise(
                    a,
                    b,
                    terms,
                    Target::of_view(&mut sums, &mut sum_rows),
                    Finish::plain(true),
                );
            });
            let axes = target
                .patches
                .outputs(&step.positions.len)
                .into_iter()
                .chain([(job.task.len[1], 1), (1, 0)]);
            job.add_to_bias(Raw::of(dy, Layout::from_axes(axes)), 0, spare);
        }
    }
}
