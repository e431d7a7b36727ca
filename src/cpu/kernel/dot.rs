//! Dot products along rows that are contiguous in both operands, which need no packing.

use std::array::from_fn;

use monokern_macros::unroll;

use super::prefetch::prefetch_for_later;
use super::{KLoop, MatrixA, Microkernels, Real, Segment};
use crate::cpu::grid::pieces;
use crate::cpu::simd::{Stored, Vector, load_some};
use crate::element::DType;
use crate::tensor::Raw;

/// The most rows of each operand in a tile.
pub(crate) const DOT_TILE: [usize; 2] = [A_ROWS, B_ROWS];
const A_ROWS: usize = 3;
const B_ROWS: usize = 4;
/// The most terms that are summed in vectors before they join the total, which bounds the error.
const RUN: usize = 1 << 14;

pub(super) type Kernel<A> = unsafe fn(&Arguments<A>);

/// Each address that these imply must be valid.
pub(super) struct Arguments<'a, A> {
    a: [*const A; A_ROWS],
    b: [*const u8; B_ROWS],
    segments: &'a [Segment],
    len: usize,
    /// How many bytes ahead the rows of `b` are prefetched, unless it is zero.
    lead: isize,
    /// Receives a row of products for each row of `a`.
    products: *mut [A; B_ROWS],
}

impl<A: Real> Microkernels<A> {
    /// Adds `x[i] · weights[j]` to `sums[i × pitch + j]`. `x` is dense, and `weights` is a matrix
    /// of any type, with contiguous rows that are as long.
    pub fn add_dot_products(&self, x: &[A], weights: Raw, sums: &mut [A], pitch: usize) {
        let (&[count, len], &[stride, unit]) = (weights.shape(), weights.strides()) else {
            panic!("the weights are a matrix");
        };
        assert!(len > 0 && (unit == 1 || len == 1));
        let size = weights.dtype().size() as isize;
        for terms in pieces(0..len, RUN) {
            let a = |row: usize| x[row * len..][terms.clone()].as_ptr();
            let b = |row: usize| {
                let offset = row as isize * stride + terms.start as isize;
                weights.first().wrapping_offset(offset * size).cast_const()
            };
            // The next tile's rows come from memory while this one's are used.
            let b = (count, b, weights.dtype(), stride.wrapping_mul(B_ROWS as isize * size));
            // SAFETY: the rows lie in `x` and in the view.
            unsafe { self.dots((x.len() / len, a), b, KLoop::run(terms.len()), (sums, pitch)) };
        }
    }

    /// Adds `a[i] · b[j]` to `sums[i × pitch + j]`, for operands that are in the cache. A segment's
    /// terms lie side by side.
    pub fn add_row_products(
        &self,
        (a, b, k): (MatrixA, MatrixA, KLoop),
        sums: &mut [A],
        pitch: usize,
    ) {
        for (operand, highest) in [(a, k.highest.a), (b, k.highest.b)] {
            assert!(operand.data.group == (A::DTYPE, 1) && operand.step == 1);
            assert!(operand.rows.fit(k.reach(highest, 1, 1), operand.data.len));
        }
        // SAFETY: only rows below the counts are asked for, and their bounds have been checked.
        unsafe {
            let row = |of: &MatrixA, row| of.rows.addresses::<A, 1>(of.data.first, row)[0];
            let b = (b.rows.count(), |i| row(&b, i).cast(), A::DTYPE, 0);
            self.dots((a.rows.count(), |i| row(&a, i)), b, k, (sums, pitch));
        }
    }

    /// Each operand is a count of rows, and the address of each, from which the terms must be valid.
    #[inline]
    unsafe fn dots(
        &self,
        (m, a): (usize, impl Fn(usize) -> *const A),
        (n, b, dtype, lead): (usize, impl Fn(usize) -> *const u8, DType, isize),
        KLoop { segments, len, .. }: KLoop,
        (sums, pitch): (&mut [A], usize),
    ) {
        let (kernels, mut products) = (self.dots[dtype.as_float()], [[A::zero(); B_ROWS]; A_ROWS]);
        for columns in pieces(0..n, B_ROWS) {
            // A short tile repeats its last row.
            let b = from_fn(|i| b((columns.start + i).min(n - 1)));
            for rows in pieces(0..m, A_ROWS) {
                let a = from_fn(|i| a((rows.start + i).min(m - 1)));
                let lead = if rows.end == m { lead } else { 0 };
                let args = Arguments { a, b, segments, len, lead, products: products.as_mut_ptr() };
                // SAFETY: the caller vouches for the rows, and the kernel is for their type.
                unsafe { kernels[rows.len() - 1](&args) };
                for (row, products) in rows.zip(&products) {
                    let pairs = sums[row * pitch..][columns.clone()].iter_mut().zip(products);
                    pairs.for_each(|(sum, &product)| *sum = *sum + product);
                }
            }
        }
    }
}

#[inline(always)]
pub(super) unsafe fn dot<V: Vector, S: Stored<V>, const ROWS: usize>(args: &Arguments<V::Scalar>) {
    let &Arguments { a, b, len, lead, .. } = args;
    let (b, whole) = (b.map(<*const u8>::cast::<S>), len - len % V::LANES);
    // SAFETY: only the addresses that the arguments imply are accessed.
    unsafe {
        let mut sums = [[V::zero(); B_ROWS]; ROWS];
        for segment in args.segments {
            for k in (0..whole).step_by(V::LANES) {
                if lead != 0 {
                    unroll!(row < B_ROWS <= 4 {
                        prefetch_for_later(b[row].add(k).cast::<u8>().wrapping_offset(lead));
                    });
                }
                accumulate(&mut sums, (a, segment.a + k), (b, segment.b + k), V::LANES);
            }
            if whole < len {
                accumulate(&mut sums, (a, segment.a + whole), (b, segment.b + whole), len - whole);
            }
        }
        unroll!(row < ROWS <= 3 {
            unroll!(column < B_ROWS <= 4 {
                (*args.products.add(row))[column] = sums[row][column].sum();
            });
        });
    }
}

/// Adds `count` terms, from an offset in the rows of each operand.
#[inline(always)]
unsafe fn accumulate<V: Vector, S: Stored<V>, const ROWS: usize>(
    sums: &mut [[V; B_ROWS]; ROWS],
    (a, a_offset): ([*const V::Scalar; A_ROWS], usize),
    (b, b_offset): ([*const S; B_ROWS], usize),
    count: usize,
) {
    // SAFETY: the caller vouches for those elements.
    unsafe {
        let mut x = [V::zero(); ROWS];
        unroll!(row < ROWS <= 3 {
            x[row] = load_some(a[row].add(a_offset), count);
        });
        unroll!(column < B_ROWS <= 4 {
            let y = S::load(b[column].add(b_offset), count);
            unroll!(row < ROWS <= 3 {
                sums[row][column] = x[row].mul_add(y, sums[row][column]);
            });
        });
    }
}
