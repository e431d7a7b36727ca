//! The microkernel: it multiplies a list of segments into a tile of sums held in registers.

use monokern_macros::unroll;

use super::operand::{Rows, Segment};
use crate::cpu::simd::{Vector, load_some, store_some};
use crate::op::Activation;

pub(super) type Kernel<A> = unsafe fn(&Arguments<A>);

/// A column of tiles. Each address that it implies must be valid.
///
/// Row `r` sums `a[a_rows(r) + segment.a + k × a_step] × b[segment.b + k × b_step ..]` over each
/// segment and each `k < len`, and is stored at `c[c_rows(r) ..]`.
pub(super) struct Arguments<'a, A> {
    pub a: *const A,
    pub a_rows: Rows<'a>,
    pub a_step: usize,
    pub b: *const A,
    pub b_step: usize,
    pub segments: &'a [Segment],
    pub len: usize,
    pub c: *mut A,
    pub c_rows: Rows<'a>,
    pub first_row: usize,
    pub tiles: usize,
    pub columns: usize,
    /// Null, or values to add, addressed as `c` is.
    pub addend: *const A,
    /// Null, or a value for each column. It and the slopes are readable to a whole vector.
    pub bias: *const A,
    pub activation: Activation<*const A>,
}

/// Tiles in which an element of `a` multiplies a row of `b`, which is readable to a whole vector.
#[inline(always)]
pub(super) unsafe fn outer<V: Vector, const ROWS: usize, const VECTORS: usize>(
    args: &Arguments<V::Scalar>,
) {
    // SAFETY: only the addresses that the arguments imply are accessed.
    unsafe {
        for tile in 0..args.tiles {
            let first_row = args.first_row + tile * ROWS;
            let a = args.a_rows.addresses::<_, ROWS>(args.a, first_row);
            let c = args.c_rows.addresses::<_, ROWS>(args.c, first_row);
            unroll!(row < ROWS <= 10 {
                prefetch(c[row]);
            });
            let mut sums = [[V::zero(); VECTORS]; ROWS];
            for segment in args.segments {
                let (mut k, mut b) = (segment.a, args.b.add(segment.b));
                for _ in 0..args.len {
                    accumulate(&mut sums, &a, k, b);
                    (k, b) = (k + args.a_step, b.wrapping_add(args.b_step));
                }
            }
            finish(sums, args, c, 0, args.columns - (VECTORS - 1) * V::LANES);
        }
    }
}

/// Adds one outer product. The shorter side stays in registers while the longer one streams by.
#[inline(always)]
unsafe fn accumulate<V: Vector, const ROWS: usize, const VECTORS: usize>(
    sums: &mut [[V; VECTORS]; ROWS],
    a: &[*const V::Scalar; ROWS],
    k: usize,
    b: *const V::Scalar,
) {
    // SAFETY: the caller vouches for element `k` of each row, and for the vectors at `b`.
    unsafe {
        if const { ROWS < VECTORS } {
            let mut left = [V::zero(); ROWS];
            unroll!(row < ROWS <= 10 {
                left[row] = V::splat(*a[row].add(k));
            });
            unroll!(vector < VECTORS <= 4 {
                let right = V::load(b.add(vector * V::LANES));
                unroll!(row < ROWS <= 10 {
                    sums[row][vector] = left[row].mul_add(right, sums[row][vector]);
                });
            });
        } else {
            let mut right = [V::zero(); VECTORS];
            unroll!(vector < VECTORS <= 4 {
                right[vector] = V::load(b.add(vector * V::LANES));
            });
            unroll!(row < ROWS <= 10 {
                let left = V::splat(*a[row].add(k));
                unroll!(vector < VECTORS <= 4 {
                    sums[row][vector] = left.mul_add(right[vector], sums[row][vector]);
                });
            });
        }
    }
}

/// Tiles in which a row of `a` multiplies a row of `b` lane by lane, as depthwise layers need.
/// It covers any number of columns, and reads nothing past them.
#[inline(always)]
pub(super) unsafe fn lanewise<V: Vector, const ROWS: usize>(args: &Arguments<V::Scalar>) {
    // SAFETY: only the addresses that the arguments imply are accessed.
    unsafe {
        for tile in 0..args.tiles {
            let first_row = args.first_row + tile * ROWS;
            let a = args.a_rows.addresses::<_, ROWS>(args.a, first_row);
            let c = args.c_rows.addresses::<_, ROWS>(args.c, first_row);
            let mut column = 0;
            while column + 2 * V::LANES <= args.columns {
                let sums = lanewise_sums::<V, ROWS, 2, false>(args, &a, column, V::LANES);
                finish(sums, args, c, column, V::LANES);
                column += 2 * V::LANES;
            }
            while column < args.columns {
                let count = V::LANES.min(args.columns - column);
                finish(
                    lanewise_sums::<V, ROWS, 1, true>(args, &a, column, count),
                    args,
                    c,
                    column,
                    count,
                );
                column += count;
            }
        }
    }
}

#[inline(always)]
unsafe fn lanewise_sums<V: Vector, const ROWS: usize, const VECTORS: usize, const PARTIAL: bool>(
    args: &Arguments<V::Scalar>,
    a: &[*const V::Scalar; ROWS],
    column: usize,
    count: usize,
) -> [[V; VECTORS]; ROWS] {
    // SAFETY: the caller vouches for `count` lanes of each vector from `column` on.
    unsafe {
        let mut sums = [[V::zero(); VECTORS]; ROWS];
        for segment in args.segments {
            let (mut k, mut b) = (segment.a + column, args.b.add(segment.b + column));
            for _ in 0..args.len {
                unroll!(vector < VECTORS <= 2 {
                    let right = b.add(vector * V::LANES);
                    let right = if PARTIAL { V::load_partial(right, count) } else { V::load(right) };
                    unroll!(row < ROWS <= 6 {
                        let left = a[row].add(k + vector * V::LANES);
                        let left = if PARTIAL { V::load_partial(left, count) } else { V::load(left) };
                        sums[row][vector] = left.mul_add(right, sums[row][vector]);
                    });
                });
                (k, b) = (k + args.a_step, b.wrapping_add(args.b_step));
            }
        }
        sums
    }
}

/// Applies the epilogue to a tile that starts at `column`, and stores it in the rows `c`. The last
/// vector has `last` lanes.
#[inline(always)]
unsafe fn finish<V: Vector, const ROWS: usize, const VECTORS: usize>(
    mut sums: [[V; VECTORS]; ROWS],
    args: &Arguments<V::Scalar>,
    c: [*const V::Scalar; ROWS],
    column: usize,
    last: usize,
) {
    macro_rules! each {
        (|$sum:ident, $row:pat_param, $at:pat_param, $count:pat_param| $body:expr) => {
            unroll!(vector < VECTORS <= 4 {
                let $at = column + vector * V::LANES;
                let $count = if vector + 1 == VECTORS { last } else { V::LANES };
                unroll!(row < ROWS <= 10 {
                    let ($sum, $row) = (&mut sums[row][vector], c[row]);
                    $body;
                });
            })
        };
    }
    // SAFETY: the caller vouches for these columns of `c`, the addend, the bias and the slopes.
    unsafe {
        if !args.addend.is_null() {
            each!(|sum, row, at, count| {
                let addend = args.addend.offset(row.offset_from(args.c));
                *sum = sum.add(load_some(addend.add(at), count));
            });
        }
        if !args.bias.is_null() {
            each!(|sum, _, at, _| *sum = sum.add(V::load(args.bias.add(at))));
        }
        match args.activation {
            Activation::Identity => {}
            Activation::Clamp(min, max) => {
                let (min, max) = (V::zero().constant(min), V::zero().constant(max));
                each!(|sum, _, _, _| *sum = sum.clamp(min, max));
            }
            Activation::PRelu(slopes) => {
                each!(
                    |sum, _, at, _| *sum = sum.if_positive(*sum, sum.mul(V::load(slopes.add(at))))
                );
            }
        }
        if last == V::LANES {
            each!(|sum, row, at, _| sum.store(row.cast_mut().add(at)));
        } else {
            each!(|sum, row, at, count| store_some(*sum, row.cast_mut().add(at), count));
        }
    }
}

/// Hints that the cache line at `address`, which need not be valid, is wanted soon.
#[inline(always)]
pub(super) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
