//! Sums over each channel of a matrix.

use std::ops::Range;
use std::ptr;

use monokern_formulas::{Sum, Sweep};
use monokern_macros::unroll;

use super::fold::{Add, Fold, fold_row};
use super::matrices::{Along, Axis, MAX_OPERANDS, Matrices};
use super::{Microkernels, Real};
use crate::cpu::simd::{Vector, load_some, store_some};

/// The results that are kept apart to hide the latency of adding, and to fill cache lines.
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
    let (matrices, along, sums) = (*args.matrices, args.along, args.sums);
    match args.sum {
        Sum::Of(terms) => terms.sweep::<V, _>(Channels::<_, false> { matrices, along, sums }),
        Sum::Correlation => Channels::<_, true> { matrices, along, sums }.run::<2, _, _>(
            #[inline(always)]
            |[dy, x, mean]: [V; 3]| [dy, dy * (x - mean)],
        ),
        Sum::Moments => Channels::<_, true> { matrices, along, sums }.run::<1, _, _>(
            #[inline(always)]
            |[x, centre]: [V; 2]| [x - centre, (x - centre) * (x - centre)],
        ),
    }
}

/// Only [`reduce`] makes one, so its contract holds for the addresses. The parameters usually have
/// a value `PER_CHANNEL`, or else one for all channels.
struct Channels<A, const PER_CHANNEL: bool> {
    matrices: Matrices,
    along: Along,
    sums: [*mut A; 2],
}

impl<V: Vector, const PER_CHANNEL: bool> Sweep<V> for Channels<V::Scalar, PER_CHANNEL> {
    #[inline(always)]
    fn run<const INPUTS: usize, const N: usize, const K: usize>(
        self,
        terms: impl Fn([V; N]) -> [V; K],
    ) {
        let (rows, columns) = (self.matrices.rows.len, self.matrices.columns.len);
        if self.along == Along::Rows {
            return self.matrices.specialize(
                0..INPUTS,
                INPUTS..N,
                #[inline(always)]
                |matrices| {
                    for row in 0..rows {
                        // SAFETY: the row lies in the matrices, and has its sums.
                        unsafe {
                            let sums = fold_row::<V, Add, STRIP, N, K>(
                                matrices.row(0, row),
                                columns,
                                &terms,
                            );
                            unroll!(k < K <= 2 {
                                *self.sums[k].add(row) = *self.sums[k].add(row) + sums[k].sum();
                            });
                        }
                    }
                },
            );
        }
        let (contiguous, whole) =
            (if PER_CHANNEL { N } else { INPUTS }, columns - columns % (STRIP * V::LANES));
        for first in (0..rows).step_by(BAND) {
            let band = first..rows.min(first + BAND);
            self.matrices.specialize(
                0..contiguous,
                contiguous..N,
                #[inline(always)]
                |matrices| {
                    let mut column = 0;
                    // SAFETY: each strip lies in the matrices, and has its sums.
                    unsafe {
                        while column < whole {
                            strip::<V, N, K, STRIP>(
                                matrices,
                                self.sums,
                                band.clone(),
                                column,
                                V::LANES,
                                &terms,
                            );
                            column += STRIP * V::LANES;
                        }
                        while column < columns {
                            let count = V::LANES.min(columns - column);
                            strip::<V, N, K, 1>(
                                matrices,
                                self.sums,
                                band.clone(),
                                column,
                                count,
                                &terms,
                            );
                            column += V::LANES;
                        }
                    }
                },
            );
        }
    }
}

/// Sums `VECTORS` vectors of `count` columns each down some rows, all of which must exist.
#[inline(always)]
unsafe fn strip<V: Vector, const N: usize, const K: usize, const VECTORS: usize>(
    matrices: &Matrices,
    totals: [*mut V::Scalar; 2],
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
                sums[i] = Add::each(sums[i], terms(row.load(column + i * V::LANES, count)));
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
