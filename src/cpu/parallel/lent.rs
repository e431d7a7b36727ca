//! Regions on threads that the calling program lends.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{mem, thread};

use super::float_mode::FloatMode;
use super::pool::MOST_THREADS;
use super::region::{Panics, Work};
use crate::cpu::arena;
use crate::sync::with_local;

/// Threads that a program lends to the kernels, through [`Cpu::with_thread_pool`](crate::Cpu::with_thread_pool).
///
/// A framework's threads often spin between its operators, and would take the cores from those of
/// this crate. Lending them leaves one set.
pub trait ThreadPool {
    /// The most threads that a call may use, counting the caller's.
    fn num_threads(&self) -> usize;

    /// Calls `job` once with each number below `count`, at the same time if it can, and returns when
    /// those calls have. The calling thread may make any of them.
    ///
    /// `job` never unwinds. Its calls take their work from one queue, so none waits for another, and
    /// a pool that is busy may leave some out.
    fn run(&self, count: usize, job: &(dyn Fn(usize) + Sync));
}

/// The pool of a thread that is in a region already.
struct Alone;

impl ThreadPool for Alone {
    fn num_threads(&self) -> usize {
        1
    }

    fn run(&self, _: usize, _: &(dyn Fn(usize) + Sync)) {}
}

thread_local! {
    /// The pool of the innermost [`scope`], which outlives only that.
    static LENT: Cell<Option<&'static dyn ThreadPool>> = const { Cell::new(None) };
}

pub(in crate::cpu) fn scope<R>(pool: &dyn ThreadPool, work: impl FnOnce() -> R) -> R {
    // SAFETY: the reference is withdrawn before this returns, and `with_pool` lends it for no longer.
    let pool = unsafe { mem::transmute::<&dyn ThreadPool, &'static dyn ThreadPool>(pool) };
    with_local(&LENT, Some(pool), work)
}

/// Calls `work` with the pool that is lent to this thread, if there is one.
pub(super) fn with_pool<R>(work: impl FnOnce(&dyn ThreadPool) -> R) -> Option<R> {
    LENT.get().map(work)
}

/// Calls `work(0)` once, and `work(seat)` at most once for each other seat below `threads`. That
/// holds whatever the pool does, as its trait is safe to implement.
pub(super) fn run(pool: &dyn ThreadPool, threads: usize, work: Work) {
    let (caller, mode, panics) = (thread::current().id(), FloatMode::current(), Panics::default());
    let taken = [const { AtomicU64::new(0) }; MOST_THREADS / 64];
    let work_in = |seat: usize| {
        let bit = 1 << (seat % 64);
        if seat < threads && taken[seat / 64].fetch_or(bit, Relaxed) & bit == 0 {
            let own_mode = mode.install();
            panics.attempt(|| scope(&Alone, || work(seat)));
            own_mode.install();
        }
    };
    pool.run(threads, &|seat| match thread::current().id() == caller {
        true => work_in(seat),
        // A helper with no room for its arena takes no seat.
        false => _ = arena::open(|| work_in(seat)),
    });
    work_in(0);
    panics.resume();
}
