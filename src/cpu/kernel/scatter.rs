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
    let inner = nest.pop();
    // SAFETY: the loops visit the elements of both inputs and their planes, and a pixel is reached
    // only if it lies in the plane.
    nest.for_each(|[share, index, start]| unsafe {
        let starts = (shares.offset(share), indices.offset(index), sums.offset(start));
        if run.len == pixels {
            add_line(inner, starts, [first, pixels], move |pixel| {
                (pixel as isize).wrapping_mul(run.steps[0])
            });
        } else {
            add_line(inner, starts, [first, pixels], |pixel| match pixel {
                _ if pixel < run.len => pixel as isize * run.steps[0],
                _ if pixel < pixels => offset_in(plane, pixel),
                _ => 0,
            });
        }
    });
}

/// Takes one loop through the shares, their indices and their planes, all of which must be valid.
/// Its state is its arguments, which no store to a sum can change, so they stay in registers.
#[inline(never)]
unsafe fn add_line<T: Element, S: Element>(
    Loop { len, steps }: Loop<3>,
    (mut share, mut index, mut plane): (*mut T, *mut i64, *mut S),
    [first, pixels]: [usize; 2],
    offset_of: impl Fn(usize) -> isize,
) {
    let mut discarded = S::zero();
    for _ in 0..len {
        // SAFETY: the caller vouches for the loop, and for the offset of each pixel in a plane.
        unsafe {
            let pixel = index.read().cast_unsigned().wrapping_sub(first as u64);
            let place = plane.wrapping_offset(offset_of(pixel as usize));
            // At the edge of `sums`, whether a window's pixel is inside is as good as random.
            let sum = select_unpredictable(pixel < pixels as u64, place, &raw mut discarded);
            *sum = *sum + S::narrow(share.read().widen());
        }
        (share, index) = (share.wrapping_offset(steps[0]), index.wrapping_offset(steps[1]));
        plane = plane.wrapping_offset(steps[2]);
    }
}

/// For a plane with gaps.
#[cold]
fn offset_in(plane: &Nest<Loop<1>>, pixel: usize) -> isize {
    let mut offset = [0];
    plane.advance(&mut offset, pixel);
    offset[0]
}
