//! Adds values to the pixels that their indices name.

use std::hint::select_unpredictable;

use super::{Loop, Nest};
use crate::element::{DType, Element, with_element};
use crate::tensor::{Raw, RawMut};

/// Adds each of `shares` to the pixel of its own plane that `indices` names, if `sums` has that
/// pixel. Those of `sums` are numbered in row-major order from `first`.
///
/// All three are `(N, C, spatial...)`. The sums have the shares' type, or its accumulator type.
pub(crate) fn scatter(shares: Raw, indices: Raw, first: usize, sums: RawMut) {
    with_element!(shares.dtype(), |T| if sums.dtype() == T::DTYPE {
        add::<T, T>(&shares, &indices, first, &sums)
    } else {
        add::<T, <T as Element>::Acc>(&shares, &indices, first, &sums)
    })
}

fn add<T: Element, S: Element>(shares: &Raw, indices: &Raw, first: usize, sums: &RawMut) {
    assert!([shares.dtype(), indices.dtype(), sums.dtype()] == [T::DTYPE, DType::I64, S::DTYPE]);
    assert!(shares.shape() == indices.shape() && shares.shape()[..2] == sums.shape()[..2]);
    let plane = sums.layout().axes().skip(2).map(|(len, step)| Loop { len, steps: [step] });
    let plane = &Nest::new(plane);
    let (pixels, run) = (plane.count(), *plane.first().unwrap_or(&Loop::ONCE));
    let mut nest = Nest::new(shares.layout().axes().enumerate().map(|(axis, (len, step))| {
        let to_plane = if axis < 2 { sums.strides()[axis] } else { 0 };
        Loop { len, steps: [step, indices.strides()[axis], to_plane] }
    }));
    nest.sort_by(|each| each.steps[1]);
    let (shares, indices) = (shares.first().cast::<T>(), indices.first().cast::<i64>());
    let sums = sums.first().cast::<S>();
    let (inner, mut discarded) = (nest.pop(), S::zero());
    // SAFETY: the loops visit the elements of both inputs and their planes, and a pixel is reached
    // only if it lies in the plane.
    nest.for_each(move |mut offsets| unsafe {
        for _ in 0..inner.len {
            let [share, index, start] = offsets;
            inner.advance(&mut offsets, 1);
            let pixel = indices.offset(index).read().cast_unsigned().wrapping_sub(first as u64);
            let sum = if run.len == pixels {
                // At the edge of `sums`, whether a window's pixel is inside is as good as random.
                let place = sums.wrapping_offset(
                    start.wrapping_add((pixel as isize).wrapping_mul(run.steps[0])),
                );
                select_unpredictable(pixel < pixels as u64, place, &raw mut discarded)
            } else if pixel < run.len as u64 {
                sums.offset(start + pixel as isize * run.steps[0])
            } else if pixel < pixels as u64 {
                sums.offset(start + offset_in(plane, pixel as usize))
            } else {
                continue;
            };
            *sum = *sum + S::narrow(shares.offset(share).read().widen());
        }
    });
}

/// For a plane with gaps.
#[cold]
fn offset_in(plane: &Nest<Loop<1>>, pixel: usize) -> isize {
    let mut offset = [0];
    plane.advance(&mut offset, pixel);
    offset[0]
}
