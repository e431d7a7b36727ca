//! The rayon pool that helpers come from: the caller's, or else the global one, or under a limit
//! set for this crate a pool of its own.

use std::cell::Cell;
use std::error::Error;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::thread;

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::affinity::{Affinity, is_confined_to_one_core};
use super::float_mode::FloatMode;
use super::lent;
use crate::cpu::info::CpuInfo;
use crate::sync::{lock, with_local};
use crate::tensor::check_room;

pub(super) const MOST_THREADS: usize = 1024;
/// The address space that a thread takes: Rust's default stack, and some to spare.
const THREAD_ROOM: usize = 3 << 20;

/// Zero stands for none.
static LIMIT: AtomicUsize = AtomicUsize::new(0);
/// The threads that a call may use under no limit, or zero until that is settled.
static DEFAULT: AtomicUsize = AtomicUsize::new(0);
/// This crate's own pool. Callers work too, so it is one thread short of the limit. It is kept with
/// its size, even if it could not be built, so that no call tries that again.
static POOL: Mutex<(usize, Option<ThreadPool>)> = Mutex::new((0, None));
/// The process that first used threads, or zero.
static PROCESS: AtomicU32 = AtomicU32::new(0);

thread_local! {
    /// The limit of the innermost [`with_thread_limit`].
    static SCOPED_LIMIT: Cell<usize> = const { Cell::new(MOST_THREADS) };
}

pub(in crate::cpu) fn with_thread_limit<R>(count: usize, work: impl FnOnce() -> R) -> R {
    with_local(&SCOPED_LIMIT, if count == 0 { MOST_THREADS } else { count }, work)
}

pub(in crate::cpu) fn set_thread_limit(count: usize) {
    LIMIT.store(count.min(MOST_THREADS), Relaxed);
}

/// The most threads that a call from this thread may use.
pub(in crate::cpu) fn available_threads() -> usize {
    // WebAssembly's standard library has neither the clock nor the process ID that a region needs.
    if cfg!(target_family = "wasm") || CpuInfo::current_is_serial() || SCOPED_LIMIT.get() == 1 {
        return 1;
    }
    let callers = lent::with_pool(|pool| pool.num_threads().clamp(1, MOST_THREADS))
        .or_else(|| is_in_pool().then(rayon::current_num_threads));
    let count = match (LIMIT.load(Relaxed), callers) {
        (0, None) => default_threads().unwrap_or(1),
        (0, Some(count)) | (count, None) => count,
        (limit, Some(count)) => limit.min(count),
    };
    count.min(SCOPED_LIMIT.get())
}

pub(super) fn is_in_pool() -> bool {
    rayon::current_thread_index().is_some()
}

/// Runs `job` on another thread. Returns `false` if there is none.
pub(super) fn spawn(job: impl FnOnce() + Send + 'static) -> bool {
    if is_forked() {
        return false;
    }
    let limit = LIMIT.load(Relaxed);
    if is_in_pool() || (limit == 0 && DEFAULT.load(Relaxed) > 1) {
        rayon::spawn(job);
        return true;
    }
    let (helpers, mut pool) = (limit.saturating_sub(1), lock(&POOL));
    if helpers > 0 && pool.0 != helpers {
        let Some(affinity) = may_start(helpers) else { return false };
        let builder = builder(helpers, affinity).thread_name(|i| format!("monokern-{i}"));
        *pool = (helpers, builder.build().ok());
    }
    pool.1.as_ref().map(|pool| pool.spawn(job)).is_some()
}

/// The size of the global pool, or `None` if it cannot start yet. Rayon tells the size only once the
/// pool runs, and would start it with the caller's cores and mode.
fn default_threads() -> Option<usize> {
    let settled = || Some(DEFAULT.load(Relaxed)).filter(|&count| count > 0);
    if settled().is_none() && !is_forked() {
        let _one_at_a_time = lock(&POOL);
        DEFAULT.store(settled().or_else(start_global_pool)?, Relaxed);
    }
    settled()
}

fn start_global_pool() -> Option<usize> {
    let asked = std::env::var("RAYON_NUM_THREADS").ok().and_then(|count| count.parse().ok());
    let count = asked.filter(|&count| count > 0).or_else(count_processors)?.min(MOST_THREADS);
    if count == 1 {
        return Some(1);
    }
    match builder(count, may_start(count)?).build_global() {
        // The system refused a thread, and rayon never tries again.
        Err(error) if error.source().is_some() => Some(1),
        // Any other error means that the program has started the pool itself.
        _ => Some(rayon::current_num_threads().min(MOST_THREADS)),
    }
}

/// The standard library counts the cores of the thread that asks, so one with all of them does.
fn count_processors() -> Option<usize> {
    let affinity = may_start(1)?;
    let count = move || {
        affinity.adopt();
        thread::available_parallelism().map_or(1, usize::from)
    };
    thread::Builder::new().spawn(count).ok()?.join().ok()
}

/// The cores for `count` new threads, unless it is too early to start them.
fn may_start(count: usize) -> Option<Affinity> {
    // Helpers would gain nothing on one core, and would stay there if the process got more later.
    // A thread that gets its stack, but then no memory to set itself up in, aborts the process.
    let is_possible = !is_confined_to_one_core() && check_room(count * THREAD_ROOM).is_ok();
    is_possible.then(Affinity::of_process)
}

/// Threads that keep nothing of the one that happens to start them.
fn builder(count: usize, affinity: Affinity) -> ThreadPoolBuilder {
    ThreadPoolBuilder::new().num_threads(count).start_handler(move |_| {
        affinity.adopt();
        FloatMode::DEFAULT.install();
    })
}

/// A forked child has its parent's pools and locks, but not their threads.
fn is_forked() -> bool {
    let process = std::process::id();
    PROCESS.compare_exchange(0, process, Relaxed, Relaxed).is_err_and(|first| first != process)
}
