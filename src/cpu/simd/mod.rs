//! One vector interface over each instruction set.
//!
//! Creating a vector is `unsafe`, and requires its instruction set. A vector that exists is
//! therefore proof of it, which makes arithmetic safe.
#![expect(unsafe_code, reason = "intrinsics")]

#[cfg(target_arch = "x86_64")]
pub(super) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(super) mod avx512;
#[cfg(test)]
pub(super) mod emulated;
pub(super) mod integer;
mod isa;
mod pair;
pub(super) mod portable;
#[cfg(test)]
mod tests;

use half::{bf16, f16};
pub use isa::Isa;
#[cfg(target_arch = "x86_64")]
pub(super) use isa::has_fast_pairs;
pub(super) use isa::{is_amd, l2_cache_size};
use monokern_formulas::Arithmetic;
use num_traits::Zero;
pub(super) use pair::Pair;

use crate::element::{DType, Element, Storable};

/// The most lanes that any vector has.
pub(super) const MAX_LANES: usize = 16;

/// A vector of `f32` or `f64`.
///
/// Each `unsafe` function requires the instruction set, and that the elements it names are valid.
/// They need only the alignment of one element.
pub(super) trait Vector: Arithmetic {
    type Scalar: Element;
    const LANES: usize;

    unsafe fn splat(value: Self::Scalar) -> Self;
    unsafe fn load(source: *const Self::Scalar) -> Self;
    unsafe fn store(self, target: *mut Self::Scalar);

    /// Runs `work` in a function of its own that has the instruction set. Many small functions
    /// compile faster than one with every formula in it.
    #[inline(never)]
    unsafe fn outlined(work: impl FnOnce()) {
        work();
    }

    /// Loads `count <= LANES` elements, then zeros.
    #[inline(always)]
    unsafe fn load_partial(source: *const Self::Scalar, count: usize) -> Self {
        // SAFETY: the caller vouches for `count` elements, and the buffer holds a vector.
        unsafe { Self::load(padded(source, count).as_ptr()) }
    }

    /// Stores the first `count <= LANES` lanes.
    #[inline(always)]
    unsafe fn store_partial(self, target: *mut Self::Scalar, count: usize) {
        // SAFETY: the caller vouches for `count` elements.
        unsafe { copy_short(self.to_array().as_ptr(), target, count) }
    }

    /// The larger of `self`, which is not NaN, and the magnitude of `other`. NaN counts as infinity.
    fn max_magnitude(self, other: Self) -> Self;
    /// `then` in the lanes that are above `best` or NaN, and `otherwise` in the rest.
    fn if_beats(self, best: Self, then: Self, otherwise: Self) -> Self;
    /// Transposes the square in the first `LANES` vectors.
    fn transpose(rows: &mut [Self; MAX_LANES]);

    /// The sum of the lanes, added in a fixed order.
    #[inline(always)]
    fn sum(self) -> Self::Scalar {
        let (mut lanes, mut half) = (self.to_array(), Self::LANES / 2);
        while half > 0 {
            for lane in 0..half {
                lanes[lane] = lanes[lane] + lanes[lane + half];
            }
            half /= 2;
        }
        lanes[0]
    }

    #[inline(always)]
    unsafe fn zero() -> Self {
        // SAFETY: the caller vouches for the instruction set.
        unsafe { Self::splat(Self::Scalar::zero()) }
    }

    #[inline(always)]
    fn to_array(self) -> [Self::Scalar; MAX_LANES] {
        let mut lanes = [Self::Scalar::zero(); MAX_LANES];
        // SAFETY: the array holds any vector.
        unsafe { self.store(lanes.as_mut_ptr()) };
        lanes
    }
}

/// A vector of `f32` that converts to and from the 16-bit types, rounding to nearest even.
pub(super) trait HalfVector: Vector<Scalar = f32> {
    #[inline(always)]
    unsafe fn load_f16(source: *const f16) -> Self {
        // SAFETY: the caller vouches for a vector's worth.
        unsafe { Self::load(padded(source, Self::LANES).map(f16::to_f32).as_ptr()) }
    }

    #[inline(always)]
    unsafe fn load_bf16(source: *const bf16) -> Self {
        // SAFETY: the caller vouches for a vector's worth.
        unsafe { Self::load(padded(source, Self::LANES).map(bf16::to_f32).as_ptr()) }
    }

    #[inline(always)]
    unsafe fn store_f16(self, target: *mut f16) {
        for (lane, &value) in self.to_array()[..Self::LANES].iter().enumerate() {
            // SAFETY: the caller vouches for a vector's worth.
            unsafe { target.add(lane).write(f16::from_f32(value)) };
        }
    }

    #[inline(always)]
    unsafe fn store_bf16(self, target: *mut bf16) {
        for (lane, &value) in self.to_array()[..Self::LANES].iter().enumerate() {
            // SAFETY: the caller vouches for a vector's worth.
            unsafe { target.add(lane).write(bf16::from_f32(value)) };
        }
    }
}

/// The instruction with which a tile multiplies its operands and adds to a vector of sums.
/// Each function requires that instruction, and that the groups it names are valid.
pub(super) trait Multiply<V> {
    /// The type of A. B has the same, or `i8` if it is an integer.
    const OPERAND: DType;
    /// The consecutive operands along K that meet in one lane, as A and as B hold them.
    type GroupA;
    type GroupB;
    const KR: usize = size_of::<Self::GroupB>() / Self::OPERAND.size();
    /// A group in each lane.
    type Register: Copy;

    unsafe fn broadcast(group: *const Self::GroupA) -> Self::Register;
    unsafe fn load(groups: *const Self::GroupB) -> Self::Register;
    unsafe fn accumulate(a: Self::Register, b: Self::Register, sum: V) -> V;
}

/// A multiply-add in each lane.
pub(super) struct ByElements;

/// In each lane, the dot product of two pairs of `bf16`. It treats subnormal numbers as zero.
#[cfg(any(test, target_arch = "x86_64"))]
pub(super) struct ByPairs;

impl<V: Vector> Multiply<V> for ByElements {
    const OPERAND: DType = V::Scalar::DTYPE;
    type GroupA = V::Scalar;
    type GroupB = V::Scalar;
    type Register = V;

    #[inline(always)]
    unsafe fn broadcast(group: *const V::Scalar) -> V {
        // SAFETY: the caller's contract is the same.
        unsafe { V::splat(*group) }
    }

    #[inline(always)]
    unsafe fn load(groups: *const V::Scalar) -> V {
        // SAFETY: the caller's contract is the same.
        unsafe { V::load(groups) }
    }

    #[inline(always)]
    unsafe fn accumulate(a: V, b: V, sum: V) -> V {
        a.mul_add(b, sum)
    }
}

/// An element type that vectors of type `V` load and store, `count <= LANES` at a time.
pub(super) trait Stored<V: Vector>: Element {
    unsafe fn load(source: *const Self, count: usize) -> V;
    unsafe fn store(vector: V, target: *mut Self, count: usize);
}

/// Loads `count <= LANES` elements. A constant count compiles to one of the two branches.
#[inline(always)]
pub(super) unsafe fn load_some<V: Vector>(source: *const V::Scalar, count: usize) -> V {
    // SAFETY: the caller vouches for `count` elements.
    unsafe { if count == V::LANES { V::load(source) } else { V::load_partial(source, count) } }
}

/// Stores `count <= LANES` lanes. A constant count compiles to one of the two branches.
#[inline(always)]
pub(super) unsafe fn store_some<V: Vector>(vector: V, target: *mut V::Scalar, count: usize) {
    // SAFETY: the caller vouches for `count` elements.
    unsafe {
        if count == V::LANES { vector.store(target) } else { vector.store_partial(target, count) }
    }
}

macro_rules! stored_natively {
    ($($type:ty),*) => {$(
        impl<V: Vector<Scalar = $type>> Stored<V> for $type {
            #[inline(always)]
            unsafe fn load(source: *const Self, count: usize) -> V {
                // SAFETY: the caller's contract is the same.
                unsafe { load_some(source, count) }
            }

            #[inline(always)]
            unsafe fn store(vector: V, target: *mut Self, count: usize) {
                // SAFETY: the caller's contract is the same.
                unsafe { store_some(vector, target, count) }
            }
        }
    )*};
}

macro_rules! stored_by_conversion {
    ($type:ty, $load:ident, $store:ident) => {
        impl<V: HalfVector> Stored<V> for $type {
            #[inline(always)]
            unsafe fn load(source: *const Self, count: usize) -> V {
                // SAFETY: the caller vouches for `count` elements, and the buffer holds a vector.
                unsafe {
                    if count == V::LANES {
                        V::$load(source)
                    } else {
                        V::$load(padded(source, count).as_ptr())
                    }
                }
            }

            #[inline(always)]
            unsafe fn store(vector: V, target: *mut Self, count: usize) {
                let mut lanes = [Self::ZERO; MAX_LANES];
                // SAFETY: the caller vouches for `count` elements, and the buffer holds a vector.
                unsafe {
                    if count == V::LANES {
                        return vector.$store(target);
                    }
                    vector.$store(lanes.as_mut_ptr());
                    copy_short(lanes.as_ptr(), target, count);
                }
            }
        }
    };
}

stored_natively!(f32, f64);
stored_by_conversion!(f16, load_f16, store_f16);
stored_by_conversion!(bf16, load_bf16, store_bf16);

/// `count <= MAX_LANES` elements, then zeros.
#[inline(always)]
pub(super) unsafe fn padded<T: Storable>(source: *const T, count: usize) -> [T; MAX_LANES] {
    let mut lanes = [T::default(); MAX_LANES];
    // SAFETY: the caller vouches for `count` elements.
    unsafe { copy_short(source, lanes.as_mut_ptr(), count) };
    lanes
}

/// Copies `count <= MAX_LANES` elements in pieces of fixed size, which need no call to `memcpy`
/// and so no spilling of the caller's vectors.
#[inline(always)]
pub(super) unsafe fn copy_short<T>(source: *const T, target: *mut T, count: usize) {
    let mut done = 0;
    for piece in [16, 8, 4, 2, 1] {
        if count & piece != 0 {
            // SAFETY: the pieces add up to `count`, for which the caller vouches.
            unsafe { target.add(done).copy_from_nonoverlapping(source.add(done), piece) };
            done += piece;
        }
    }
}

/// Implements `+`, `-`, `*` and `/` for a vector, by functions of what it wraps.
macro_rules! operators {
    ($vector:ty: $add:path, $sub:path, $mul:path, $div:path) => {
        operators!(@each $vector: Add::add = $add, Sub::sub = $sub, Mul::mul = $mul, Div::div = $div);
    };
    (@each $vector:ty: $($trait:ident::$method:ident = $function:path),*) => {$(
        impl std::ops::$trait for $vector {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                // SAFETY: a vector exists only where its instructions do.
                Self(unsafe { $function(self.0, other.0) })
            }
        }
    )*};
}

/// Defines safe methods whose bodies use the instruction set that their arguments prove.
macro_rules! arithmetic {
    ($(fn $name:ident($($argument:tt)*) -> $result:ty = $body:expr;)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe, reason = "some bodies only call other methods")]
        fn $name($($argument)*) -> $result {
            // SAFETY: a vector exists only where its instructions do.
            unsafe { $body }
        }
    )*};
}

/// Defines `unsafe` methods whose bodies need just what the trait makes their callers promise.
macro_rules! access {
    ($(fn $name:ident($($argument:tt)*) $(-> $result:ty)? = $body:expr;)*) => {$(
        #[inline(always)]
        unsafe fn $name($($argument)*) $(-> $result)? {
            // SAFETY: the caller vouches for the instruction set and the elements, and masked-off
            // lanes are not accessed.
            unsafe { $body }
        }
    )*};
}

/// Defines [`Vector::outlined`] for an instruction set that the build does not assume.
#[cfg(target_arch = "x86_64")]
macro_rules! outlined {
    ($features:literal) => {
        #[inline(never)]
        #[target_feature(enable = $features)]
        unsafe fn outlined(work: impl FnOnce()) {
            work();
        }
    };
}
#[cfg(target_arch = "x86_64")]
use outlined;
use {access, arithmetic, operators};
