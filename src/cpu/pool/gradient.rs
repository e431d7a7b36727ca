//! Max pooling's gradient. A task owns a block of `dx`, and takes every window that touches it.

use super::cycles;
use super::maximum::Search;
use super::reach::Reach;
use crate::backend::Windows;
use crate::cpu::arena::with_tile;
use crate::cpu::grid::{Block, Grid, block_of, even_part, fill_block_in_order, planes};
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::scatter;
use crate::cpu::parallel::WorkQueue;
use crate::tensor::{Layout, MAX_RANK, Raw, RawMut};

/// The elements in a block of `dx`. One that holds its own sums may have more.
const BLOCK: usize = 16384;
/// Channels that lie side by side are parted only to make this many tasks,
const TASKS: usize = 8;
/// and into runs of about this many at the least.
const CHANNELS: usize = 64;
/// A window on the edge between two blocks is taken by both, so a block spans this many.
const WINDOWS: usize = 8;

pub(in crate::cpu) fn with_indices(
    cpu: &CpuInfo,
    windows: &Windows,
    dy: Raw,
    indices: Raw,
    dx: RawMut,
) {
    let [dy, indices] = [dy, indices].map(Raw::with_three_spatial_axes);
    sum_blocks(cpu, windows, cycles(dy, dx.as_raw()), dx, &|touching, first, sums| {
        scatter(touching.of(dy), touching.of(indices), first, sums);
    });
}

/// Finds the indices again.
pub(in crate::cpu) fn with_input(cpu: &CpuInfo, windows: &Windows, x: Raw, dy: Raw, dx: RawMut) {
    let dy = dy.with_three_spatial_axes();
    let search = Search::new(cpu, windows, x, dy.layout());
    sum_blocks(cpu, windows, 3.0 * cycles(x, dy), dx, &|touching, first, mut sums| {
        for mut part in Grid::new(&touching.len[..5], &search.block).blocks() {
            let mut sums = planes(sums.reborrow(), &part);
            (0..5).for_each(|axis| part.start[axis] += touching.start[axis]);
            search.find(&part, &mut |_, indices| {
                scatter(part.of(dy), indices, first, sums.reborrow())
            });
        }
    });
}

/// Lets `add` fill each block of `dx`, starting from zero, and rounds the result once. It is given
/// the windows that touch the block, and the index of the block's first pixel.
fn sum_blocks(
    cpu: &CpuInfo,
    windows: &Windows,
    cycles: f32,
    dx: RawMut,
    add: &(dyn Fn(&Block, usize, RawMut) + Sync),
) {
    let (reaches, dx) = (Reach::forward(windows), dx.with_three_spatial_axes());
    let sum = |block: &Block, mut sums: RawMut| {
        let (mut touching, mut first) = (*block, 0);
        for (axis, reach) in (2..).zip(&reaches) {
            let windows = reach.outputs(block.range(axis));
            (touching.start[axis], touching.len[axis]) = (windows.start, windows.len());
            first = first * reach.axis.input + block.start[axis];
        }
        cpu.kernels.zero(sums.reborrow());
        add(&touching, first, sums);
    };
    // A 16-bit `dx` can hold its own sums only if none has two terms.
    let are_apart = reaches.iter().all(|it| it.axis.output == 1 || it.axis.stride >= it.span());
    let (is_in_place, layout) = (are_apart || dx.dtype() == dx.dtype().accumulator(), *dx.layout());
    WorkQueue::new([(dx, &block_shape(&reaches, &layout, is_in_place)[..5])]).run(
        cycles,
        |worker| {
            for (block, [dx]) in worker {
                if is_in_place {
                    sum(&block, dx);
                    continue;
                }
                with_tile::<f32>(&block.len[..5], layout.memory_order(), |mut sums| {
                    sum(&block, sums.reborrow());
                    cpu.kernels.copy(sums.as_raw(), dx);
                });
            }
        },
    );
}

/// A block of `dx` whose pixels have consecutive indices.
fn block_shape(reaches: &[Reach; 3], dx: &Layout, is_in_place: bool) -> [usize; MAX_RANK] {
    let window =
        reaches.iter().fold(0, |last, it| last * it.axis.input + it.span().min(it.axis.input) - 1)
            + 1;
    let (pixels, most) = match is_in_place {
        true => (WINDOWS * window, CHANNELS.max(dx.len() / (WINDOWS * window) / TASKS)),
        false => (0, BLOCK / (2 * window)),
    };
    let channels = if dx.is_channels_last() { even_part(dx.shape()[1], most, 1) } else { 1 };
    let mut block = block_of(dx.shape(), 2..5, pixels.max(BLOCK / channels));
    let planes = BLOCK / block.iter().product::<usize>();
    fill_block_in_order(dx.shape(), 0..2, planes.max(channels), &mut block);
    block
}
