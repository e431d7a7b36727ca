//! The direct path of the weight gradient: a product whose terms are a box's pixels.

use super::{Buffers, Cut, INPUTS_LAST, Job};
use crate::cpu::axis::Axis;
use crate::cpu::grid::{Grid, even_part, fill_block};
use crate::cpu::kernel::{
    Finish, Left, List, Loop, Nest, Real, Right, Rows, Segment, Target, Terms,
};
use crate::cpu::layer::cost::{CALL, Model};
use crate::cpu::layer::lower::Correlation;
use crate::cpu::layer::patches::{Order, Patches, odd_lines};
use crate::cpu::layer::{LINE, try_collect, volume};
use crate::error::Result;
use crate::tensor::{Layout, Outline, Raw, RawMut};

/// What a tile's columns are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Columns {
    /// The rows are each input's taps.
    Outputs,
    /// The rows are outputs, with a product for each tap.
    Inputs,
}

/// Where the source and the target of a box lie.
fn operands(model: &Model, problem: &Correlation, columns: Columns, cut: &Cut) -> [Patches; 2] {
    let ([n, d, h, w], [groups, outputs, inputs]) = (cut.pixels, cut.channels);
    let operand = |axes: &[Axis; 3], view: &Outline, channels: usize, has_columns: bool| {
        // Each term is another pixel, so their pitch must not map them to few sets of the cache.
        let spreads = |pitch: usize| !(pitch * model.dtype.size()).is_multiple_of(512);
        let is_whole = !has_columns || view.shape()[5].is_multiple_of(model.lanes);
        let in_place = Patches::in_place(axes, view, model.dtype).filter(|patches| {
            is_whole && spreads(patches.pixel[3]) && !axes.iter().any(Axis::is_padded)
        });
        let pitch = if channels > 2 * LINE {
            odd_lines(channels)
        } else if has_columns {
            model.padded(channels)
        } else {
            channels
        };
        in_place.unwrap_or_else(|| {
            Patches::staged(axes, [n, d, h, w, groups, channels], Order::Channels { pitch })
        })
    };
    [
        operand(&problem.axes, &problem.source, inputs, columns == Columns::Inputs),
        operand(
            &problem.axes.map(|axis| Axis::pointwise(axis.output)),
            &problem.target,
            outputs,
            columns == Columns::Outputs,
        ),
    ]
}

/// A box's pixels in the source and in the target.
fn pixel_loops([source, target]: &[Patches; 2], len: &[usize]) -> Nest {
    Nest::new((0..4).map(|i| Loop::new(len[i], source.pixel[i], target.pixel[i])))
}

/// The rows and columns of one product, and how many a group's block has.
fn product_shape(
    problem: &Correlation,
    columns: Columns,
    [_, outputs, inputs]: [usize; 3],
) -> [usize; 3] {
    match columns {
        Columns::Outputs => [volume([inputs, problem.taps()]), outputs, 1],
        Columns::Inputs => [outputs, inputs, problem.taps()],
    }
}

pub(super) fn cuts(model: &Model, problem: &Correlation) -> impl Iterator<Item = (Columns, Cut)> {
    [Columns::Outputs, Columns::Inputs].into_iter().map(|columns| {
        let &Correlation { groups, outputs, inputs, .. } = problem;
        let spacing = volume(problem.axes.map(|axis| axis.stride.min(axis.kernel)));
        let side = (model.l2 / if problem.taps() == 1 { 512 } else { 1024 }).max(LINE);
        let part = |len: usize, most: usize| even_part(len, most, LINE).min(len);
        let block = [
            even_part(groups, 64 / outputs.max(inputs), 1),
            part(outputs, side),
            part(inputs, side * 2 / spacing.clamp(2, 8)),
        ];
        let per_pixel = block[0] * (volume([spacing, block[2]]).saturating_add(block[1]));
        let pixels = fill_block(problem.extents(), (model.l2 / 2 / per_pixel).clamp(8, 256));
        let is_native = problem.weight.is_contiguous(5, model.dtype) && columns == Columns::Inputs;
        let order = if columns == Columns::Inputs { INPUTS_LAST } else { [0, 1, 6, 3, 4, 5, 2] };
        let mut cut = Cut {
            pixels,
            channels: block,
            order,
            can_be_gradient: is_native,
            cycles: 0.0,
            per_split: 0.0,
        };

        let patches = operands(model, problem, columns, &cut);
        let boxes = Grid::new(&problem.extents(), &pixels).count();
        let terms = problem.pixels().div_ceil(boxes);
        let segments = terms.div_ceil(pixel_loops(&patches, &pixels).pop().len);
        let [rows, width, count] = product_shape(problem, columns, block);
        let products = count as f32 * (model.best_product(rows, width, terms, segments).1 + CALL);
        let stage = |patches: &Patches, view, run| {
            patches.buffer_len() as f32 * model.copy(view, 5, run)
                + (4 * patches.copies()) as f32 * CALL
        };
        let staging = stage(&patches[0], &problem.source, block[2])
            + stage(&patches[1], &problem.target, block[1]);
        let blocks = groups as f32 / block[0] as f32
            * (outputs as f32 / block[1] as f32)
            * (inputs as f32 / block[2] as f32);
        cut.cycles = volume([boxes, problem.repeats]) as f32
            * blocks
            * (block[0] as f32 * products + staging + 6.0 * CALL);
        (columns, cut)
    })
}

pub(super) struct Direct {
    columns: Columns,
    patches: [Patches; 2],
    vectors: usize,
    /// The offset of each tap of each of a block's inputs, if those are the rows.
    rows: Vec<isize>,
}

impl Direct {
    pub fn new(
        model: &Model,
        problem: &Correlation,
        columns: Columns,
        cut: &Cut,
    ) -> Result<(Self, Buffers<usize>)> {
        let patches = operands(model, problem, columns, cut);
        let [rows, width, _] = product_shape(problem, columns, cut.channels);
        let (vectors, _) = model.best_product(rows, width, volume(cut.pixels), 1);
        let inputs = if columns == Columns::Outputs { cut.channels[2] } else { 0 };
        let offsets = (0..inputs)
            .flat_map(|input| patches[0].tap_offsets().map(move |tap| Ok((tap + input) as isize)));
        let rows = try_collect(volume([inputs, problem.taps()]), offsets)?;
        let buffers = [
            patches[0].buffer_len(),
            patches[1].buffer_len(),
            cut.channels[0] * cut.channels[1],
            0,
            0,
        ];
        Ok((Self { columns, patches, vectors, rows }, buffers))
    }

    pub fn compute<A: Real>(
        &self,
        mut job: Job<A>,
        [window, positions, spare, ..]: Buffers<&mut [A]>,
        mut sums: RawMut,
    ) {
        let ([source, target], [_, groups, outputs, d, h, w, inputs, _]) =
            (&self.patches, job.task.len);
        let (width, padded) = if self.columns == Columns::Outputs {
            (outputs, &mut *positions)
        } else {
            (inputs, &mut *window)
        };
        if job.table.padded(width) > width {
            // The lanes that are dropped must not hold subnormal numbers, which can be slow.
            padded.fill(A::zero());
        }
        let (mut segments, mut list) = (List::new(), List::new());
        let tap_rows = Rows::table(&self.rows[..self.rows.len().min(inputs * d * h * w)]);
        for step in job.steps() {
            source.stage(job.family, step.source, &step.window, window);
            target.stage(job.family, step.target, &step.positions, positions);
            let [x, dy] = [
                source.locate(step.source, &step.window, window),
                target.locate(step.target, &step.positions, positions),
            ]
            .map(|(data, first)| &data[first..]);
            let axes = target
                .outputs(&step.positions.len)
                .into_iter()
                .chain([(groups, target.group as isize), (outputs, 1)]);
            job.add_to_bias(Raw::of(dy, Layout::from_axes(axes)), 0, spare);

            let mut pixels = pixel_loops(&self.patches, &step.positions.len);
            let Loop { len, steps: [x_step, dy_step] } = pixels.pop();
            let segment = |[x, dy]: [isize; 2]| match self.columns {
                Columns::Outputs => Segment { a: x as usize, b: dy as usize },
                Columns::Inputs => Segment { a: dy as usize, b: x as usize },
            };
            let (terms, finish) =
                (Terms::new(segments.fill(&pixels, segment), len), Finish::plain(!step.is_first));
            for group in 0..groups {
                let (x, dy, mut sums) = (
                    &x[group * source.group..],
                    &dy[group * target.group..],
                    sums.reborrow().index(0, group),
                );
                if self.columns == Columns::Outputs {
                    let (a, b) = (
                        Left { data: x, rows: tap_rows, step: x_step as usize },
                        Right { data: dy, step: dy_step as usize },
                    );
                    job.table.multiply(
                        self.vectors,
                        a,
                        b,
                        terms,
                        Target::of_view(&mut sums.permute([4, 1, 2, 3, 0]), &mut list),
                        finish,
                    );
                    continue;
                }
                let a = Left { data: dy, rows: Rows::strided(outputs, 1), step: dy_step as usize };
                for (tap, offset) in source.tap_offsets().enumerate() {
                    let mut sums = sums
                        .reborrow()
                        .block(&[0, tap / w / h, tap / w % h, tap % w], &[outputs, 1, 1, 1]);
                    let b = Right { data: &x[offset..], step: x_step as usize };
                    job.table.multiply(
                        self.vectors,
                        a,
                        b,
                        terms,
                        Target::of_view(&mut sums, &mut list),
                        finish,
                    );
                }
            }
        }
    }
}
