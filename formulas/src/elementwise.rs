//! Functions of the elements at one index.

use crate::Arithmetic;
use crate::math::{exp_of_sum, polynomial};

table! {
    /// An elementwise function. A parameter is one number, or one for each channel.
    pub enum Formula {
        /// Batch norm.
        Normalize(x; mean, scale, shift) = [half_distance(x, mean).mul_add(scale + scale, shift)],
        /// Its gradient in training. `scale` comes last, since its product with `slope` can underflow.
        NormGradient(dy, x; mean, scale, slope, shift) =
            [((x - mean).mul_add(slope, shift) + dy) * scale],
        /// `max(x, 0)`, which passes NaN on.
        Relu(x) = [V::select(x.lt(x.constant(0.0)), x.constant(0.0), x)],
        /// Its gradient.
        ReluGradient(dy, x) = [V::select(x.le(x.constant(0.0)), x.constant(0.0), dy)],
        /// The same with a slope below zero.
        PRelu(x; slope) = [x.if_positive(x, x * slope)],
        /// Its gradient.
        PReluGradient(dy, x; slope) = [x.if_positive(dy, dy * slope)],
        /// `x × Φ(x)`, where `Φ` is the normal distribution function.
        Gelu(x) = [gelu(x)],
        /// Its gradient.
        GeluGradient(dy, x) = [dy * gelu_derivative(x)],
        /// The sum of two tensors, each times a factor.
        WeightedSum(a, b; scale_a, scale_b) = [b.mul_add(scale_b, a * scale_a)],
    }
}

impl Formula {
    /// Whether it has one operand, so that a layer's epilogue can apply it.
    pub const fn is_unary(self) -> bool {
        self.inputs() + self.parameters() == 1
    }
}

/// Half of `x - mean`, which unlike the whole cannot overflow.
#[inline(always)]
fn half_distance<V: Arithmetic>(x: V, mean: V) -> V {
    x.mul_add(x.constant(0.5), mean * x.constant(-0.5))
}

#[inline(always)]
fn gelu<V: Arithmetic>(x: V) -> V {
    let (a, ratio, bell) = normal_tail(x);
    let tail = a * ratio * bell;
    V::select(x.lt(x.constant(0.0)), tail * x.constant(-1.0), x - tail)
}

#[inline(always)]
fn gelu_derivative<V: Arithmetic>(x: V) -> V {
    let (a, ratio, bell) = normal_tail(x);
    let density = x.constant(-1.0 / std::f64::consts::TAU.sqrt());
    let at_minus_a = a.mul_add(density, ratio) * bell;
    V::select(x.lt(x.constant(0.0)), at_minus_a, x.constant(1.0) - at_minus_a)
}

/// `a = |x|`, and `Φ(-a)` as a ratio times `exp(-a² / 2)`. Unlike `1 + erf`, this does not cancel.
#[inline(always)]
fn normal_tail<V: Arithmetic>(x: V) -> (V, V, V) {
    // `(a + pole) × ratio`, as a function of `(a - pole) / (a + pole)`, for `a` up to the limit.
    const SINGLE: &[f64] = &[
        3.97312982e-5,
        -0.000219139892,
        -0.000935871743,
        0.00103301111,
        0.00693425988,
        -0.0104676931,
        -0.0472577911,
        0.230018268,
        -0.509332185,
        0.729083682,
    ];
    const DOUBLE: &[f64] = &[
        2.2061860857956886e-9,
        7.573702456952603e-9,
        -1.0623937439932971e-8,
        -6.65400740125251e-8,
        4.385236079192329e-8,
        4.343124300104718e-7,
        -3.376318795644607e-7,
        -2.770264894685992e-6,
        3.981274923141603e-6,
        1.6681694446690882e-5,
        -4.976288868029808e-5,
        -5.937586780212169e-5,
        0.0005448990707733159,
        -0.0007978693739469138,
        -0.0029933767701593532,
        0.020795066797416595,
        -0.06911863870640436,
        0.16502036617051113,
        -0.31353315667129955,
        0.49530561596997386,
        -0.6653825028900567,
        0.769193049750063,
    ];
    // Past the limit the tail underflows.
    let (pole, limit) = if V::IS_DOUBLE { (5.0, 40.0) } else { (3.0, 15.0) };
    let a = x.abs().clamp(x.constant(0.0), x.constant(limit));
    let inverse = x.constant(1.0) / (a + x.constant(pole));
    let ratio = inverse * polynomial((a - x.constant(pole)) * inverse, SINGLE, DOUBLE);
    // The square of a short number is exact, and the exponential would magnify a rounding of it.
    let (short, half) = (a.round_to(1.0 / 256.0), x.constant(-0.5));
    (a, ratio, exp_of_sum(short * short * half, (a - short) * (a + short) * half))
}
