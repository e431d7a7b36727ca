//! Weighted sums of lines that are picked by index.

use std::convert::identity;
use std::ops::Range;

use monokern_macros::unroll;

use super::{Microkernels, Real};
use crate::backend::{Tap, Taps};
use crate::cpu::simd::{Stored, Vector, store_some};
use crate::tensor::{Loop, Nest, Raw, RawMut};

pub(super) type Kernel<A> = unsafe fn(&Arguments<A>);

/// Each address that these imply must be valid. Each pair is for the source and for the target.
pub(super) struct Arguments<'a, A> {
    taps: &'a Taps,
    outputs: Range<usize>,
    /// Where input zero would be, and where the first output is.
    source: *const u8,
    target: *mut A,
    /// From one input or output to the next.
    pitches: [isize; 2],
    /// Each has so many runs of `len` adjacent elements.
    runs: Loop,
    len: usize,
}

impl<A: Real> Microkernels<A> {
    /// Computes some `outputs` along the first axis of `target`. The first axis of `source` has the
    /// inputs from `first` on, and its other axes are the target's.
    pub fn gather(
        &self,
        (taps, outputs): (&Taps, Range<usize>),
        (source, first): (Raw, usize),
        target: RawMut,
    ) {
        let (held, needed) = (first..first + source.shape()[0], taps.window(outputs.clone()));
        assert!(needed.is_empty() || held.start <= needed.start && needed.end <= held.end);
        assert!(
            source.shape()[1..] == target.shape()[1..]
                && target.shape()[0] == outputs.len()
                && target.dtype() == A::DTYPE
        );
        let kernel = self.gathers[source.dtype().as_float()].expect("it is summed in `A`");
        let axes = source.layout().axes().zip(target.layout().axes()).skip(1);
        let mut nest =
            Nest::new(axes.map(|((len, from), (_, to))| Loop { len, steps: [from, to] }));
        nest.sort_by(|it| it.steps[1]);
        let len = nest.take(|it| it.steps == [1, 1]).map_or(1, |it| it.len);
        let (runs, pitches) = (nest.pop(), [source.strides()[0], target.strides()[0]]);
        let (size, skipped) =
            (source.dtype().size() as isize, pitches[0].wrapping_mul(first as isize));
        nest.for_each(|[from, to]| {
            let source =
                source.first().wrapping_offset(from.wrapping_sub(skipped).wrapping_mul(size));
            let target = target.first().cast::<A>().wrapping_offset(to);
            // SAFETY: the loops visit the views' elements, and the taps lie within the source.
            unsafe {
                kernel(&Arguments {
                    taps,
                    outputs: outputs.clone(),
                    source,
                    target,
                    pitches,
                    runs,
                    len,
                })
            };
        });
    }
}

#[inline(always)]
pub(super) unsafe fn gather<V: Vector, S: Stored<V>>(args: &Arguments<V::Scalar>) {
    let &Arguments { pitches, runs, len, .. } = args;
    for run in 0..runs.len as isize {
        let source = args.source.cast::<S>().wrapping_offset(run * runs.steps[0]);
        let mut target = args.target.wrapping_offset(run * runs.steps[1]);
        for output in args.outputs.clone() {
            let (taps, mut column) = (args.taps.of(output), 0);
            // SAFETY: the caller vouches for the run in each line.
            unsafe {
                while column + 4 * V::LANES <= len {
                    strip::<V, S, 4>(
                        taps,
                        (source.wrapping_add(column), pitches[0]),
                        target.add(column),
                        V::LANES,
                    );
                    column += 4 * V::LANES;
                }
                while column < len {
                    strip::<V, S, 1>(
                        taps,
                        (source.wrapping_add(column), pitches[0]),
                        target.add(column),
                        V::LANES.min(len - column),
                    );
                    column += V::LANES;
                }
            }
            target = target.wrapping_offset(pitches[1]);
        }
    }
}

/// Sums `count` lanes of each of `VECTORS` vectors, which must exist in each line.
#[inline(always)]
unsafe fn strip<V: Vector, S: Stored<V>, const VECTORS: usize>(
    taps: &[Tap],
    (source, pitch): (*const S, isize),
    target: *mut V::Scalar,
    count: usize,
) {
    // SAFETY: the caller's contract is the same.
    unsafe {
        // Adding to a negative zero keeps the sign of a zero.
        let nothing = [V::zero().constant(if taps.is_empty() { 0.0 } else { -0.0 }); VECTORS];
        let sum = identity(
            #[inline(always)]
            |taps: &[Tap]| {
                let mut sums = nothing;
                for tap in taps {
                    let (line, weight) = (
                        source.wrapping_offset(tap.index as isize * pitch),
                        sums[0].constant(tap.weight),
                    );
                    unroll!(i < VECTORS <= 4 {
                        sums[i] = S::load(line.add(i * V::LANES), count).mul_add(weight, sums[i]);
                    });
                }
                sums
            },
        );
        let mut totals = nothing;
        if taps.len() <= Taps::part_len(0) {
            totals = sum(taps);
        } else {
            for part in taps.chunks(Taps::part_len(taps.len())) {
                let sums = sum(part);
                unroll!(i < VECTORS <= 4 {
                    totals[i] = totals[i] + sums[i];
                });
            }
        }
        unroll!(i < VECTORS <= 4 {
            store_some(totals[i], target.add(i * V::LANES), count);
        });
    }
}
