//! Long sums of one sign keep the promised bound, though tensor cores truncate.

use proptest::prelude::*;

use super::gpu::{gpu, simulated};
use crate::cuda::Tuning;
use crate::testing::error_bound;
use crate::testing::random::Random;
use crate::tests::for_all;
use crate::{Cuda, Element, Linear, Result, Tensor, bf16, f16};

/// The largest error of a few sums, over the bound. Each has a bias that cancels nearly all of it,
/// or its rounding to 16 bits would hide the error.
fn share_of_the_bound<T: Element>(gpu: &Cuda, terms: usize, seed: u64) -> Result<f64> {
    const SUMS: usize = 8;
    // A layer with many results has no other reason to split its sums.
    let gpu = gpu.tuned(Tuning { tile: Some(2), splits: Some(false), ..Tuning::default() })?;
    let mut random = Random::new(seed);
    let mut draw = |rows| Tensor::from_fn(&[rows, terms], |_| T::narrow(random.real().abs() / 2.0));
    let (x, weight) = (draw(1)?, draw(SUMS)?);
    let (xs, weights) = (x.to_vec()?, weight.to_vec()?);
    let dot = |row: &[T]| row.iter().zip(&xs).map(|(w, x)| w.widen() * x.widen()).sum::<f64>();
    let sums = Vec::from_iter(weights.chunks(terms).map(dot));
    let bias = Tensor::from_fn(&[SUMS], |i| T::narrow(-sums[i]))?;
    let [x, weight, bias] = [x, weight, bias].map(|it| it.to_device(&gpu).unwrap());
    let (y, bias) = (Linear::new().forward(&x, &weight, Some(&bias))?.to_vec()?, bias.to_vec()?);
    let shares = (0..SUMS).map(|i| {
        let exact = sums[i] + bias[i].widen();
        let error = (y[i].widen() - exact).abs() - T::epsilon().widen() / 2.0 * y[i].widen().abs();
        error / (error_bound(T::DTYPE, terms) * sums[i])
    });
    Ok(shares.fold(0.0, f64::max))
}

fn check(gpu: &Cuda) {
    let check = |terms: usize, seed: u64| {
        let shares = [share_of_the_bound::<f16>, share_of_the_bound::<bf16>]
            .map(|it| it(gpu, terms, seed).unwrap());
        assert!(shares.iter().all(|&it| it <= 1.0), "{terms} terms: {shares:?} of the bound");
    };
    [1 << 10, 1 << 12, 1 << 14, 1 << 18].into_iter().for_each(|terms| check(terms, 0));
    for_all(12, (500..20_000usize, any::<u64>()), |(terms, seed)| check(terms, seed));
}

#[test]
fn long_sums_of_one_sign_keep_the_bound() {
    check(&gpu());
}

#[test]
fn they_do_with_one_guard_bit_too() {
    simulated(&[("MONOKERN_SIM_DEVICES", "sm_80")], |_| check(&Cuda::new(0).unwrap()));
}
