//! Products of a few rows with a matrix of any type, which is read once and needs no packing.

use monokern_macros::unroll;

use super::prefetch::prefetch_for_later;
use super::{Microkernels, Real};
use crate::cpu::grid::pieces;
use crate::cpu::simd::{Stored, Vector, load_some, store_some};
use crate::tensor::Raw;

/// The rows of the matrix that are read side by side: few enough for the processor to follow.
pub(crate) const STREAMS: usize = 16;

pub(super) type Kernel<A> = unsafe fn(&Arguments<A>);

/// Each address that these imply must be valid. Each operand comes with the step between its rows.
pub(super) struct Arguments<A> {
    x: (*const A, usize),
    weights: (*const u8, isize),
    terms: usize,
    /// Its rows are as long as the weights'.
    sums: (*mut A, usize),
    /// Whether to prefetch the rows of weights that follow.
    fetches: bool,
}

impl<A: Real> Microkernels<A> {
    /// Adds `x · weights` to `sums`. Both slices are dense, and the rows of `weights` contiguous.
    pub fn add_streamed_products(&self, x: &[A], weights: Raw, sums: &mut [A]) {
        let (&[inputs, columns], &[step, _]) = (weights.shape(), weights.strides()) else {
            panic!("the weights are a matrix");
        };
        let (kernels, count) = (self.streams[weights.dtype().as_float()], x.len() / inputs);
        assert!(weights.is_contiguous(1, weights.dtype()) && sums.len() == count * columns);
        for terms in pieces(0..inputs, STREAMS) {
            let offset = terms.start as isize * step * weights.dtype().size() as isize;
            for rows in pieces(0..count, kernels.len()) {
                let arguments = Arguments {
                    x: (x[rows.start * inputs + terms.start..].as_ptr(), inputs),
                    weights: (weights.first().wrapping_offset(offset), step),
                    terms: terms.len(),
                    sums: (sums[rows.start * columns..].as_mut_ptr(), columns),
                    fetches: rows.start > 0 && rows.end == count,
                };
                // SAFETY: the rows lie in the slices and in the view, and the kernel is for its type.
                unsafe { kernels[rows.len() - 1](&arguments) };
            }
        }
    }
}

#[inline(always)]
pub(super) unsafe fn stream<V: Vector, S: Stored<V>, const ROWS: usize>(
    args: &Arguments<V::Scalar>,
) {
    let (mut column, (_, columns)) = (0, args.sums);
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

/// Adds to `count` lanes of each of `VECTORS` vectors from `column`.
#[inline(always)]
unsafe fn tile<V: Vector, S: Stored<V>, const ROWS: usize, const VECTORS: usize>(
    args: &Arguments<V::Scalar>,
    column: usize,
    count: usize,
) {
    let &Arguments { x: (x, inputs), weights: (weights, step), sums: (target, pitch), .. } = args;
    // SAFETY: the caller vouches for those columns of the weights and of the sums.
    unsafe {
        let mut sums = [[V::zero(); VECTORS]; ROWS];
        for k in 0..args.terms {
            let (weights, mut factors) =
                (weights.cast::<S>().offset(k as isize * step).add(column), [V::zero(); ROWS]);
            unroll!(row < ROWS <= 3 {
                factors[row] = V::splat(*x.add(row * inputs + k));
            });
            unroll!(vector < VECTORS <= 4 {
                let weights = weights.add(vector * V::LANES);
                if args.fetches {
                    prefetch_for_later(weights.wrapping_offset(step.wrapping_mul(STREAMS as isize)).cast());
                }
                let weights = S::load(weights, count);
                unroll!(row < ROWS <= 3 {
                    sums[row][vector] = factors[row].mul_add(weights, sums[row][vector]);
                });
            });
        }
        unroll!(row < ROWS <= 3 {
            unroll!(vector < VECTORS <= 4 {
                let place = target.add(row * pitch + column + vector * V::LANES);
                store_some(sums[row][vector].add(load_some(place, count)), place, count);
            });
        });
    }
}
