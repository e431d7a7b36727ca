//! One spatial axis of a sliding window, and where its taps meet the input.

use std::ops::Range;

use crate::backend::Window;
use crate::tensor::Strided;

/// Tap `t` of output `o` reads input `o × stride + t × dilation - pad`, or zero outside the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Axis {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub pad: isize,
}

/// Consecutive outputs for which the same taps meet the input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Run {
    pub outputs: Range<usize>,
    pub taps: Range<usize>,
}

impl From<Window> for Axis {
    fn from(window: Window) -> Self {
        let Window { image, positions, kernel, stride, dilation, pad_begin, .. } = window;
        Self { input: image, output: positions, kernel, stride, dilation, pad: pad_begin as isize }
    }
}

impl Axis {
    pub fn pointwise(len: usize) -> Self {
        Window::pointwise(len).into()
    }

    #[inline]
    pub fn position(&self, output: usize, tap: usize) -> isize {
        (output * self.stride + tap * self.dilation) as isize - self.pad
    }

    /// The part of the input from the first tap of `outputs` to the last.
    pub fn inputs(&self, outputs: Range<usize>) -> Range<usize> {
        let clip = |position: isize| position.clamp(0, self.input as isize) as usize;
        clip(self.position(outputs.start, 0))
            ..clip(self.position(outputs.end - 1, self.kernel - 1) + 1)
    }

    /// How far the taps reach before the input and past its end.
    pub fn overhang(&self) -> [usize; 2] {
        let end = self.position(self.output.max(1) - 1, self.kernel - 1) + 1;
        [self.pad, end - self.input as isize].map(|pixels| pixels.max(0) as usize)
    }

    /// Whether any tap lies outside the input.
    pub fn is_padded(&self) -> bool {
        self.overhang() != [0; 2]
    }

    /// This axis with the input cut down to `range`.
    pub fn within(&self, range: Range<usize>) -> Self {
        Self { input: range.len(), pad: self.pad + range.start as isize, ..*self }
    }

    /// The taps from the first to the last that any of `outputs` has in the input.
    #[inline]
    pub fn live_taps(&self, outputs: Range<usize>) -> Range<usize> {
        let inside =
            |output| inside(self.position(output, 0), self.dilation, self.kernel, self.input);
        let (start, end) = (inside(outputs.end - 1).start, inside(outputs.start).end);
        start..end.max(start)
    }

    /// The taps that are left without those at each end that meet only padding, and this axis with
    /// just them. If every tap does, all stay.
    pub fn trimmed(&self) -> (Range<usize>, Self) {
        let taps = (self.output > 0).then(|| self.live_taps(0..self.output));
        let taps = taps.filter(|taps| !taps.is_empty()).unwrap_or(0..self.kernel);
        let pad = self.pad - (taps.start * self.dilation) as isize;
        (taps.clone(), Self { kernel: taps.len(), pad, ..*self })
    }

    /// The outputs that have `tap` in the input.
    pub fn outputs_inside(&self, tap: usize) -> Range<usize> {
        inside(self.position(0, tap), self.stride, self.output, self.input)
    }

    /// The outputs from the first to the last that has a tap in the input.
    pub fn live_outputs(&self) -> Range<usize> {
        let (start, end) = (self.outputs_inside(self.kernel - 1).start, self.outputs_inside(0).end);
        start..end.max(start)
    }

    /// Divides `outputs` into runs.
    pub fn runs(self, outputs: Range<usize>) -> impl Iterator<Item = Run> + Clone {
        let mut next = outputs.start;
        std::iter::from_fn(move || {
            (next < outputs.end).then(|| {
                let (start, taps) = (next, self.live_taps(next..next + 1));
                next += 1;
                if taps.len() == self.kernel {
                    next = self.outputs_inside(self.kernel - 1).end.min(outputs.end);
                }
                while next < outputs.end && self.live_taps(next..next + 1) == taps {
                    next += 1;
                }
                Run { outputs: start..next, taps }
            })
        })
    }
}

/// Calls `visit` with each combination of a run from each of three axes.
pub(crate) fn for_each_region<R: Iterator<Item = Run> + Clone>(
    runs: [R; 3],
    mut visit: impl FnMut([&Run; 3]),
) {
    let [depth, height, width] = runs;
    for d in depth {
        for h in height.clone() {
            width.clone().for_each(|w| visit([&d, &h, &w]));
        }
    }
}

/// The `i < count` for which `start + i × step` lies in `0..len`. If there are none, the range
/// sits where they would be.
#[inline]
pub(crate) fn inside(start: isize, step: usize, count: usize, len: usize) -> Range<usize> {
    let first_at_or_after = |position: isize| {
        let distance = position.saturating_sub(start).max(0) as usize;
        (if step == 1 { distance } else { distance.div_ceil(step) }).min(count)
    };
    first_at_or_after(0)..first_at_or_after(len as isize)
}

/// The part of `view` that `count` steps from `start` reach along `axis`, and which steps those are.
#[inline]
pub(crate) fn walked<B>(
    view: Strided<B>,
    axis: usize,
    (start, step): (isize, usize),
    count: usize,
) -> (Strided<B>, Range<usize>) {
    let real = inside(start, step, count, view.shape()[axis]);
    if real.is_empty() {
        return (view.narrow(axis, 0..0), real);
    }
    let first = start + (real.start * step) as isize;
    (view.step(axis, first as usize, step as isize, real.len()), real)
}
