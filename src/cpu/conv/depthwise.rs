//! An operand of the depthwise microkernel: an activation seen with a group in each lane of a vector.

use std::ops::Range;

use super::patches::{Order, Patches};
use crate::cpu::gemm::Model;
use crate::cpu::grid::{Block, even_part, fill_block};
use crate::cpu::kernel::{KernelTable, MAX_ROWS, Prefetch, Real};
use crate::lower::axis::{Axis, for_each_region};
use crate::lower::{CHANNEL, Correlation, GROUP, volume};
use crate::tensor::{Raw, Strided, TensorDesc};

/// The groups that a block takes together, if `problem` is depthwise and its window not vast.
pub(super) fn width(model: &Model, problem: &Correlation) -> Option<usize> {
    let window = volume(problem.axes.map(|axis| (axis.kernel - 1) * axis.dilation + axis.stride));
    let applies = problem.inputs == 1
        && problem.outputs == 1
        && problem.taps() <= MAX_ROWS
        && window <= 16 * MAX_ROWS;
    // Whole pixels stream best, but a transposition is best kept small.
    let most = if problem.source.strides()[GROUP] != 1 {
        16
    } else if has_wide_edges(&problem.axes) {
        32
    } else {
        model.l2 / 256
    };
    applies.then(|| even_part(problem.groups, most, 2 * model.lanes))
}

/// The pixels of a block that leaves room in the cache for the next to be prefetched.
pub(super) fn pixels(model: &Model, problem: &Correlation, groups: usize) -> [usize; 4] {
    let per_pixel = groups * (1 + problem.spacing());
    fill_block(problem.extents(), (model.l2 / 3 / per_pixel).clamp(1, MAX_ROWS))
}

/// The cycles of sums of lane-by-lane products, which load an operand for each.
pub(super) fn cycles(model: &Model, rows: f32, columns: usize, terms: f32) -> f32 {
    // A partial vector is masked, and has a tile to itself.
    let partial = usize::from(!columns.is_multiple_of(model.lanes));
    rows * (columns.div_ceil(model.lanes) + 2 * partial) as f32
        * (model.kernel.cost.depthwise * terms + 3.0)
}

/// Whether so many outputs have taps in the padding that a padded copy beats taking them apart.
fn has_wide_edges(axes: &[Axis; 3]) -> bool {
    let [.., height, width] = axes;
    height.kernel > 1 && width.pad >= 3 && width.pad as usize >= width.output.div_ceil(24)
}

/// Outputs of a block for which the same taps have addresses.
pub(super) struct Region {
    /// Along batch, depth, height and width, from the block's start.
    pub start: [usize; 4],
    pub len: [usize; 4],
    pub taps: [Range<usize>; 3],
    /// The distance from the block's first patch to the first tap of the first output.
    pub offset: usize,
    /// Its part of what the block prefetches.
    pub ahead: [Prefetch; 2],
}

impl Region {
    pub fn has_taps(&self) -> bool {
        self.taps.iter().all(|taps| !taps.is_empty())
    }
}

#[derive(Clone, Copy)]
pub(super) struct DepthwiseOperand {
    pub patches: Patches,
    pub tap_steps: [usize; 3],
    /// With no padding if the patches are staged, because the copy has its zeros.
    axes: [Axis; 3],
}

fn groups_as_channels<B>(view: Strided<B>) -> Strided<B> {
    view.permute([0, 1, 2, 3, CHANNEL, GROUP])
}

impl DepthwiseOperand {
    /// For blocks of `source` with at most these pixels and groups.
    pub fn new(
        model: &Model,
        axes: &[Axis; 3],
        source: &TensorDesc,
        [n, d, h, w]: [usize; 4],
        groups: usize,
    ) -> Self {
        let order = Order::ChannelsEvenTaps { pitch: model.padded(groups) };
        let patches = Patches::in_place(axes, &groups_as_channels(*source), model.dtype)
            .filter(|_| !has_wide_edges(axes))
            .unwrap_or_else(|| Patches::staged(axes, [n, d, h, w, 1, groups], order));
        let endless = |axis| Axis { input: isize::MAX as usize, pad: 0, ..axis };
        let tap_steps = [0, 1, 2].map(|axis| patches.tap_step(axis).expect("the taps are even"));
        let axes = if patches.is_staged() { axes.map(endless) } else { *axes };
        Self { patches, tap_steps, axes }
    }

    /// The data of `block`, staged if need be, and the offset of its first patch, which may wrap.
    pub fn fetch<'a, A: Real>(
        &self,
        kernels: &KernelTable,
        source: Raw<'a>,
        block: &Block,
        buffer: &'a mut [A],
    ) -> (&'a [A], usize) {
        let (source, mut window) = (groups_as_channels(source), *block);
        window.start.swap(GROUP, CHANNEL);
        window.len.swap(GROUP, CHANNEL);
        self.patches.stage(kernels, source, &window, buffer);
        self.patches.locate(source, &window, buffer)
    }

    pub fn for_each_region(
        &self,
        block: &Block,
        mut ahead: [Prefetch; 2],
        mut visit: impl FnMut(&Region),
    ) {
        // A stream prefetches at most a line for each term, so a much longer range takes both streams.
        ahead.sort_unstable_by_key(Prefetch::bytes);
        if ahead[1].bytes() > 3 * ahead[0].bytes() {
            ahead[0] = ahead[1].take(ahead[1].bytes() / 2);
        }
        let per_pixel =
            ahead.map(|ahead| ahead.bytes().div_ceil(volume(block.len[..4].iter().copied())));
        for_each_region([0, 1, 2].map(|i| self.axes[i].runs(block.range(1 + i))), |runs| {
            let start = [0, 1, 2, 3]
                .map(|i| if i == 0 { 0 } else { runs[i - 1].outputs.start - block.start[i] });
            let len =
                [0, 1, 2, 3].map(|i| if i == 0 { block.len[0] } else { runs[i - 1].outputs.len() });
            let pixels =
                start.iter().zip(self.patches.pixel).map(|(start, step)| start.wrapping_mul(step));
            let offset = pixels
                .fold(self.patches.tap_offset(runs.map(|run| run.taps.start)), usize::wrapping_add);
            let ahead = [0, 1].map(|i| ahead[i].take(per_pixel[i] * volume(len)));
            visit(&Region { ahead, start, len, taps: runs.map(|run| run.taps.clone()), offset });
        });
    }
}
