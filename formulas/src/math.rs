//! Elementary functions.
//!
//! Each polynomial interpolates its function at the Chebyshev nodes of the stated interval, as
//! mpmath's `chebyfit` does, and is listed from the highest power down.

use std::f64::consts::LOG2_E;

use crate::Arithmetic;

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

/// `eˣ`, within 2 units of the last place.
#[inline(always)]
pub fn exp<V: Arithmetic>(x: V) -> V {
    // Past this the result is zero or infinite anyway.
    let limit = if V::IS_DOUBLE { 750.0 } else { 105.0 };
    exp_of_sum(x.clamp(x.constant(-limit), x.constant(limit)), x.constant(0.0))
}

/// `exp(high + low)`, as if the sum were not rounded. `low` is below one, and `high` below 1.9 times
/// the logarithm of the largest number, in magnitude.
#[inline(always)]
pub fn exp_of_sum<V: Arithmetic>(high: V, low: V) -> V {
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
    // The first part of ln 2 has so few bits that its product with `n` is exact.
    let ln_2 = if V::IS_DOUBLE {
        [2977044471.0 / 4294967296.0, 1.9082149292705877e-10]
    } else {
        [22713.0 / 32768.0, 1.4286068203094172e-6]
    };
    let n = ((high + low) * high.constant(LOG2_E)).round_to(1.0);
    let r = n.mul_add(n.constant(-ln_2[0]), high) + n.mul_add(n.constant(-ln_2[1]), low);
    ((r * r).mul_add(polynomial(r, SINGLE, DOUBLE), r) + r.constant(1.0)).ldexp(n)
}
