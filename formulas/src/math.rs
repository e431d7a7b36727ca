//! Elementary functions.
//!
//! Each polynomial interpolates its function at the Chebyshev nodes of the stated interval, as
//! mpmath's `chebyfit` does, and is listed from the highest power down.

use std::f64::consts::{LOG2_E, SQRT_2};

use crate::Arithmetic;
use crate::arithmetic::{exponent_shift, two_to};

/// Evaluates the polynomial of the lanes' precision by Horner's rule.
#[inline(always)]
pub fn polynomial<V: Arithmetic>(x: V, single: &[f64], double: &[f64]) -> V {
    let coefficients = if V::IS_DOUBLE { double } else { single };
    let mut sum = x.constant(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, x.constant(coefficient));
    }
    sum
}

/// The same with the even and the odd powers apart, which halves the wait for the result.
#[inline(always)]
pub fn split_polynomial<V: Arithmetic>(x: V, single: &[f64], double: &[f64]) -> V {
    let (coefficients, square) = (if V::IS_DOUBLE { double } else { single }, x * x);
    let mut sums = [x.constant(coefficients[0]), x.constant(coefficients[1])];
    for &coefficient in &coefficients[2..] {
        sums = [sums[1], sums[0].mul_add(square, x.constant(coefficient))];
    }
    sums[0].mul_add(x, sums[1])
}

/// `eˣ`, within 2 units of the last place.
#[inline(always)]
pub fn exp<V: Arithmetic>(x: V) -> V {
    Reduced::of(x.clamp(exp_limit(x).negated(), exp_limit(x)), Exponent::Plain, 0).anywhere()
}

/// Past this magnitude, `eˣ` is zero or infinite.
#[inline(always)]
pub(crate) fn exp_limit<V: Arithmetic>(like: V) -> V {
    like.constant(if V::IS_DOUBLE { 750.0 } else { 105.0 })
}

/// `exp(-|x|)`, which is quicker.
#[inline(always)]
pub(crate) fn exp_of_minus<V: Arithmetic>(x: V) -> V {
    below_one(x.or_bits(x.constant(-0.0)).at_least(exp_limit(x).negated()), Exponent::Plain)
}

/// `eˣ` for an `x` that is not positive. It is quickest, and a result that would be subnormal may be zero.
#[inline(always)]
pub fn decay<V: Arithmetic>(x: V) -> V {
    let least = x.constant(if V::IS_DOUBLE { -709.0 } else { -88.0 });
    let Reduced { power, rest, .. } = Reduced::of(x.at_least(least), Exponent::Plain, 0);
    rest.mul_add(power, power)
}

/// `eˣ - 1` for an `x` that is not positive. It does not cancel near zero.
#[inline(always)]
pub(crate) fn exp_m1<V: Arithmetic>(x: V) -> V {
    let Reduced { power, rest, .. } =
        Reduced::of(x.at_least(x.constant(-40.0)), Exponent::Plain, 0);
    rest.mul_add(power, power - x.constant(1.0))
}

/// `exp(high + low)`, as if the sum were not rounded. `low` is below one, and `high` below 1.9 times
/// the logarithm of the largest number, in magnitude.
#[inline(always)]
pub(crate) fn exp_of_sum<V: Arithmetic>(high: V, low: V) -> V {
    Reduced::of(high, Exponent::Sum(low), 0).anywhere()
}

/// The exponential of a number between zero and −130, or in `f64` −840.
#[inline(always)]
pub(crate) fn below_one<V: Arithmetic>(high: V, exponent: Exponent<V>) -> V {
    // This keeps the power normal, until the last product.
    let lift = if V::IS_DOUBLE { 192 } else { 64 };
    let Reduced { power, rest, .. } = Reduced::of(high, exponent, lift);
    rest.mul_add(power, power) * high.constant(two_to(-i64::from(lift)))
}

/// `eˣ × 2^lift + term`, where the first is a normal number.
#[inline(always)]
pub(crate) fn lifted_exp_plus<V: Arithmetic>(x: V, lift: i16, term: V) -> V {
    let Reduced { power, rest, .. } = Reduced::of(x, Exponent::Plain, lift);
    rest.mul_add(power, power + term)
}

/// The logarithm of two, in parts. The first has so few bits that its product with an exponent is exact.
#[inline(always)]
pub(crate) const fn ln_2<V: Arithmetic>() -> [f64; 2] {
    if V::IS_DOUBLE {
        [2977044471.0 / 4294967296.0, 1.9082149292705877e-10]
    } else {
        [22713.0 / 32768.0, 1.4286068203094172e-6]
    }
}

/// How an exponent follows from a first number, `high`. An exponential would magnify its rounding.
#[derive(Clone, Copy)]
pub(crate) enum Exponent<V> {
    Plain,
    Sum(V),
    /// It is exact only where [`Arithmetic::IS_FUSED`].
    Product(V),
}

/// An exponential as `2ⁿ × (1 + rest)`, with a whole `n` and a small `rest`.
struct Reduced<V> {
    n: V,
    /// `2^(n + lift)`, if that is a normal number.
    power: V,
    rest: V,
}

impl<V: Arithmetic> Reduced<V> {
    #[inline(always)]
    fn of(high: V, exponent: Exponent<V>, lift: i16) -> Self {
        // `(eʳ - 1 - r) / r²` on ±0.35.
        const SINGLE: &[f64] = &[0.00139269181, 0.00836376702, 0.0416665502, 0.166665734, 0.5];
        const DOUBLE: &[f64] = &[
            2.5101335854788522e-8,
            2.7621324269313687e-7,
            2.7557266442353424e-6,
            2.4801518672268355e-5,
            0.00019841269864364933,
            0.0013888888918918907,
            0.008333333333329796,
            0.04166666666662068,
            0.16666666666666669,
            0.5000000000000001,
        ];
        let sum = match exponent {
            Exponent::Plain => high,
            Exponent::Sum(low) => high + low,
            Exponent::Product(factor) => high * factor,
        };
        // Adding this rounds to a whole number.
        let shift = high.constant(exponent_shift::<V>() + f64::from(lift));
        let shifted = sum.mul_add(high.constant(LOG2_E), shift);
        let n = shifted - shift;
        let (exact, inexact) = (n.constant(-ln_2::<V>()[0]), n.constant(-ln_2::<V>()[1]));
        let r = match exponent {
            Exponent::Plain => n.mul_add(inexact, n.mul_add(exact, high)),
            Exponent::Sum(low) => n.mul_add(exact, high) + n.mul_add(inexact, low),
            Exponent::Product(factor) => n.mul_add(inexact, high.mul_add(factor, n * exact)),
        };
        let rest = (r * r).mul_add(split_polynomial(r, SINGLE, DOUBLE), r);
        Self { n, power: shifted.shift_to_exponent(), rest }
    }

    /// Its value, which may be subnormal or infinite.
    #[inline(always)]
    fn anywhere(self) -> V {
        (self.rest + self.n.constant(1.0)).ldexp(self.n)
    }
}

/// The natural logarithm, within 2 units of the last place.
#[inline(always)]
pub fn log<V: Arithmetic>(x: V) -> V {
    let (n, m) = reduce_logarithm(x);
    let f = m - x.constant(1.0);
    let near_one = log_near_one(f, n * x.constant(ln_2::<V>()[1]));
    with_limits_of_log(x, n.mul_add(x.constant(ln_2::<V>()[0]), near_one))
}

/// `log(1 + x)` for an `x` from zero to one. It does not cancel near zero.
#[inline(always)]
pub(crate) fn log_1p<V: Arithmetic>(x: V) -> V {
    let is_large = x.constant(SQRT_2 - 1.0).lt(x);
    let f = V::select(is_large, x.mul_add(x.constant(0.5), x.constant(-0.5)), x);
    let whole = V::select(is_large, x.constant(std::f64::consts::LN_2), x.constant(0.0));
    whole + log_near_one(f, x.constant(0.0))
}

/// The whole `n`, and the `m` between `1 / √2` and `√2`, for which a positive `x` is `2ⁿ × m`.
#[inline(always)]
pub(crate) fn reduce_logarithm<V: Arithmetic>(x: V) -> (V, V) {
    // This makes a subnormal number normal, and keeps the inverse of a huge power of two so.
    let shift = V::select(x.lt(x.constant(1.0)), x.constant(64.0), x.constant(-2.0));
    let scaled = x * V::select(x.lt(x.constant(1.0)), x.constant(two_to(64)), x.constant(0.25));
    let n = (scaled * x.constant(SQRT_2)).exponent();
    (n - shift, scaled * n.negated().power_of_two())
}

/// `log(1 + f) + small`, for a `1 + f` between `1 / √2` and `√2`.
#[inline(always)]
fn log_near_one<V: Arithmetic>(f: V, small: V) -> V {
    // The logarithm is `2 atanh(s)`, and `2 s` is `f - s f`, whose larger term is exact.
    let s = f / (f + f.constant(2.0));
    f + s.mul_add((s * s).mul_add(atanh_tail(s * s) * f.constant(2.0), f.negated()), small)
}

/// `(atanh(s) - s) / s³`, given an `s²` of up to 0.0295.
#[inline(always)]
pub(crate) fn atanh_tail<V: Arithmetic>(square: V) -> V {
    const SINGLE: &[f64] = &[0.116664564, 0.142753654, 0.200000613, 0.333333333];
    const DOUBLE: &[f64] = &[
        0.06544814580337312,
        0.06634242840327213,
        0.07693125223970095,
        0.09090897721185992,
        0.11111111196783305,
        0.14285714285397716,
        0.20000000000000445,
        0.3333333333333333,
    ];
    polynomial(square, SINGLE, DOUBLE)
}

/// `logarithm` where `x` is positive and finite, and elsewhere what the logarithm of `x` is.
#[inline(always)]
pub(crate) fn with_limits_of_log<V: Arithmetic>(x: V, logarithm: V) -> V {
    let of_the_rest =
        x.if_equal(x.constant(0.0), x.constant(f64::NEG_INFINITY), x.constant(f64::NAN));
    x.if_positive(V::select(x.lt(x.constant(f64::INFINITY)), logarithm, x), of_the_rest)
}
