//! The geometry of a sliding window, shared by convolution, pooling and unfolding.

use super::per_axis::PerAxis;
use crate::const_error::{ConstError, ConstResult, attempt};
use crate::tensor::{Layout, MAX_LEN};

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

/// The options that place a window, as the user gave them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Placement {
    pub stride: PerAxis,
    pub dilation: PerAxis,
    pub pad_begin: PerAxis,
    pub pad_end: PerAxis,
}

impl Placement {
    pub const DEFAULT: Self = Self {
        stride: PerAxis::all(1),
        dilation: PerAxis::all(1),
        pad_begin: PerAxis::all(0),
        pad_end: PerAxis::all(0),
    };

    /// The windows over the spatial axes of `shape`, with their positions still to be counted.
    pub const fn over(
        &self,
        argument: &'static str,
        shape: &[usize],
        kernel: PerAxis,
    ) -> ConstResult<Windows> {
        let rank = attempt!(spatial_rank(argument, shape));
        let kernel = attempt!(kernel.resolve("kernel", rank, 1));
        let stride = attempt!(self.stride.resolve("stride", rank, 1));
        let dilation = attempt!(self.dilation.resolve("dilation", rank, 1));
        let pad_begin = attempt!(self.pad_begin.resolve("padding", rank, 0));
        let pad_end = attempt!(self.pad_end.resolve("padding", rank, 0));
        let (mut windows, mut i) = (Windows::pointwise(rank), 0);
        while i < rank {
            let window = Window {
                kernel: kernel[i],
                stride: stride[i],
                dilation: dilation[i],
                pad_begin: pad_begin[i],
                pad_end: pad_end[i],
                ..Window::pointwise(shape[2 + i])
            };
            if window.reach() > MAX_LEN {
                let message = "expected a dilated kernel that is not too large to address, got {}";
                return Err(ConstError::too_large("dilation", message, &[window.dilation]));
            }
            windows.spatial_mut()[i] = window;
            i += 1;
        }
        Ok(windows)
    }
}

/// The number of spatial axes in the shape of a batch of images.
pub(super) const fn spatial_rank(argument: &'static str, shape: &[usize]) -> ConstResult<usize> {
    attempt!(Layout::checked(shape));
    if let [_, _, (1..)] | [_, _, (1..), (1..)] | [_, _, (1..), (1..), (1..)] = shape {
        return Ok(shape.len() - 2);
    }
    let message =
        "expected (batch, channels) and 1 to 3 spatial axes that are not empty, got shape []";
    Err(ConstError::shape(argument, message, shape))
}
