//! Running maxima of windows that slide down the rows of a matrix.

use super::{Microkernels, Real};
use crate::cpu::simd::{Vector, load_some, store_some};
use crate::tensor::Raw;

/// Tap `t` of window `w` is row `first + w × stride + t × dilation`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sweep {
    pub first: usize,
    pub windows: usize,
    pub stride: usize,
    pub taps: usize,
    pub dilation: usize,
}

/// Where to note which row each maximum came from.
pub(crate) struct Winners<'a, A> {
    /// What to note for each row.
    pub labels: &'a [A],
    /// Laid out as the maxima are.
    pub noted: &'a mut [A],
}

/// Each address that these imply must be valid.
pub(super) struct Arguments<A> {
    pixels: *const A,
    /// From one row of pixels to the next.
    pitch: isize,
    channels: usize,
    sweep: Sweep,
    maxima: *mut A,
    winners: Option<(*const A, *mut A)>,
}

impl<A: Real> Microkernels<A> {
    /// Raises `maxima`, which has a row for each window, to the windows' values in `pixels`, whose
    /// rows are contiguous. Taps are taken in order, and one wins if it is larger or NaN.
    pub fn raise(&self, pixels: Raw, sweep: Sweep, maxima: &mut [A], winners: Option<Winners<A>>) {
        let (rows, channels) = (pixels.shape()[0], pixels.shape()[1]);
        let Sweep { first, windows, stride, taps, dilation } = sweep;
        assert!(windows > 0 && taps > 0);
        assert!(first + (windows - 1) * stride + (taps - 1) * dilation < rows);
        assert!(pixels.layout().rank() == 2 && pixels.is_contiguous(1, A::DTYPE));
        let (pitch, pixels, len) = (pixels.strides()[0], pixels.first().cast(), windows * channels);
        let maxima = maxima[..len].as_mut_ptr();
        let winners = winners.map(|to| (to.labels[..rows].as_ptr(), to.noted[..len].as_mut_ptr()));
        // SAFETY: every tap is a row, and each list has the length that the sweep implies.
        unsafe { (self.maximum)(&Arguments { pixels, pitch, channels, sweep, maxima, winners }) }
    }
}

#[inline(always)]
pub(super) unsafe fn maximum<V: Vector>(args: &Arguments<V::Scalar>) {
    let whole = args.channels - args.channels % V::LANES;
    // SAFETY: the caller's contract is the same, and the channels are among the arguments'.
    unsafe {
        for window in 0..args.sweep.windows {
            for channel in (0..whole).step_by(V::LANES) {
                raise::<V>(args, window, channel, V::LANES);
            }
            if whole < args.channels {
                raise::<V>(args, window, whole, args.channels - whole);
            }
        }
    }
}

/// Raises one window's maxima of `count` channels.
#[inline(always)]
unsafe fn raise<V: Vector>(
    args: &Arguments<V::Scalar>,
    window: usize,
    channel: usize,
    count: usize,
) {
    let Sweep { first, stride, taps, dilation, .. } = args.sweep;
    let rows = (0..taps).map(|tap| first + window * stride + tap * dilation);
    let pixel =
        |row: usize| args.pixels.wrapping_offset(row as isize * args.pitch + channel as isize);
    let place = window * args.channels + channel;
    // SAFETY: only the addresses that the arguments imply are accessed.
    unsafe {
        let mut best: V = load_some(args.maxima.add(place), count);
        if let Some((labels, noted)) = args.winners {
            let mut winner: V = load_some(noted.add(place), count);
            for row in rows {
                let value: V = load_some(pixel(row), count);
                winner = value.if_beats(best, V::splat(*labels.add(row)), winner);
                best = value.if_beats(best, value, best);
            }
            store_some(winner, noted.add(place), count);
        } else {
            for row in rows {
                let value: V = load_some(pixel(row), count);
                best = value.if_beats(best, value, best);
            }
        }
        store_some(best, args.maxima.add(place), count);
    }
}
