//! Max pooling.

mod gradient;
mod search;

pub(super) use gradient::backward;
use search::{STRIP, Search, Strip, row};

use super::arena::with_buffer;
use super::grid::{Block, block_of, even_part};
use super::info::CpuInfo;
use super::kernel::Real;
use super::parallel::WorkQueue;
use crate::backend::Windows;
use crate::tensor::{Raw, RawMut};

/// The most elements in a block of `y` or of the sums for `dx`.
const BLOCK: usize = 16384;
/// The most channels that are searched together.
const CHANNELS: usize = 64;

pub(super) fn forward<A: Real>(cpu: &CpuInfo, windows: &Windows, x: Raw, y: RawMut) {
    let (search, y) = (Search::new(cpu, windows, x), y.with_three_spatial_axes());
    let channels = even_part(y.shape()[1], CHANNELS, 1);
    let mut task = block_of(y.shape(), 2..5, BLOCK / channels);
    task[1] = channels;
    WorkQueue::new([(y, &task[..5])]).run(search.cycles(), |worker| {
        with_buffer::<A, _>(STRIP, |maxima| {
            for (block, [mut y]) in worker {
                for strip in Strip::all(&block, [2, 3, 4].map(|axis| block.range(axis))) {
                    search.find_maxima(&strip, maxima);
                    let [depth, height, width] =
                        within(&block, [strip.depth, strip.height, strip.width.start]);
                    let y = row(y.reborrow(), [0, 0, depth, height, width], strip.shape());
                    cpu.kernels.copy(RawMut::dense(maxima, &strip.shape()).as_raw(), y);
                }
            }
        });
    });
}

/// A pixel's place in `block`. One before the block wraps around, and so is past it.
fn within(block: &Block, pixel: [usize; 3]) -> [usize; 3] {
    [0, 1, 2].map(|axis| pixel[axis].wrapping_sub(block.start[2 + axis]))
}
