//! The rayon pool that helpers come from.

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use crate::sync::lock;
use crate::tensor::check_room;

use rayon::{ThreadPool, ThreadPoolBuilder};

const MOST_THREADS: usize = 1024;
/// The address space that a thread takes: Rust's default stack, and some to spare.
const THREAD_ROOM: usize = 3 << 20;

/// Zero stands for the default.
static LIMIT: AtomicUsize = AtomicUsize::new(0);
/// Serves callers that are in no pool. They work too, so it is one thread short of the limit.
/// It is kept with its size, even if it could not be built, so that no call tries that again.
static POOL: Mutex<(usize, Option<ThreadPool>)> = Mutex::new((0, None));
/// The process that first used threads, or zero.
static PROCESS: AtomicU32 = AtomicU32::new(0);

pub(in crate::cpu) fn set_thread_limit(count: usize) {
    LIMIT.store(count.min(MOST_THREADS), Relaxed);
}

/// The most threads that a call from this thread may use.
pub(in crate::cpu) fn available_threads() -> usize {
    match (LIMIT.load(Relaxed), is_in_pool()) {
        // Its standard library has neither the clock nor the process ID that a region needs.
        _ if cfg!(target_family = "wasm") => 1,
        (0, false) => default_threads(),
        (0, true) => rayon::current_num_threads(),
        (limit, false) => limit,
        (limit, true) => limit.min(rayon::current_num_threads()),
    }
}

/// Rayon's own default, found without starting its global pool.
fn default_threads() -> usize {
    static DEFAULT: OnceLock<usize> = OnceLock::new();
    *DEFAULT.get_or_init(|| {
        let asked = std::env::var("RAYON_NUM_THREADS").ok().and_then(|count| count.parse().ok());
        let found = || std::thread::available_parallelism().map_or(1, usize::from);
        asked.filter(|&count| count > 0).unwrap_or_else(found).min(MOST_THREADS)
    })
}

pub(super) fn is_in_pool() -> bool {
    rayon::current_thread_index().is_some()
}

/// Runs `job` on another thread. Returns `false` if there will never be one.
pub(super) fn spawn(job: impl FnOnce() + Send + 'static) -> bool {
    // A forked child has its parent's pools and locks, but not their threads.
    let process = std::process::id();
    if PROCESS.compare_exchange(0, process, Relaxed, Relaxed).is_err_and(|first| first != process) {
        return false;
    }
    if is_in_pool() {
        rayon::spawn(job);
        return true;
    }
    let helpers = available_threads().saturating_sub(1).max(1);
    let mut pool = lock(&POOL);
    if pool.0 != helpers {
        // A thread that gets its stack, but then no memory to set itself up in, aborts the process.
        if check_room(helpers * THREAD_ROOM).is_err() {
            return false;
        }
        let builder = ThreadPoolBuilder::new().thread_name(|i| format!("monokern-{i}"));
        *pool = (helpers, builder.num_threads(helpers).build().ok());
    }
    pool.1.as_ref().map(|pool| pool.spawn(job)).is_some()
}
