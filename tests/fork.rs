//! A forked child has its parent's thread pool but none of its threads, and must not wait for them.
#![cfg(unix)]
#![expect(unsafe_code, reason = "forks")]

use monokern::{Cpu, Linear, Tensor};

unsafe extern "C" {
    safe fn alarm(seconds: u32) -> u32;
    safe fn _exit(status: i32) -> !;
    fn fork() -> i32;
    safe fn waitpid(process: i32, status: &mut i32, options: i32) -> i32;
}

#[test]
fn a_forked_child_computes_alone() {
    Cpu::set_num_threads(3);
    let ones = Tensor::full(&[256, 256], 1.0f32).unwrap();
    let is_right = || {
        Linear::new().forward(&ones, &ones, None).and_then(|y| y.to_vec())
            == Ok(vec![256.0; 256 * 256])
    };
    assert!(is_right());
    // SAFETY: the child only computes and allocates, which the C library keeps working after a fork.
    let child = unsafe { fork() };
    if child == 0 {
        // Turns a hang into a failure.
        alarm(60);
        _exit(i32::from(!is_right()));
    }
    let mut status = -1;
    assert_eq!((waitpid(child, &mut status, 0), status), (child, 0));
}
