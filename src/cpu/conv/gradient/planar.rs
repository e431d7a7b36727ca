//! The planar path of the weight gradient: dot products along the pixels of two channels.
//!
//! It fills the vectors when a group has few inputs and few outputs.

use super::{Blocking, Buffers, INPUTS_LAST, Job, Method, Planned};
use crate::cpu::conv::patches::{Order, Patches};
use crate::cpu::gemm::{CALL, LINE, Model, try_collect};
use crate::cpu::grid::{even_part, fill_block};
use crate::cpu::kernel::{KLoop, Lists, Loop, MAX_ROWS, MatrixA, Nest, Real, Rows};
use crate::cpu::path::Path;
use crate::lower::{CHANNEL, Correlation, volume};
use crate::tensor::{Raw, RawMut};

/// The most channels of a block on either side. With more on both, they alone fill the vectors.
const MOST_CHANNELS: usize = 16;

pub(super) fn blocking(model: &Model, problem: &Correlation) -> Option<Blocking> {
    let &Correlation { inputs, outputs, source, target, .. } = problem;
    if inputs.min(outputs) > MOST_CHANNELS / 2
        && inputs.max(outputs) > MOST_CHANNELS
        && !model.insists_on(Path::Planar)
    {
        return None;
    }
    // Groups that lie side by side are taken two cache lines at a time.
    let side_by_side = if source.strides()[CHANNEL] == 1 { 2 * LINE } else { 4 };
    let groups = even_part(problem.groups, side_by_side / inputs, 1);
    let [outputs, inputs] = [outputs, inputs].map(|len| even_part(len, MOST_CHANNELS, 1));
    let per_pixel = problem.spacing() * inputs + outputs;
    let near = model.l2 / 8 / per_pixel / groups.min(2);
    let extents = problem.extents();
    let pixels = fill_block(extents, near.clamp(8 * LINE, volume([MAX_ROWS / 2, extents[3]])));
    let blocking = Blocking::new(pixels, [groups, outputs, inputs], INPUTS_LAST, false);

    let patches = patches(model, problem, &blocking);
    let run = pixel_loops(&patches, &pixels).take(|it| it.steps == [1, 1]).map_or(1, |it| it.len);
    let staging = patches[0].staging_cycles(model.copy(&problem.sampled_source(), 3, run))
        + patches[1].staging_cycles(model.copy(&target, 3, run));
    let terms = volume(pixels) / run * (model.padded(run) + (0.5 * model.lanes as f32) as usize);
    let products = model.dot_products([outputs, problem.taps() * inputs, terms])
        + model.dot_products([outputs, 1, terms]);
    let [source, target] = blocking.memory_waits(model, problem, usize::MAX);
    let count =
        volume([blocking.boxes(problem), problem.repeats]) as f32 * blocking.whole_blocks(problem);
    let cycles = count * (groups as f32 * products + staging + 6.0 * CALL) + source + target;
    Some(Blocking { cycles, ..blocking })
}

/// Where the source and the target of a box lie.
fn patches(model: &Model, problem: &Correlation, blocking: &Blocking) -> [Patches; 2] {
    let ([n, d, h, w], [groups, outputs, inputs]) = (blocking.pixels, blocking.channels);
    let operands =
        [(problem.axes, &problem.source, inputs), (problem.positions(), &problem.target, outputs)];
    operands.map(|(axes, view, channels)| {
        Patches::in_planes(&axes, view, model.dtype).unwrap_or_else(|| {
            Patches::staged(&axes, [n, d, h, w, groups, channels], Order::Pixels)
        })
    })
}

/// A box's pixels in the target and in the source.
fn pixel_loops([source, target]: &[Patches; 2], len: &[usize]) -> Nest {
    Nest::new((0..4).map(|i| Loop::new(len[i], target.pixel[i], source.pixel[i])))
}

pub(super) struct Planar {
    patches: [Patches; 2],
    /// Where each input's taps lie in the source.
    taps: Vec<isize>,
}

pub fn new(model: &Model, problem: &Correlation, blocking: &Blocking) -> Planned {
    let (patches, [groups, outputs, inputs]) =
        (patches(model, problem, blocking), blocking.channels);
    let taps = (0..inputs).flat_map(|input| {
        patches[0]
            .tap_offsets()
            .map(move |tap| Ok((patches[0].channel_offset(input) + tap) as isize))
    });
    let taps = try_collect(inputs * problem.taps(), taps)?;
    let ([source, target], rows) = (patches.map(|it| it.buffer_len()), groups * outputs);
    let buffers =
        [source, target, volume(blocking.pixels), volume([rows, taps.len()]), rows, Lists::LEN];
    Ok((Method::Planar(Planar { patches, taps }), buffers))
}

impl Planar {
    #[inline(never)]
    pub fn compute<A: Real>(&self, job: Job<A>, buffers: Buffers<A>, gradient: RawMut) {
        let ([x, dy, ones, sums, bias, lists], [source, target]) = (buffers, &self.patches);
        let &[groups, outputs, d, h, w, inputs] = gradient.shape() else {
            unreachable!("there are six axes");
        };
        let taps = &self.taps[..inputs * d * h * w];
        let (segments, bias_segments) = Lists::new(lists).segments.split_at_mut(MAX_ROWS / 2);
        let rows = Rows::strided(outputs, target.channel);
        sums.fill(A::zero());
        bias.fill(A::zero());
        // The bias is the weight of a channel of ones.
        ones.fill(A::one());
        for step in job.steps() {
            source.stage(job.kernels, step.source, &step.window, x);
            target.stage(job.kernels, step.target, &step.positions, dy);
            let [x, dy] = [
                source.locate(step.source, &step.window, x),
                target.locate(step.target, &step.positions, dy),
            ]
            .map(|(data, first)| &data[first..]);
            let pixels = pixel_loops(&self.patches, &step.positions.len);
            let k = KLoop::contiguous(pixels, segments);
            let with_ones = pixels
                .iter()
                .map(|it| Loop { steps: [it.steps[0], (it.steps == [1, 1]).into()], ..*it });
            let with_ones = KLoop::contiguous(with_ones.collect(), bias_segments);
            for group in 0..groups {
                let a = MatrixA::new(&dy[group * target.group..], rows, 1);
                let b = MatrixA::new(&x[group * source.group..], Rows::table(taps), 1);
                let sums = &mut sums[group * outputs * taps.len()..];
                job.table.add_row_products((a, b, k), (sums, [taps.len(), 1]));
                if job.bias.is_some() {
                    let b = MatrixA::new(&*ones, Rows::strided(1, 0), 1);
                    let bias = &mut bias[group * outputs..];
                    job.table.add_row_products((a, b, with_ones), (bias, [1, 1]));
                }
            }
        }
        let sums = RawMut::dense(sums, &[groups, outputs, inputs, d, h, w]);
        job.kernels.copy(sums.as_raw().permute([0, 1, 3, 4, 5, 2]), gradient);
        if let Some(target) = job.bias {
            job.kernels.copy(Raw::flat(&bias[..groups * outputs]).split(0, groups), target);
        }
    }
}
