//! The geometry of a sliding window, shared by convolution, pooling and unfolding.

use crate::const_error::{ConstError, ConstResult};
use crate::tensor::Layout;

/// The most spatial axes that an operation has.
pub(crate) const SPATIAL_AXES: usize = 3;

/// A window along one axis: tap `t` of position `p` lies at `p * stride + t * dilation - pad_begin`
/// in the image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Window {
    pub image: usize,
    pub positions: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub pad_begin: usize,
    pub pad_end: usize,
}

impl Window {
    /// The window that visits each of `len` pixels once.
    pub const fn pointwise(len: usize) -> Self {
        Self {
            image: len,
            positions: len,
            kernel: 1,
            stride: 1,
            dilation: 1,
            pad_begin: 0,
            pad_end: 0,
        }
    }

    /// The distance from the first tap to the last. It saturates, so callers must bound it.
    pub const fn reach(&self) -> usize {
        (self.kernel - 1).saturating_mul(self.dilation)
    }

    /// How many positions fit the padded image. With `ceil`, the last may overhang it.
    pub const fn fitting_positions(&self, ceil: bool) -> usize {
        let slack = if ceil { self.stride - 1 } else { 0 };
        let padded = self.image + self.pad_begin + self.pad_end + slack;
        let Some(last) = (padded - 1).checked_sub(self.reach()) else {
            return 0;
        };
        let last = last / self.stride;
        let starts_past_image = last * self.stride >= self.image + self.pad_begin;
        if ceil && starts_past_image { last } else { last + 1 }
    }

    /// The image that the positions cover, with `extra` more at its end. It saturates both ways.
    pub const fn covered_image(&self, extra: usize) -> usize {
        let last = (self.positions - 1).saturating_mul(self.stride).saturating_add(self.reach());
        last.saturating_add(1 + extra).saturating_sub(self.pad_begin + self.pad_end)
    }
}

/// A window on each of one to three spatial axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Windows {
    pub rank: usize,
    /// Depth, height and width. The leading ones that the operation lacks are one pixel long.
    pub axes: [Window; SPATIAL_AXES],
}

/// One of the two tensors that windows relate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Image,
    Positions,
}

impl Windows {
    /// One-pixel windows on `rank` axes.
    pub const fn pointwise(rank: usize) -> Self {
        Self { rank, axes: [Window::pointwise(1); SPATIAL_AXES] }
    }

    pub const fn spatial(&self) -> &[Window] {
        self.axes.split_at(SPATIAL_AXES - self.rank).1
    }

    pub const fn spatial_mut(&mut self) -> &mut [Window] {
        self.axes.split_at_mut(SPATIAL_AXES - self.rank).1
    }

    /// The row-major layout of `(batch, channels, spatial...)`.
    pub const fn layout(&self, batch: usize, channels: usize, side: Side) -> ConstResult<Layout> {
        let (mut shape, mut axis) = ([batch, channels, 0, 0, 0], 0);
        while axis < self.rank {
            shape[2 + axis] = match side {
                Side::Image => self.spatial()[axis].image,
                Side::Positions => self.spatial()[axis].positions,
            };
            axis += 1;
        }
        Layout::checked(shape.split_at(2 + self.rank).0)
    }

    /// Counts the positions on each axis, of which there must be some.
    pub const fn count_positions(mut self, ceil: bool) -> ConstResult<Self> {
        let mut axis = 0;
        while axis < self.rank {
            let window = &mut self.spatial_mut()[axis];
            window.positions = window.fitting_positions(ceil);
            if window.positions == 0 {
                let padded = window.image + window.pad_begin + window.pad_end;
                let message = "expected a kernel within the padded input's {} on spatial axis {}, \
                               got one that spans {}";
                return Err(ConstError::shape(
                    "kernel",
                    message,
                    &[padded, axis, window.reach() + 1],
                ));
            }
            axis += 1;
        }
        Ok(self)
    }
}

/// What a window's sum is divided by.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Divisor {
    /// The number of its taps in the padded image.
    Padded,
    /// The number of its taps in the image.
    Inside,
    Fixed(usize),
}

/// A validated average pooling.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pooling {
    pub windows: Windows,
    pub divisor: Divisor,
}
