//! The activations. PReLU's slopes are one value, or one for each index of `axis`.

use std::f64::consts::{FRAC_1_SQRT_2, TAU};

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

impl Reference for op::Gelu {
    const EPSILONS: usize = 5;
    const STEEPEST: f64 = 1.13;

    fn value(x: f64) -> f64 {
        if x == f64::NEG_INFINITY { -0.0 } else { x * normal(x).0 }
    }

    fn gradient(x: f64, dy: f64) -> [f64; 2] {
        let (below, density) = normal(x);
        let slope = if x.is_infinite() { 0.0 } else { x * density };
        [dy * (below + slope), dy * (below + slope.abs())]
    }
}

/// The normal distribution function and its density. In the tails they would magnify the rounding of
/// their arguments, so each is corrected for it.
fn normal(x: f64) -> (f64, f64) {
    /// What [`FRAC_1_SQRT_2`] lacks.
    const REMAINDER: f64 = -4.833646656726457e-17;
    let x = x.clamp(-50.0, 50.0);
    let (square, scaled) = (x * x, x * FRAC_1_SQRT_2);
    let density = libm::exp(-square / 2.0) * (1.0 - x.mul_add(x, -square) / 2.0) / TAU.sqrt();
    let lost = x.mul_add(FRAC_1_SQRT_2, -scaled) + x * REMAINDER;
    (libm::erfc(-scaled) / 2.0 + lost / FRAC_1_SQRT_2 * density, density)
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
