//! Powers, with the special values of C's `pow`.

use crate::Arithmetic;
use crate::math::{atanh_tail, exp_limit, exp_of_sum, ln_2, reduce_logarithm, with_limits_of_log};

#[inline(always)]
pub fn pow<V: Arithmetic>(base: V, exponent: V) -> V {
    let (zero, one, size) = (base.constant(0.0), base.constant(1.0), base.abs());
    let (high, low) = long_logarithm(size);
    // The product of two upper halves is exact, and the exponential would magnify a rounding of it.
    let (upper, rough) = (exponent.upper_half(), exponent * with_limits_of_log(size, high + low));
    let limit = exp_limit(base);
    let is_moderate = rough.abs().lt(limit);
    let exact = V::select(is_moderate, upper * high, rough.clamp(limit.negated(), limit));
    let rest = V::select(is_moderate, (exponent - upper).mul_add(high, exponent * low), zero);
    let power = size.if_equal(one, exponent.if_number(one, exponent), exp_of_sum(exact, rest));

    let half = exponent * base.constant(0.5);
    let of_whole = half.round().if_equal(half, power, power.with_sign_of(base));
    let is_finite = size.lt(base.constant(f64::INFINITY));
    let of_fraction = base.if_negative(V::select(is_finite, base.constant(f64::NAN), power), power);
    let power = exponent.round().if_equal(exponent, of_whole, of_fraction);
    // These are expected to be exact.
    let power = exponent.if_equal(one + one, base * base, exponent.if_equal(one, base, power));
    exponent.if_equal(zero, one, base.if_equal(one, one, power))
}

/// The logarithm of a positive number as an [upper half](Arithmetic::upper_half) and the rest.
#[inline(always)]
fn long_logarithm<V: Arithmetic>(x: V) -> (V, V) {
    let ((n, m), one, two) = (reduce_logarithm(x), x.constant(1.0), x.constant(2.0));
    // The logarithm of `m` is `2 atanh(s)`. What the upper half of `s` lacks is found exactly.
    let (above, below) = (m - one, m + one);
    let (s, below_upper) = (above / below, below.upper_half());
    let (s_upper, below_rest) = (s.upper_half(), m - (below_upper - one));
    let s_rest = ((above - s_upper * below_upper) - s_upper * below_rest) / below;
    let tail = (s * s * s).mul_add(atanh_tail(s * s), s_rest);
    let (whole, small) = (n * x.constant(ln_2::<V>()[0]), n * x.constant(ln_2::<V>()[1]));
    let high = (whole + two * (s_upper + tail)).upper_half();
    (high, (((whole - high) + two * s_upper) + two * tail) + small)
}
