//! Packed weights.

use super::frame::{Frame, Order};
use super::geometry::Geometry;
use super::zeros;
use crate::cpu::kernel::{KernelTable, Real};
use crate::error::Result;
use crate::op::Side;
use crate::tensor::{HostBuffer, Raw};

/// For each group, strips of output channels, each in the order that a tile reads it.
pub(super) struct Panels {
    /// One strip, as `(outputs, inputs, kernel...)`.
    pub strip: Frame,
    /// The distance between groups.
    pub group_step: usize,
    output: Side,
    groups: usize,
    buffer: HostBuffer,
}

impl Panels {
    /// Zeros, in strips of `width` channels of the `output` side.
    pub fn new<A: Real>(geometry: &Geometry, output: Side, width: usize) -> Result<Self> {
        let &Geometry { groups, image_channels, position_channels, .. } = geometry;
        let (outputs, inputs) = match output {
            Side::Image => (image_channels, position_channels),
            Side::Positions => (position_channels, image_channels),
        };
        let shape: Vec<_> = [width, inputs].into_iter().chain(geometry.kernel()).collect();
        let strip = Frame::new(&shape, Order::TapsFirst)?;
        let group_step = strip.outer.len().saturating_mul(outputs.div_ceil(width));
        let buffer = zeros::<A>(group_step.saturating_mul(groups))?;
        Ok(Self { strip, group_step, output, groups, buffer })
    }

    pub fn pack<A: Real>(&mut self, kernels: &KernelTable, weight: Raw) {
        let (rows, width) = (weight.shape()[0] / self.groups, self.strip.outer.shape()[0]);
        let groups = self.buffer.elements_mut::<A>().chunks_mut(self.group_step);
        for (group, strips) in groups.enumerate() {
            let mut weight = weight.narrow(0, group * rows..(group + 1) * rows);
            if self.output == Side::Image {
                weight = weight.permute([1, 0].into_iter().chain(2..weight.shape().len()));
            }
            for (i, strip) in strips.chunks_mut(self.strip.outer.len()).enumerate() {
                let outputs = i * width..weight.shape()[0].min((i + 1) * width);
                let target = self.strip.place(strip).narrow(0, 0..outputs.len());
                kernels.copy(weight.narrow(0, outputs), target);
            }
        }
    }

    pub fn elements<A: Real>(&self) -> &[A] {
        self.buffer.elements()
    }
}
