//! A parallel region that starts in under a microsecond.
//!
//! Waking a sleeping thread takes longer than a small layer, and a rayon scope would wait for that
//! even after its work was done. So the caller offers seats, starts work at once, withdraws the
//! seats that nobody took, and waits only for helpers that are working. A helper then watches
//! for the caller's next region for a short while before it returns to its pool.

use std::any::Any;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use super::float_mode::FloatMode;
use super::{lent, pool};
use crate::cpu::arena;
use crate::sync::lock;

/// The longest that any thread spins.
const SPIN: Duration = Duration::from_micros(200);

pub(super) type Work<'a> = &'a (dyn Fn(usize) + Sync);

/// Every panic of a region. Dropping one can panic again, so none is dropped before it ends.
#[derive(Default)]
pub(super) struct Panics(Mutex<Vec<Box<dyn Any + Send>>>);

impl Panics {
    /// Holds a panic back until no thread is using the caller's stack.
    pub fn attempt(&self, work: impl FnOnce()) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(work)) {
            lock(&self.0).push(panic);
        }
    }

    /// Goes on with the first panic, if there was one.
    pub fn resume(&self) {
        let mut panics = mem::take(&mut *lock(&self.0)).into_iter();
        if let Some(first) = panics.next() {
            // A payload that panicked in its drop while the first one unwinds would abort.
            panics.for_each(|other| _ = catch_unwind(AssertUnwindSafe(|| drop(other))));
            resume_unwind(first);
        }
    }
}

/// What one calling thread shares with its helpers.
#[derive(Default)]
struct Team {
    /// Points to a [`Work`], which lives while a seat is on offer or taken.
    work: AtomicPtr<()>,
    /// The caller's [`FloatMode`], which its helpers work in.
    mode: AtomicUsize,
    seats: AtomicUsize,
    finished: AtomicUsize,
    /// Helpers that are queued, working or watching.
    recruited: AtomicUsize,
    panics: Panics,
    /// The caller sleeps on this, with the lock of `panics`. Its park token belongs to the program.
    progress: Condvar,
    is_asleep: AtomicBool,
}

thread_local! {
    static TEAM: Arc<Team> = Arc::default();
}

/// Calls `work(0)`, and `work(seat)` at most once for each other seat below `threads`.
pub(super) fn run(threads: usize, work: Work) {
    if lent::with_pool(|pool| lent::run(pool, threads, work)).is_some() {
        return;
    }
    // A thread that is exiting has no team, and one that is in a region has a busy one.
    match TEAM.try_with(Arc::clone) {
        Ok(team) if team.work.load(SeqCst).is_null() => team.lead(threads - 1, work),
        _ => work(0),
    }
}

impl Team {
    fn lead(self: &Arc<Self>, helpers: usize, work: Work) {
        self.work.store((&raw const work).cast_mut().cast(), SeqCst);
        self.mode.store(FloatMode::current().0, SeqCst);
        self.finished.store(0, SeqCst);
        self.seats.store(helpers, SeqCst);
        self.panics.attempt(|| {
            self.recruit(helpers);
            work(0);
        });
        let seated = helpers - self.seats.swap(0, SeqCst);
        self.wait_until(|| self.finished.load(SeqCst) == seated);
        self.work.store(std::ptr::null_mut(), SeqCst);
        self.panics.resume();
    }

    fn wait_until(&self, done: impl Fn() -> bool) {
        if !spin_until(SPIN, &done) {
            self.is_asleep.store(true, SeqCst);
            drop(self.progress.wait_while(lock(&self.panics.0), |_| !done()));
            self.is_asleep.store(false, SeqCst);
        }
    }

    fn recruit(self: &Arc<Self>, helpers: usize) {
        // The caller's own pool has other jobs, which watching would hold up.
        let patience = if pool::is_in_pool() { Duration::ZERO } else { SPIN };
        for _ in self.recruited.load(SeqCst)..helpers {
            let team = Arc::clone(self);
            self.recruited.fetch_add(1, SeqCst);
            let help = move || {
                // A helper with no room for its arena takes no seat.
                if arena::open(|| team.help(patience)).is_err() {
                    team.recruited.fetch_sub(1, SeqCst);
                }
            };
            if !pool::spawn(help) {
                self.recruited.fetch_sub(1, SeqCst);
                return;
            }
        }
    }

    fn help(&self, patience: Duration) {
        let has_seat = || self.seats.load(SeqCst) > 0;
        loop {
            if !spin_until(patience, has_seat) {
                // The caller may have counted on this helper just as it gave up.
                self.recruited.fetch_sub(1, SeqCst);
                if !has_seat() {
                    return;
                }
                self.recruited.fetch_add(1, SeqCst);
            }
            if let Ok(seat) = self.seats.fetch_update(SeqCst, SeqCst, |seats| seats.checked_sub(1))
            {
                self.work_in(seat);
            }
        }
    }

    fn work_in(&self, seat: usize) {
        let own_mode = FloatMode(self.mode.load(SeqCst)).install();
        // SAFETY: the caller stored the work before offering the seat, and does not return until
        // the seat's holder has finished.
        self.panics.attempt(|| unsafe { (*self.work.load(SeqCst).cast::<Work>())(seat) });
        own_mode.install();
        self.finished.fetch_add(1, SeqCst);
        if self.is_asleep.load(SeqCst) {
            // Taking the lock waits for a caller that is between its check and its sleep.
            drop(lock(&self.panics.0));
            self.progress.notify_one();
        }
    }
}

/// Whether `done` became true within `limit`.
fn spin_until(limit: Duration, done: impl Fn() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..128 {
            if done() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() >= limit {
            return false;
        }
        // With more threads than cores, the one that is awaited may need this core.
        thread::yield_now();
    }
}
