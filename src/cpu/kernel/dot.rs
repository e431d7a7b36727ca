//! Dot products along rows that are contiguous in both operands, which need no packing.

use std::array::from_fn;
use std::ops::Range;

use monokern_macros::unroll;

use super::prefetch::prefetch_for_later;
use super::{KLoop, MatrixA, Microkernels, Real, Rows, Segment};
use crate::cpu::grid::pieces;
use crate::cpu::simd::{Stored, Vector, is_amd, load_some};
use crate::element::DType;
use crate::tensor::Raw;

/// The most rows of each operand in a tile. One with fewer rows of B takes as long.
const A_ROWS: usize = 3;
pub(crate) const B_ROWS: usize = 4;
/// The most terms that are summed in vectors before they join the total, which bounds the error.
const RUN: usize = 1 << 14;

pub(super) type Kernel<A> = unsafe fn(&Arguments<A>);

/// Each address that these imply must be valid.
pub(super) struct Arguments<'a, A> {
    a: [*const A; A_ROWS],
    b: (*const u8, Rows<'a>),
    /// The rows of `b` to take.
    columns: Range<usize>,
    segments: &'a [Segment],
    len: usize,
    /// How many elements ahead the rows of `b` are prefetched, unless it is zero.
    lead: isize,
    sums: Sums<*mut A>,
}

/// Where the products go, and the distances between them for rows of A and for rows of B.
type Sums<T> = (T, [usize; 2]);

impl<A: Real> Microkernels<A> {
    /// Adds each `a[i] · b[j]` to `sums`. `b` is a matrix of any type with contiguous rows, which
    /// it reads once, and those of `a` are as long.
    pub fn add_dot_products(&self, a: MatrixA, b: Raw, (sums, pitches): Sums<&mut [A]>) {
        let (&[count, len], &[stride, _]) = (b.shape(), b.strides()) else {
            panic!("B is a matrix");
        };
        assert!(b.is_contiguous(1, b.dtype()));
        // The next tile's rows come from memory while this one's are used. AMD's cores see to that.
        let lead = if is_amd() { 0 } else { stride.wrapping_mul(B_ROWS as isize) };
        let rows = (b.first().cast_const(), Rows::strided(count, stride as usize));
        for terms in pieces(0..len, RUN) {
            let segments = [Segment { a: terms.start, b: terms.start }];
            let k = KLoop::new(&segments, terms.len());
            // SAFETY: the terms lie in the rows of the view.
            unsafe { self.dots(a, (rows, b.dtype(), lead), k, (sums, pitches)) };
        }
    }

    /// The same for operands that are in the cache. A segment's terms lie side by side.
    pub fn add_row_products(&self, (a, b, k): (MatrixA, MatrixA, KLoop), sums: Sums<&mut [A]>) {
        assert!(b.holds::<A>(k.reach(k.highest.b, 1, 1)) && b.step == 1);
        // SAFETY: its bounds have been checked.
        unsafe { self.dots(a, ((b.data.first, b.rows), A::DTYPE, 0), k, sums) };
    }

    /// The terms must be valid in each row of `b`, and have its type.
    #[inline]
    unsafe fn dots(
        &self,
        a: MatrixA,
        (b, dtype, lead): ((*const u8, Rows), DType, isize),
        k: KLoop,
        (sums, pitches): Sums<&mut [A]>,
    ) {
        let (kernels, [m, n]) = (self.dots[dtype.as_float()], [a.rows.count(), b.1.count()]);
        assert!(a.holds::<A>(k.reach(k.highest.a, 1, 1)) && a.step == 1);
        assert!(Rows::strided(m, pitches[0]).fit(Rows::strided(n, pitches[1]).end(), sums.len()));
        // If A takes several tiles, B's stays in the cache for them all.
        for columns in pieces(0..n, if m <= A_ROWS { n } else { B_ROWS }) {
            for rows in pieces(0..m, A_ROWS) {
                // SAFETY: the row exists.
                let row =
                    |i: usize| unsafe { a.rows.address(a.data.first, (rows.start + i).min(m - 1)) };
                let arguments = Arguments {
                    a: from_fn(row),
                    b,
                    columns: columns.clone(),
                    segments: k.segments,
                    len: k.len,
                    lead: if rows.end == m { lead } else { 0 },
                    sums: (sums[rows.start * pitches[0]..].as_mut_ptr(), pitches),
                };
                // SAFETY: the caller vouches for `b`, and the other bounds have been checked.
                unsafe { kernels[rows.len() - 1](&arguments) };
            }
        }
    }
}

#[inline(always)]
pub(super) unsafe fn dot<V: Vector, S: Stored<V>, const ROWS: usize>(args: &Arguments<V::Scalar>) {
    let &Arguments { a, b: (first, rows), len, lead, sums: (target, pitches), .. } = args;
    let whole = len - len % V::LANES;
    for columns in pieces(args.columns.clone(), B_ROWS) {
        // SAFETY: only the addresses that the arguments imply are accessed.
        unsafe {
            let (mut b, mut sums) = ([first.cast::<S>(); B_ROWS], [[V::zero(); B_ROWS]; ROWS]);
            // A short tile repeats its last row.
            unroll!(row < B_ROWS <= 4 {
                b[row] = rows.address(first, (columns.start + row).min(columns.end - 1));
            });
            for segment in args.segments {
                for k in (0..whole).step_by(V::LANES) {
                    if lead != 0 {
                        unroll!(row < B_ROWS <= 4 {
                            prefetch_for_later(b[row].add(segment.b + k).wrapping_offset(lead).cast());
                        });
                    }
                    accumulate(&mut sums, (a, segment.a + k), (b, segment.b + k), V::LANES);
                }
                if whole < len {
                    let rest = len - whole;
                    accumulate(&mut sums, (a, segment.a + whole), (b, segment.b + whole), rest);
                }
            }
            unroll!(column < B_ROWS <= 4 {
                if column < columns.len() {
                    unroll!(row < ROWS <= 3 {
                        let place = target.add(row * pitches[0] + (columns.start + column) * pitches[1]);
                        *place = *place + sums[row][column].sum();
                    });
                }
            });
        }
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
