//! The shape of a convolution or a linear layer.

use super::frame::{Frame, Order};
use crate::const_error::ConstError;
use crate::error::Result;
use crate::op::{Side, Windows};

/// Windows that relate an image to a tensor with a pixel for each of their positions. The weight
/// is `(groups × position_channels, image_channels, kernel...)`.
///
/// A linear layer has no spatial axes, and a batch item for each row.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    pub(crate) batch: usize,
    pub(crate) groups: usize,
    /// In each group.
    pub(crate) image_channels: usize,
    /// In each group.
    pub(crate) position_channels: usize,
    pub(crate) windows: Windows,
    /// Whether the image is `y` rather than `x`.
    pub(crate) transposed: bool,
}

/// A spatial axis, with the steps along it in the frames of the image and of the positions.
pub(super) struct Axis {
    pub positions: usize,
    pub kernel: usize,
    /// In the image, from one window to the next.
    pub window_step: usize,
    /// In the image, from one tap to the next.
    pub tap_step: usize,
    pub position_step: usize,
}

impl Geometry {
    /// The positions in the whole batch.
    pub(super) fn pixels(&self) -> usize {
        self.batch * self.windows.spatial().iter().map(|window| window.positions).product::<usize>()
    }

    pub(super) fn kernel(&self) -> impl Iterator<Item = usize> {
        self.windows.spatial().iter().map(|window| window.kernel)
    }

    pub(super) fn taps(&self) -> usize {
        self.kernel().product()
    }

    /// A frame for one side, with the given margins.
    pub(super) fn frame(
        &self,
        side: Side,
        order: Order,
        margins: impl IntoIterator<Item = [usize; 2]>,
    ) -> Result<Frame> {
        let channels = match side {
            Side::Image => self.image_channels,
            Side::Positions => self.position_channels,
        };
        let layout = self
            .windows
            .layout(self.batch, self.groups * channels, side)
            .map_err(ConstError::error)?;
        Frame::with_margins(layout.shape(), order, margins)
    }

    /// A frame that holds every window.
    pub(super) fn padded_image(&self, order: Order) -> Result<Frame> {
        let padding = self.windows.spatial().iter().map(|each| [each.pad_begin, each.pad_end]);
        self.frame(Side::Image, order, padding)
    }

    pub(super) fn axes(&self, image: &Frame, positions: &Frame) -> Vec<Axis> {
        // A step that is never taken may be too large to compute.
        let axes = (2..).zip(self.windows.spatial()).map(|(axis, window)| Axis {
            positions: window.positions,
            kernel: window.kernel,
            window_step: if window.positions > 1 { window.stride * image.step(axis) } else { 0 },
            tap_step: if window.kernel > 1 { window.dilation * image.step(axis) } else { 0 },
            position_step: positions.step(axis),
        });
        axes.collect()
    }
}
