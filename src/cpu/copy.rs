//! Copies of whole tensors.

use super::grid::{Block, block_of};
use super::kernel::KernelTable;
use super::parallel::WorkQueue;
use super::strided::CYCLES_PER_ELEMENT;
use crate::tensor::{Raw, RawMut};

/// The elements that a thread takes at a time.
const TASK: usize = 1 << 17;

/// Copies on as many threads as pay.
pub(super) fn copy(kernels: &KernelTable, source: Raw, target: RawMut) {
    in_blocks(target, |block, target| kernels.copy(block.of(source), target));
}

/// Sets every element to zero, likewise.
pub(super) fn zero(kernels: &KernelTable, target: RawMut) {
    in_blocks(target, |_, target| kernels.zero(target));
}

fn in_blocks(target: RawMut, write: impl Fn(Block, RawMut) + Sync) {
    let (rank, layout) = (target.layout().rank(), *target.layout());
    let task = block_of(layout.shape(), layout.memory_order(), TASK);
    let queue = WorkQueue::new([(target, &task[..rank])]);
    queue.run(2.0 * CYCLES_PER_ELEMENT * layout.len() as f32, |worker| {
        worker.for_each(|(block, [target])| write(block, target));
    });
}
