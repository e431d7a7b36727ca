//! Measures the processor's peak rate of `f32` multiply-adds, on all the threads that the kernels
//! would use. It is the ceiling for any direct convolution.
#![cfg_attr(target_arch = "x86_64", expect(unsafe_code, reason = "calls intrinsics"))]

use std::time::Instant;

use monokern::{Cpu, Isa};

const TURNS: usize = 2_000_000;
/// Enough independent sums to hide the latency of a multiply-add.
const SUMS: usize = 12;

#[cfg(target_arch = "x86_64")]
macro_rules! spin {
    ($name:ident, $features:literal, $splat:ident, $mul_add:ident) => {
        #[target_feature(enable = $features)]
        fn $name() {
            use std::arch::x86_64::{$mul_add, $splat};
            use std::hint::black_box;
            let (factor, mut sums) = black_box(($splat(0.5), [$splat(1.0); SUMS]));
            for _ in 0..TURNS {
                for sum in &mut sums {
                    *sum = $mul_add(factor, factor, *sum);
                }
            }
            black_box(sums);
        }
    };
}

#[cfg(target_arch = "x86_64")]
spin!(spin_avx2, "avx2,fma", _mm256_set1_ps, _mm256_fmadd_ps);
#[cfg(target_arch = "x86_64")]
spin!(spin_avx512, "avx512f", _mm512_set1_ps, _mm512_fmadd_ps);

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (isa, threads) = (Cpu::isa()?, Cpu::num_threads());
    let (lanes, spin): (usize, fn()) = match isa {
        // SAFETY: the library reports only an instruction set that the processor has.
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 => (16, || unsafe { spin_avx512() }),
        // SAFETY: as above.
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => (8, || unsafe { spin_avx2() }),
        _ => {
            println!("The peak is measured only for {} and {}, not {isa}.", Isa::Avx512, Isa::Avx2);
            return Ok(());
        }
    };
    let round = |_| {
        let start = Instant::now();
        std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(spin))));
        start.elapsed().as_secs_f64()
    };
    let seconds = (0..300).map(round).fold(f64::INFINITY, f64::min);
    let rate = 2.0 * (threads * lanes * SUMS) as f64 * TURNS as f64 / seconds / 1e9;
    println!("{rate:.0} GFLOP/s in f32, with {isa} on {threads} threads");
    Ok(())
}
