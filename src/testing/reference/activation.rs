//! The activations. PReLU's slopes are one value, or one for each index of `axis`.

use std::f64::consts::{FRAC_1_SQRT_2, TAU};

use crate::op;
use crate::testing::array::{Array, sum};
use crate::testing::tolerance::Sums;

/// An activation that has a row in the table of operators.
pub trait Reference: Copy + Default {
    /// Whether its derivative jumps, at a multiple of 1/16.
    const HAS_KINKS: bool = false;
    /// The error that a kernel may make, in epsilons of the accumulator.
    const EPSILONS: usize;
    /// A bound on its derivative.
    #[cfg_attr(not(test), expect(dead_code, reason = "only epilogues need it"))]
    const STEEPEST: f64 = 1.0;

    /// It with the options that it is tested with.
    fn examples() -> Vec<Self> {
        vec![Self::default()]
    }

    fn value(&self, x: f64) -> f64;

    /// The gradient, and the magnitude that its error is relative to.
    fn gradient(&self, x: f64, dy: f64) -> [f64; 2];

    /// By how much the errors grow at `x`, because the formula must round the argument of an exponential.
    fn condition(&self, _x: f64) -> f64 {
        1.0
    }

    fn forward_of(&self, x: &Array) -> Sums {
        let values = x.map(|x| self.value(x));
        let sizes = values.zip(x, |y, x| y * self.condition(x)).magnitudes();
        Sums::new(values, sizes, Self::EPSILONS)
    }

    fn backward_of(&self, x: &Array, dy: &Array) -> Sums {
        let [values, sizes] = [0, 1].map(|i| x.zip(dy, |x, dy| self.gradient(x, dy)[i]));
        Sums::new(
            values,
            sizes.zip(x, |size, x| size * self.condition(x)).magnitudes(),
            Self::EPSILONS,
        )
    }
}

impl Reference for op::Relu {
    const HAS_KINKS: bool = true;
    const EPSILONS: usize = 0;

    fn value(&self, x: f64) -> f64 {
        if x < 0.0 { 0.0 } else { x }
    }

    fn gradient(&self, x: f64, dy: f64) -> [f64; 2] {
        [if x <= 0.0 { 0.0 } else { dy }; 2]
    }
}

impl Reference for op::Clamp {
    const HAS_KINKS: bool = true;
    const EPSILONS: usize = 0;

    fn examples() -> Vec<Self> {
        vec![Self::new().min(0.0).max(6.0), Self::new().max(-0.5)]
    }

    fn value(&self, x: f64) -> f64 {
        x.clamp(self.min, self.max)
    }

    fn gradient(&self, x: f64, dy: f64) -> [f64; 2] {
        [if self.min < x && x < self.max { dy } else { 0.0 }; 2]
    }
}

impl Reference for op::LeakyRelu {
    const HAS_KINKS: bool = true;
    const EPSILONS: usize = 1;

    fn examples() -> Vec<Self> {
        vec![Self::new(), Self::new().negative_slope(-0.75)]
    }

    fn value(&self, x: f64) -> f64 {
        self.gradient(x, x)[0]
    }

    fn gradient(&self, x: f64, dy: f64) -> [f64; 2] {
        [if x > 0.0 { dy } else { dy * self.negative_slope }; 2]
    }
}

impl Reference for op::Elu {
    const HAS_KINKS: bool = true;
    const EPSILONS: usize = 3;

    fn examples() -> Vec<Self> {
        vec![Self::new(), Self::new().alpha(0.5)]
    }

    fn value(&self, x: f64) -> f64 {
        if x > 0.0 { x } else { self.alpha * libm::expm1(x) }
    }

    fn gradient(&self, x: f64, dy: f64) -> [f64; 2] {
        [if x <= 0.0 { dy * self.alpha * libm::exp(x) } else { dy }; 2]
    }
}

impl Reference for op::Hardsigmoid {
    const HAS_KINKS: bool = true;
    const EPSILONS: usize = 2;

    fn value(&self, x: f64) -> f64 {
        (x + 3.0).clamp(0.0, 6.0) / 6.0
    }

    fn gradient(&self, x: f64, dy: f64) -> [f64; 2] {
        [if x.abs() < 3.0 { dy / 6.0 } else { 0.0 }; 2]
    }
}

impl Reference for op::Hardswish {
    const HAS_KINKS: bool = true;
    const EPSILONS: usize = 2;
    const STEEPEST: f64 = 1.5;

    fn value(&self, x: f64) -> f64 {
        gated(x, op::Hardsigmoid::new().value(x))
    }

    fn gradient(&self, x: f64, dy: f64) -> [f64; 2] {
        match x {
            ..=-3.0 => [0.0; 2],
            ..3.0 => [dy * (x / 3.0 + 0.5), dy * (x.abs() / 3.0 + 0.5)],
            _ => [dy; 2],
        }
    }
}

fn logistic(x: f64) -> f64 {
    if x < 0.0 { libm::exp(x) / (1.0 + libm::exp(x)) } else { 1.0 / (1.0 + libm::exp(-x)) }
}

/// `x × gate`, or its limit where the gate has shut.
fn gated(x: f64, gate: f64) -> f64 {
    if gate == 0.0 { -0.0 } else { x * gate }
}

/// The gradient of `x × gate`, given the gate's derivative.
fn gated_gradient(x: f64, dy: f64, [gate, slope]: [f64; 2]) -> [f64; 2] {
    [dy * (gate + gated(x, slope)), dy * (gate + gated(x, slope).abs())]
}

impl Reference for op::Sigmoid {
    const EPSILONS: usize = 4;

    fn value(&self, x: f64) -> f64 {
        logistic(x)
    }

    fn gradient(&self, x: f64, dy: f64) -> [f64; 2] {
        [dy * logistic(x) * logistic(-x); 2]
    }
}

impl Reference for op::Silu {
    const EPSILONS: usize = 4;
    const STEEPEST: f64 = 1.1;

    fn value(&self, x: f64) -> f64 {
        gated(x, logistic(x))
    }

    fn gradient(&self, x: f64, dy: f64) -> [f64; 2] {
        gated_gradient(x, dy, [logistic(x), logistic(x) * logistic(-x)])
    }
}

impl Reference for op::Tanh {
    const EPSILONS: usize = 4;

    fn value(&self, x: f64) -> f64 {
        libm::tanh(x)
    }

    fn gradient(&self, x: f64, dy: f64) -> [f64; 2] {
        [dy / libm::cosh(x) / libm::cosh(x); 2]
    }
}

impl Reference for op::Softplus {
    const HAS_KINKS: bool = true;
    const EPSILONS: usize = 4;

    fn examples() -> Vec<Self> {
        vec![Self::new(), Self::new().beta(2.0).threshold(16.0)]
    }

    fn value(&self, x: f64) -> f64 {
        if x * self.beta > self.threshold {
            x
        } else {
            libm::log1p(libm::exp(x * self.beta)) / self.beta
        }
    }

    fn gradient(&self, x: f64, dy: f64) -> [f64; 2] {
        [if x * self.beta > self.threshold { dy } else { dy * logistic(x * self.beta) }; 2]
    }
}

impl Reference for op::Mish {
    const EPSILONS: usize = 5;
    const STEEPEST: f64 = 1.1;

    fn value(&self, x: f64) -> f64 {
        gated(x, libm::tanh(libm::log1p(libm::exp(x))))
    }

    fn gradient(&self, x: f64, dy: f64) -> [f64; 2] {
        let softplus = libm::log1p(libm::exp(x));
        gated_gradient(x, dy, [libm::tanh(softplus), logistic(x) / libm::cosh(softplus).powi(2)])
    }
}

/// Twice what GELU's approximation takes the `tanh` of, and the derivative of that.
fn cubic(x: f64) -> [f64; 2] {
    let x = x.clamp(-1e3, 1e3);
    [x + 0.044715 * x.powi(3), 1.0 + 3.0 * 0.044715 * x * x].map(|it| it * (16.0 / TAU).sqrt())
}

impl Reference for op::GeluTanh {
    const EPSILONS: usize = 4;
    const STEEPEST: f64 = 1.13;

    fn value(&self, x: f64) -> f64 {
        gated(x, logistic(cubic(x)[0]))
    }

    fn gradient(&self, x: f64, dy: f64) -> [f64; 2] {
        let [z, slope] = cubic(x);
        gated_gradient(x, dy, [logistic(z), logistic(z) * logistic(-z) * slope])
    }

    fn condition(&self, x: f64) -> f64 {
        1.0 + (-cubic(x)[0]).max(0.0)
    }
}

impl Reference for op::Gelu {
    const EPSILONS: usize = 5;
    const STEEPEST: f64 = 1.13;

    fn value(&self, x: f64) -> f64 {
        gated(x, normal(x).0)
    }

    fn gradient(&self, x: f64, dy: f64) -> [f64; 2] {
        gated_gradient(x, dy, normal(x).into())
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
