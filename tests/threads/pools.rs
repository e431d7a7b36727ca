//! Calls from a pool, from many threads, from a pinned one and from a forked child neither hang nor
//! multiply threads. The tests count the threads of a process, so each has its own.
#![expect(unsafe_code, reason = "forks, and pins threads")]

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, mem, thread};

use monokern::Cpu;
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

use crate::child::in_child;
use crate::computes;

unsafe extern "C" {
    safe fn alarm(seconds: u32) -> u32;
    safe fn _exit(status: i32) -> !;
    safe fn waitpid(process: i32, status: &mut i32, options: i32) -> i32;
}

fn cores() -> usize {
    thread::available_parallelism().unwrap().get()
}

fn threads() -> usize {
    fs::read_dir("/proc/self/task").unwrap().count()
}

#[track_caller]
fn assert_a_child_computes_alone() {
    // SAFETY: the child only computes and allocates, which the C library keeps working after a fork.
    let child = unsafe { libc::fork() };
    if child == 0 {
        alarm(60);
        _exit(i32::from(!(computes() && threads() == 1)));
    }
    let mut status = -1;
    assert_eq!((waitpid(child, &mut status, 0), status), (child, 0));
}

#[test]
fn threads_are_neither_awaited_in_vain_nor_multiplied() {
    in_child(&[], call_from_everywhere);
}

fn call_from_everywhere() {
    // Turns a hang into a failure.
    alarm(600);
    let at_first = threads();
    Cpu::set_num_threads(1);
    assert!(computes());
    assert_eq!(threads(), at_first, "a limit of one starts no thread");

    Cpu::set_num_threads(3);
    let pool = ThreadPoolBuilder::new().num_threads(4).build().unwrap();
    assert!(pool.install(|| (0..32).into_par_iter().all(|_| computes())));
    assert_eq!(pool.install(Cpu::num_threads), 3);
    assert_eq!(threads(), at_first + 4, "a caller's pool is the only one");

    let (callers, stop) = (8, AtomicBool::new(false));
    thread::scope(|scope| {
        let work = || {
            while !stop.load(Relaxed) {
                assert!(computes());
            }
        };
        (0..callers).for_each(|_| drop(scope.spawn(work)));
        let outcome = std::panic::catch_unwind(|| {
            assert!((0..4).all(|_| computes()));
            let helpers = if cores() > 1 { 2 } else { 0 };
            assert_eq!(threads(), at_first + 4 + callers + helpers, "all callers share them");
            // The others may hold any lock of ours just then.
            (0..8).for_each(|_| assert_a_child_computes_alone());
        });
        stop.store(true, Relaxed);
        outcome.unwrap();
    });
    pool.install(assert_a_child_computes_alone);
}

#[test]
fn the_global_pool_sets_the_default() {
    in_child(&[], || {
        ThreadPoolBuilder::new().num_threads(1).build_global().unwrap();
        assert!(computes());
        assert_eq!((Cpu::num_threads(), helpers().len()), (1, 0));
    });
}

/// The cores that a thread may run on, as the system lists them.
fn allowed_cores(task: &str) -> String {
    let status = fs::read_to_string(format!("{task}/status")).unwrap();
    status.lines().find(|line| line.starts_with("Cpus_allowed:")).unwrap().to_owned()
}

/// The threads of the library's own pool.
fn helpers() -> Vec<String> {
    let tasks = fs::read_dir("/proc/self/task").unwrap();
    let is_helper = |task: &String| {
        fs::read_to_string(format!("{task}/comm")).is_ok_and(|name| name.starts_with("monokern"))
    };
    tasks.map(|task| task.unwrap().path().display().to_string()).filter(is_helper).collect()
}

/// Calls `work` with this thread pinned to one core, and the main thread too if `with_main`.
fn pinned(with_main: bool, work: impl FnOnce()) {
    let pin = |set: &libc::cpu_set_t| {
        for thread in [0].into_iter().chain(with_main.then_some(std::process::id() as i32)) {
            // SAFETY: the set has the size that is given.
            assert_eq!(unsafe { libc::sched_setaffinity(thread, size_of_val(set), set) }, 0);
        }
    };
    // SAFETY: a set is plain bits, and has the size that is given.
    let [all, one] = unsafe {
        let [mut all, mut one] = mem::zeroed();
        libc::sched_getaffinity(0, size_of::<libc::cpu_set_t>(), &mut all);
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut one);
        [all, one]
    };
    pin(&one);
    work();
    pin(&all);
}

fn assert_the_global_pool_has_every_core(with_main: bool) {
    pinned(with_main, || assert!(computes()));
    assert!(computes());
    assert_eq!(Cpu::num_threads(), cores());
    let each = rayon::broadcast(|_| allowed_cores("/proc/thread-self"));
    assert_eq!(each, vec![allowed_cores("/proc/self"); cores()]);
}

#[test]
fn a_pinned_first_caller_confines_nobody() {
    in_child(&[], || assert_the_global_pool_has_every_core(false));
}

#[test]
fn a_process_that_was_pinned_for_its_first_call_gets_its_cores_back() {
    in_child(&[], || assert_the_global_pool_has_every_core(true));
}

#[test]
fn a_pinned_first_caller_confines_no_helper_under_a_limit() {
    in_child(&[], || {
        alarm(600);
        Cpu::set_num_threads(3);
        pinned(false, || assert!(computes()));
        // A helper takes its name and its cores when it first runs.
        let expected = vec![allowed_cores("/proc/self"); if cores() > 1 { 2 } else { 0 }];
        while !helpers().iter().map(|task| allowed_cores(task)).eq(expected.clone()) {
            thread::yield_now();
        }
    });
}
