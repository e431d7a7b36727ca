//! Functions of the elements at one index.

use crate::Arithmetic;
use crate::activations::*;
use crate::math::{exp, exp_m1, log};
use crate::normal::{erf, erf_derivative, gelu, gelu_derivative};
use crate::power::pow;
use crate::trigonometry::sin_after;

table! {
    /// An elementwise function. A parameter is one number, or in the first five one for each channel.
    pub enum Formula {
        /// Batch norm and group norm.
        Normalize(x; mean, scale, shift) = [half_distance(x, mean).mul_add(scale + scale, shift)],
        /// Batch norm's gradient in training. `scale` comes last, since its product with `slope` can underflow.
        NormGradient(dy, x; mean, scale, slope, shift) =
            [((x - mean).mul_add(slope, shift) + dy) * scale],
        /// Group norm's, in which a weight may be zero.
        GroupGradient(dy, x; mean, invstd, slope, shift, weight) =
            [dy.mul_add(weight, (x - mean).mul_add(slope, shift)) * invstd],
        /// `x` above zero, and a slope below.
        PRelu(x; slope) = [x.if_positive(x, x * slope)],
        /// Its gradient.
        PReluGradient(dy, x; slope) = [x.if_positive(dy, dy * slope)],

        /// `max(x, 0)`, which passes NaN on. It is the first of the activations.
        Relu(x) = [x.if_negative(x.constant(0.0), x)],
        /// `x` between two limits.
        Clamp(x; min, max) = [x.clamp(min, max)],
        /// `x` above zero, and a slope below.
        LeakyRelu(x; slope) = [x.if_positive(x, x * slope)],
        /// `x × Φ(x)`, where `Φ` is the normal distribution function.
        Gelu(x) = long [gelu(x)],
        /// Its approximation by `tanh`.
        GeluTanh(x) = long [gated(x, sigmoid(gelu_tanh_logit(x)))],
        /// The logistic function.
        Sigmoid(x) = long [sigmoid(x)],
        /// `x` times that.
        Silu(x) = long [gated(x, sigmoid(x))],
        /// The hyperbolic tangent.
        Tanh(x) = long [tanh(x)],
        /// A ramp from -3 to 3.
        Hardsigmoid(x) = [hardsigmoid(x)],
        /// `x` times that.
        Hardswish(x) = [gated(x, hardsigmoid(x))],
        /// `x` above zero, and `alpha × (eˣ - 1)` below.
        Elu(x; alpha) = long [x.if_positive(x, alpha * exp_m1(x))],
        /// `log(1 + exp(beta × x)) / beta`, or `x` past the threshold.
        Softplus(x; beta, threshold) = long [softplus(x, beta, threshold)],
        /// `x × tanh(softplus(x))`. It is the last of the activations.
        Mish(x) = long [gated(x, mish_gate(x)[0])],

        /// The gradient of [`Relu`](Self::Relu).
        ReluGradient(dy, x) = [V::select(x.le(x.constant(0.0)), x.constant(0.0), dy)],
        /// That of [`Clamp`](Self::Clamp).
        ClampGradient(dy, x; min, max) = [between(x, [min, max], dy)],
        /// That of [`LeakyRelu`](Self::LeakyRelu).
        LeakyReluGradient(dy, x; slope) = [x.if_positive(dy, dy * slope)],
        /// That of [`Gelu`](Self::Gelu).
        GeluGradient(dy, x) = long [dy * gelu_derivative(x)],
        /// That of [`GeluTanh`](Self::GeluTanh).
        GeluTanhGradient(dy, x) = long [dy * gelu_tanh_derivative(x)],
        /// That of [`Sigmoid`](Self::Sigmoid).
        SigmoidGradient(dy, x) = long [dy * sigmoid_derivative(x)],
        /// That of [`Silu`](Self::Silu).
        SiluGradient(dy, x) = long [dy * silu_derivative(x)],
        /// That of [`Tanh`](Self::Tanh).
        TanhGradient(dy, x) = long [dy * (sigmoid_derivative(x + x) * x.constant(4.0))],
        /// That of [`Hardsigmoid`](Self::Hardsigmoid).
        HardsigmoidGradient(dy, x) = [between(x, [x.constant(-3.0), x.constant(3.0)], dy * x.constant(1.0 / 6.0))],
        /// That of [`Hardswish`](Self::Hardswish).
        HardswishGradient(dy, x) = [hardswish_gradient(dy, x)],
        /// That of [`Elu`](Self::Elu).
        EluGradient(dy, x; alpha) = long [V::select(x.le(x.constant(0.0)), dy * (alpha * exp(x)), dy)],
        /// That of [`Softplus`](Self::Softplus).
        SoftplusGradient(dy, x; beta, threshold) = long
            [V::select(threshold.lt(x * beta), dy, dy * sigmoids(x * beta)[0])],
        /// That of [`Mish`](Self::Mish).
        MishGradient(dy, x) = long [dy * mish_derivative(x)],

        /// One number everywhere.
        Fill(; value) = [value],
        /// A multiple.
        Scale(x; factor) = [x * factor],
        /// The magnitude.
        Abs(x) = [x.abs()],
        /// Its gradient.
        AbsGradient(dy, x) = [dy * x.abs().if_positive(x.constant(1.0).with_sign_of(x), x.constant(0.0))],
        /// `eˣ`.
        Exp(x) = long [exp(x)],
        /// Its gradient.
        ExpGradient(dy, x) = long [dy * exp(x)],
        /// The natural logarithm.
        Log(x) = long [log(x)],
        /// The square root.
        Sqrt(x) = [x.sqrt()],
        /// Its gradient.
        SqrtGradient(dy, x) = [dy / (x.sqrt() * x.constant(2.0))],
        /// The error function.
        Erf(x) = long [erf(x)],
        /// Its gradient.
        ErfGradient(dy, x) = long [dy * erf_derivative(x)],
        /// The sine of `x` plus a few quarter turns.
        Sin(x; quarters) = long [sin_after(x, quarters)],
        /// Its gradient.
        SinGradient(dy, x; quarters) = long [dy * sin_after(x, quarters + x.constant(1.0))],
        /// The nearest whole number, ties to even.
        Round(x) = [x.round()],
        /// The next whole number down if `sign` is 1, and up if it is -1.
        Floor(x; sign) = [floor(x * sign) * sign],
        /// The next whole number towards zero.
        Trunc(x) = [floor(x.abs()).with_sign_of(x)],

        /// The sum of two tensors, each times a factor.
        WeightedSum(a, b; scale_a, scale_b) = [b.mul_add(scale_b, a * scale_a)],
        /// The product of two, times a factor.
        Product(a, b; factor) = [a * (b * factor)],
        /// Their quotient.
        Quotient(a, b) = [a / b],
        /// Its gradient for `b`.
        DivisorGradient(dy, a, b) = [dy.negated() * (a / b / b)],
        /// `a` to the power `b`.
        Pow(a, b) = long [pow(a, b)],
        /// Its gradient for `a`.
        BaseGradient(dy, a, b) = long [b.if_equal(b.constant(0.0), b.constant(0.0), dy * (b * pow(a, b - b.constant(1.0))))],
        /// Its gradient for `b`.
        ExponentGradient(dy, a, b) = long [dy * exponent_derivative(a, b)],
        /// The larger if `sign` is 1, and the smaller if it is -1.
        Extreme(a, b; sign) = [(a * sign).maximum(b * sign) * sign],
        /// Its gradient for `a`, of which a tie gets half.
        ExtremeGradient(dy, a, b; sign) =
            [V::select((a * sign).lt(b * sign), a.constant(0.0), a.if_equal(b, dy * a.constant(0.5), dy))],
        /// One of four numbers, by how `a` compares with `b`.
        Compare(a, b; less, equal, greater, unordered) =
            [V::select(a.lt(b), less, V::select(b.lt(a), greater, V::select(a.le(b), equal, unordered)))],
        /// `a` where `condition` is one, and `b` where it is zero.
        Select(condition, a, b) = [condition.if_positive(a, b)],
        /// `x` where `condition`, which is zero or one, is `wanted`. Elsewhere it is zero.
        Mask(condition, x; wanted) = [condition.if_equal(wanted, x, x.constant(0.0))],

        /// Adam's running mean of squares.
        SecondMoment(v, g; kept, root_of_share) = [(g * root_of_share).mul_add(g * root_of_share, v * kept)],
        /// Its step.
        AdamStep(p, m, v; kept, rate, correction, eps) = [p * kept - rate * (m / v.sqrt().mul_add(correction, eps))],
    }
}

impl Formula {
    /// Whether it is an activation, which an epilogue can apply.
    pub fn is_activation(self) -> bool {
        (Self::Relu..=Self::Mish).contains(&self)
    }

    /// Whether its parameters may have a value for each channel.
    pub fn has_channels(self) -> bool {
        self < Self::Relu
    }
}

/// Half of `x - mean`, which unlike the whole cannot overflow.
#[inline(always)]
fn half_distance<V: Arithmetic>(x: V, mean: V) -> V {
    x.mul_add(x.constant(0.5), mean * x.constant(-0.5))
}

/// `value` where `x` is strictly between the limits, and zero elsewhere.
#[inline(always)]
fn between<V: Arithmetic>(x: V, [min, max]: [V; 2], value: V) -> V {
    V::select(min.lt(x), V::select(x.lt(max), value, x.constant(0.0)), x.constant(0.0))
}

#[inline(always)]
fn floor<V: Arithmetic>(x: V) -> V {
    let nearest = x.round();
    V::select(x.lt(nearest), nearest - x.constant(1.0), nearest)
}

/// It is zero where `a` is and `b` is not negative, as in PyTorch.
#[inline(always)]
fn exponent_derivative<V: Arithmetic>(a: V, b: V) -> V {
    let (zero, derivative) = (a.constant(0.0), pow(a, b) * log(a));
    V::select(zero.le(b), a.if_equal(zero, zero, derivative), derivative)
}
