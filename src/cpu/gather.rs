//! The gather engine: sparse linear maps along some axes, one after another.
//!
//! A task is a block of the output that is whole along the axes of all stages but the first. So it
//! needs nothing of its neighbours, and what passes between its stages stays in the cache.

use std::ops::Range;

use super::arena::with_tile;
use super::gemm::{carve, carved_len};
use super::grid::{Block, Grid, block_of, even_part, fill_block_in_order, pieces};
use super::info::CpuInfo;
use super::kernel::Real;
use super::parallel::{WorkQueue, threads_for};
use crate::backend::{Stage, Taps};
use crate::device::Contents;
use crate::error::Result;
use crate::lower::volume;
use crate::tensor::{HostBuffer, Layout, MAX_RANK, Raw, RawMut, Strided};

/// The elements that a task aims for, and the most that are staged at a time.
const BLOCK: usize = 1 << 14;
/// So many lines side by side fill a strip of the kernel.
const LINES: usize = 32;
/// With fewer lines, they are taken one element at a time.
const FEW_LINES: usize = 4;

pub(super) fn run<A: Real>(cpu: &CpuInfo, stages: &[Stage], x: Raw, y: RawMut) -> Result<()> {
    let (block, room) = blocking(stages, y.layout());
    let taps: f32 =
        stages.iter().map(|it| it.taps.lists().1.len() as f32 / it.taps.outputs() as f32).sum();
    let cycles = (0.5 + 0.3 * taps) * y.layout().len() as f32;
    let lens = [room, if stages.len() > 1 { room } else { 0 }];
    let lens = if stages.len() == 1 && y.dtype() == A::DTYPE { [0; 2] } else { lens };
    let threads = threads_for(cycles).min(Grid::new(y.shape(), &block).count());
    let each = carved_len(&lens);
    let mut scratch =
        HostBuffer::new(volume([threads, each, size_of::<A>()]), Contents::Leftovers)?;
    let block = &block[..y.shape().len()];
    WorkQueue::new([(y, block)]).run_with(
        cycles,
        scratch.elements_mut(),
        each,
        |worker, mut scratch| {
            let [first, second] = carve::<A, _>(&mut scratch, lens);
            for (block, [y]) in worker {
                let mut whole = block;
                stages.iter().for_each(|it| {
                    (whole.start[it.axis], whole.len[it.axis]) = (0, it.taps.inputs())
                });
                apply_all(cpu, (stages, &block), whole.of(x), [second, first], y);
            }
        },
    );
    Ok(())
}

/// The shape of a block, and the most elements that it has after any stage.
fn blocking(stages: &[Stage], y: &Layout) -> ([usize; MAX_RANK], usize) {
    let (first, later) = stages.split_first().expect("there is a stage");
    let unit = volume(later.iter().map(|it| it.taps.inputs().max(it.taps.outputs())));
    let axes = y.memory_order().filter(|&axis| later.iter().all(|it| it.axis != axis));
    let (mut shape, mut block) = ([1; MAX_RANK], [1; MAX_RANK]);
    axes.clone().for_each(|axis| shape[axis] = y.shape()[axis]);
    // A long fastest axis must leave room for lines, which fill the vectors.
    if y.memory_order().rfind(|&axis| y.shape()[axis] > 1) == Some(first.axis) {
        let lines = (volume(shape) / shape[first.axis]).min(LINES);
        shape[first.axis] = even_part(shape[first.axis], BLOCK / lines, 1);
    }
    fill_block_in_order(&shape, axes, (BLOCK / unit).max(LINES), &mut block);
    let room = volume([volume(block), unit]);
    later.iter().for_each(|it| block[it.axis] = it.taps.outputs());
    (block, room)
}

/// Takes `x` through the stages, by way of the two buffers in turn. `y` is `block`.
fn apply_all<A: Real>(
    cpu: &CpuInfo,
    (stages, block): (&[Stage], &Block),
    x: Raw,
    [mut from, mut to]: [&mut [A]; 2],
    y: RawMut,
) {
    let (rank, mut shape, mut order) = (x.shape().len(), [0; MAX_RANK], [0; MAX_RANK]);
    shape[..rank].copy_from_slice(x.shape());
    order.iter_mut().zip(y.layout().memory_order()).for_each(|(slot, axis)| *slot = axis);
    let mut staged = None;
    for (index, &Stage { axis, ref taps }) in stages.iter().enumerate() {
        let (source, outputs) =
            (staged.map_or(x, |layout| Raw::of(from, layout)), (taps, block.range(axis)));
        if index + 1 == stages.len() && y.dtype() == A::DTYPE {
            return apply::<A>(cpu, axis, outputs, source, y);
        }
        shape[axis] = block.len[axis];
        let target = RawMut::dense_in_order(to, &shape[..rank], &order[..rank]);
        staged = Some(*target.layout());
        apply::<A>(cpu, axis, outputs, source, target);
        (from, to) = (to, from);
    }
    cpu.kernels.copy(Raw::of(from, staged.expect("there is a stage")), y);
}

/// Computes some outputs along `axis`. If other axes do not lie side by side, they are transposed.
fn apply<A: Real>(
    cpu: &CpuInfo,
    axis: usize,
    (taps, outputs): (&Taps, Range<usize>),
    source: Raw,
    target: RawMut,
) {
    let (table, source, mut target) =
        (cpu.table::<A>(), axis_first(source, axis), axis_first(target, axis));
    let (rank, layout) = (target.shape().len(), *target.layout());
    let has_runs = |view: &Layout| view.contiguous_len(Some(0)) >= FEW_LINES;
    let is_alike = (1..rank).any(|axis| {
        layout.shape()[axis] > 1 && [source.strides()[axis], layout.strides()[axis]] == [1; 2]
    });
    if layout.len() < FEW_LINES * outputs.len()
        || is_alike && has_runs(source.layout()) && has_runs(&layout)
    {
        return table.gather((taps, outputs), (source, 0), target);
    }
    let others = layout.memory_order().filter(|&axis| axis > 0);
    let (mut lines, order) =
        (block_of(layout.shape(), others.clone(), LINES), [0].into_iter().chain(others));
    // Each piece has about as many inputs as outputs at most.
    let step = (BLOCK / LINES / 2 / taps.inputs().div_ceil(taps.outputs()).max(1)).max(1);
    for piece in pieces(outputs.clone(), step) {
        let (window, start) = (taps.window(piece.clone()), piece.start - outputs.start);
        let (source, mut target) = (
            source.narrow(0, window.clone()),
            target.reborrow().narrow(0, start..start + piece.len()),
        );
        if window.len() > (BLOCK / LINES).min(4 * taps.of_all(piece.clone()).len()) {
            table.gather((taps, piece), (source, window.start), target);
            continue;
        }
        lines[0] = piece.len();
        for block in Grid::new(target.shape(), &lines).blocks() {
            let (target, mut inputs) = (block.of(target.reborrow()), block);
            inputs.len[0] = window.len();
            with_tile::<A>(&inputs.len[..rank], order.clone(), |mut staged| {
                cpu.kernels.fetch(inputs.of(source), staged.reborrow());
                with_tile::<A>(&block.len[..rank], order.clone(), |mut sums| {
                    table.gather(
                        (taps, piece.clone()),
                        (staged.as_raw(), window.start),
                        sums.reborrow(),
                    );
                    cpu.kernels.copy(sums.as_raw(), target);
                });
            });
        }
    }
}

fn axis_first<B>(view: Strided<B>, axis: usize) -> Strided<B> {
    let rank = view.shape().len();
    view.permute([axis].into_iter().chain((0..rank).filter(|&other| other != axis)))
}
