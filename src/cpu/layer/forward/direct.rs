//! The direct path: a tile's rows are output pixels, and its columns output channels.

use std::ops::Range;

use super::schedule::{Estimate, block, boxes};
use super::{Buffers, Format, Job};
use crate::cpu::axis::Axis;
use crate::cpu::grid::{even_part, fill_block, pieces};
use crate::cpu::kernel::{
    Addend, Finish, Left, List, MAX_ROWS, Real, Right, Rows, Segment, Target, Terms,
};
use crate::cpu::layer::cost::{CALL, Model};
use crate::cpu::layer::lower::Correlation;
use crate::cpu::layer::patches::{Order, Patches};
use crate::cpu::layer::tiling::Tiling;
use crate::cpu::layer::{Path, try_collect, volume};
use crate::error::Result;
use crate::tensor::RawMut;

/// The output channels that pass through a buffer at a time, if the target is not native.
const STAGED_COLUMNS: usize = 64;
/// With fewer pixels, a block could not pay for fetching the weights.
const LEAST_PIXELS: usize = 24;

pub(super) fn format(model: &Model, problem: &Correlation) -> Format {
    let terms = volume([problem.taps(), problem.inputs]);
    let (vectors, _) =
        model.best_product(problem.pixels().clamp(1, 120), problem.outputs, terms, 1);
    let width = vectors * model.lanes;
    let chunk = even_part(problem.inputs, model.l2 / 4 / volume([problem.taps(), width]), 1);
    Format::new(Path::Direct, problem, Tiling::NONE, width, chunk)
}

fn patches(model: &Model, problem: &Correlation, mut block: [usize; 6]) -> Patches {
    block[5] = problem.inputs;
    let in_place = Patches::in_place(&problem.axes, &problem.source, model.dtype);
    in_place.filter(|_| !problem.axes.iter().any(Axis::is_padded)).unwrap_or_else(|| {
        Patches::staged(&problem.axes, block, Order::Channels { pitch: problem.inputs })
    })
}

/// The taps that one segment covers: a whole row of the kernel, if that is one run of memory.
fn merged_taps(problem: &Correlation, format: &Format, patches: &Patches) -> usize {
    let is_run = patches.tap_step(2) == Some(problem.inputs) && format.chunk == problem.inputs;
    if is_run { problem.axes[2].kernel } else { 1 }
}

fn is_native(model: &Model, problem: &Correlation) -> bool {
    problem.target.join(4).is_contiguous(4, model.dtype)
}

pub(super) fn estimates(
    model: &Model,
    problem: &Correlation,
    format: &Format,
) -> impl Iterator<Item = Estimate> {
    let &Correlation { inputs, outputs, .. } = problem;
    let groups = even_part(problem.groups, 2 * STAGED_COLUMNS / inputs.max(outputs), 1);
    let spacing = volume(problem.axes.map(|axis| axis.stride.min(axis.kernel)));
    let weights = format.packed_len() / problem.groups;
    // If the weights stay in the cache, small blocks keep the target's rows there too.
    let per_pixel =
        volume([spacing, inputs]).saturating_add(if weights < model.l2 / 2 { outputs } else { 0 });
    let cached = (model.l2 / 3 / volume([groups, per_pixel])).clamp(LEAST_PIXELS, MAX_ROWS);
    let largest = (16 * model.l2 / volume([groups, per_pixel])).min(MAX_ROWS);
    let sizes = [
        Some(cached),
        (weights > model.l2 / 2 && largest > cached && problem.pixels() > cached)
            .then_some(largest),
    ];
    sizes.into_iter().flatten().map(move |pixels| {
        let block = block(fill_block(problem.extents(), pixels), groups, outputs);
        let (patches, count) =
            (patches(model, problem, block), (boxes(problem, &block) * problem.groups) as f32);
        let rows = problem.pixels().div_ceil(boxes(problem, &block));
        let window = if patches.is_staged() {
            patches.group as f32
        } else {
            (rows * spacing) as f32 * inputs as f32
        };
        let (chunks, merged) =
            (inputs.div_ceil(format.chunk), merged_taps(problem, format, &patches));
        let products = model.product(
            format.width / model.lanes,
            rows,
            outputs,
            problem.taps() * format.chunk,
            problem.taps() / merged,
        );
        let panels = outputs.div_ceil(format.width) as f32;
        let store =
            if is_native(model, problem) { 0.0 } else { model.copy(&problem.target, 5, outputs) };
        let run = if problem.groups == 1 && problem.source.can_join(3) {
            inputs * block[3]
        } else {
            inputs
        };
        let stage = window
            * model.copy(
                &problem.source,
                5,
                if problem.source.strides()[5] == 1 { run } else { inputs },
            );
        Estimate {
            block,
            prepare: if patches.is_staged() {
                count * (stage + (4 * patches.copies()) as f32 * CALL / groups as f32)
            } else {
                0.0
            },
            work: count
                * (chunks as f32 * products
                    + panels * model.revisit(window, 0.0)
                    + rows as f32 * outputs as f32 * store),
            resident: window * groups as f32,
        }
    })
}

/// A segment for each tap, or row of taps, and the part of the list that a block needs.
pub(super) struct TapSegments {
    segments: Vec<Segment>,
    /// The outermost axis with more than one tap, unless segments span its taps.
    skippable: Option<(usize, Axis)>,
}

impl TapSegments {
    /// `segment` is given the offsets of a tap in the patches and in a slot of weights.
    pub fn new(
        problem: &Correlation,
        format: &Format,
        patches: &Patches,
        merged: usize,
        segment: fn(usize, usize) -> Segment,
    ) -> Result<Self> {
        let taps = patches.tap_offsets().enumerate().step_by(merged);
        let segments = try_collect(
            problem.taps() / merged,
            taps.map(|(tap, offset)| Ok(segment(offset, tap * format.chunk * format.width))),
        )?;
        let skippable = problem
            .axes
            .into_iter()
            .enumerate()
            .find(|(_, axis)| axis.kernel > 1)
            .filter(|&(i, _)| i < 2 || merged == 1);
        Ok(Self { segments, skippable })
    }

    /// Leaves out the outermost taps that meet only padding in a block with these outputs.
    pub fn live(&self, outputs: impl Fn(usize) -> Range<usize>) -> &[Segment] {
        let Some((i, axis)) = self.skippable else {
            return &self.segments;
        };
        let (taps, each) = (axis.live_taps(outputs(1 + i)), self.segments.len() / axis.kernel);
        &self.segments[taps.start * each..taps.end * each]
    }
}

pub(super) struct Direct {
    patches: Patches,
    segments: TapSegments,
    merged: usize,
    /// The output channels of a group that are computed between stores.
    span: usize,
}

impl Direct {
    pub fn new(
        model: &Model,
        problem: &Correlation,
        format: &Format,
        block: [usize; 6],
    ) -> Result<(Self, Buffers<usize>)> {
        let patches = patches(model, problem, block);
        let merged = merged_taps(problem, format, &patches);
        let segments =
            TapSegments::new(problem, format, &patches, merged, |a, b| Segment { a, b })?;
        let is_native = is_native(model, problem);
        let span = if is_native || block[4] > 1 {
            block[5]
        } else {
            STAGED_COLUMNS.next_multiple_of(format.width).min(block[5])
        };
        let staged = if is_native { 0 } else { volume(block[..5].iter().copied()) * span };
        Ok((Self { patches, segments, merged, span }, [patches.buffer_len(), staged, 0, 0]))
    }

    pub fn compute<A: Real>(
        &self,
        job: Job<A>,
        [window, staged, ..]: Buffers<&mut [A]>,
        mut target: RawMut,
    ) {
        let (block, inputs, &Format { width, chunk, .. }) =
            (job.block, job.source.shape()[5], job.panels.format);
        if !job.is_prepared {
            self.patches.stage(job.family, job.source, &job.window(), window);
        }
        let (data, first) = self.patches.locate(job.source, &job.window(), window);
        let (mut source_rows, mut target_rows) = (List::new(), List::new());
        let rows = Rows::grid(self.patches.outputs(&block.len), &mut source_rows);
        let terms = Terms::new(self.segments.live(|axis| block.range(axis)), 1);
        for columns in pieces(block.range(5), self.span) {
            let mut part = block;
            (part.start[5], part.len[5]) = (columns.start, columns.len());
            let target = target
                .reborrow()
                .narrow(5, columns.start - block.start[5]..columns.end - block.start[5]);
            job.output.in_tiles(job.family, &part, target, staged, |mut view, residual| {
                let mut view = Target::of_view(&mut view, &mut target_rows);
                for (index, group) in block.range(4).enumerate() {
                    for panel in pieces(columns.clone(), width) {
                        let column = index * columns.len() + panel.start - columns.start;
                        for channels in pieces(0..inputs, chunk) {
                            let addend = if channels.start == 0 {
                                Addend::of_residual(&residual)
                            } else {
                                Addend::Target
                            };
                            let finish = match channels.end == inputs {
                                true => job
                                    .output
                                    .finish(group * job.output.group_len + panel.start, addend),
                                false => Finish { addend, ..Finish::plain(false) },
                            };
                            let a = Left {
                                data: &data[first + index * self.patches.group + channels.start..],
                                rows,
                                step: 1,
                            };
                            let b = Right {
                                data: job.panels.slot(group, &panel, &channels),
                                step: width,
                            };
                            let terms = terms.with_len(self.merged * channels.len());
                            job.table.multiply(
                                width / job.table.lanes,
                                a,
                                b,
                                terms,
                                view.columns(column..column + panel.len()),
                                finish,
                            );
                        }
                    }
                }
            });
        }
    }
}
