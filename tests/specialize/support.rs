//! Drawn values, and conversions between tensors and arrays.

use monokern::{Element, Result, Tensor, TensorRef};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// Runs `property` on tensors of the given shapes. They hold small multiples of 1/8, so that sums
/// of products are exact in `f32` in any order, but must be rounded to fit 16 bits.
pub fn for_drawn<T: Element, const N: usize>(
    shapes: [&[usize]; N],
    property: impl Fn([Tensor<T>; N]) -> Result<()>,
) {
    let mut config = Config { cases: 3, max_shrink_iters: 0, ..Config::default() };
    config.failure_persistence = None;
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(0);
    }
    let tensors = shapes.map(|shape| {
        vec(-32i8..=32, shape.iter().product::<usize>()).prop_map(move |eighths| {
            Tensor::from_fn(shape, |i| T::narrow(f64::from(eighths[i]) / 8.0)).unwrap()
        })
    });
    TestRunner::new(config).run(&tensors, |tensors| Ok(property(tensors)?)).unwrap();
}

pub fn array<T: Element, const N: usize>(tensor: &TensorRef<T>) -> &[T; N] {
    tensor.as_slice().unwrap().try_into().unwrap()
}

/// What `pass` leaves in an array of NaN.
pub fn written<T: Element, const N: usize>(pass: impl FnOnce(&mut [T; N])) -> Vec<T> {
    let mut output = [T::nan(); N];
    pass(&mut output);
    output.to_vec()
}

/// The two must be NaN in the same places, and otherwise within `tolerance × (1 + |expected|)`.
#[track_caller]
pub fn assert_close<T: Element>(what: &str, got: &[T], expected: &TensorRef<T>, tolerance: f64) {
    let expected = expected.to_vec().unwrap();
    assert_eq!(got.len(), expected.len(), "{what}");
    for (i, (got, expected)) in got.iter().zip(expected).enumerate() {
        let (got, expected) = (got.widen(), expected.widen());
        let is_close = (got - expected).abs() <= tolerance * (1.0 + expected.abs());
        assert!(is_close || (got.is_nan() && expected.is_nan()), "{what}[{i}]: {got} ≠ {expected}");
    }
}
