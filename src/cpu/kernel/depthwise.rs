//! The microkernel's form for depthwise layers, in which both operands are vectors.

use std::ops::Range;

use monokern_macros::unroll;

use super::prefetch::{prefetch, prefetch_for_later};
use super::tile::{Arguments, epilogue, opaque};
use crate::cpu::simd::Vector;

/// The terms that a sliding tile takes at a time.
pub(super) const SLIDE: usize = 4;

/// Tiles in which a row of `a` multiplies a row of `b` lane by lane, as depthwise layers need.
/// It reads nothing past the columns.
#[inline(always)]
pub(super) unsafe fn depthwise<V: Vector, const ROWS: usize>(args: &Arguments<V::Scalar>) {
    // SAFETY: only the addresses that the arguments imply are accessed.
    unsafe {
        let mut ahead = args.ahead;
        for tile in 0..args.tiles {
            let first_row = args.first_row + tile * ROWS;
            let a = args.a_rows.addresses::<_, ROWS>(args.a, first_row);
            let c = args.c_rows.addresses::<_, ROWS>(args.c, first_row);
            let next = args.c_rows.addresses::<_, ROWS>(
                args.c,
                first_row + if tile + 1 < args.tiles { ROWS } else { 0 },
            );
            let Range { start: mut column, end } = args.columns;
            while column + 2 * V::LANES <= end {
                unroll!(row < ROWS <= 6 {
                    prefetch(next[row].wrapping_add(column));
                });
                let sums =
                    lanewise_sums::<V, ROWS, 2, false>(args, &a, column, V::LANES, &mut ahead);
                epilogue(sums, args, c, column, V::LANES);
                column += 2 * V::LANES;
            }
            while column < end {
                let count = V::LANES.min(end - column);
                epilogue(
                    lanewise_sums::<V, ROWS, 1, true>(args, &a, column, count, &mut ahead),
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
    ahead: &mut [(*const u8, usize); 2],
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
pub(super) unsafe fn sliding<V: Vector, const ROWS: usize>(args: &Arguments<V::Scalar>) {
    // SAFETY: only the addresses that the arguments imply are accessed.
    unsafe {
        let mut ahead = args.ahead;
        for tile in 0..args.tiles {
            let first_row = args.first_row + tile * ROWS;
            let [a] = args.a_rows.addresses::<_, 1>(args.a, first_row);
            let c = args.c_rows.addresses::<_, ROWS>(args.c, first_row);
            for column in args.columns.clone().step_by(V::LANES) {
                let mut sums = [[V::zero(); 1]; ROWS];
                for segment in args.segments {
                    let (mut at, mut left) = ([segment.a + column, segment.b + column], args.len);
                    while left >= SLIDE {
                        slide::<V, ROWS, SLIDE>(&mut sums, args, a, &mut at);
                        fetch(&mut ahead);
                        left -= SLIDE;
                    }
                    match left {
                        3 => slide::<V, ROWS, 3>(&mut sums, args, a, &mut at),
                        2 => slide::<V, ROWS, 2>(&mut sums, args, a, &mut at),
                        1 => slide::<V, ROWS, 1>(&mut sums, args, a, &mut at),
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
unsafe fn slide<V: Vector, const ROWS: usize, const TERMS: usize>(
    sums: &mut [[V; 1]; ROWS],
    args: &Arguments<V::Scalar>,
    a: *const V::Scalar,
    at: &mut [usize; 2],
) {
    const LONGEST: usize = 13;
    // SAFETY: the caller vouches for these terms of every row.
    unsafe {
        let (mut right, mut k) = ([V::zero(); TERMS], at[0].wrapping_sub(args.a_step));
        unroll!(term < TERMS <= 4 {
            right[term] = V::load(args.b.add(at[1]));
            at[1] = opaque(at[1] + args.b_step);
        });
        at[0] += TERMS * args.a_step;
        unroll!(position < LONGEST <= 13 {
            if position < ROWS + TERMS - 1 {
                k = opaque(k.wrapping_add(args.a_step));
                let left = V::load(a.add(k));
                unroll!(term < TERMS <= 4 {
                    if let Some([sum]) = sums.get_mut(position.wrapping_sub(term)) {
                        *sum = left.mul_add(right[term], *sum);
                    }
                });
            }
        });
    }
}

#[inline(always)]
fn fetch(ahead: &mut [(*const u8, usize); 2]) {
    for (address, step) in ahead {
        prefetch_for_later(*address);
        *address = address.wrapping_add(*step);
    }
}
