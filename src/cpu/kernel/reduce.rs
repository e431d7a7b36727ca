//! Sums over each channel of a matrix.

use std::ops::Range;
use std::ptr;

use monokern_formulas::{Sum, Sweep};
use monokern_macros::unroll;

use super::matrices::{Along, Axis, MAX_OPERANDS, Matrices, Row};
use super::{Microkernels, Real};
use crate::cpu::simd::{MAX_LANES, Vector, load_some, store_some};
use crate::element::Element;

/// The sums that are kept apart to hide the latency of addition, and to fill cache lines.
const STRIP: usize = 4;
/// The rows that are swept together when channels are columns: few enough to stream.
const BAND: usize = 16;

/// Each address that these imply must be valid.
#[derive(Clone, Copy)]
pub(super) struct Arguments<'a, A> {
    sum: Sum,
    along: Along,
    matrices: &'a Matrices,
    sums: [*mut A; 2],
}

impl<A: Real> Microkernels<A> {
    /// Adds each channel's terms to `sums`. The operands of a correlation are `dy`, `x` and the
    /// mean. Those of moments are `x` and a centre, and their terms `x - centre` and its square.
    ///
    /// # Safety
    /// The matrices must hold `A`, and be valid to read.
    #[inline]
    pub unsafe fn reduce(&self, sum: Sum, along: Along, matrices: &Matrices, sums: [&mut [A]; 2]) {
        let channels = if along == Along::Columns { matrices.columns } else { matrices.rows }.len;
        let sums = sums.map(|sums| sums[..channels].as_mut_ptr());
        // SAFETY: the caller vouches for the matrices, and there are two sums for each channel.
        unsafe { (self.reduce)(&Arguments { sum, along, matrices, sums }) }
    }

    /// The sum of `values`, and that of their squares.
    pub fn sum_and_squares(&self, values: &[A]) -> [f64; 2] {
        let (centre, [mut sum, mut squares]) = ([A::zero()], [[A::zero()]; 2]);
        let columns = Axis { len: values.len(), ..Axis::ONCE };
        let mut row =
            Matrices { first: [ptr::null_mut(); MAX_OPERANDS], rows: Axis::ONCE, columns };
        row.set_channels(0, values, Along::Columns);
        row.set_channels(1, &centre, Along::Rows);
        // SAFETY: the operands are the two slices.
        unsafe { self.reduce(Sum::Moments, Along::Rows, &row, [&mut sum, &mut squares]) };
        [sum[0].widen(), squares[0].widen()]
    }
}

#[inline(always)]
pub(super) unsafe fn reduce<V: Vector>(args: &Arguments<V::Scalar>) {
    let sweep = Channels { matrices: *args.matrices, along: args.along, sums: args.sums };
    match args.sum {
        Sum::Of(terms) => terms.sweep::<V>(sweep),
        Sum::Correlation => sweep.run(
            2,
            #[inline(always)]
            |[dy, x, mean]: [V; 3]| [dy, dy * (x - mean)],
        ),
        Sum::Moments => sweep.run(
            1,
            #[inline(always)]
            |[x, centre]: [V; 2]| [x - centre, (x - centre) * (x - centre)],
        ),
    }
}

/// Only [`reduce`] makes one, so its contract holds for the addresses.
struct Channels<A> {
    matrices: Matrices,
    along: Along,
    sums: [*mut A; 2],
}

impl<V: Vector> Sweep<V> for Channels<V::Scalar> {
    #[inline(always)]
    fn run<const N: usize, const K: usize>(self, inputs: usize, terms: impl Fn([V; N]) -> [V; K]) {
        let (rows, columns) = (self.matrices.rows.len, self.matrices.columns.len);
        if self.along == Along::Rows {
            return self.matrices.specialize(
                0..inputs,
                inputs..N,
                #[inline(always)]
                |matrices| {
                    for row in 0..rows {
                        // SAFETY: the row lies in the matrices, and has its sums.
                        unsafe {
                            let sums = sum_row(matrices.row(0, row), columns, &terms);
                            unroll!(k < K <= 2 {
                                *self.sums[k].add(row) = *self.sums[k].add(row) + sums[k];
                            });
                        }
                    }
                },
            );
        }
        for first in (0..rows).step_by(BAND) {
            let (band, mut column) = (first..rows.min(first + BAND), 0);
            // SAFETY: each strip lies in the matrices, and has its sums.
            unsafe {
                while column + STRIP * V::LANES <= columns {
                    strip::<V, N, K, STRIP>(&self, band.clone(), column, V::LANES, &terms);
                    column += STRIP * V::LANES;
                }
                while column < columns {
                    let count = V::LANES.min(columns - column);
                    strip::<V, N, K, 1>(&self, band.clone(), column, count, &terms);
                    column += V::LANES;
                }
            }
        }
    }
}

#[inline(always)]
fn accumulate<V: Vector, const K: usize>(sums: &mut [V; K], terms: [V; K]) {
    unroll!(k < K <= 2 {
        sums[k] = sums[k] + terms[k];
    });
}

/// Sums `VECTORS` vectors of `count` columns each down some rows, all of which must exist.
#[inline(always)]
unsafe fn strip<V: Vector, const N: usize, const K: usize, const VECTORS: usize>(
    Channels { matrices, sums: totals, .. }: &Channels<V::Scalar>,
    rows: Range<usize>,
    column: usize,
    count: usize,
    terms: &impl Fn([V; N]) -> [V; K],
) {
    // SAFETY: the caller vouches for the rows and columns.
    unsafe {
        let mut sums = [[V::zero(); K]; VECTORS];
        for row in rows {
            let row = matrices.row(0, row);
            unroll!(i < VECTORS <= 4 {
                accumulate(&mut sums[i], terms(row.load(column + i * V::LANES, count)));
            });
        }
        unroll!(i < VECTORS <= 4 {
            for (sum, totals) in sums[i].into_iter().zip(totals) {
                let totals = totals.add(column + i * V::LANES);
                store_some(sum + load_some(totals, count), totals, count);
            }
        });
    }
}

/// Sums the terms of the first `len` elements of a row, which must exist.
#[inline(always)]
pub(super) unsafe fn sum_row<V: Vector, const N: usize, const K: usize>(
    row: Row<V::Scalar, N>,
    len: usize,
    terms: &impl Fn([V; N]) -> [V; K],
) -> [V::Scalar; K] {
    let (whole, tail) = (len - len % V::LANES, len % V::LANES);
    // SAFETY: the caller vouches for the elements, and the array holds any vector.
    unsafe {
        let (mut sums, mut at) = ([[V::zero(); K]; STRIP], 0);
        while at + STRIP * V::LANES <= whole {
            unroll!(i < STRIP <= 4 {
                accumulate(&mut sums[i], terms(row.load(at, V::LANES)));
                at += V::LANES;
            });
        }
        while at < whole {
            accumulate(&mut sums[0], terms(row.load(at, V::LANES)));
            at += V::LANES;
        }
        if tail > 0 {
            let in_tail = V::load_partial([V::Scalar::narrow(1.0); MAX_LANES].as_ptr(), tail);
            let last = terms(row.load(at, tail));
            unroll!(k < K <= 2 {
                sums[1][k] = sums[1][k] + in_tail.if_positive(last[k], V::zero());
            });
        }
        let mut totals = [V::Scalar::default(); K];
        unroll!(k < K <= 2 {
            totals[k] = ((sums[0][k] + sums[1][k]) + (sums[2][k] + sums[3][k])).sum();
        });
        totals
    }
}
