//! A parallel region that starts in under a microsecond.
//!
//! Waking a sleeping thread takes longer than a small layer, and a rayon scope would wait for that
//! even after its work was done. So the caller offers seats, starts work at once, withdraws the
//! seats that nobody took, and waits only for helpers that are working. A helper then watches
//! for the caller's next region for a short while before it returns to its pool.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::pool;
use crate::sync::lock;

/// The longest that any thread spins.
const SPIN: Duration = Duration::from_micros(200);

type Work<'a> = &'a (dyn Fn(usize) + Sync);

/// What one calling thread shares with its helpers.
struct Team {
    caller: Thread,
    /// Points to a [`Work`], which lives while a seat is on offer or taken.
    work: AtomicPtr<()>,
    seats: AtomicUsize,
    finished: AtomicUsize,
    /// Helpers that are queued, working or watching.
    recruited: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

thread_local! {
    static TEAM: Arc<Team> = Arc::new(Team {
        caller: thread::current(),
        work: AtomicPtr::default(),
        seats: AtomicUsize::new(0),
        finished: AtomicUsize::new(0),
        recruited: AtomicUsize::new(0),
        panic: Mutex::new(None),
    });
}

/// Calls `work(0)` here, and `work(seat)` at most once for each other seat below `threads`.
pub(super) fn run(threads: usize, work: Work) {
    // A thread that is exiting has no team, and one that is in a region has a busy one.
    match TEAM.try_with(Arc::clone) {
        Ok(team) if team.work.load(SeqCst).is_null() => team.lead(threads - 1, work),
        _ => work(0),
    }
}

impl Team {
    fn lead(self: &Arc<Self>, helpers: usize, work: Work) {
        self.work.store((&raw const work).cast_mut().cast(), SeqCst);
        self.finished.store(0, SeqCst);
        self.seats.store(helpers, SeqCst);
        self.attempt(|| {
            self.recruit(helpers);
            work(0);
        });
        let seated = helpers - self.seats.swap(0, SeqCst);
        let all_finished = || self.finished.load(SeqCst) == seated;
        if !spin_until(SPIN, all_finished) {
            while !all_finished() {
                thread::park();
            }
        }
        self.work.store(std::ptr::null_mut(), SeqCst);
        let panic = lock(&self.panic).take();
        if let Some(panic) = panic {
            resume_unwind(panic);
        }
    }

    fn recruit(self: &Arc<Self>, helpers: usize) {
        // The caller's own pool has other jobs, which watching would hold up.
        let patience = if pool::is_in_pool() { Duration::ZERO } else { SPIN };
        for _ in self.recruited.load(SeqCst)..helpers {
            let team = Arc::clone(self);
            self.recruited.fetch_add(1, SeqCst);
            if !pool::spawn(move || team.help(patience)) {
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
                // SAFETY: the caller stored the work before offering the seat, and does not return
                // until the seat's holder has finished.
                self.attempt(|| unsafe { (*self.work.load(SeqCst).cast::<Work>())(seat) });
                self.finished.fetch_add(1, SeqCst);
                self.caller.unpark();
            }
        }
    }

    /// Holds a panic back until no thread is using the caller's stack.
    fn attempt(&self, work: impl FnOnce()) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(work)) {
            *lock(&self.panic) = Some(panic);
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
