//! The microkernel's form for depthwise layers, in which both operands are vectors.

use std::ops::Range;

use monokern_macros::unroll;

use super::prefetch::{Stream, prefetch};
use super::tile::{Arguments, epilogue, opaque};
use crate::cpu::simd::Vector;

/// The terms that a sliding tile takes at a time.
pub(super) const SLIDE: usize = 4;

/// Tiles in which a row of `a` multiplies a row of `b` lane by lane, as depthwise layers need.
/// It reads nothing past the columns.
#[inline(always)]
pub(super) unsafe fn depthwise<V: Vector, const MR: usize>(args: &Arguments) {
    // SAFETY: only the addresses that the arguments imply are accessed.
    unsafe {
        let mut ahead = args.ahead;
        for tile in 0..args.tiles {
            let first_row = args.first_row + tile * MR;
            let a = args.a_rows.addresses::<V::Scalar, MR>(args.a, first_row);
            let c = args.c_rows.addresses::<V::Scalar, MR>(args.c, first_row);
            let next_row = first_row + if tile + 1 < args.tiles { MR } else { 0 };
            let next = args.c_rows.addresses::<V::Scalar, MR>(args.c, next_row);
            let Range { start: mut column, end } = args.columns;
            while column + 2 * V::LANES <= end {
                unroll!(row < MR <= 6 {
                    prefetch(next[row].wrapping_add(column));
                });
                let sums = sums_of::<V, MR, 2, false>(args, &a, column, V::LANES, &mut ahead);
                epilogue(sums, args, c, column, V::LANES);
                column += 2 * V::LANES;
            }
            while column < end {
                let count = V::LANES.min(end - column);
                let sums = sums_of::<V, MR, 1, true>(args, &a, column, count, &mut ahead);
                epilogue(sums, args, c, column, count);
                column += count;
            }
        }
    }
}

#[inline(always)]
unsafe fn sums_of<V: Vector, const MR: usize, const VECTORS: usize, const PARTIAL: bool>(
    args: &Arguments,
    a: &[*const V::Scalar; MR],
    column: usize,
    count: usize,
    ahead: &mut [Stream; 2],
) -> [[V; VECTORS]; MR] {
    // SAFETY: the caller vouches for `count` lanes of each vector from `column` on.
    unsafe {
        let mut sums = [[V::zero(); VECTORS]; MR];
        for segment in args.segments {
            let (mut k, mut b) =
                (segment.a + column, args.b.cast::<V::Scalar>().add(segment.b + column));
            for _ in 0..args.len {
                unroll!(vector < VECTORS <= 2 {
                    let weight = b.add(vector * V::LANES);
                    let weight = if PARTIAL { V::load_partial(weight, count) } else { V::load(weight) };
                    unroll!(row < MR <= 6 {
                        let x = a[row].add(k + vector * V::LANES);
                        let x = if PARTIAL { V::load_partial(x, count) } else { V::load(x) };
                        sums[row][vector] = x.mul_add(weight, sums[row][vector]);
                    });
                });
                fetch(ahead);
                (k, b) = (opaque(k + args.a_step), b.wrapping_add(args.b_step));
            }
        }
        sums
    }
}

/// The same product for a tile whose rows are as far apart as its terms, so that row `r + 1` needs
/// at term `k` what row `r` does at `k + 1`. Each load then serves several sums.
#[inline(always)]
pub(super) unsafe fn sliding<V: Vector, const MR: usize>(args: &Arguments) {
    // SAFETY: only the addresses that the arguments imply are accessed.
    unsafe {
        let mut ahead = args.ahead;
        for tile in 0..args.tiles {
            let first_row = args.first_row + tile * MR;
            let a = args.a_rows.address(args.a, first_row);
            let c = args.c_rows.addresses::<V::Scalar, MR>(args.c, first_row);
            for column in args.columns.clone().step_by(V::LANES) {
                let mut sums = [[V::zero(); 1]; MR];
                for segment in args.segments {
                    let (mut at, mut left) = ([segment.a + column, segment.b + column], args.len);
                    while left >= SLIDE {
                        slide::<V, MR, SLIDE>(&mut sums, args, a, &mut at);
                        fetch(&mut ahead);
                        left -= SLIDE;
                    }
                    match left {
                        3 => slide::<V, MR, 3>(&mut sums, args, a, &mut at),
                        2 => slide::<V, MR, 2>(&mut sums, args, a, &mut at),
                        1 => slide::<V, MR, 1>(&mut sums, args, a, &mut at),
                        _ => {}
                    }
                }
                epilogue(sums, args, c, column, V::LANES);
            }
        }
    }
}

/// Adds the terms from the offsets `at` in `a` and in `b`, and moves those past them.
#[inline(always)]
unsafe fn slide<V: Vector, const MR: usize, const TERMS: usize>(
    sums: &mut [[V; 1]; MR],
    args: &Arguments,
    a: *const V::Scalar,
    at: &mut [usize; 2],
) {
    const LONGEST: usize = 13;
    // SAFETY: the caller vouches for these terms of every row.
    unsafe {
        let (mut weights, mut k) = ([V::zero(); TERMS], at[0].wrapping_sub(args.a_step));
        unroll!(term < TERMS <= 4 {
            weights[term] = V::load(args.b.cast::<V::Scalar>().add(at[1]));
            at[1] = opaque(at[1] + args.b_step);
        });
        at[0] += TERMS * args.a_step;
        unroll!(position < LONGEST <= 13 {
            if position < MR + TERMS - 1 {
                k = opaque(k.wrapping_add(args.a_step));
                let x = V::load(a.add(k));
                unroll!(term < TERMS <= 4 {
                    if let Some([sum]) = sums.get_mut(position.wrapping_sub(term)) {
                        *sum = x.mul_add(weights[term], *sum);
                    }
                });
            }
        });
    }
}

#[inline(always)]
fn fetch(ahead: &mut [Stream; 2]) {
    ahead[0].fetch();
    ahead[1].fetch();
}
