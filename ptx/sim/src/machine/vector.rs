//! Compiles the hot loops for AVX2 and FMA as well, and chooses at run time.
//!
//! Code gets the features only by being inlined into a function that has them, which is why so
//! much of the machine is `#[inline(always)]`.
#![cfg_attr(target_arch = "x86_64", allow(unsafe_code))]

use super::lanewise::Compute;
use super::registers::{Mask, Registers};

#[cfg(target_arch = "x86_64")]
fn has_avx2() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")
}

/// Runs `body`, which must be `#[inline(always)]`, with the best vectors of this CPU.
#[inline(always)]
pub fn with_best_vectors<T>(body: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if has_avx2() {
        #[target_feature(enable = "avx2,fma")]
        fn avx2<T>(body: impl FnOnce() -> T) -> T {
            body()
        }
        // SAFETY: the CPU has both features.
        return unsafe { avx2(body) };
    }
    body()
}

/// Boxes `body`, which must be `#[inline(always)]`, to run with the best vectors of this CPU.
pub fn compile(body: impl Fn(&mut Registers, Mask) + Send + Sync + 'static) -> Compute {
    #[cfg(target_arch = "x86_64")]
    if has_avx2() {
        #[target_feature(enable = "avx2,fma")]
        #[allow(clippy::redundant_closure, reason = "the new closure inherits the features")]
        fn avx2(body: impl Fn(&mut Registers, Mask) + Send + Sync + 'static) -> Compute {
            Box::new(move |registers, active| body(registers, active))
        }
        // SAFETY: the CPU has both features.
        return unsafe { avx2(body) };
    }
    Box::new(body)
}

/// `std::array::from_fn`, but certain to be inlined.
#[inline(always)]
pub fn tabulate<T: Copy + Default, const N: usize>(value: impl Fn(usize) -> T) -> [T; N] {
    let mut values = [T::default(); N];
    for (index, place) in values.iter_mut().enumerate() {
        *place = value(index);
    }
    values
}
