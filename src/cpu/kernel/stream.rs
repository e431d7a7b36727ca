//! Products of a few rows with a matrix of any type, which is read once and needs no packing.

use std::array::from_fn;

use monokern_macros::unroll;

use super::prefetch::prefetch_for_later;
use super::{KLoop, MatrixA, MatrixC, Microkernels, Real};
use crate::cpu::grid::pieces;
use crate::cpu::simd::{Stored, Vector, load_some, store_some};
use crate::tensor::Raw;

/// The long rows of a matrix that are read side by side: enough to keep the memory busy, and few
/// enough for the processor to follow.
pub(crate) const STREAMS: usize = 16;
/// The most rows of A in a tile.
const A_ROWS: usize = 3;

/// How many rows of B to take together, if each has so many `columns`. Short ones are one stream.
pub(crate) fn streamed_together(columns: usize) -> usize {
    (4096 / columns.max(1)).clamp(STREAMS, 256)
}

pub(super) type Kernel<A> = unsafe fn(&Arguments<A>);

/// Each address that these imply must be valid. Each operand comes with the step between its terms.
pub(super) struct Arguments<A> {
    a: ([*const A; A_ROWS], usize),
    b: (*const u8, isize),
    terms: usize,
    c: [*const A; A_ROWS],
    columns: usize,
    /// Whether to add to what `c` holds.
    accumulates: bool,
    /// Whether to prefetch the rows of `b` that follow.
    fetches: bool,
}

impl<A: Real> Microkernels<A> {
    /// Computes `c = a · b`, summing so many terms `together` in registers. `b` is a matrix with
    /// some rows, which are contiguous.
    pub fn multiply_streamed(&self, a: MatrixA, b: Raw, c: MatrixC<A>, together: usize) {
        let (&[len, columns], &[step, _]) = (b.shape(), b.strides()) else {
            panic!("B is a matrix");
        };
        let (kernels, m) = (self.streams[b.dtype().as_float()], a.rows.count());
        assert!(len > 0 && a.holds::<A>(KLoop::run(len).reach(0, a.step, 1)));
        assert!(b.is_contiguous(1, b.dtype()) && [c.rows.count(), c.columns] == [m, columns]);
        for terms in pieces(0..len, together) {
            let offset = terms.start as isize * step * b.dtype().size() as isize;
            let first = a.data.first.wrapping_add(terms.start * a.step * size_of::<A>());
            for rows in pieces(0..m, A_ROWS) {
                let row = |i: usize| (rows.start + i).min(m - 1);
                // SAFETY: the bounds have been checked, and the kernel is for the type of `b`.
                unsafe {
                    kernels[rows.len() - 1](&Arguments {
                        a: (from_fn(|i| a.rows.address(first, row(i))), a.step),
                        b: (b.first().wrapping_offset(offset), step),
                        terms: terms.len(),
                        c: from_fn(|i| c.rows.address(c.first.cast(), row(i))),
                        columns,
                        accumulates: terms.start > 0,
                        fetches: rows.start > 0 && rows.end == m,
                    });
                }
            }
        }
    }
}

#[inline(always)]
pub(super) unsafe fn stream<V: Vector, S: Stored<V>, const ROWS: usize>(
    args: &Arguments<V::Scalar>,
) {
    let (mut column, columns) = (0, args.columns);
    // SAFETY: the caller's contract is the same, and the columns are among the arguments'.
    unsafe {
        while column + 4 * V::LANES <= columns {
            tile::<V, S, ROWS, 4>(args, column, V::LANES);
            column += 4 * V::LANES;
        }
        while column < columns {
            tile::<V, S, ROWS, 1>(args, column, V::LANES.min(columns - column));
            column += V::LANES;
        }
    }
}

/// Computes `count` lanes of each of `VECTORS` vectors from `column`.
#[inline(always)]
unsafe fn tile<V: Vector, S: Stored<V>, const ROWS: usize, const VECTORS: usize>(
    args: &Arguments<V::Scalar>,
    column: usize,
    count: usize,
) {
    let &Arguments { a: (a, a_step), b: (b, step), c, terms, .. } = args;
    // SAFETY: the caller vouches for those columns of `b` and of `c`.
    unsafe {
        let mut sums = [[V::zero(); VECTORS]; ROWS];
        for k in 0..terms {
            let (b, mut factors) =
                (b.cast::<S>().offset(k as isize * step).add(column), [V::zero(); ROWS]);
            unroll!(row < ROWS <= 3 {
                factors[row] = V::splat(*a[row].add(k * a_step));
            });
            unroll!(vector < VECTORS <= 4 {
                let b = b.add(vector * V::LANES);
                if args.fetches {
                    prefetch_for_later(b.wrapping_offset(step.wrapping_mul(terms as isize)).cast());
                }
                let b = S::load(b, count);
                unroll!(row < ROWS <= 3 {
                    sums[row][vector] = factors[row].mul_add(b, sums[row][vector]);
                });
            });
        }
        unroll!(row < ROWS <= 3 {
            unroll!(vector < VECTORS <= 4 {
                let (place, mut sum) = (c[row].add(column + vector * V::LANES), sums[row][vector]);
                if args.accumulates {
                    sum = sum.add(load_some(place, count));
                }
                store_some(sum, place.cast_mut(), count);
            });
        });
    }
}
