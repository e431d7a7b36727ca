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

    /// Limits each lane to `min..=max`, and passes NaN on.
    #[inline(always)]
    fn clamp(self, min: Self, max: Self) -> Self {
        let raised = Self::select(self.lt(min), min, self);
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

    /// `self × 2ⁿ`, for a `self` near one and a whole `n` within twice the type's exponents.
    #[inline(always)]
    fn ldexp(self, n: Self) -> Self {
        let biased =
            self.constant(no_fraction::<Self>() + if Self::IS_DOUBLE { 1023. } else { 127. });
        // Two factors reach the subnormal numbers and infinity, which one could not.
        let half = (n * self.constant(0.5)).round_to(1.0);
        self * (half + biased).shift_to_exponent() * (n - half + biased).shift_to_exponent()
    }
}

/// A number whose last bit counts ones, even after a small integer is added or subtracted.
#[inline(always)]
const fn no_fraction<V: Arithmetic>() -> f64 {
    1.5 * (1u64 << if V::IS_DOUBLE { 52 } else { 23 }) as f64
}
