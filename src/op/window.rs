//! The geometry of a sliding window, shared by convolution, pooling and unfolding.

use super::per_axis::PerAxis;
use crate::error::{Error, ErrorKind, Result};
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

impl Windows {
    pub fn spatial(&self) -> &[Window] {
        &self.axes[SPATIAL_AXES - self.rank..]
    }

    pub fn spatial_mut(&mut self) -> &mut [Window] {
        &mut self.axes[SPATIAL_AXES - self.rank..]
    }

    /// The row-major layout of `(batch, channels, len(window)...)`.
    pub fn layout(
        &self,
        batch: usize,
        channels: usize,
        len: impl Fn(&Window) -> usize,
    ) -> Result<Layout> {
        let mut shape = [batch, channels, 0, 0, 0];
        for (slot, window) in shape[2..].iter_mut().zip(self.spatial()) {
            *slot = len(window);
        }
        Layout::row_major(&shape[..2 + self.rank])
    }

    /// Counts the positions on each axis, of which there must be some.
    pub fn count_positions(mut self, ceil: bool) -> Result<Self> {
        for (axis, window) in self.spatial_mut().iter_mut().enumerate() {
            window.positions = window.fitting_positions(ceil);
            if window.positions == 0 {
                let padded = window.image + window.pad_begin + window.pad_end;
                let expected = format_args!(
                    "a kernel within the padded input's {padded} on spatial axis {axis}"
                );
                let got = format_args!("one that spans {}", window.reach() + 1);
                return Err(Error::new(ErrorKind::Shape, "kernel", expected, got));
            }
        }
        Ok(self)
    }
}

/// The options that place a window, as the user gave them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Placement {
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
    pub fn over(
        &self,
        argument: &'static str,
        shape: &[usize],
        kernel: PerAxis,
    ) -> Result<Windows> {
        let rank = spatial_rank(argument, shape)?;
        let kernel = kernel.resolve("kernel", rank, 1)?;
        let stride = self.stride.resolve("stride", rank, 1)?;
        let dilation = self.dilation.resolve("dilation", rank, 1)?;
        let pad_begin = self.pad_begin.resolve("padding", rank, 0)?;
        let pad_end = self.pad_end.resolve("padding", rank, 0)?;
        let mut windows = Windows { rank, axes: [Window::pointwise(1); SPATIAL_AXES] };
        for (i, window) in windows.spatial_mut().iter_mut().enumerate() {
            *window = Window {
                kernel: kernel[i],
                stride: stride[i],
                dilation: dilation[i],
                pad_begin: pad_begin[i],
                pad_end: pad_end[i],
                ..Window::pointwise(shape[2 + i])
            };
            if window.reach() > MAX_LEN {
                let expected = "a dilated kernel that is not too large to address";
                return Err(Error::new(ErrorKind::TooLarge, "dilation", expected, window.dilation));
            }
        }
        Ok(windows)
    }
}

/// The number of spatial axes in the shape of a batch of images.
pub(super) fn spatial_rank(argument: &'static str, shape: &[usize]) -> Result<usize> {
    Layout::row_major(shape)?;
    match shape {
        [_, _, spatial @ ..]
            if (1..=SPATIAL_AXES).contains(&spatial.len()) && !spatial.contains(&0) =>
        {
            Ok(spatial.len())
        }
        _ => Err(Error::shape(
            argument,
            "(batch, channels) and 1 to 3 spatial axes that are not empty",
            shape,
        )),
    }
}
