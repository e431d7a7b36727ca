//! Which pixels a sliding window touches.

use crate::testing::case::{Axis, each};

/// A tap of the window at some position, and the pixel under it. Each is a row-major index.
#[derive(Clone, Copy, Default)]
pub struct Touch {
    pub position: usize,
    pub tap: usize,
    pub pixel: usize,
}

impl Axis {
    /// The pixels from a window's first tap to its last.
    pub(crate) fn extent(&self) -> usize {
        self.dilation * (self.kernel - 1) + 1
    }

    pub(crate) fn total_padding(&self) -> usize {
        self.padding[0] + self.padding[1]
    }

    /// With the stride and the padding that keep the length.
    pub(crate) fn same_padded(self) -> Self {
        let zeros = self.extent() - 1;
        self.strided(1).padded_unevenly(zeros / 2, zeros - zeros / 2)
    }

    /// How many windows fit the padded axis.
    pub(crate) fn positions(&self) -> usize {
        (self.len + self.total_padding() - self.extent()) / self.stride + 1
    }

    /// How many windows a pooling has.
    pub(crate) fn pooled(&self, ceil_mode: bool) -> usize {
        // In ceil mode even the first window may overhang.
        let Some(spare) = (self.len + self.total_padding()).checked_sub(self.extent()) else {
            return 1;
        };
        let uncovered = spare % self.stride;
        let next_starts_inside = self.positions() * self.stride < self.padding[0] + self.len;
        self.positions() + usize::from(ceil_mode && uncovered > 0 && next_starts_inside)
    }

    /// The length of a transposed convolution's output before padding crops it.
    pub(crate) fn uncropped(&self) -> usize {
        (self.len - 1) * self.stride + self.extent() + self.output_padding
    }
}

/// `(batch, channels, len(axis)...)`.
pub fn batch_shape(
    batch: usize,
    channels: usize,
    axes: &[Axis],
    len: impl Fn(&Axis) -> usize,
) -> Vec<usize> {
    [vec![batch, channels], each(axes, len)].concat()
}

/// The taps of one window, which is also the most windows that hold one pixel.
pub fn taps(axes: &[Axis]) -> usize {
    axes.iter().map(|axis| axis.kernel).product()
}

/// Every touch of windows at `positions` that falls inside `image`.
pub fn touches(axes: &[Axis], image: &[usize], positions: &[usize]) -> Vec<Touch> {
    let mut touches = vec![Touch::default()];
    for ((axis, &pixels), &positions) in axes.iter().zip(image).zip(positions) {
        for outer in std::mem::take(&mut touches) {
            for position in 0..positions {
                for tap in 0..axis.kernel {
                    let padded = position * axis.stride + tap * axis.dilation;
                    if (axis.padding[0]..axis.padding[0] + pixels).contains(&padded) {
                        touches.push(Touch {
                            position: outer.position * positions + position,
                            tap: outer.tap * axis.kernel + tap,
                            pixel: outer.pixel * pixels + padded - axis.padding[0],
                        });
                    }
                }
            }
        }
    }
    touches
}
