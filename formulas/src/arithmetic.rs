//! What a formula may do.

use std::ops::{Add, Div, Mul, Sub};

/// Lanes of `f32` or `f64` that are computed alike: a CPU's vector, or a register in each thread of
/// a GPU. There are no branches, so a formula computes both sides and [selects](Self::select).
///
/// On a CPU, whatever calls these must be `#[inline(always)]`, closures too. Otherwise it is not
/// compiled for the kernel's instruction set, and each operation becomes a call.
pub trait Arithmetic:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    /// A truth value in each lane.
    type Mask: Copy;

    /// Whether the lanes are `f64`.
    const IS_DOUBLE: bool;
    /// Whether [`mul_add`](Self::mul_add) is known to round once.
    const IS_FUSED: bool = false;

    /// The nearest number to `value`, in each lane. `self` only names the type, and on a CPU proves
    /// that its instructions exist.
    fn constant(self, value: f64) -> Self;
    /// `self × factor + addend`, with one rounding where the processor can.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// The square root.
    fn sqrt(self) -> Self;
    /// The magnitude.
    fn abs(self) -> Self;
    /// Where `self < other`, which is false for NaN.
    fn lt(self, other: Self) -> Self::Mask;
    /// Where `self <= other`, which is false for NaN.
    fn le(self, other: Self) -> Self::Mask;
    /// `then` where `mask` holds, and `otherwise` elsewhere.
    fn select(mask: Self::Mask, then: Self, otherwise: Self) -> Self;
    /// Shifts the bits left by the width of the fraction, so that the lowest become the exponent.
    fn shift_to_exponent(self) -> Self;
    /// Shifts the bits right by as much, with zeros from the left.
    fn shift_from_exponent(self) -> Self;
    /// The bits that are set in both.
    fn and_bits(self, other: Self) -> Self;
    /// The bits that are set in either.
    fn or_bits(self, other: Self) -> Self;
    /// `then()` where `mask` holds, and `self` elsewhere. If it holds nowhere, that is not computed.
    fn unless(self, mask: Self::Mask, then: impl FnOnce() -> Self) -> Self;

    /// The same bits with the other sign.
    #[inline(always)]
    fn negated(self) -> Self {
        self * self.constant(-1.0)
    }

    /// `self`, which is not negative, with the sign of `other`.
    #[inline(always)]
    fn with_sign_of(self, other: Self) -> Self {
        self.or_bits(other.and_bits(self.constant(-0.0)))
    }

    /// The larger of the two, or NaN if either is.
    #[inline(always)]
    fn maximum(self, other: Self) -> Self {
        other.if_number(Self::select(self.lt(other), other, self), other)
    }

    /// The smaller of the two, or NaN if either is.
    #[inline(always)]
    fn minimum(self, other: Self) -> Self {
        other.if_number(Self::select(other.lt(self), other, self), other)
    }

    /// `then` in the lanes that are not NaN, and `otherwise` in the rest.
    #[inline(always)]
    fn if_number(self, then: Self, otherwise: Self) -> Self {
        Self::select(self.le(self), then, otherwise)
    }

    /// `then` in the lanes that equal `other`, and `otherwise` in the rest, NaN included.
    #[inline(always)]
    fn if_equal(self, other: Self, then: Self, otherwise: Self) -> Self {
        Self::select(self.le(other), Self::select(other.le(self), then, otherwise), otherwise)
    }

    /// `then` in the lanes below zero, and `otherwise` in the rest, NaN included.
    #[inline(always)]
    fn if_negative(self, then: Self, otherwise: Self) -> Self {
        Self::select(self.lt(self.constant(0.0)), then, otherwise)
    }

    /// The nearest whole number, ties to even.
    #[inline(always)]
    fn round(self) -> Self {
        let (size, whole) = (self.abs(), self.constant(no_fraction::<Self>() / 1.5));
        Self::select(size.lt(whole), (size + whole) - whole, size).with_sign_of(self)
    }

    /// Raises each lane to `min`, and passes NaN on.
    #[inline(always)]
    fn at_least(self, min: Self) -> Self {
        Self::select(self.lt(min), min, self)
    }

    /// Limits each lane to `min..=max`, and passes NaN on.
    #[inline(always)]
    fn clamp(self, min: Self, max: Self) -> Self {
        let raised = self.at_least(min);
        Self::select(max.lt(raised), max, raised)
    }

    /// `then` in the lanes above zero, and `otherwise` in the rest, NaN included.
    #[inline(always)]
    fn if_positive(self, then: Self, otherwise: Self) -> Self {
        Self::select(self.constant(0.0).lt(self), then, otherwise)
    }

    /// The nearest multiple of `unit`, a power of two. The quotient must be below 2²².
    #[inline(always)]
    fn round_to(self, unit: f64) -> Self {
        let large = self.constant(no_fraction::<Self>() * unit);
        (self + large) - large
    }

    /// `2^self`, for a whole number that is the exponent of a normal one. One less gives zero.
    #[inline(always)]
    fn power_of_two(self) -> Self {
        (self + self.constant(exponent_shift::<Self>())).shift_to_exponent()
    }

    /// The exponent of a positive normal number.
    #[inline(always)]
    fn exponent(self) -> Self {
        let (whole, bias) =
            (no_fraction::<Self>() / 1.5, if Self::IS_DOUBLE { 1023. } else { 127. });
        self.shift_from_exponent().or_bits(self.constant(whole)) - self.constant(whole + bias)
    }

    /// `self × 2ⁿ`, for a `self` near one and a whole `n` within twice the type's exponents.
    #[inline(always)]
    fn ldexp(self, n: Self) -> Self {
        // Two factors reach the subnormal numbers and infinity, which one could not.
        let half = (n * self.constant(0.5)).round_to(1.0);
        self * half.power_of_two() * (n - half).power_of_two()
    }

    /// The upper half of the digits, so that the product of two such halves is exact. `self` must be
    /// far from overflowing.
    #[inline(always)]
    fn upper_half(self) -> Self {
        // Veltkamp's splitting.
        let spread = self * self.constant(if Self::IS_DOUBLE { 134_217_729. } else { 4097. });
        spread - (spread - self)
    }
}

/// `2^exponent`.
#[inline(always)]
pub(crate) const fn two_to(exponent: i64) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

/// A number whose last bit counts ones, even after a small integer is added or subtracted.
#[inline(always)]
const fn no_fraction<V: Arithmetic>() -> f64 {
    1.5 * (1u64 << if V::IS_DOUBLE { 52 } else { 23 }) as f64
}

/// What a whole number must be added to, for the lowest bits of the sum to be an exponent's.
#[inline(always)]
pub(crate) const fn exponent_shift<V: Arithmetic>() -> f64 {
    no_fraction::<V>() + if V::IS_DOUBLE { 1023. } else { 127. }
}
