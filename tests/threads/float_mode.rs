//! Every part of a call runs in its caller's floating-point mode.
#![expect(unsafe_code, reason = "sets the mode")]

use std::arch::asm;
use std::thread;

use monokern::{Cpu, Linear, Tensor};

use crate::child::in_child;

/// Makes this thread count subnormal numbers as zero, as audio hosts do.
fn flush_to_zero() {
    // SAFETY: the thread goes on only to call the library and to compare bits.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("ldmxcsr [{}]", in(reg) &0x9fc0u32);
        #[cfg(target_arch = "aarch64")]
        asm!("msr fpcr, {}", in(reg) 1u64 << 24);
    }
}

/// Checks a layer with subnormal weights on a thread that flushes them, then on one that does not.
fn alternate_modes() {
    const TINY: u32 = 1 << 10;
    let x = Tensor::full(&[64, 512], 1.0f32).unwrap();
    let weight = Tensor::full(&[512, 512], f32::from_bits(TINY)).unwrap();
    let gives = |bits| {
        Linear::new().forward(&x, &weight, None).unwrap().iter().all(|y| y.to_bits() == bits)
    };
    for _ in 0..3 {
        thread::scope(|scope| {
            scope.spawn(|| {
                flush_to_zero();
                assert!((0..4).all(|_| gives(0)));
            });
        });
        assert!(gives(512 * TINY));
    }
}

#[test]
fn under_a_limit() {
    in_child(&[], || {
        Cpu::set_num_threads(3);
        alternate_modes();
    });
}

#[test]
fn in_the_global_pool_whose_other_jobs_keep_their_own() {
    in_child(&[("RAYON_NUM_THREADS", "3")], || {
        alternate_modes();
        let doubled = rayon::broadcast(|_| std::hint::black_box(f32::from_bits(1)) * 2.0);
        assert_eq!(Vec::from_iter(doubled.into_iter().map(f32::to_bits)), [2; 3]);
    });
}
