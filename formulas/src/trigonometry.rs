//! The sine and the cosine, of arguments of any size.

use std::f64::consts::{FRAC_2_PI, TAU};

use crate::Arithmetic;
use crate::arithmetic::two_to;
use crate::math::polynomial;

/// The binary digits of `1 / 2π`, enough for the largest `f64`.
const TURNS: [u64; 19] = [
    0x28be60db9391054a,
    0x7f09d5f47d4d3770,
    0x36d8a5664f10e410,
    0x7f9458eaf7aef158,
    0x6dc91b8e909374b8,
    0x01924bba82746487,
    0x3f877ac72c4a69cf,
    0xba208d7d4baed121,
    0x3a671c09ad17df90,
    0x4e64758e60d4ce7d,
    0x272117e2ef7e4a0e,
    0xc7fe25fff7816603,
    0xfbcbc462d6829b47,
    0xdb4d9fb3c9f2c26d,
    0xd3d18fd9a797fa8b,
    0x5d49eeb1faf97c5e,
    0xcf41ce7de294a4ba,
    0x9afed7ec47e35742,
    0x1580cc11bf1edaea,
];

/// The sine of `x` plus so many quarter turns: none for its sine, and one for its cosine.
#[inline(always)]
pub fn sin_after<V: Arithmetic>(x: V, quarters: V) -> V {
    // π / 2 in parts, all but the last so short that their products with `n` are exact.
    let (limit, parts): (_, &[f64]) = if V::IS_DOUBLE {
        (
            1e6,
            &[
                1.5707963267341256,
                6.077100506303966e-11,
                2.0222662487111665e-21,
                8.4784276603689e-32,
            ],
        )
    } else {
        (
            1.2e4,
            &[
                1.5703125,
                0.0004837512969970703,
                7.549533620476723e-08,
                2.5632829192545614e-12,
                6.123233995736766e-17,
            ],
        )
    };
    let n = (x * x.constant(FRAC_2_PI)).round_to(1.0);
    let mut rest = x;
    for &part in parts {
        rest = rest - n * x.constant(part);
    }
    let sine = of_reduced(n + quarters, rest).unless(
        x.constant(limit).lt(x.abs()),
        #[inline(always)]
        || {
            let (n, rest) = reduce_large(x);
            of_reduced(n + quarters, rest)
        },
    );
    // The sine of zero keeps its sign.
    x.if_equal(x.constant(0.0), quarters.if_equal(x, x, sine), sine)
}

/// The sine of `n` quarter turns and `rest`, which is at most an eighth of a turn.
#[inline(always)]
fn of_reduced<V: Arithmetic>(n: V, rest: V) -> V {
    // `(sin r - r) / r³` and `(cos r - 1 + r² / 2) / r⁴`, as functions of an `r²` of up to 0.62.
    const SINE_SINGLE: &[f64] = &[2.72483648e-06, -0.000198400747, 0.00833333185, -0.166666667];
    const SINE_DOUBLE: &[f64] = &[
        -7.586389554705215e-13,
        1.6058526388142101e-10,
        -2.505210619936182e-08,
        2.7557319219243677e-06,
        -0.0001984126984126494,
        0.008333333333333331,
        -0.16666666666666666,
    ];
    const COSINE_SINGLE: &[f64] = &[2.45466538e-05, -0.00138882971, 0.0416666646];
    const COSINE_DOUBLE: &[f64] = &[
        -1.138218421447753e-11,
        2.0876140031390975e-09,
        -2.755731724172776e-07,
        2.48015872987077e-05,
        -0.0013888888888887359,
        0.041666666666666664,
    ];
    let (square, one) = (rest * rest, rest.constant(1.0));
    let sine = (rest * square).mul_add(polynomial(square, SINE_SINGLE, SINE_DOUBLE), rest);
    let bend =
        square.mul_add(polynomial(square, COSINE_SINGLE, COSINE_DOUBLE), rest.constant(-0.5));
    // It is from -2 to 2.
    let quarter = n - n.round_to(4.0);
    let of_even = V::select(quarter.abs().lt(one), sine, sine.negated());
    quarter.abs().if_equal(one, square.mul_add(bend, one) * quarter, of_even)
}

/// The quarter turns and the rest of a large angle, by the method of Payne and Hanek.
///
/// Each half of `x` times each short run of [`TURNS`] is exact. Whole turns are dropped from these
/// products, and what is left is added up in three words of fixed point.
#[inline(always)]
fn reduce_large<V: Arithmetic>(x: V) -> (V, V) {
    let (bits, runs, word) = if V::IS_DOUBLE { (26, 45, 44) } else { (12, 17, 19) };
    // The first step is a longer one, which keeps the splitting from overflowing.
    let scaled = x * x.constant(two_to(-bits - 2));
    let (upper, four) = (scaled.upper_half(), x.constant(4.0));
    let (mut halves, mut words) = ([upper * four, (scaled - upper) * four], [x.constant(0.0); 3]);
    for run in 0..runs {
        let (index, shift) = ((run * bits / 64) as usize, run * bits % 64);
        let pair = u128::from(TURNS[index]) << 64 | u128::from(TURNS[index + 1]);
        let digits = x.constant(f64::from((pair << shift >> (128 - bits)) as u32));
        for half in &mut halves {
            let product = *half * digits;
            let mut rest = product - product.round();
            for (sum, unit) in words.iter_mut().zip([two_to(-word), two_to(-2 * word)]) {
                let part = rest.round_to(unit);
                (*sum, rest) = (*sum + part, rest - part);
            }
            (words[2], *half) = (words[2] + rest, *half * x.constant(two_to(-bits)));
        }
    }
    let whole = words[0].round_to(0.25);
    (whole * four, (((words[0] - whole) + words[1]) + words[2]) * x.constant(TAU))
}
