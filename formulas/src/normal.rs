//! The normal distribution function, and what is made of it.

use std::f64::consts::SQRT_2;

use crate::Arithmetic;
use crate::math::{Exponent, below_one, polynomial, split_polynomial};

#[inline(always)]
pub fn erf<V: Arithmetic>(x: V) -> V {
    // `erf(x) / x - 1`, as a function of an `x²` of up to one.
    const SINGLE: &[f64] = &[
        7.87587506e-05,
        -0.000801686429,
        0.00518908742,
        -0.026854212,
        0.112835947,
        -0.376126267,
        0.128379166,
    ];
    const DOUBLE: &[f64] = &[
        5.957176147748911e-11,
        -1.1372848856791674e-09,
        1.4659775274047436e-08,
        -1.6350312701054695e-07,
        1.6461000484121368e-06,
        -1.4925595266831182e-05,
        0.0001205533111164271,
        -0.000854832698083379,
        0.0052239776248180145,
        -0.026866170645076792,
        0.11283791670954879,
        -0.3761263890318375,
        0.1283791670955126,
    ];
    let (_, ratio, bell) = normal_tail(x * x.constant(SQRT_2));
    let far = (ratio * bell).mul_add(x.constant(-2.0), x.constant(1.0)).with_sign_of(x);
    V::select(x.abs().lt(x.constant(1.0)), x.mul_add(polynomial(x * x, SINGLE, DOUBLE), x), far)
}

#[inline(always)]
pub fn erf_derivative<V: Arithmetic>(x: V) -> V {
    let a = x.abs().clamp(x.constant(0.0), x.constant(if V::IS_DOUBLE { 28.0 } else { 11.0 }));
    gaussian(a, 1.0) * x.constant(std::f64::consts::FRAC_2_SQRT_PI)
}

/// `exp(-rate × a²)`, for a rate that is a power of two.
#[inline(always)]
fn gaussian<V: Arithmetic>(a: V, rate: f64) -> V {
    if V::IS_FUSED {
        return below_one(a * a.constant(-rate), Exponent::Product(a));
    }
    // The square of a short number is exact.
    let (short, rate) = (a.round_to(1.0 / 256.0), a.constant(-rate));
    below_one(short * short * rate, Exponent::Sum((a - short) * (a + short) * rate))
}

#[inline(always)]
pub fn gelu<V: Arithmetic>(x: V) -> V {
    let (a, ratio, bell) = normal_tail(x);
    x.at_least(x.constant(-0.0)) - a * ratio * bell
}

#[inline(always)]
pub fn gelu_derivative<V: Arithmetic>(x: V) -> V {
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
    let ratio = inverse * split_polynomial((a - x.constant(pole)) * inverse, SINGLE, DOUBLE);
    (a, ratio, gaussian(a, 0.5))
}
