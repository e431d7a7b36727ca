//! Threads: how many a call uses, and how its output is divided among them.
#![expect(
    unsafe_code,
    reason = "lends borrowed work and disjoint views to other threads, and sets those up"
)]

mod affinity;
mod float_mode;
mod lent;
mod pool;
mod region;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed};

pub use lent::ThreadPool;
pub(super) use lent::scope as lend;
pub(super) use pool::{available_threads, set_thread_limit, with_thread_limit};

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

/// The most stretches that a view's blocks are divided into.
const STRETCHES: usize = 16;

/// Counts the blocks taken from one stretch, on a cache line of its own.
#[derive(Default)]
#[repr(align(64))]
struct Taken(AtomicUsize);

/// Hands each block of a view to one thread. Several views are divided in step.
///
/// A thread starts on a stretch of its own, so that it streams through memory and meets the same
/// data in the next call. Then it helps with the others.
pub(super) struct WorkQueue<'a, const N: usize = 1> {
    views: [(RawMut<'a>, Grid); N],
    count: usize,
    taken: [Taken; STRETCHES],
}

/// One thread's share of the blocks: where each lies in the first view, and its part of each view.
pub(super) struct Worker<'d, 'a, const N: usize = 1> {
    queue: &'d WorkQueue<'a, N>,
    stretches: usize,
    /// The stretches yet to be emptied, before wrapping.
    left: Range<usize>,
    index: usize,
}

impl<'a, const N: usize> WorkQueue<'a, N> {
    /// Each view comes with the shape of its blocks, and all have as many.
    pub fn new(views: [(RawMut<'a>, &[usize]); N]) -> Self {
        let views = views.map(|(view, block)| {
            let grid = Grid::new(view.shape(), block);
            (view, grid)
        });
        let count = views[0].1.count();
        assert!(views.iter().all(|(_, grid)| grid.count() == count));
        Self { views, count, taken: Default::default() }
    }

    /// Calls `work` on this thread, and on as many others as `cycles` of work pay for, if they
    /// arrive in time.
    pub fn run(self, cycles: f32, work: impl Fn(Worker<'_, 'a, N>) + Sync) {
        self.run_with::<u8>(cycles, &mut [], 0, |worker, _| work(worker));
    }

    /// As [`run`](Self::run), giving each thread `each` elements of `scratch`, which limits their
    /// number.
    pub fn run_with<A: Send>(
        self,
        cycles: f32,
        scratch: &mut [A],
        each: usize,
        work: impl Fn(Worker<'_, 'a, N>, &mut [A]) + Sync,
    ) {
        let served = scratch.len().checked_div(each).unwrap_or(usize::MAX);
        let threads = threads_for(cycles).min(served).min(self.count);
        let stretches = threads.clamp(1, STRETCHES);
        let worker = |seat: usize| Worker {
            queue: &self,
            stretches,
            left: seat..seat + stretches,
            index: 0,
        };
        if threads <= 1 {
            return work(worker(0), &mut scratch[..each]);
        }
        let first = AtomicPtr::new(scratch.as_mut_ptr());
        region::run(threads, &|seat| {
            // SAFETY: each seat is below `threads` and is taken once, so the parts are disjoint.
            let part = unsafe {
                std::slice::from_raw_parts_mut(first.load(Relaxed).add(seat * each), each)
            };
            work(worker(seat), part);
        });
    }
}

impl WorkQueue<'_, 0> {
    /// A queue of the numbers below `count`, with no views.
    pub fn of_tasks(count: usize) -> Self {
        Self { views: [], count, taken: Default::default() }
    }
}

impl<const N: usize> Worker<'_, '_, N> {
    /// The numbers of this thread's blocks.
    pub fn tasks(mut self) -> impl Iterator<Item = usize> {
        std::iter::from_fn(move || self.draw())
    }

    fn draw(&mut self) -> Option<usize> {
        let WorkQueue { count, taken, .. } = self.queue;
        let start =
            |stretch: usize| (stretch as u64 * *count as u64 / self.stretches as u64) as usize;
        loop {
            let stretch = self.left.clone().next()? % self.stretches;
            self.index = start(stretch) + taken[stretch].0.fetch_add(1, Relaxed);
            if self.index < start(stretch + 1) {
                return Some(self.index);
            }
            self.left.next();
        }
    }

    /// The block that is likely to follow the last one drawn.
    pub fn upcoming(&self) -> Option<Block> {
        let grid = &self.queue.views[0].1;
        (self.index + 1 < grid.count()).then(|| grid.block(self.index + 1))
    }
}

impl<'a, const N: usize> Iterator for Worker<'_, 'a, N> {
    type Item = (Block, [RawMut<'a>; N]);

    fn next(&mut self) -> Option<Self::Item> {
        let (index, views) = (self.draw()?, &self.queue.views);
        let blocks = views.each_ref().map(|(_, grid)| grid.block(index));
        let parts = std::array::from_fn(|i| {
            let view = &views[i].0;
            // SAFETY: a view's elements are distinct, its blocks disjoint, and each index is drawn
            // once. The queue itself never touches an element.
            blocks[i].of(unsafe { view.alias() })
        });
        Some((blocks[0], parts))
    }
}
