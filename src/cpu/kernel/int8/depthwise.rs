//! Depthwise layers, a vector of channels at a time.
//!
//! The two bytes that neighbouring taps read are first paired in one lane, so that one instruction
//! multiplies both. The weights come in such pairs too.

use monokern_macros::unroll;

use super::Int8Kernels;
use crate::cpu::kernel::{KLoop, Rows};
use crate::cpu::simd::integer::Integers;

/// The most pixels of a tile.
const TILE: usize = 8;

/// The geometry of a block. A *line* is a row of pixels.
#[derive(Clone, Copy)]
pub(crate) struct Depthwise<'a> {
    /// The lines of the window, and the bytes from one to the next.
    pub lines: (usize, usize),
    /// The pairs that are made of a line, and the bytes from one to the next.
    pub pairs: (usize, usize),
    /// The bytes from the first of a pair to the second.
    pub partner: usize,
    /// The first pair of each line of outputs.
    pub starts: Rows<'a>,
    /// The outputs of a line, and the pairs from one to the next.
    pub outputs: (usize, usize),
    /// A segment for each pair of taps, which counts vectors of pairs and of weights.
    pub taps: KLoop<'a>,
}

pub(super) struct Arguments<'a> {
    block: &'a Depthwise<'a>,
    window: *const u8,
    weights: *const i32,
    pairs: *mut i32,
    sums: *mut i32,
    vectors: usize,
}

impl Depthwise<'_> {
    /// The pixels past the last, for which a tile reads pairs and writes sums.
    pub const OVERHANG: usize = TILE / 2 - 1;
}

impl Int8Kernels {
    /// Computes the sums of so many `vectors` of channels, which start the `window`, for each pixel in
    /// turn. Each of those vectors has one of `weights` for each pair of taps. `pairs` is room to work in.
    pub fn depthwise(
        &self,
        block: &Depthwise,
        (window, weights): (&[u8], &[i32]),
        vectors: usize,
        [pairs, sums]: [&mut [i32]; 2],
    ) {
        let &Depthwise { lines, partner, starts, outputs: (width, step), taps, .. } = block;
        let last = |(count, step): (usize, usize)| count.strict_sub(1).strict_mul(step);
        let (lanes, columns) = (self.lanes(), vectors.strict_mul(self.lanes()));
        let reach = [last(lines), last(block.pairs), partner, columns];
        assert!(reach.into_iter().fold(0, usize::strict_add) <= window.len());
        assert!(lines.0.strict_mul(block.pairs.0) <= pairs.len() / lanes);
        let reach = last((width + Depthwise::OVERHANG, step)).strict_add(taps.highest.a);
        assert!(starts.fit(reach + 1, pairs.len() / lanes));
        assert!(taps.highest.b < taps.segments.len());
        assert!(columns.strict_mul(taps.segments.len()) <= weights.len());
        let pixels = starts.count().strict_mul(width) + Depthwise::OVERHANG;
        assert!(pixels.strict_mul(columns) <= sums.len());
        let (window, weights) = (window.as_ptr(), weights.as_ptr());
        let (pairs, sums) = (pairs.as_mut_ptr(), sums.as_mut_ptr());
        // SAFETY: the bounds have been checked, and the table proves its instruction set.
        unsafe { (self.depthwise)(&Arguments { block, window, weights, pairs, sums, vectors }) }
    }
}

/// Each address that the arguments imply must be valid.
#[inline(always)]
pub(super) unsafe fn depthwise<V: Integers>(args: &Arguments) {
    let Depthwise { starts, outputs: (width, step), taps, .. } = *args.block;
    // SAFETY: only those addresses are accessed.
    unsafe {
        for vector in 0..args.vectors {
            pair::<V>(args.block, args.window.add(vector * V::LANES), args.pairs);
            let weights = args.weights.add(vector * taps.segments.len() * V::LANES);
            let pitch = args.vectors * V::LANES;
            for line in 0..starts.count() {
                let pairs = starts.address::<V>(args.pairs.cast(), line).cast::<i32>();
                let (sums, mut pixel) =
                    (args.sums.add(line * width * pitch + vector * V::LANES), 0);
                while pixel < width {
                    let (pairs, sums) =
                        (pairs.add(pixel * step * V::LANES), sums.add(pixel * pitch));
                    // What a tile writes past its line, the next line overwrites.
                    pixel += match (width - pixel > TILE / 2, step) {
                        (true, 1) => tile::<V, TILE>(taps, (pairs, 1), weights, (sums, pitch)),
                        _ => tile::<V, { TILE / 2 }>(taps, (pairs, step), weights, (sums, pitch)),
                    };
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn pair<V: Integers>(block: &Depthwise, window: *const u8, mut pairs: *mut i32) {
    let &Depthwise { lines, pairs: (count, step), partner, .. } = block;
    // SAFETY: the caller vouches for a vector at each of these places.
    unsafe {
        for line in 0..lines.0 {
            let mut bytes = window.add(line * lines.1);
            let mut second = V::load_bytes(bytes);
            for _ in 0..count {
                let first = if step == partner { second } else { V::load_bytes(bytes) };
                second = V::load_bytes(bytes.add(partner));
                first.paired_with(second).store(pairs);
                (bytes, pairs) = (bytes.wrapping_add(step), pairs.add(V::LANES));
            }
        }
    }
}

/// Returns how many pixels it has computed.
#[inline(always)]
unsafe fn tile<V: Integers, const PIXELS: usize>(
    taps: KLoop,
    (pairs, step): (*const i32, usize),
    weights: *const i32,
    (target, pitch): (*mut i32, usize),
) -> usize {
    // SAFETY: the caller vouches for these pixels.
    unsafe {
        let mut sums = [V::splat(0); PIXELS];
        for segment in taps.segments {
            let (pairs, weight) =
                (pairs.add(segment.a * V::LANES), V::load(weights.add(segment.b * V::LANES)));
            unroll!(pixel < PIXELS <= 8 {
                sums[pixel] = sums[pixel].add_pairs(weight, V::load(pairs.add(pixel * step * V::LANES)));
            });
        }
        unroll!(pixel < PIXELS <= 8 {
            sums[pixel].store(target.add(pixel * pitch));
        });
    }
    PIXELS
}
