//! The copies in which either side is an integer or a `bool`.
//!
//! They are plain loops that the compiler vectorizes. They are built once, for the baseline
//! instruction set, because there are 65 pairs of types and memory limits most of them.

use std::array::from_fn;

use half::{bf16, f16};

use super::copy::{Arguments, Kernels, each_element, each_row};
use crate::element::{DType, Element, with_element, with_integral, with_storable};
use crate::tensor::Loop;

impl super::KernelTable {
    /// The kernels that copy from one type to another.
    #[inline]
    pub(super) fn copies(&self, source: DType, target: DType) -> Kernels {
        match source.float().zip(target.float()) {
            Some((source, target)) => self.copies[source][target],
            None => self.casts(source, target),
        }
    }

    fn casts(&self, source: DType, target: DType) -> Kernels {
        match (source == target, source.size()) {
            // Within one type a copy only moves bits, so the kernels of any type of its size serve.
            (true, 4) => self.copies.f32.f32,
            (true, 8) => self.copies.f64.f64,
            (true, 1) => Kernels { transpose: transpose_bytes, ..kernels::<u8, u8>() },
            _ => with_integral!(
                source,
                |S| with_storable!(target, |T| kernels::<S, T>()),
                else with_element!(source, |S| with_integral!(
                    target,
                    |T| kernels::<S, T>(),
                    else unreachable!("floats have vector kernels")
                ))
            ),
        }
    }
}

fn kernels<S: Cast, T: Cast>() -> Kernels {
    Kernels { rows: rows::<S, T>, transpose: elements::<S, T>, elements: elements::<S, T> }
}

unsafe fn rows<S: Cast, T: Cast>(args: &Arguments) {
    assert!(args.update.is_none());
    each_row(args, |source: *const S, target: *mut T| {
        for i in 0..args.inner.len {
            // SAFETY: both rows are contiguous, and the caller vouches for them.
            unsafe { target.add(i).write(source.add(i).read().cast()) };
        }
    });
}

unsafe fn elements<S: Cast, T: Cast>(args: &Arguments) {
    assert!(args.update.is_none());
    // SAFETY: the caller's contract is the same.
    unsafe { each_element(args, |value: S, _: *const T| value.cast()) }
}

/// Transposes squares of 8 × 8 bytes in eight words, and the edges byte by byte.
unsafe fn transpose_bytes(args: &Arguments) {
    let &Arguments { outer, inner, .. } = args;
    let at = |o: usize, i: usize| {
        let [from, to] =
            [0, 1].map(|side| o as isize * outer.steps[side] + i as isize * inner.steps[side]);
        (args.source.wrapping_offset(from), args.target.wrapping_offset(to))
    };
    let (width, height) = (outer.len / 8 * 8, inner.len / 8 * 8);
    for o in (0..width).step_by(8) {
        for i in (0..height).step_by(8) {
            // SAFETY: the source is contiguous along `outer`, and the square lies within both loops.
            let load =
                |row| u64::from_le_bytes(unsafe { at(o, i + row).0.cast::<[u8; 8]>().read() });
            for (row, word) in transposed(from_fn(load)).into_iter().enumerate() {
                // SAFETY: the same holds for the target along `inner`.
                unsafe { at(o + row, i).1.cast::<[u8; 8]>().write(word.to_le_bytes()) };
            }
        }
    }
    for (o, i) in [(0..width, height..inner.len), (width..outer.len, 0..inner.len)] {
        let (source, target) = at(o.start, i.start);
        let (outer, inner) = (Loop { len: o.len(), ..outer }, Loop { len: i.len(), ..inner });
        // SAFETY: the edge is a part of what the caller vouches for.
        unsafe { elements::<u8, u8>(&Arguments { source, target, outer, inner, ..*args }) };
    }
}

/// Swaps the off-diagonal blocks of each 2 × 2 square, then of each 4 × 4, then of the whole.
#[inline(always)]
fn transposed(mut rows: [u64; 8]) -> [u64; 8] {
    for (half, mask) in [(1, 0x00ff_00ff_00ff_00ff), (2, 0x0000_ffff_0000_ffff), (4, 0xffff_ffff)] {
        for upper in [0, 1, 2, 3].map(|i| i / half * 2 * half + i % half) {
            let difference = ((rows[upper] >> (8 * half)) ^ rows[upper + half]) & mask;
            rows[upper] ^= difference << (8 * half);
            rows[upper + half] ^= difference;
        }
    }
    rows
}

/// A value goes to another type by way of one of three that holds it exactly.
trait Cast: Copy {
    fn cast<T: Cast>(self) -> T;
    fn from_i64(value: i64) -> Self;
    fn from_f64(value: f64) -> Self;

    #[inline(always)]
    fn from_f32(value: f32) -> Self {
        Self::from_f64(value.into())
    }
}

/// `$via` holds every value of `$type`. The braces hold the rest of the implementation.
macro_rules! cast {
    ($($type:ty),* => $via:ident $rest:tt) => {$(cast!(@one $type, $via, $rest);)*};
    (@one $type:ty, $via:ident, {$(fn $name:ident($value:ident: $from:ty) $body:block)*}) => {
        impl Cast for $type {
            #[inline(always)]
            fn cast<T: Cast>(self) -> T {
                T::$via(self.into())
            }

            $(#[inline(always)]
            fn $name($value: $from) -> Self $body)*
        }
    };
}

cast!(bool => from_i64 {
    fn from_i64(value: i64) { value != 0 }
    fn from_f64(value: f64) { value != 0.0 }
    fn from_f32(value: f32) { value != 0.0 }
});
cast!(i8, u8, i32 => from_i64 {
    fn from_i64(value: i64) { value as Self }
    fn from_f64(value: f64) { value as Self }
    fn from_f32(value: f32) { saturate(value, Self::MIN as f32, Self::MAX as f32) as Self }
});
cast!(i64 => from_i64 {
    fn from_i64(value: i64) { value }
    fn from_f64(value: f64) { value as Self }
});
cast!(f16, bf16 => from_f32 {
    fn from_i64(value: i64) { Self::narrow(round_to_odd(value)) }
    fn from_f64(value: f64) { Self::narrow(value) }
});
cast!(f32 => from_f32 {
    fn from_i64(value: i64) { value as Self }
    fn from_f64(value: f64) { value as Self }
});
cast!(f64 => from_f64 {
    fn from_i64(value: i64) { value as Self }
    fn from_f64(value: f64) { value }
});

/// What `value.clamp(min, max) as i32` gives, in a form that the compiler vectorizes for x86.
#[inline(always)]
fn saturate(value: f32, min: f32, max: f32) -> i32 {
    const LIMIT: f32 = 2_147_483_648.0;
    let number = if value.is_nan() { 0.0 } else { value };
    let clamped = number.clamp(min.max(-LIMIT), max.min(LIMIT.next_down()));
    // SAFETY: it is a number within the range of `i32`.
    let truncated = unsafe { clamped.to_int_unchecked() };
    if max >= LIMIT && value >= LIMIT { i32::MAX } else { truncated }
}

/// Rounds so that a second rounding, to fewer bits, gives what a single one would have.
#[inline(always)]
fn round_to_odd(value: i64) -> f64 {
    // An `f64` has room for 53 of the 64 bits. The last that is kept stands in for the others.
    const DROPPED: i64 = (1 << 11) - 1;
    let is_exact = value.unsigned_abs() < 1 << 53 || value & DROPPED == 0;
    (if is_exact { value } else { value & !DROPPED | (DROPPED + 1) }) as f64
}
