//! The activations that are made of exponentials. None cancels, or overflows on the way.

use crate::Arithmetic;
use crate::arithmetic::two_to;
use crate::math::{exp_limit, exp_m1, exp_of_minus, lifted_exp_plus, log_1p};

/// The logistic function of `x` and of `-x`.
#[inline(always)]
pub fn sigmoids<V: Arithmetic>(x: V) -> [V; 2] {
    let small = exp_of_minus(x);
    let large = x.constant(1.0) / (x.constant(1.0) + small);
    [x.if_negative(small * large, large), x.if_negative(large, small * large)]
}

/// The first of those alone, in fewer steps.
#[inline(always)]
pub fn sigmoid<V: Arithmetic>(x: V) -> V {
    // Both sides of `1 / (1 + exp(-x))` are scaled down, so that the power stays finite for as long
    // as the result is not zero. Above 40 the result is one.
    let lift = if V::IS_DOUBLE { -64 } else { -32 };
    let scale = x.constant(two_to(lift.into()));
    scale / lifted_exp_plus(x.negated().clamp(x.constant(-40.0), exp_limit(x)), lift, scale)
}

#[inline(always)]
pub fn sigmoid_derivative<V: Arithmetic>(x: V) -> V {
    let [on, off] = sigmoids(x);
    on * off
}

/// `x` where it is moderate. Any larger would meet a factor that has underflowed, and an infinity
/// would then give NaN.
#[inline(always)]
fn bounded<V: Arithmetic>(x: V) -> V {
    x.clamp(x.constant(-800.0), x.constant(800.0))
}

/// `x × gate`, for a gate that shuts as `x` falls.
#[inline(always)]
pub fn gated<V: Arithmetic>(x: V, gate: V) -> V {
    x.at_least(x.constant(-800.0)) * gate
}

#[inline(always)]
pub fn silu_derivative<V: Arithmetic>(x: V) -> V {
    let [on, off] = sigmoids(x);
    on * bounded(x).mul_add(off, x.constant(1.0))
}

/// The linear and the cubic coefficient of twice what GELU's approximation takes the `tanh` of.
const CUBIC: [f64; 2] = [1.5957691216057308, 1.5957691216057308 * 0.044715];

/// `(1 + tanh(u)) / 2` is the logistic function of `2 u`, which does not cancel.
#[inline(always)]
pub fn gelu_tanh_logit<V: Arithmetic>(x: V) -> V {
    x * (x * x).mul_add(x.constant(CUBIC[1]), x.constant(CUBIC[0]))
}

#[inline(always)]
pub fn gelu_tanh_derivative<V: Arithmetic>(x: V) -> V {
    let x = bounded(x);
    let [on, off] = sigmoids(gelu_tanh_logit(x));
    let slope = (x * x).mul_add(x.constant(3.0 * CUBIC[1]), x.constant(CUBIC[0]));
    on * (x * slope).mul_add(off, x.constant(1.0))
}

#[inline(always)]
pub fn tanh<V: Arithmetic>(x: V) -> V {
    let less = exp_m1(x.abs() * x.constant(-2.0));
    (less.abs() / (less + x.constant(2.0))).with_sign_of(x)
}

#[inline(always)]
pub fn hardsigmoid<V: Arithmetic>(x: V) -> V {
    (x + x.constant(3.0)).clamp(x.constant(0.0), x.constant(6.0)) * x.constant(1.0 / 6.0)
}

#[inline(always)]
pub fn hardswish_gradient<V: Arithmetic>(dy: V, x: V) -> V {
    let ramp = dy * x.mul_add(x.constant(1.0 / 3.0), x.constant(0.5));
    V::select(x.le(x.constant(-3.0)), x.constant(0.0), V::select(x.lt(x.constant(3.0)), ramp, dy))
}

#[inline(always)]
pub fn softplus<V: Arithmetic>(x: V, beta: V, threshold: V) -> V {
    let z = x * beta;
    let smooth = (z.if_positive(z, z.constant(0.0)) + log_1p(exp_of_minus(z))) / beta;
    V::select(threshold.lt(z), x, smooth)
}

/// `tanh(softplus(x))`, and the derivative of that.
#[inline(always)]
pub fn mish_gate<V: Arithmetic>(x: V) -> [V; 2] {
    // With `u = exp(-|x|)`, the gate is a ratio of quadratics on either side of zero.
    let (one, two, u) = (x.constant(1.0), x.constant(2.0), exp_of_minus(x));
    let [above, gap] =
        [x.if_negative(u * (u + two), u.mul_add(two, one)), x.if_negative(two, two * u * u)];
    let inverse = one / (above + gap);
    [above * inverse, (gap + gap) * inverse * inverse * (u + one) * x.if_negative(u, one)]
}

#[inline(always)]
pub fn mish_derivative<V: Arithmetic>(x: V) -> V {
    let [gate, slope] = mish_gate(x);
    bounded(x).mul_add(slope, gate)
}
