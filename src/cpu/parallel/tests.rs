//! Work queues and regions, under real threads.

use std::sync::Barrier;
use std::sync::atomic::AtomicBool;

use super::*;

/// Adds one to every element through a work queue, many times over.
fn count_up(rounds: usize) {
    let mut counts = vec![0.0f32; 7 * 50];
    for _ in 0..rounds {
        WorkQueue::new([(RawMut::dense(&mut counts, &[7, 50]), &[1, 6][..])]).run(
            f32::MAX,
            |worker| {
                for (_, [block]) in worker {
                    block
                        .into_dense_slice::<f32>()
                        .unwrap()
                        .iter_mut()
                        .for_each(|count| *count += 1.0);
                }
            },
        );
    }
    assert!(counts.iter().all(|&count| count == rounds as f32));
}

fn pool(threads: usize) -> rayon::ThreadPool {
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap()
}

#[test]
fn each_block_is_taken_once_whoever_calls() {
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| count_up(500)))));
    for threads in [1, 3, STRETCHES + 4] {
        pool(threads).install(|| count_up(200));
        pool(threads).broadcast(|_| count_up(20));
    }
}

#[test]
fn every_seat_can_be_taken_at_once() {
    let (all_seated, seats) = (Barrier::new(3), AtomicUsize::new(0));
    pool(3).install(|| {
        region::run(3, &|seat| {
            seats.fetch_or(1 << seat, Relaxed);
            all_seated.wait();
        });
    });
    assert_eq!(seats.into_inner(), 0b111);
}

#[test]
fn a_helpers_panic_reaches_the_caller_and_spoils_nothing() {
    pool(2).install(|| {
        let (both_seated, finished) = (Barrier::new(2), AtomicBool::new(false));
        let work = |seat| {
            both_seated.wait();
            assert!(seat == 0, "a planted fault");
            finished.store(true, Relaxed);
        };
        assert!(std::panic::catch_unwind(|| region::run(2, &work)).is_err());
        assert!(finished.load(Relaxed));
        count_up(10);
    });
}

#[test]
fn a_payload_that_panics_when_dropped_waits_for_every_helper() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("a planted fault");
        }
    }
    pool(3).install(|| {
        let (all_seated, finished) = (Barrier::new(3), AtomicBool::new(false));
        // One helper panics, then the caller, while the other helper is still at work.
        let work = |seat: usize| {
            all_seated.wait();
            std::thread::sleep(std::time::Duration::from_millis([50, 0, 150][seat]));
            if seat < 2 {
                std::panic::panic_any(Bomb);
            }
            finished.store(true, Relaxed);
        };
        let payload = std::panic::catch_unwind(|| region::run(3, &work)).unwrap_err();
        assert!(finished.load(Relaxed) && payload.is::<Bomb>());
        std::mem::forget(payload);
        count_up(10);
    });
}
