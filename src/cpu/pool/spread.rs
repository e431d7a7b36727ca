//! The gradient of an average whose windows do not overlap: each window's share is copied to its pixels.

use super::average::divide;
use super::reach::Reach;
use super::separable::{FEW_LINES, TILE_BYTES};
use super::{corner, cycles};
use crate::backend::{Pooling, Windows};
use crate::cpu::arena::with_tile;
use crate::cpu::grid::block_of;
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::Real;
use crate::cpu::parallel::WorkQueue;
use crate::cpu::unfold::windows_of;
use crate::lower::axis::{Axis, Run, for_each_region};
use crate::tensor::{Raw, RawMut};

/// Whether the windows lie apart, and the copies would be long enough to repay starting them.
pub(super) fn suits(windows: &Windows, dx: &RawMut) -> bool {
    let axes = Reach::forward(windows).map(|reach| reach.axis);
    let is_long = match dx.layout().is_channels_last() && dx.shape()[1] > 1 {
        true => dx.shape()[1] >= FEW_LINES,
        false => axes[2].kernel >= FEW_LINES || axes[2].output >= 3 * FEW_LINES,
    };
    is_long && axes.iter().all(|axis| axis.stride >= axis.kernel)
}

pub(super) fn backward<A: Real>(cpu: &CpuInfo, pooling: &Pooling, dy: Raw, dx: RawMut) {
    let (dy, dx) = (dy.with_three_spatial_axes(), dx.with_three_spatial_axes());
    let (reaches, cycles) = (Reach::forward(&pooling.windows), cycles(dy, dx.as_raw()));
    // A block has no more windows than pixels, so their shares fit a tile.
    let block = block_of(dx.shape(), dx.layout().memory_order(), TILE_BYTES / size_of::<A>());
    let has_gaps = reaches.iter().any(|it| {
        it.axis.stride > it.axis.kernel || it.inputs(0..it.axis.output).len() < it.axis.input
    });
    WorkQueue::new([(dx, &block[..5])]).run(cycles, |worker| {
        for (mut block, [mut dx]) in worker {
            if has_gaps {
                cpu.kernels.zero(dx.reborrow());
            }
            // From here on, the block is that of the windows.
            let axes = [0, 1, 2].map(|i| reaches[i].axis.within(block.range(2 + i)));
            for (axis, live) in (2..).zip(axes.iter().map(Axis::live_outputs)) {
                (block.start[axis], block.len[axis]) = (live.start, live.len());
            }
            with_tile::<A>(&block.len[..5], dx.layout().memory_order(), |mut shares| {
                cpu.kernels.fetch(block.of(dy), shares.reborrow());
                divide(cpu, pooling, corner(&block), shares.reborrow().insert(0));
                let dx = dx.into_sums();
                for_each_region([0, 1, 2].map(|i| axes[i].runs(block.range(2 + i))), |runs| {
                    let repeated = (0..3).rev().fold(shares.as_raw(), |view, i| {
                        let (Run { outputs, taps }, first) = (runs[i], block.start[2 + i]);
                        view.narrow(2 + i, outputs.start - first..outputs.end - first)
                            .repeat(3 + i, taps.len())
                    });
                    if !repeated.layout().is_empty() {
                        cpu.kernels.overwrite(repeated, windows_of(dx, &axes, runs));
                    }
                });
            });
        }
    });
}
