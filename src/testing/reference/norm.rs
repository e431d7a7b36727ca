//! Batch norm. The channels are axis 1.

use crate::testing::array::{Array, volume};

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

pub fn inverse_deviations(variances: &Array, eps: f64) -> Array {
    variances.map(|variance| 1.0 / (variance + eps).sqrt())
}

/// The per-channel figures that a pass normalizes with.
pub struct Moments {
    pub mean: Array,
    pub invstd: Array,
}

impl Moments {
    pub fn of(x: &Array, eps: f64) -> Self {
        Self { mean: means(x), invstd: inverse_deviations(&variances(x), eps) }
    }

    pub fn forward(&self, x: &Array, weight: &Array, bias: &Array) -> Array {
        scaled(&self.normalized(x), weight).zip(&bias.spread(&x.shape, 1), |y, bias| y + bias)
    }

    /// In training the moments are functions of `x`, and the gradient flows through them too.
    pub fn input_gradient(&self, x: &Array, dy: &Array, weight: &Array, training: bool) -> Array {
        let mut flow = dy.clone();
        if training {
            let normalized = self.normalized(x);
            let along = scaled(&normalized, &means(&normalized.zip(dy, |x, dy| x * dy)));
            flow = shifted(dy, &means(dy)).zip(&along, |dy, along| dy - along);
        }
        scaled(&scaled(&flow, &self.invstd), weight)
    }

    pub fn weight_gradient(&self, x: &Array, dy: &Array) -> Array {
        self.normalized(x).zip(dy, |x, dy| x * dy).sums_along(1)
    }

    fn normalized(&self, x: &Array) -> Array {
        scaled(&shifted(x, &self.mean), &self.invstd)
    }
}

fn shifted(x: &Array, origins: &Array) -> Array {
    x.zip(&origins.spread(&x.shape, 1), |x, origin| x - origin)
}

fn scaled(x: &Array, factors: &Array) -> Array {
    x.zip(&factors.spread(&x.shape, 1), |x, factor| x * factor)
}
