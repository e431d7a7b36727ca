//! A pool that the program lends does the work, and no fault of its own spoils a result.

use std::cell::Cell;
use std::panic::catch_unwind;
use std::thread;

use monokern::{Cpu, MaxPool, Tensor, ThreadPool};

use crate::child::in_child;
use crate::computes;

/// Starts a thread for each number that `numbers` gives for a count.
struct Pool {
    threads: usize,
    numbers: fn(usize) -> Vec<usize>,
    largest_count: Cell<usize>,
}

impl Pool {
    fn new(threads: usize) -> Self {
        Self { threads, numbers: |count| (0..count).collect(), largest_count: Cell::new(0) }
    }
}

impl ThreadPool for Pool {
    fn num_threads(&self) -> usize {
        self.threads
    }

    fn run(&self, count: usize, job: &(dyn Fn(usize) + Sync)) {
        self.largest_count.set(self.largest_count.get().max(count));
        thread::scope(|scope| {
            (self.numbers)(count).into_iter().for_each(|i| _ = scope.spawn(move || job(i)));
        });
    }
}

#[test]
fn it_is_the_only_pool_and_keeps_to_the_limit() {
    in_child(&[], || {
        let pool = Pool::new(3);
        assert!(Cpu::with_thread_pool(&pool, computes));
        assert_eq!(pool.largest_count.get(), 3);
        assert!(rayon::ThreadPoolBuilder::new().num_threads(5).build_global().is_ok());
        assert_eq!(Cpu::num_threads(), 5);

        Cpu::set_num_threads(2);
        assert_eq!(Cpu::with_thread_pool(&pool, Cpu::num_threads), 2);
    });
}

#[test]
fn a_careless_pool_changes_no_result() {
    let x = Tensor::from_fn(&[4, 16, 64, 64], |i| (i * 7919 % 1009) as f32).unwrap();
    // Its gradient takes buffers from each thread's arena.
    let pooled = || MaxPool::new(3).stride(1).padding(1).backward(&x, &x).unwrap();
    let expected = pooled();
    let faults: [fn(usize) -> Vec<usize>; 3] =
        [|_| vec![], |_| vec![1; 3], |count| vec![count, usize::MAX, count - 1]];
    for numbers in faults {
        for threads in [0, 4, usize::MAX] {
            Cpu::with_thread_pool(&Pool { numbers, ..Pool::new(threads) }, || {
                assert!(computes() && *pooled() == *expected);
            });
        }
    }
}

#[test]
fn a_panic_reaches_the_caller() {
    let x = Tensor::full(&[1 << 20], 1.0f32).unwrap();
    let map = || Cpu::with_thread_pool(&Pool::new(2), || x.map::<f32>(|_| panic!("refused")));
    let panic = catch_unwind(std::panic::AssertUnwindSafe(map)).unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&"refused"));
}
