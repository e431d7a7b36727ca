//! The microkernel: it multiplies a list of segments into a tile of sums held in registers.

use std::ops::Range;

use monokern_macros::unroll;

use super::operand::{Rows, Segment};
use super::prefetch::{LINE_BYTES, Stream, prefetch};
use crate::backend::Activation;
use crate::cpu::simd::integer::Integers;
use crate::cpu::simd::{Multiply, Vector, load_some, store_some};

pub(super) type Kernel = unsafe fn(&Arguments);

/// A grid of equal tiles. Each address that it implies must be valid, and hold the kernel's type.
///
/// Row `r` sums `a[a_rows(r) + segment.a + k × a_step] × b[segment.b + k × b_step ..]` over each
/// segment and each `k < len`, and is stored at `c[c_rows(r) ..]`.
pub(super) struct Arguments<'a> {
    pub a: *const u8,
    pub a_rows: Rows<'a>,
    pub a_step: usize,
    pub b: *const u8,
    pub b_step: usize,
    /// The distance in `b` from one strip of tiles, NR columns wide, to the next.
    pub b_strip: usize,
    pub segments: &'a [Segment],
    pub len: usize,
    pub c: *mut u8,
    pub c_rows: Rows<'a>,
    pub first_row: usize,
    /// The tiles down a strip.
    pub tiles: usize,
    /// Whole strips, or one narrower strip. The depthwise kernels take any range.
    pub columns: Range<usize>,
    pub first_strip: usize,
    /// Null, or values to add, addressed as `c` is.
    pub addend: *const u8,
    /// Null, or a value for each column. It and the slopes are readable to a whole vector.
    pub bias: *const u8,
    pub activation: Activation<*const u8>,
    /// What to prefetch, which need not be valid.
    pub ahead: [Stream; 2],
}

/// Tiles of `MR` rows by `VECTORS` vectors. The rows of `b` are readable to a whole vector. Only
/// the first stream is prefetched.
#[inline(always)]
pub(super) unsafe fn gemm<V: Vector, M: Multiply<V>, const MR: usize, const VECTORS: usize>(
    args: &Arguments,
) {
    let last = args.columns.len().min(VECTORS * V::LANES) - (VECTORS - 1) * V::LANES;
    // SAFETY: only the addresses that the arguments imply are accessed.
    unsafe {
        let mut ahead = args.ahead[0];
        let mut strip = args.b.cast::<M::GroupB>().wrapping_add(args.first_strip * args.b_strip);
        for column in args.columns.clone().step_by(VECTORS * V::LANES) {
            for tile in 0..args.tiles {
                let first_row = args.first_row + tile * MR;
                let a = args.a_rows.addresses::<M::GroupA, MR>(args.a, first_row);
                let c = args.c_rows.addresses::<V::Scalar, MR>(args.c, first_row);
                unroll!(row < MR <= 10 {
                    unroll!(vector < VECTORS <= 4 {
                        if (vector * size_of::<V>()).is_multiple_of(LINE_BYTES) {
                            prefetch(c[row].wrapping_add(column + vector * V::LANES));
                        }
                    });
                });
                let sums = products::<V, M, MR, VECTORS>(
                    args,
                    (&a, strip),
                    (V::zero(), V::LANES),
                    &mut ahead,
                );
                epilogue(sums, args, c, column, last);
            }
            strip = strip.wrapping_add(args.b_strip);
        }
    }
}

/// The same for integers, whose sums wrap around. It has no epilogue, and stores whole vectors in
/// evenly spaced rows that are in the cache.
#[inline(always)]
pub(super) unsafe fn integer_gemm<
    V: Integers,
    M: Multiply<V>,
    const MR: usize,
    const VECTORS: usize,
>(
    args: &Arguments,
) {
    // SAFETY: only the addresses that the arguments imply are accessed.
    unsafe {
        let (mut ahead, pitch) = (args.ahead[0], args.c_rows.stride());
        let mut strip = args.b.cast::<M::GroupB>().wrapping_add(args.first_strip * args.b_strip);
        for column in args.columns.clone().step_by(VECTORS * V::LANES) {
            let mut c = args.c.cast::<i32>().offset(args.first_row as isize * pitch).add(column);
            for tile in 0..args.tiles {
                let a = args.a_rows.addresses::<M::GroupA, MR>(args.a, args.first_row + tile * MR);
                let sums = products::<V, M, MR, VECTORS>(
                    args,
                    (&a, strip),
                    (V::splat(0), V::LANES),
                    &mut ahead,
                );
                unroll!(row < MR <= 10 {
                    unroll!(vector < VECTORS <= 4 {
                        sums[row][vector].store(c.add(vector * V::LANES));
                    });
                    c = c.wrapping_offset(pitch);
                });
            }
            strip = strip.wrapping_add(args.b_strip);
        }
    }
}

/// The sums of one tile, given its rows of `a` and its strip of `b`. A vector has so many `lanes`.
#[inline(always)]
unsafe fn products<V: Copy, M: Multiply<V>, const MR: usize, const VECTORS: usize>(
    args: &Arguments,
    (a, strip): (&[*const M::GroupA; MR], *const M::GroupB),
    (zero, lanes): (V, usize),
    ahead: &mut Stream,
) -> [[V; VECTORS]; MR] {
    let mut sums = [[zero; VECTORS]; MR];
    // SAFETY: the caller vouches for the segments.
    unsafe {
        for segment in args.segments {
            let (mut k, mut b) = (segment.a, strip.add(segment.b));
            for _ in 0..args.len / 2 {
                ahead.fetch();
                accumulate::<V, M, MR, VECTORS>(&mut sums, a, k, b, lanes);
                (k, b) = (opaque(k + args.a_step), b.wrapping_add(args.b_step));
                accumulate::<V, M, MR, VECTORS>(&mut sums, a, k, b, lanes);
                (k, b) = (opaque(k + args.a_step), b.wrapping_add(args.b_step));
            }
            if args.len % 2 == 1 {
                accumulate::<V, M, MR, VECTORS>(&mut sums, a, k, b, lanes);
            }
        }
    }
    sums
}

/// Adds one outer product. The shorter side stays in registers while the longer one streams by.
#[inline(always)]
unsafe fn accumulate<V: Copy, M: Multiply<V>, const MR: usize, const VECTORS: usize>(
    sums: &mut [[V; VECTORS]; MR],
    a: &[*const M::GroupA; MR],
    k: usize,
    b: *const M::GroupB,
    lanes: usize,
) {
    // SAFETY: the caller vouches for group `k` of each row, and for the vectors at `b`.
    unsafe {
        if const { MR < VECTORS } {
            let mut column = [M::broadcast(a[0].add(k)); MR];
            unroll!(row < MR <= 10 {
                column[row] = M::broadcast(a[row].add(k));
            });
            unroll!(vector < VECTORS <= 4 {
                let b = M::load(b.add(vector * lanes));
                unroll!(row < MR <= 10 {
                    sums[row][vector] = M::accumulate(column[row], b, sums[row][vector]);
                });
            });
        } else {
            let mut b_row = [M::load(b); VECTORS];
            unroll!(vector < VECTORS <= 4 {
                b_row[vector] = M::load(b.add(vector * lanes));
            });
            unroll!(row < MR <= 10 {
                let a = M::broadcast(a[row].add(k));
                unroll!(vector < VECTORS <= 4 {
                    sums[row][vector] = M::accumulate(a, b_row[vector], sums[row][vector]);
                });
            });
        }
    }
}

/// Applies the epilogue to a tile that starts at `column`, and stores it in the rows `c`. The last
/// vector has `last` lanes.
#[inline(always)]
pub(super) unsafe fn epilogue<V: Vector, const MR: usize, const VECTORS: usize>(
    mut sums: [[V; VECTORS]; MR],
    args: &Arguments,
    c: [*const V::Scalar; MR],
    column: usize,
    last: usize,
) {
    macro_rules! each {
        (|$sum:ident, $row:pat_param, $at:pat_param, $count:pat_param| $body:expr) => {
            unroll!(vector < VECTORS <= 4 {
                let $at = column + vector * V::LANES;
                let $count = if vector + 1 == VECTORS { last } else { V::LANES };
                unroll!(row < MR <= 10 {
                    let ($sum, $row) = (&mut sums[row][vector], c[row]);
                    $body;
                });
            })
        };
    }
    // SAFETY: the caller vouches for these columns of `c`, the addend, the bias and the slopes.
    unsafe {
        if !args.addend.is_null() {
            let distance = args.addend.addr().wrapping_sub(args.c.addr());
            let first = args.addend.cast::<V::Scalar>();
            let addend = |row: *const V::Scalar| first.with_addr(row.addr().wrapping_add(distance));
            if last == V::LANES {
                each!(|sum, row, at, _| *sum = sum.add(V::load(addend(row).add(at))));
            } else {
                each!(|sum, row, at, count| *sum = sum.add(load_some(addend(row).add(at), count)));
            }
        }
        let per_column = |values: *const u8, at| values.cast::<V::Scalar>().add(at);
        if !args.bias.is_null() {
            each!(|sum, _, at, _| *sum = sum.add(V::load(per_column(args.bias, at))));
        }
        match args.activation {
            // A formula is left to the caller.
            Activation::Identity | Activation::Function(_) => {}
            Activation::Clamp(min, max) => {
                let (min, max) = (V::zero().constant(min), V::zero().constant(max));
                each!(|sum, _, _, _| *sum = sum.clamp(min, max));
            }
            Activation::PRelu(slopes) => {
                each!(|sum, _, at, _| *sum =
                    sum.if_positive(*sum, sum.mul(V::load(per_column(slopes, at)))));
            }
        }
        if last == V::LANES {
            each!(|sum, row, at, _| sum.store(row.cast_mut().add(at)));
        } else {
            each!(|sum, row, at, count| store_some(*sum, row.cast_mut().add(at), count));
        }
    }
}

/// Hides a value's history from the optimizer. In a tile it would otherwise give each row a pointer
/// of its own to advance, which makes the loop a quarter longer.
#[inline(always)]
pub(super) fn opaque(#[allow(unused_mut)] mut value: usize) -> usize {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: the assembly is empty.
    unsafe {
        std::arch::asm!("/* {} */", inout(reg) value, options(pure, nomem, nostack, preserves_flags));
    }
    value
}
