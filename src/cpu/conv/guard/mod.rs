//! Keeps Winograd's method to the data that it suits.
//!
//! A transform mixes a tile's values, so each result errs by a share of the tile's largest. That is
//! harmless while the result's own window is of the same scale. It is not beside an outlier, or where
//! the exact result has a property that users rely on: it is zero, it is not negative, or it owes
//! nothing to some pixel. The checks here find those cases before any product is computed, so that
//! they can be computed directly. Each depends on the values alone, never on the threads.

mod gradient;
mod outputs;
mod weights;

pub(super) use gradient::GradientGuard;
pub(super) use outputs::{OutputGuard, Suspects};
pub(super) use weights::WeightGuard;

use crate::cpu::conv::patches::memory_wait;
use crate::cpu::gemm::{CALL, Model};
use crate::cpu::kernel::Real;
use crate::lower::{CHANNEL, GROUP};
use crate::tensor::TensorDesc;

/// The least magnitude whose transforms stay clear of the subnormal numbers.
fn least_safe<A: Real>() -> A {
    A::min_positive_value() / A::epsilon()
}

/// Whether some values, seen a part at a time, include both signs.
#[derive(Default)]
struct Signs {
    positive: bool,
    negative: bool,
}

impl Signs {
    /// Returns whether both have been seen by now.
    fn see<A: Real>(&mut self, values: &[A]) -> bool {
        // With no early exit, this is vectorized.
        for &value in values {
            self.positive |= value > A::zero();
            self.negative |= value < A::zero();
        }
        self.positive && self.negative
    }
}

/// The cycles of finding the largest magnitude of each pixel and group of `view`.
pub(super) fn magnitude_cycles(model: &Model, view: &TensorDesc) -> f32 {
    let (elements, channels) = (view.layout().len() as f32, view.shape()[CHANNEL]);
    let per_pixel = if view.strides()[CHANNEL] == 1 { 7.0 } else { 1.0 };
    elements * (model.sweep() + 3.0 * per_pixel / channels as f32)
        + 0.5 * memory_wait(model, view, usize::MAX)
        + view.shape()[GROUP] as f32 * 4.0 * CALL
}
