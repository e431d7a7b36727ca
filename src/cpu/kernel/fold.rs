//! Folds a run of vectors into one, for the kernels that reduce.

use monokern_macros::unroll;

use super::matrices::Row;
use crate::cpu::simd::{MAX_LANES, Vector};
use crate::element::Element;

/// A way to combine two vectors, lane by lane.
pub(super) trait Fold {
    /// What changes nothing.
    const NEUTRAL: f64;

    fn combine<V: Vector>(a: V, b: V) -> V;

    /// All the lanes combined, in each lane.
    fn across<V: Vector>(lanes: V) -> V;

    #[inline(always)]
    fn each<V: Vector, const K: usize>(mut a: [V; K], b: [V; K]) -> [V; K] {
        unroll!(k < K <= 2 {
            a[k] = Self::combine(a[k], b[k]);
        });
        a
    }
}

pub(super) struct Add;

impl Fold for Add {
    const NEUTRAL: f64 = 0.0;

    #[inline(always)]
    fn combine<V: Vector>(a: V, b: V) -> V {
        a + b
    }

    #[inline(always)]
    fn across<V: Vector>(lanes: V) -> V {
        // SAFETY: a vector exists only where its instructions do.
        unsafe { V::splat(lanes.sum()) }
    }
}

/// It passes NaN on.
pub(super) struct Max;

impl Fold for Max {
    const NEUTRAL: f64 = f64::NEG_INFINITY;

    #[inline(always)]
    fn combine<V: Vector>(a: V, b: V) -> V {
        b.if_beats(a, b, a)
    }

    #[inline(always)]
    fn across<V: Vector>(lanes: V) -> V {
        let (mut lanes, mut half) = (lanes.to_array(), V::LANES / 2);
        while half > 0 {
            for lane in 0..half {
                let (a, b) = (lanes[lane], lanes[lane + half]);
                lanes[lane] = if b > a || num_traits::Float::is_nan(b) { b } else { a };
            }
            half /= 2;
        }
        // SAFETY: a vector exists only where its instructions do.
        unsafe { V::splat(lanes[0]) }
    }
}

/// Folds the `terms` of each of `0..count`, in two or four `PARTS` that hide the latency of combining.
/// It requires the instruction set.
#[inline(always)]
pub(super) unsafe fn fold<V: Vector, F: Fold, const PARTS: usize, const K: usize>(
    count: usize,
    terms: impl Fn(usize) -> [V; K],
) -> [V; K] {
    // SAFETY: the caller's contract is the same.
    let (mut parts, mut at) = ([[unsafe { V::zero() }.constant(F::NEUTRAL); K]; PARTS], 0);
    while at + PARTS <= count {
        unroll!(i < PARTS <= 4 {
            parts[i] = F::each(parts[i], terms(at + i));
        });
        at += PARTS;
    }
    while at < count {
        (parts[0], at) = (F::each(parts[0], terms(at)), at + 1);
    }
    let front = F::each(parts[0], parts[1]);
    if const { PARTS == 2 } {
        front
    } else {
        F::each(front, F::each(parts[PARTS - 2], parts[PARTS - 1]))
    }
}

/// Folds the terms of the first `len` elements of a row, which must exist, into the lanes of vectors.
#[inline(always)]
pub(super) unsafe fn fold_row<
    V: Vector,
    F: Fold,
    const PARTS: usize,
    const N: usize,
    const K: usize,
>(
    row: Row<V::Scalar, N>,
    len: usize,
    terms: &impl Fn([V; N]) -> [V; K],
) -> [V; K] {
    let (whole, tail) = (len / V::LANES, len % V::LANES);
    // SAFETY: the caller vouches for the elements.
    unsafe {
        let mut results = fold::<V, F, PARTS, K>(
            whole,
            #[inline(always)]
            |at| terms(row.load(at * V::LANES, V::LANES)),
        );
        if tail > 0 {
            let last = terms(row.load(len - tail, tail));
            unroll!(k < K <= 2 {
                results[k] = F::combine(results[k], first_lanes(last[k], tail, F::NEUTRAL));
            });
        }
        results
    }
}

/// The first `count <= LANES` lanes of `vector`, and `filler` in the rest.
#[inline(always)]
pub(super) fn first_lanes<V: Vector>(vector: V, count: usize, filler: f64) -> V {
    // SAFETY: the array holds any vector, and one exists only where its instructions do.
    let is_kept = unsafe { V::load_partial([V::Scalar::narrow(1.0); MAX_LANES].as_ptr(), count) };
    is_kept.if_positive(vector, vector.constant(filler))
}
