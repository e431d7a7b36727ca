//! Threads: how many a call uses, and how its output is dealt among them.
#![expect(unsafe_code, reason = "lends borrowed work and disjoint views to other threads")]

mod pool;
mod region;

use std::sync::atomic::{AtomicUsize, Ordering};

pub(super) use pool::{available_threads, set_thread_limit};

use super::grid::{Block, Grid};
use crate::tensor::RawMut;

/// The cycles of work that pay for one more thread: about 10 µs.
const CYCLES_PER_THREAD: f32 = 30_000.0;

/// How many threads it pays to use on `cycles` of work.
pub(super) fn worthwhile_threads(cycles: f32) -> usize {
    ((cycles / CYCLES_PER_THREAD) as usize).max(1)
}

/// How many threads will share `cycles` of work.
pub(super) fn threads_for(cycles: f32) -> usize {
    match worthwhile_threads(cycles) {
        1 => 1,
        worthwhile => worthwhile.min(available_threads()),
    }
}

/// Calls `work` on this thread, and on up to `threads - 1` others if they arrive in time. So it
/// must take its tasks from a [`Dealer`] until there are none.
pub(super) fn run(threads: usize, work: impl Fn() + Sync) {
    run_with::<u8>(threads, &mut [], 0, |_| work());
}

/// As [`run`], giving each thread `each` elements of `scratch`, which limits their number.
pub(super) fn run_with<A: Send>(
    threads: usize,
    scratch: &mut [A],
    each: usize,
    work: impl Fn(&mut [A]) + Sync,
) {
    let threads = threads.min(scratch.len().checked_div(each).unwrap_or(usize::MAX));
    if threads <= 1 {
        return work(&mut scratch[..each]);
    }
    let first = std::sync::atomic::AtomicPtr::new(scratch.as_mut_ptr());
    region::run(threads, &|seat| {
        // SAFETY: each seat is below `threads` and is taken once, so the parts are disjoint.
        work(unsafe {
            std::slice::from_raw_parts_mut(first.load(Ordering::Relaxed).add(seat * each), each)
        });
    });
}

/// Hands each block of a view to one thread, in order. Several views are dealt in step.
pub(super) struct Dealer<'a, const N: usize = 1> {
    views: [(RawMut<'a>, Grid); N],
    next: AtomicUsize,
}

impl<'a, const N: usize> Dealer<'a, N> {
    /// Each view comes with the shape of its blocks, and all have as many.
    pub fn new(views: [(RawMut<'a>, &[usize]); N]) -> Self {
        let views = views.map(|(view, block)| {
            let grid = Grid::new(view.shape(), block);
            (view, grid)
        });
        assert!(views.iter().all(|(_, grid)| grid.count() == views[0].1.count()));
        Self { views, next: AtomicUsize::new(0) }
    }

    pub fn count(&self) -> usize {
        self.views[0].1.count()
    }

    /// The next block that no thread has had: where it lies in the first view, and its parts.
    pub fn deal(&self) -> Option<(Block, [RawMut<'a>; N])> {
        let index = self.next.fetch_add(1, Ordering::Relaxed);
        (index < self.count()).then(|| {
            let blocks = self.views.each_ref().map(|(_, grid)| grid.block(index));
            let parts = std::array::from_fn(|i| {
                let view = &self.views[i].0;
                // SAFETY: a view's elements are distinct, its blocks disjoint, and each index is
                // drawn once. The dealer itself never touches an element.
                blocks[i].of(unsafe { RawMut::new(view.first(), view.dtype(), *view.layout()) })
            });
            (blocks[0], parts)
        })
    }
}
