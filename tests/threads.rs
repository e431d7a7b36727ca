//! Calls from a pool, from many threads and from a forked child neither hang nor multiply threads.
//!
//! It counts the threads of the process and sets its limit, so it is one test.
#![cfg(target_os = "linux")]
#![expect(unsafe_code, reason = "forks")]

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use monokern::{Cpu, Linear, Tensor};
use rayon::prelude::*;

unsafe extern "C" {
    safe fn alarm(seconds: u32) -> u32;
    safe fn _exit(status: i32) -> !;
    fn fork() -> i32;
    safe fn waitpid(process: i32, status: &mut i32, options: i32) -> i32;
}

/// Whether a product that is worth many threads comes out right.
fn computes() -> bool {
    let ones = Tensor::full(&[256, 256], 1.0f32).unwrap();
    Linear::new().forward(&ones, &ones, None).is_ok_and(|y| y.iter().all(|y| y == 256.0))
}

fn threads() -> usize {
    std::fs::read_dir("/proc/self/task").unwrap().count()
}

#[track_caller]
fn assert_a_child_computes_alone() {
    // SAFETY: the child only computes and allocates, which the C library keeps working after a fork.
    let child = unsafe { fork() };
    if child == 0 {
        alarm(60);
        _exit(i32::from(!(computes() && threads() == 1)));
    }
    let mut status = -1;
    assert_eq!((waitpid(child, &mut status, 0), status), (child, 0));
}

#[test]
fn threads_are_neither_awaited_in_vain_nor_multiplied() {
    // Turns a hang into a failure.
    alarm(600);
    let at_first = threads();
    Cpu::set_num_threads(1);
    assert!(computes());
    assert_eq!(threads(), at_first, "a limit of one starts no thread");

    Cpu::set_num_threads(3);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(4).build().unwrap();
    assert!(pool.install(|| (0..32).into_par_iter().all(|_| computes())));
    assert_eq!(pool.install(Cpu::num_threads), 3);
    assert_eq!(threads(), at_first + 4, "a caller's pool is the only one");

    let (callers, stop) = (8, AtomicBool::new(false));
    std::thread::scope(|scope| {
        let work = || {
            while !stop.load(Relaxed) {
                assert!(computes());
            }
        };
        (0..callers).for_each(|_| drop(scope.spawn(work)));
        let outcome = std::panic::catch_unwind(|| {
            assert!((0..4).all(|_| computes()));
            assert_eq!(threads(), at_first + 4 + callers + 2, "all callers share two helpers");
            // The others may hold any lock of ours just then.
            (0..8).for_each(|_| assert_a_child_computes_alone());
        });
        stop.store(true, Relaxed);
        outcome.unwrap();
    });
    pool.install(assert_a_child_computes_alone);
}
