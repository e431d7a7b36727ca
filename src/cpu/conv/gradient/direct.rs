//! The direct path of the weight gradient: a product whose terms are a box's pixels.

use super::blocking::interleaving;
use super::{Blocking, Buffers, INPUTS_LAST, Job, Method, OUTPUTS_LAST, Planned, Step};
use crate::cpu::conv::patches::{Order, Patches};
use crate::cpu::gemm::{CALL, LINE, Model, try_collect};
use crate::cpu::grid::{even_part, fill_block};
use crate::cpu::kernel::{
    KLoop, Lists, Loop, MAX_ROWS, MatrixA, MatrixB, MatrixC, Microkernel, Nest, Prefetch,
    PrefetchQueue, Real, Rows, TileEpilogue,
};
use crate::lower::axis::Axis;
use crate::lower::{CHANNEL, Correlation, volume};
use crate::tensor::{Layout, Raw, RawMut, TensorDesc};

/// The bytes of the first-level cache that a panel of each operand may fill.
const NEAR_BYTES: usize = 24 << 10;
/// About the most rows in one product, which bounds their table.
const MOST_ROWS: usize = 1 << 16;
/// An operand whose pixels are at most this far apart is read in place.
const CLOSE_PITCH: usize = 64;
/// So few terms that it does not matter how far apart they lie.
const FEW_PIXELS: usize = 8;
/// The most inputs that so few pixels can have, and stay in the first-level cache.
const LONG_ROW: usize = 1024;

/// Which channels are the columns of a tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Columns {
    /// The rows are each input's taps.
    Outputs,
    /// The rows are outputs, with a product for each tap.
    Inputs,
}

impl Columns {
    /// Which of the source and the target has the rows, and which the columns.
    fn operands(self) -> [usize; 2] {
        if self == Self::Outputs { [0, 1] } else { [1, 0] }
    }

    /// The rows and columns of one product, and how many products a group has.
    fn shape(self, taps: usize, [_, outputs, inputs]: [usize; 3]) -> [usize; 3] {
        match self {
            Self::Outputs => [inputs * taps, outputs, 1],
            Self::Inputs => [outputs, inputs, taps],
        }
    }

    /// The channels in a panel of the operand with the rows. With taps, a channel is many rows.
    fn row_panel(self, taps: usize) -> usize {
        if self == Self::Outputs && taps > 1 { LINE / 2 } else { LINE }
    }
}

pub(super) fn blockings(model: &Model, problem: &Correlation) -> [(Columns, Blocking); 2] {
    let channels = channels(model, problem);
    [(Columns::Outputs, OUTPUTS_LAST), (Columns::Inputs, INPUTS_LAST)].map(|(columns, order)| {
        let is_native =
            columns == Columns::Inputs && problem.weight.is_contiguous(CHANNEL, model.dtype);
        let blocking =
            Blocking::new(pixels(model, problem, columns, channels), channels, order, is_native);
        (columns, Blocking { cycles: cycles(model, problem, columns, &blocking), ..blocking })
    })
}

/// A block's groups, outputs and inputs: enough to repay staging, with sums near the cache's size.
fn channels(model: &Model, problem: &Correlation) -> [usize; 3] {
    let &Correlation { groups, outputs, inputs, .. } = problem;
    let part =
        |len: usize, most: usize| even_part(len, most, if most < LINE { 1 } else { LINE }).min(len);
    let side = LINE.max(model.l2 / if problem.taps() == 1 { 512 } else { 1024 });
    // With few pixels the time goes on writing the gradient, which long rows suit.
    let long = (8 * side).min(LONG_ROW);
    let (side, most_inputs) = match problem.pixels() {
        ..=FEW_PIXELS if problem.weight.dtype() == model.dtype => (side, long),
        // Sums that have yet to be narrowed must stay in the cache.
        ..=FEW_PIXELS => ((side * side / 4 / inputs.min(long)).clamp(LINE, side), long),
        _ => (side, 2 * side / problem.spacing().clamp(2, 8)),
    };
    let groups = even_part(groups, 64 / outputs.max(inputs), 1);
    // A side with few channels leaves room for more on the other.
    let [more_outputs, more_inputs] =
        [inputs, outputs].map(|other| (LINE / other / problem.taps()).max(1));
    let (side, most_inputs) = (side * more_outputs, most_inputs * more_inputs);
    [groups, part(outputs, side), part(inputs, most_inputs.min(MOST_ROWS / problem.taps()))]
}

/// A box whose operands fit the second-level cache, and a panel of each the first.
fn pixels(
    model: &Model,
    problem: &Correlation,
    columns: Columns,
    [groups, outputs, inputs]: [usize; 3],
) -> [usize; 4] {
    let row_panel = match columns {
        Columns::Outputs => problem.spacing() * inputs.min(columns.row_panel(problem.taps())),
        Columns::Inputs => LINE,
    };
    let near = NEAR_BYTES / model.dtype.size() / (row_panel + 2 * model.lanes);
    let cached = model.l2 / 2 / (groups * (problem.spacing() * inputs + outputs));
    // With few weights, it takes many pixels to repay starting a box.
    let repaying = (1 << 20) / volume([groups, outputs, inputs, problem.taps()]);
    let most = near.clamp(64, 256).max(repaying.min(MAX_ROWS));
    fill_block(problem.extents(), cached.min(most).max(FEW_PIXELS))
}

fn cycles(model: &Model, problem: &Correlation, columns: Columns, blocking: &Blocking) -> f32 {
    let ((nr, patches), boxes) =
        (arrange(model, problem, columns, blocking), blocking.boxes(problem));
    let [groups, outputs, inputs] = blocking.channels;
    let terms = problem.pixels().div_ceil(boxes);
    let segments = terms.div_ceil(pixel_loops(&patches, &blocking.pixels).pop().len);
    let kernel = interleaving(model).filter(|_| boxes > 1).unwrap_or(model.kernel);
    let [rows, width, count] = columns.shape(problem.taps(), blocking.channels);
    let product = kernel.cycles(nr, [rows, width, terms.div_ceil(kernel.kr)], segments);
    let products = (groups * count) as f32 * (product + CALL);
    let run = |i: usize, all: usize| patches[i].panels().map_or(all, |(panel, _)| panel);
    let staging = patches[0].staging_cycles(model.copy(&problem.source, CHANNEL, run(0, inputs)))
        + patches[1].staging_cycles(model.copy(&problem.target, CHANNEL, run(1, outputs)));
    let [source, target] = blocking.memory_waits(model, problem, usize::MAX);
    let count = volume([boxes, problem.repeats]) as f32 * blocking.whole_blocks(problem);
    let sums = volume([groups, outputs, inputs, problem.taps()]) as f32;
    let traffic = 0.8 * model.revisit(sums, (terms * groups * (inputs + outputs)) as f32);
    count * (products + staging + traffic + 7.0 * CALL) + source + target
}

/// The tiles' NR, and where the source and the target of a box lie.
///
/// Each term is another pixel, so an operand with many channels is staged in panels as narrow as a
/// tile. Otherwise a tile would walk through more pages and cache lines than stay near.
fn arrange(
    model: &Model,
    problem: &Correlation,
    columns: Columns,
    blocking: &Blocking,
) -> (usize, [Patches; 2]) {
    let ([n, d, h, w], [groups, outputs, inputs]) = (blocking.pixels, blocking.channels);
    let [rows, width, _] = columns.shape(problem.taps(), blocking.channels);
    let (nr, _) = model.kernel.best_nr([rows, width, n * d * h * w], 1);
    let operand = |axes: &[Axis; 3], view: &TensorDesc, channels: usize, has_columns: bool| {
        // Columns are read in whole vectors, which no block may end in the middle of.
        let is_whole = !has_columns
            || [view.shape()[CHANNEL], channels].iter().all(|len| len.is_multiple_of(model.lanes));
        // A copy could not pay if each value is used once.
        let is_used_once =
            if has_columns { rows <= model.kernel.mr(nr) } else { width <= model.lanes };
        let is_close = |patches: &Patches| {
            patches.pixel[3] <= CLOSE_PITCH
                || n * d * h * w <= FEW_PIXELS
                || is_used_once && problem.taps() == 1
        };
        let pitch = if has_columns { nr } else { channels.min(columns.row_panel(problem.taps())) };
        Patches::unpadded(axes, view, model.dtype)
            .filter(|patches| is_whole && is_close(patches))
            .unwrap_or_else(|| {
                Patches::staged(axes, [n, d, h, w, groups, channels], Order::Channels { pitch })
            })
    };
    let source = operand(&problem.axes, &problem.source, inputs, columns == Columns::Inputs);
    let target =
        operand(&problem.positions(), &problem.target, outputs, columns == Columns::Outputs);
    (nr, [source, target])
}

/// A box's pixels in two operands.
fn pixel_loops([a, b]: &[Patches; 2], len: &[usize]) -> Nest {
    Nest::new((0..4).map(|i| Loop::new(len[i], a.pixel[i], b.pixel[i])))
}

pub(super) struct Direct {
    columns: Columns,
    /// Where the source and the target of a box lie.
    patches: [Patches; 2],
    nr: usize,
    /// Where a block's rows lie in their operand.
    rows: Vec<isize>,
    /// The microkernel for two boxes at once, if there is one.
    interleaving: Option<&'static Microkernel>,
}

pub fn new(model: &Model, problem: &Correlation, columns: Columns, blocking: &Blocking) -> Planned {
    let ((nr, patches), [groups, outputs, inputs]) =
        (arrange(model, problem, columns, blocking), blocking.channels);
    let ([a, _], [count, ..]) =
        (columns.operands(), columns.shape(problem.taps(), blocking.channels));
    let channels = (0..[inputs, outputs][a]).map(|channel| patches[a].channel_offset(channel));
    let rows = channels
        .flat_map(|channel| patches[a].tap_offsets().map(move |tap| Ok((channel + tap) as isize)));
    let rows = try_collect(count, rows)?;
    let [source, target] = patches.map(|patches| patches.buffer_len());
    let interleaving = interleaving(model);
    let others = if interleaving.is_some() { [source, target] } else { [0; 2] };
    // The bias is summed in whole panels.
    let buffers = [source, target, others[0], others[1], groups * (outputs + 4 * LINE), Lists::LEN];
    Ok((Method::Direct(Direct { columns, patches, nr, rows, interleaving }), buffers))
}

impl Direct {
    #[inline(never)]
    pub fn compute<A: Real>(&self, mut job: Job<A>, buffers: Buffers<A>, mut sums: RawMut) {
        let [source, target, source_other, target_other, spare, lists] = buffers;
        let (mut buffers, mut others) = ([source, target], [source_other, target_other]);
        let [_, outputs, inputs] = job.channels();
        for ((buffer, patches), channels) in
            buffers.iter_mut().zip(&self.patches).zip([inputs, outputs])
        {
            if !channels.is_multiple_of(patches.panels().map_or(job.table.lanes, |(len, _)| len)) {
                // The lanes that are dropped must not hold subnormal numbers, which can be slow.
                buffer.fill(A::zero());
            }
        }

        let mut steps = job.steps().peekable();
        while let Some(step) = steps.next() {
            self.stage(&mut job, &step, &mut buffers, spare);
            let (mut kernel, mut ahead) =
                (job.table.gemm, step.ahead(self.patches.each_ref().map(Patches::axes)));
            if let Some(interleaving) = self.interleaving
                && let Some(other) = steps.next_if(|next| next.positions.len == step.positions.len)
            {
                self.stage(&mut job, &other, &mut others, spare);
                for (buffer, other) in buffers.iter_mut().zip(&others) {
                    interleaving.interleave(buffer, other);
                }
                (kernel, ahead) =
                    (interleaving, other.ahead(self.patches.each_ref().map(Patches::axes)));
            }
            let data = self.locate(&step, &buffers);
            self.multiply(kernel, &step, data, ahead, sums.reborrow(), lists);
        }
    }

    /// A box's source and target, each from its first element.
    fn locate<'a, A: Real>(&self, step: &Step<'a>, buffers: &'a [&mut [A]; 2]) -> [&'a [A]; 2] {
        let source = self.patches[0].locate(step.source, &step.window, buffers[0]);
        let target = self.patches[1].locate(step.target, &step.positions, buffers[1]);
        [source, target].map(|(data, first)| &data[first..])
    }

    /// Stages a box, and adds its target to the bias's sums while that is in the cache.
    fn stage<A: Real>(
        &self,
        job: &mut Job<A>,
        step: &Step,
        buffers: &mut [&mut [A]; 2],
        spare: &mut [A],
    ) {
        let ([source, target], [groups, outputs, _]) = (&self.patches, job.channels());
        source.stage(job.kernels, step.source, &step.window, buffers[0]);
        target.stage(job.kernels, step.target, &step.positions, buffers[1]);
        let (panel, stride) = target.panels().unwrap_or((outputs, 0));
        let channels = [(groups, target.group), (outputs.div_ceil(panel), stride), (panel, 1)];
        let channels = channels.map(|(len, step)| (len, step as isize));
        let layout =
            Layout::from_axes(target.outputs(&step.positions.len).into_iter().chain(channels));
        job.add_to_bias(Raw::of(self.locate(step, buffers)[1], layout), spare);
    }

    /// Adds a box's products to `sums`, which is `(group, output, depth, height, width, input)`.
    fn multiply<A: Real>(
        &self,
        kernel: &Microkernel,
        step: &Step,
        data: [&[A]; 2],
        ahead: [Prefetch; 2],
        mut sums: RawMut,
        lists: &mut [A],
    ) {
        let &[groups, outputs, d, h, w, inputs] = sums.shape() else {
            unreachable!("there are six axes");
        };
        let [count, _, products] = self.columns.shape(d * h * w, [groups, outputs, inputs]);
        let operands = self.columns.operands();
        let (patches, [a, b]) = (operands.map(|i| self.patches[i]), operands.map(|i| data[i]));
        let (rows, strip) =
            (Rows::table(&self.rows[..count]), patches[1].panels().map(|(_, stride)| stride));
        let Lists { rows: [list, _], segments } = Lists::new(lists);
        let (terms, [a_step, b_step]) =
            KLoop::of(pixel_loops(&patches, &step.positions.len), segments);
        let (mut queue, epilogue) = (
            PrefetchQueue::new(ahead, groups * products),
            TileEpilogue::<A>::plain(!step.is_first),
        );
        for group in 0..groups {
            let a = MatrixA::new(kernel.packed(&a[group * patches[0].group..]), rows, a_step);
            for (tap, offset) in patches[1].tap_offsets().enumerate() {
                let sums = sums.reborrow().index(0, group);
                let mut sums = match self.columns {
                    Columns::Outputs => sums.permute([4, 1, 2, 3, 0]),
                    Columns::Inputs => {
                        sums.block(&[0, tap / w / h, tap / w % h, tap % w], &[outputs, 1, 1, 1])
                    }
                };
                let b = kernel.packed(&b[group * patches[1].group + offset..]);
                let b = MatrixB::new(b, b_step).in_panels(strip);
                let (terms, c) =
                    (terms.fetching(queue.share_of_each()), MatrixC::of_view(&mut sums, list));
                kernel.multiply(self.nr, (a, b, terms), c, epilogue);
            }
        }
    }
}
