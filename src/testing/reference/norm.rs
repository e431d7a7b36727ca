//! Batch norm. The channels are axis 1.

use crate::testing::array::{Array, volume};
use crate::testing::tolerance::Sums;

/// The roundings in a pass's formula, apart from those of its sums.
const FORMULA: usize = 16;

/// How many values each channel has.
pub fn count(shape: &[usize]) -> usize {
    shape[0] * volume(&shape[2..])
}

/// Each channel's mean, or zero if it has no values.
pub fn means(x: &Array) -> Array {
    let count = count(&x.shape).max(1) as f64;
    x.sums_along(1).map(|sum| sum / count)
}

/// Each channel's biased variance.
pub fn variances(x: &Array) -> Array {
    means(&x.zip(&means(x).spread(&x.shape, 1), |x, mean| (x - mean).powi(2)))
}

/// The per-channel figures that a pass normalizes with.
pub struct Moments {
    pub mean: Array,
    pub invstd: Array,
}

impl Moments {
    pub fn running(mean: &Array, variance: &Array, eps: f64) -> Self {
        Self { mean: mean.clone(), invstd: variance.map(|variance| 1.0 / (variance + eps).sqrt()) }
    }
}

/// An `x` with what normalizes and scales it.
pub struct Normalization {
    x: Array,
    weight: Array,
    training: bool,
    pub moments: Moments,
    /// For each channel, how many epsilons rounding the mean can move a normalized value by.
    pub sensitivity: Array,
}

impl Normalization {
    /// It is training unless there are `running` moments.
    pub fn new(x: Array, weight: Option<&Array>, running: Option<Moments>, eps: f64) -> Self {
        let weight = weight.cloned().unwrap_or_else(|| Array::from_fn(&x.shape[1..2], |_| 1.0));
        let (training, largest) = (running.is_none(), x.largest());
        let moments = running.unwrap_or_else(|| Moments::running(&means(&x), &variances(&x), eps));
        let sensitivity =
            moments.mean.zip(&moments.invstd, |mean, invstd| 1.0 + (largest + mean.abs()) * invstd);
        Self { x, weight, training, moments, sensitivity }
    }

    pub fn forward(&self, bias: Option<&Array>) -> Sums {
        let size = self.sensitivity.times(&self.weight.magnitudes()).spread(&self.x.shape, 1);
        let sums = self.sums(scaled(&self.normalized(), &self.weight), size);
        match bias {
            Some(bias) => sums.plus(&bias.spread(&self.x.shape, 1)),
            None => sums,
        }
    }

    /// In training the moments are functions of `x`, and the gradient flows through them too.
    pub fn input_gradient(&self, dy: &Array) -> Sums {
        let mut flow = dy.clone();
        if self.training {
            let normalized = self.normalized();
            let along = scaled(&normalized, &means(&normalized.times(dy)));
            flow = shifted(dy, &means(dy)).zip(&along, |dy, along| dy - along);
        }
        let (gain, largest_flow) = (self.weight.times(&self.moments.invstd), 4.0 * dy.largest());
        let size = gain.magnitudes().times(&self.sensitivity).map(|size| size * largest_flow);
        self.sums(scaled(&flow, &gain), size.spread(&dy.shape, 1))
    }

    pub fn weight_gradient(&self, dy: &Array) -> Sums {
        let size = dy.magnitudes().sums_along(1).times(&self.sensitivity);
        self.sums(self.normalized().times(dy).sums_along(1), size)
    }

    pub fn bias_gradient(&self, dy: &Array) -> Sums {
        Sums::along(dy, 1)
    }

    /// Results that depend on sums over each channel.
    pub fn sums(&self, values: Array, magnitudes: Array) -> Sums {
        Sums::new(values, magnitudes, count(&self.x.shape) + FORMULA)
    }

    fn normalized(&self) -> Array {
        scaled(&shifted(&self.x, &self.moments.mean), &self.moments.invstd)
    }
}

fn shifted(x: &Array, origins: &Array) -> Array {
    x.zip(&origins.spread(&x.shape, 1), |x, origin| x - origin)
}

fn scaled(x: &Array, factors: &Array) -> Array {
    x.times(&factors.spread(&x.shape, 1))
}
