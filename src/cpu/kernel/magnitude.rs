//! The largest magnitude along the last axis of a view.

use monokern_macros::unroll;
use num_traits::{Float, Zero};

use super::prefetch::prefetch;
use super::{Microkernels, Real};
use crate::cpu::simd::{MAX_LANES, Stored, Vector, load_some, store_some};
use crate::element::Element;
use crate::tensor::{Loop, Nest};
use crate::tensor::{Raw, RawMut};

/// The channels that are swept together when pixels are contiguous: few enough to stream.
const BAND: usize = 12;
/// Fewer contiguous channels than this are quicker to read one by one.
const FEW_CHANNELS: usize = 4;
/// How far ahead the source is prefetched, in elements.
const LEAD: usize = 1024;

pub(super) type Kernel<A> = unsafe fn(&Arguments<A>);

/// Each address that these imply must be valid.
pub(super) struct Arguments<A> {
    source: *const u8,
    /// The length and the stride of each of the source's two axes.
    pixels: (usize, isize),
    channels: (usize, isize),
    /// Has a place for each pixel, this far apart.
    target: (*mut A, isize),
}

impl<A: Real> Microkernels<A> {
    /// Writes the largest magnitude along the last axis of `source` to `target`, which has the
    /// other axes. NaN counts as infinity.
    pub fn magnitudes(&self, source: Raw, target: RawMut) {
        let mut axes = source.layout().axes();
        let channels = axes.next_back().expect("the source has an axis");
        assert!(channels.0 > 0 && target.dtype() == A::DTYPE);
        assert!(axes.clone().map(|(len, _)| len).eq(target.shape().iter().copied()));
        let loops = axes.zip(target.strides());
        let mut nest = Nest::new(loops.map(|((len, from), &to)| Loop { len, steps: [from, to] }));
        // The source is the larger, so it is read in order.
        let least = nest.iter().map(|each| each.steps[0].abs()).min();
        let run = nest.take(|each| Some(each.steps[0].abs()) == least).unwrap_or(Loop::ONCE);
        let kernel = self.magnitudes[source.dtype().as_float()].expect("it is summed in this type");
        nest.for_each(|[from, to]| {
            let arguments = Arguments {
                source: source.first().wrapping_offset(from * source.dtype().size() as isize),
                pixels: (run.len, run.steps[0]),
                channels,
                target: (target.first().cast::<A>().wrapping_offset(to), run.steps[1]),
            };
            // SAFETY: the loops are the axes of both views.
            unsafe { kernel(&arguments) }
        });
    }

    /// The largest magnitude among `values`, of which there must be one.
    pub fn largest(&self, values: &[A]) -> A {
        let mut largest = [A::zero()];
        self.magnitudes(Raw::flat(values).insert(0), RawMut::flat(&mut largest));
        largest[0]
    }
}

#[inline(always)]
pub(super) unsafe fn magnitudes<V: Vector, T: Stored<V>>(args: &Arguments<V::Scalar>) {
    // SAFETY: the caller's contract is the same, and each form gets the stride that it needs.
    unsafe {
        match (args.pixels, args.channels) {
            (_, (FEW_CHANNELS.., 1)) => along_channels::<V, T>(args),
            ((_, 1), _) if args.target.1 == 1 => along_pixels::<V, T>(args),
            _ => one_by_one::<V, T>(args),
        }
    }
}

impl<A> Arguments<A> {
    #[inline(always)]
    fn at<T>(&self, pixel: usize, channel: usize) -> *const T {
        let offset = (pixel as isize)
            .wrapping_mul(self.pixels.1)
            .wrapping_add(channel as isize * self.channels.1);
        self.source.cast::<T>().wrapping_offset(offset)
    }

    #[inline(always)]
    fn place(&self, pixel: usize) -> *mut A {
        self.target.0.wrapping_offset(pixel as isize * self.target.1)
    }
}

/// Reduces each pixel to a vector, and transposes a square of those to reduce them together.
#[inline(always)]
unsafe fn along_channels<V: Vector, T: Stored<V>>(args: &Arguments<V::Scalar>) {
    let (pixels, channels) = (args.pixels.0, args.channels.0);
    let (whole, lead) = (channels - channels % V::LANES, LEAD.div_ceil(channels));
    // SAFETY: only the addresses that the arguments imply are accessed.
    unsafe {
        for first in (0..pixels).step_by(V::LANES) {
            let (count, mut square) = (V::LANES.min(pixels - first), [V::zero(); MAX_LANES]);
            for (pixel, slot) in (first..).zip(&mut square[..count]) {
                let (row, mut largest) = (args.at::<T>(pixel, 0), V::zero());
                let ahead = args.at::<T>(pixel + lead, 0);
                for channel in (0..whole).step_by(V::LANES) {
                    prefetch(ahead.wrapping_add(channel));
                    largest = largest.max_magnitude(T::load(row.add(channel), V::LANES));
                }
                if whole < channels {
                    prefetch(ahead.wrapping_add(whole));
                    largest = largest.max_magnitude(T::load(row.add(whole), channels - whole));
                }
                *slot = largest;
            }
            V::transpose(&mut square);
            let (lanes, mut largest) = (channels.min(V::LANES), V::zero());
            unroll!(i < MAX_LANES <= 16 {
                if i < lanes {
                    largest = largest.max_magnitude(square[i]);
                }
            });
            if args.target.1 == 1 {
                store_some(largest, args.place(first), count);
            } else {
                for (pixel, &value) in (first..).zip(&largest.to_array()[..count]) {
                    args.place(pixel).write(value);
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn along_pixels<V: Vector, T: Stored<V>>(args: &Arguments<V::Scalar>) {
    let (pixels, channels) = (args.pixels.0, args.channels.0);
    let whole = pixels - pixels % V::LANES;
    // SAFETY: only the addresses that the arguments imply are accessed.
    unsafe {
        for first in (0..channels).step_by(BAND) {
            macro_rules! raise {
                ($pixel:expr, $count:expr) => {{
                    let target = args.place($pixel);
                    let mut largest =
                        if first == 0 { V::zero() } else { load_some(target, $count) };
                    for channel in first..channels.min(first + BAND) {
                        largest = largest.max_magnitude(T::load(args.at($pixel, channel), $count));
                    }
                    store_some(largest, target, $count);
                }};
            }
            for pixel in (0..whole).step_by(V::LANES) {
                raise!(pixel, V::LANES);
            }
            if whole < pixels {
                raise!(whole, pixels - whole);
            }
        }
    }
}

#[inline(always)]
unsafe fn one_by_one<V: Vector, T: Stored<V>>(args: &Arguments<V::Scalar>) {
    for pixel in 0..args.pixels.0 {
        let mut largest = V::Scalar::zero();
        for channel in 0..args.channels.0 {
            // SAFETY: the arguments imply the address.
            let value = V::Scalar::narrow(unsafe { *args.at::<T>(pixel, channel) }.widen());
            largest = largest.max(value.abs().min(V::Scalar::infinity()));
        }
        // SAFETY: the target has a place for each pixel.
        unsafe { args.place(pixel).write(largest) };
    }
}
