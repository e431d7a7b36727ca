//! The options that place a sliding window, shared by convolution, pooling and unfolding.

use super::per_axis::PerAxis;
use crate::backend::{Window, Windows};
use crate::const_error::{ConstError, ConstResult, attempt};
use crate::tensor::{Layout, MAX_LEN};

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

/// The builder methods that a descriptor with a `placement` may have.
macro_rules! placement_options {
    ($($option:ident),*) => { $(placement_options!(@$option);)* };
    (@stride) => {
        /// Sets the distance between windows.
        pub fn stride(mut self, stride: impl Into<PerAxis>) -> Self {
            self.placement.stride = stride.into();
            self
        }
    };
    (@asymmetric_padding) => {
        /// Pads the start and the end of each axis by different amounts, each less than the kernel before
        /// it is dilated. Equal amounts may be at most half of it, as in PyTorch.
        pub fn asymmetric_padding(mut self, begin: impl Into<PerAxis>, end: impl Into<PerAxis>) -> Self {
            (self.placement.pad_begin, self.placement.pad_end) = (begin.into(), end.into());
            self
        }
    };
    (@dilation) => {
        /// Sets the distance between the taps of a window.
        pub fn dilation(mut self, dilation: impl Into<PerAxis>) -> Self {
            self.placement.dilation = dilation.into();
            self
        }
    };
}
pub(super) use placement_options;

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
