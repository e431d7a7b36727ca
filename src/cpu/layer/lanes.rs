//! The source of a depthwise layer, seen with a group in each lane of a vector.

use std::ops::Range;

use super::cost::{CALL, Model};
use super::lower::Correlation;
use super::patches::{Order, Patches};
use super::volume;
use crate::cpu::axis::{Axis, for_each_region};
use crate::cpu::grid::{Block, even_part};
use crate::cpu::kernel::{Family, MAX_ROWS, Real};
use crate::tensor::{Outline, Raw, Strided};

/// The groups that a block takes together, if `problem` is depthwise and its window not vast.
pub(super) fn width(model: &Model, problem: &Correlation) -> Option<usize> {
    let window = volume(problem.axes.map(|axis| (axis.kernel - 1) * axis.dilation + axis.stride));
    let applies = problem.inputs == 1
        && problem.outputs == 1
        && problem.taps() <= MAX_ROWS
        && window <= 16 * MAX_ROWS;
    // Whole pixels stream best, but a transposition is best kept small.
    let most = if problem.source.strides()[4] == 1 { model.l2 / 256 } else { 16 };
    applies.then(|| even_part(problem.groups, most, 2 * model.lanes))
}

/// Outputs of a block for which the same taps have addresses.
pub(super) struct Region {
    /// Along batch, depth, height and width, from the block's start.
    pub start: [usize; 4],
    pub len: [usize; 4],
    pub taps: [Range<usize>; 3],
    /// The distance from the block's first patch to the first tap of the first output.
    pub offset: usize,
}

impl Region {
    pub fn has_taps(&self) -> bool {
        self.taps.iter().all(|taps| !taps.is_empty())
    }
}

#[derive(Clone, Copy)]
pub(super) struct Lanes {
    pub patches: Patches,
    pub tap_steps: [usize; 3],
    /// With no padding if the patches are staged, because the copy has its zeros.
    axes: [Axis; 3],
}

fn groups_as_channels<B>(view: Strided<B>) -> Strided<B> {
    view.permute([0, 1, 2, 3, 5, 4])
}

impl Lanes {
    /// For blocks of `source` with at most `block` outputs and groups.
    pub fn new(
        model: &Model,
        problem: &Correlation,
        axes: &[Axis; 3],
        source: &Outline,
        mut block: [usize; 6],
    ) -> Self {
        let order = Order::ChannelsEvenTaps { pitch: model.padded(block[4].min(problem.groups)) };
        block.swap(4, 5);
        let patches = Patches::in_place(axes, &groups_as_channels(*source), model.dtype)
            .unwrap_or_else(|| Patches::staged(axes, block, order));
        let endless = |axis| Axis { input: isize::MAX as usize, pad: 0, ..axis };
        let tap_steps = [0, 1, 2].map(|axis| patches.tap_step(axis).expect("the taps are even"));
        Self {
            patches,
            tap_steps,
            axes: if patches.is_staged() { axes.map(endless) } else { *axes },
        }
    }

    /// What staging one block costs.
    pub fn staging_cycles(&self, model: &Model, source: &Outline, groups: usize) -> f32 {
        self.patches.buffer_len() as f32 * model.copy(source, 4, groups)
            + (4 * self.patches.copies()) as f32 * CALL
    }

    /// The data of `block`, staged if need be, and the offset of its first patch, which may wrap.
    pub fn fetch<'a, A: Real>(
        &self,
        family: &Family,
        source: Raw<'a>,
        block: &Block,
        buffer: &'a mut [A],
    ) -> (&'a [A], usize) {
        let (source, mut window) = (groups_as_channels(source), *block);
        window.start.swap(4, 5);
        window.len.swap(4, 5);
        self.patches.stage(family, source, &window, buffer);
        self.patches.locate(source, &window, buffer)
    }

    pub fn for_each_region(&self, block: &Block, mut visit: impl FnMut(&Region)) {
        for_each_region([0, 1, 2].map(|i| self.axes[i].runs(block.range(1 + i))), |runs| {
            let start = [0, 1, 2, 3]
                .map(|i| if i == 0 { 0 } else { runs[i - 1].outputs.start - block.start[i] });
            let len =
                [0, 1, 2, 3].map(|i| if i == 0 { block.len[0] } else { runs[i - 1].outputs.len() });
            let pixels =
                start.iter().zip(self.patches.pixel).map(|(start, step)| start.wrapping_mul(step));
            let offset = pixels
                .fold(self.patches.tap_offset(runs.map(|run| run.taps.start)), usize::wrapping_add);
            visit(&Region { start, len, taps: runs.map(|run| run.taps.clone()), offset });
        });
    }
}
