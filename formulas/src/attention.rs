//! The steps of attention's softmax, which is taken a few keys at a time.

use crate::Arithmetic;
use crate::math::decay;

/// What is subtracted from scores with that maximum. If all are masked, that would give NaN.
#[inline(always)]
pub fn shift_for<V: Arithmetic>(max: V) -> V {
    V::select(max.le(max.constant(f64::NEG_INFINITY)), max.constant(0.0), max)
}

/// A key's weight, before the weights are divided by their sum.
#[inline(always)]
pub fn weight<V: Arithmetic>(score: V, shift: V) -> V {
    decay(score - shift)
}

/// The gradient of a score, given that of its weight and the product of `y` with `dy`.
#[inline(always)]
pub fn score_gradient<V: Arithmetic>(weight: V, gradient: V, along: V) -> V {
    weight * (gradient - along)
}
