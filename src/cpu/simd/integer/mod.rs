//! Vectors of `i32`, and the instructions that multiply 8-bit integers into them.

#[cfg(target_arch = "x86_64")]
pub(in crate::cpu) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(in crate::cpu) mod avx512;
#[cfg(test)]
pub(in crate::cpu) mod emulated;
pub(in crate::cpu) mod portable;

use super::{Multiply, Vector};
use crate::element::DType;

/// A vector of `i32`, whose arithmetic wraps around. Its `unsafe` functions require what those of
/// [`Vector`] do.
pub(in crate::cpu) trait Integers: Copy {
    type Floats: Vector<Scalar = f32>;
    const LANES: usize = Self::Floats::LANES;

    unsafe fn splat(value: i32) -> Self;
    /// Loads a `u8` into each lane.
    unsafe fn load_bytes(source: *const u8) -> Self;
    /// Loads two `i8` into each lane, as its two halves.
    unsafe fn load_pairs(source: *const [i8; 2]) -> Self;
    /// Stores the lowest byte of each lane.
    unsafe fn store_bytes(self, target: *mut u8);

    fn add(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn xor(self, other: Self) -> Self;
    /// The lower halves of two vectors, whose upper halves are zero, as the two halves of each lane.
    fn paired_with(self, upper: Self) -> Self;
    /// Adds the products of the two `i16` in each lane of `a` and of `b`.
    fn add_pairs(self, a: Self, b: Self) -> Self;
    fn to_floats(self) -> Self::Floats;
    /// The nearest integers, ties to even. For NaN the lowest byte is zero.
    fn nearest(floats: Self::Floats) -> Self;

    #[inline(always)]
    unsafe fn load(source: *const i32) -> Self {
        // SAFETY: the caller vouches for the lanes, which are all that a vector is.
        unsafe { source.cast::<Self>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn store(self, target: *mut i32) {
        // SAFETY: as above.
        unsafe { target.cast::<Self>().write_unaligned(self) }
    }

    /// As [`store_bytes`](Self::store_bytes) for each vector, one after the other.
    #[inline(always)]
    unsafe fn store_bytes_of_four(vectors: [Self; 4], target: *mut u8) {
        for (index, vector) in vectors.into_iter().enumerate() {
            // SAFETY: the caller vouches for four vectors' worth.
            unsafe { vector.store_bytes(target.add(index * Self::LANES)) };
        }
    }
}

/// In each lane, the dot product of two pairs that are widened to 16 bits: A's beforehand, and B's
/// as they are loaded. Every instruction set has it.
pub(in crate::cpu) struct ByWords;

/// The same for a B that has been widened too.
pub(in crate::cpu) struct ByWideWords;

/// In each lane, the dot product of four bytes of each operand, in one instruction.
#[cfg(any(test, target_arch = "x86_64", target_arch = "aarch64"))]
pub(in crate::cpu) struct ByQuads;

/// The same by way of sums of pairs in 16 bits, which saturate unless B is within ±64.
#[cfg(any(test, target_arch = "x86_64"))]
pub(in crate::cpu) struct BySmallQuads;

impl<V: Integers> Multiply<V> for ByWords {
    const OPERAND: DType = DType::U8;
    type GroupA = [u8; 4];
    type GroupB = [i8; 2];
    type Register = V;

    super::access! {
        fn broadcast(group: *const [u8; 4]) -> V = V::splat(i32::from_ne_bytes(*group));
        fn load(groups: *const [i8; 2]) -> V = V::load_pairs(groups);
    }

    #[inline(always)]
    unsafe fn accumulate(a: V, b: V, sum: V) -> V {
        sum.add_pairs(a, b)
    }
}

impl<V: Integers> Multiply<V> for ByWideWords {
    const OPERAND: DType = DType::U8;
    type GroupA = [u8; 4];
    type GroupB = [u8; 4];
    const KR: usize = 2;
    type Register = V;

    super::access! {
        fn broadcast(group: *const [u8; 4]) -> V = V::splat(i32::from_ne_bytes(*group));
        fn load(groups: *const [u8; 4]) -> V = V::load(groups.cast());
    }

    #[inline(always)]
    unsafe fn accumulate(a: V, b: V, sum: V) -> V {
        sum.add_pairs(a, b)
    }
}

/// Implements a product of four bytes, given the type of A and how it adds to the sums.
#[cfg(any(test, target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! quads {
    ($multiply:ty, $vector:ty, $operand:ident, |$a:ident, $b:ident, $sum:ident| $body:expr) => {
        impl crate::cpu::simd::Multiply<$vector> for $multiply {
            const OPERAND: crate::DType = crate::DType::$operand;
            type GroupA = [u8; 4];
            type GroupB = [i8; 4];
            type Register = $vector;

            crate::cpu::simd::access! {
                fn broadcast(group: *const [u8; 4]) -> $vector = <$vector>::splat(i32::from_ne_bytes(*group));
                fn load(groups: *const [i8; 4]) -> $vector = <$vector as Integers>::load(groups.cast());
                fn accumulate($a: $vector, $b: $vector, $sum: $vector) -> $vector = $body;
            }
        }
    };
}
#[cfg(any(test, target_arch = "x86_64", target_arch = "aarch64"))]
use quads;

/// Defines an addition that the optimizer leaves where it is. It would otherwise regroup a tile's
/// additions, which takes more registers than there are.
#[cfg(target_arch = "x86_64")]
macro_rules! add_in_place {
    ($features:literal, $vector:ty, $class:ident) => {
        #[inline]
        #[target_feature(enable = $features)]
        fn add_in_place(mut sum: $vector, term: $vector) -> $vector {
            // SAFETY: the instruction is one of the features, and touches only these registers.
            unsafe {
                std::arch::asm!(
                    "vpaddd {sum}, {sum}, {term}",
                    sum = inout($class) sum,
                    term = in($class) term,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            sum
        }
    };
}
#[cfg(target_arch = "x86_64")]
use add_in_place;
