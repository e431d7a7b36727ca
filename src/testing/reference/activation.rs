//! The activations. PReLU's slopes are one value, or one for each index of `axis`.

use crate::op;
use crate::testing::array::{Array, sum};
use crate::testing::tolerance::Sums;

/// An activation that has a row in the table of operators.
pub trait Reference {
    /// Whether its derivative jumps at zero.
    const HAS_KINKS: bool = false;
    /// The error that a kernel may make, in epsilons of the accumulator.
    const EPSILONS: usize;
    /// A bound on its derivative.
    #[cfg_attr(not(test), expect(dead_code, reason = "only epilogues need it"))]
    const STEEPEST: f64 = 1.0;

    fn value(x: f64) -> f64;

    /// The gradient, and the magnitude that its error is relative to.
    fn gradient(x: f64, dy: f64) -> [f64; 2];

    fn forward_of(x: &Array) -> Sums {
        Sums { terms: Self::EPSILONS, ..Sums::of(x.map(Self::value)) }
    }

    fn backward_of(x: &Array, dy: &Array) -> Sums {
        let [values, sizes] = [0, 1].map(|i| x.zip(dy, |x, dy| Self::gradient(x, dy)[i]));
        Sums::new(values, sizes.magnitudes(), Self::EPSILONS)
    }
}

impl Reference for op::Relu {
    const HAS_KINKS: bool = true;
    const EPSILONS: usize = 0;

    fn value(x: f64) -> f64 {
        if x < 0.0 { 0.0 } else { x }
    }

    fn gradient(x: f64, dy: f64) -> [f64; 2] {
        [if x <= 0.0 { 0.0 } else { dy }; 2]
    }
}

pub fn prelu(x: &Array, slopes: &Array, axis: usize) -> Array {
    x.zip(&derivative(x, slopes, axis), |x, derivative| x * derivative)
}

pub fn prelu_gradient(x: &Array, dy: &Array, slopes: &Array) -> Array {
    dy.zip(&derivative(x, slopes, 1), |dy, derivative| dy * derivative)
}

pub fn slope_gradient(x: &Array, dy: &Array, slopes: &[usize]) -> Sums {
    let terms = x.zip(dy, |x, dy| if x > 0.0 { 0.0 } else { x * dy });
    match slopes {
        [] | [1] => Sums::through(terms.values.len(), [&terms], |[terms]| {
            Array::new(slopes, [sum(terms.values.iter().copied())])
        }),
        _ => Sums::along(&terms, 1),
    }
}

fn derivative(x: &Array, slopes: &Array, axis: usize) -> Array {
    x.zip(&slopes.spread(&x.shape, axis), |x, slope| if x > 0.0 { 1.0 } else { slope })
}
