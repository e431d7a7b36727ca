//! How a tensor core adds products to a sum, as measured on an A100 and an H100.
//!
//! It takes a block of exact products and the sum so far, aligns them all to the largest exponent
//! among them, and drops the bits below a few guard bits. It adds what is left exactly, and rounds
//! that toward zero. So the errors of a sum of one sign all have one sign too.

use super::vector::tabulate;

/// The columns that are computed together.
pub const COLUMNS: usize = 8;

const EXPONENT_BITS: u64 = 0x7ff << 52;

#[inline(always)]
const fn two_to(exponent: i64) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

#[derive(Clone, Copy)]
pub struct TensorCore {
    /// Whether the terms of an `mma` are one block, and not two.
    pub is_wide: bool,
    /// The bits of fraction that an aligned term keeps.
    fraction_bits: i64,
}

/// The power of two that the exponent of `value` stands for, or zero for a zero.
#[inline(always)]
pub fn binade(value: f64, least_normal: f64) -> f64 {
    let power = f64::from_bits(value.to_bits() & EXPONENT_BITS);
    // Keeping it finite lets an infinity or a NaN pass through the alignment.
    if value == 0.0 {
        0.0
    } else {
        larger(if power < two_to(128) { power } else { 1.0 }, least_normal)
    }
}

/// Unlike `f64::max`, this is one instruction.
#[inline(always)]
fn larger(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

#[inline(always)]
fn toward_zero(value: f64) -> f32 {
    let nearest = value as f32;
    let is_beyond = (f64::from(nearest).abs() > value.abs()) & (value.abs() < two_to(128));
    f32::from_bits(nearest.to_bits() - u32::from(is_beyond))
}

/// Elements, each with its [`binade`].
#[derive(Clone, Copy, Default)]
pub struct Factors<T> {
    pub values: T,
    pub binades: T,
}

impl TensorCore {
    /// That of a device, which is 90 for `sm_90`.
    pub fn of(capability: u32) -> Self {
        let is_wide = capability >= 90;
        Self { is_wide, fraction_bits: 24 + i64::from(is_wide) }
    }

    /// Adds one block to a row of sums: the products of each `left[k]` with the row `right[k]`.
    #[inline(always)]
    pub fn add_block(
        self,
        sums: &mut [f32; COLUMNS],
        left: &[Factors<f64>],
        right: &[Factors<[f64; COLUMNS]>],
    ) {
        let so_far = tabulate::<_, COLUMNS>(|j| f64::from(sums[j]));
        // The lowest alignment lets a subnormal result keep its bits.
        let lowest = two_to(-108 - self.fraction_bits);
        let mut largest: [f64; COLUMNS] =
            tabulate(|j| larger(binade(so_far[j], two_to(-126)), lowest));
        for k in 0..left.len() {
            let (a, b) = (&left[k], &right[k]);
            // A product is not normalized first, so its exponent is the sum of its factors'.
            largest = tabulate(|j| larger(a.binades * b.binades[j], largest[j]));
        }
        let scales: [f64; COLUMNS] = tabulate(|j| two_to(self.fraction_bits) / largest[j]);
        let mut totals: [f64; COLUMNS] = tabulate(|j| (so_far[j] * scales[j]).trunc());
        for k in 0..left.len() {
            let (a, b) = (&left[k], &right[k]);
            totals = tabulate(|j| totals[j] + (a.values * b.values[j] * scales[j]).trunc());
        }
        *sums = tabulate(|j| toward_zero(totals[j] / scales[j]));
    }
}
