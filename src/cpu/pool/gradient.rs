//! Max pooling's gradient. A task owns a block of `dx`, and takes every window that touches it.

use super::cycles;
use super::maximum::{self, Search};
use super::reach::Reach;
use crate::backend::Windows;
use crate::cpu::arena::with_tile;
use crate::cpu::grid::{Block, Grid, block_of, even_part, fill_block_in_order, planes};
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::scatter;
use crate::cpu::parallel::WorkQueue;
use crate::lower::volume;
use crate::tensor::{MAX_RANK, Raw, RawMut};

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
    let cycles = cycles(dy, dx.as_raw());
    Tasks::new(windows, dx, false).run(cpu, cycles, &|touching, first, sums| {
        scatter(touching.of(dy), touching.of(indices), first, sums);
    });
}

/// Finds the indices again.
pub(in crate::cpu) fn with_input(cpu: &CpuInfo, windows: &Windows, x: Raw, dy: Raw, dx: RawMut) {
    if dx.layout().is_empty() {
        return;
    }
    let (dy, tasks) = (dy.with_three_spatial_axes(), Tasks::new(windows, dx, true));
    let search = Search::new(cpu, windows, x, dy.block(&[0; 2], &tasks.block[..2]).layout());
    tasks.run(cpu, 3.0 * cycles(x, dy), &|touching, first, mut sums| {
        for mut part in Grid::new(&touching.len[..5], &search.block).blocks() {
            let mut sums = planes(sums.reborrow(), &part);
            (0..5).for_each(|axis| part.start[axis] += touching.start[axis]);
            search.find(&part, &mut |_, labels| {
                maximum::with_indices(labels, |indices| {
                    scatter(part.of(dy), indices, first, sums.reborrow())
                });
            });
        }
    });
}

/// `dx` in blocks whose pixels have consecutive indices.
struct Tasks<'a> {
    dx: RawMut<'a>,
    reaches: [Reach; 3],
    block: [usize; MAX_RANK],
    /// Whether `dx` holds its own sums. A 16-bit one can only if none has two terms.
    is_in_place: bool,
}

impl<'a> Tasks<'a> {
    fn new(windows: &Windows, dx: RawMut<'a>, searches: bool) -> Self {
        let (reaches, dx) = (Reach::forward(windows), dx.with_three_spatial_axes());
        let are_apart = reaches.iter().all(|it| it.axis.output == 1 || it.axis.stride >= it.span());
        let is_in_place = are_apart || dx.dtype() == dx.dtype().accumulator();
        // The indices from a window's first pixel to its last.
        let window = 1 + reaches
            .iter()
            .fold(0, |last, it| last * it.axis.input + it.span().min(it.axis.input) - 1);
        // So few windows that each block can look at all the indices of its planes.
        let windows = volume(reaches.map(|it| it.axis.output));
        let are_few = !searches && volume([windows, dx.shape()[1], 16]) <= BLOCK;
        let (pixels, most) = match is_in_place {
            true if are_few => (0, BLOCK),
            true => {
                (WINDOWS * window, CHANNELS.max(dx.layout().len() / (WINDOWS * window) / TASKS))
            }
            false => (0, BLOCK / (2 * window)),
        };
        let channels =
            if dx.layout().is_channels_last() { even_part(dx.shape()[1], most, 1) } else { 1 };
        let mut block = block_of(dx.shape(), 2..5, pixels.max(BLOCK / channels));
        let planes = BLOCK / block.iter().product::<usize>();
        fill_block_in_order(dx.shape(), 0..2, planes.max(channels), &mut block);
        Self { dx, reaches, block, is_in_place }
    }

    /// Lets `add` fill each block, starting from zero, and rounds the result once. It is given the
    /// windows that touch the block, and the index of the block's first pixel.
    fn run(self, cpu: &CpuInfo, cycles: f32, add: &(dyn Fn(&Block, usize, RawMut) + Sync)) {
        let sum = |block: &Block, mut sums: RawMut| {
            let (mut touching, mut first) = (*block, 0);
            for (axis, reach) in (2..).zip(&self.reaches) {
                let windows = reach.outputs(block.range(axis));
                (touching.start[axis], touching.len[axis]) = (windows.start, windows.len());
                first = first * reach.axis.input + block.start[axis];
            }
            cpu.kernels.zero(sums.reborrow());
            add(&touching, first, sums);
        };
        WorkQueue::new([(self.dx, &self.block[..5])]).run(cycles, |worker| {
            for (block, [dx]) in worker {
                if self.is_in_place {
                    sum(&block, dx);
                    continue;
                }
                with_tile::<f32>(&block.len[..5], dx.layout().memory_order(), |mut sums| {
                    sum(&block, sums.reborrow());
                    cpu.kernels.copy(sums.as_raw(), dx);
                });
            }
        });
    }
}
