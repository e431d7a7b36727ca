//! The caller's park token belongs to the program: executors wake their futures with it.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use monokern::{Conv, Cpu, Tensor};

use crate::child::in_child;

#[test]
fn a_wake_up_survives_a_call() {
    in_child(&[], || {
        // With more threads than cores, the caller often has to sleep until a helper has finished.
        Cpu::set_num_threads(16);
        let (done, is_done) = mpsc::channel();
        thread::spawn(move || {
            let x = Tensor::from_fn(&[2, 64, 56, 56], |i| (i % 7) as f32).unwrap();
            let weight = Tensor::from_fn(&[64, 64, 3, 3], |i| (i % 5) as f32).unwrap();
            for _ in 0..30 {
                thread::current().unpark();
                Conv::new().forward(&x, &weight, None).unwrap();
                thread::park();
            }
            done.send(()).unwrap();
        });
        // The limit only turns a hang into a failure.
        is_done.recv_timeout(Duration::from_secs(600)).unwrap();
    });
}
