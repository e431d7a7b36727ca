//! The passes that apply the weights: from the image to the positions, and back.

use super::frame::Order;
use super::geometry::Geometry;
use super::panels::Panels;
use super::product::{Loop, Loops, Product, Tiling};
use super::staging::StagingBuffer;
use super::zeros;
use crate::cpu::kernel::{KernelTable, Microkernels, Real};
use crate::element::DType;
use crate::error::Result;
use crate::op::Side;
use crate::tensor::{HostBuffer, Raw, RawMut};

/// What it costs to transpose a vector of sums, in multiply-adds.
const TRANSPOSE_COST: usize = 8;

pub(super) struct Pass {
    source: StagingBuffer,
    target: StagingBuffer,
    panels: Panels,
    /// What the sums start from: the bias, spread over the target's frame.
    initial: HostBuffer,
    product: Product,
    /// Whether the weights give the product's rows rather than its columns.
    is_planar: bool,
}

impl Pass {
    /// Sums each window, with vectors along whichever of the channels and the pixels is cheaper.
    pub fn gather<A: Real>(
        table: &Microkernels<A>,
        geometry: &Geometry,
        dtype: DType,
    ) -> Result<Self> {
        let &Geometry { batch, position_channels: outputs, windows, .. } = geometry;
        let (pixels, terms) = (geometry.pixels(), geometry.image_channels * geometry.taps());
        let direct = Tiling::cheapest(table, [pixels, outputs, terms]);
        if windows.rank > 0 && windows.spatial().iter().all(|window| window.stride == 1) {
            let image = geometry.padded_image(Order::RowMajor)?;
            let span = (2..).zip(windows.spatial()).map(|(i, w)| (w.positions - 1) * image.step(i));
            let planar = Tiling::cheapest(table, [outputs, span.sum::<usize>() + 1, terms]);
            let transposing =
                (pixels * outputs.div_ceil(table.lanes)).saturating_mul(TRANSPOSE_COST);
            if planar.cost.saturating_mul(batch) < direct.cost.saturating_add(transposing) {
                return Self::planar(table, geometry, dtype, planar);
            }
        }
        Self::direct(table, geometry, dtype, direct)
    }

    /// Rows are positions, and columns their channels.
    fn direct<A: Real>(
        table: &Microkernels<A>,
        geometry: &Geometry,
        dtype: DType,
        tiling: Tiling,
    ) -> Result<Self> {
        let &Geometry { batch, groups, image_channels: inputs, .. } = geometry;
        let image = geometry.padded_image(Order::RowMajor)?;
        let positions = geometry.frame(Side::Positions, Order::ChannelsLast, [])?;
        let panels = Panels::new::<A>(geometry, Side::Positions, tiling.vectors * table.lanes)?;
        let mut loops = Loops {
            repeats: vec![Loop(
                groups,
                [inputs * image.step(1), panels.group_step, tiling.columns],
            )],
            rows: vec![Loop(batch, [image.step(0), 0, positions.step(0)])],
            terms: Vec::new(),
            tiling,
            strip: Some(panels.strip.outer.len()),
        };
        for (i, axis) in (2..).zip(geometry.axes(&image, &positions)) {
            loops.rows.push(Loop(axis.positions, [axis.window_step, 0, axis.position_step]));
            loops.terms.push(Loop(axis.kernel, [axis.tap_step, panels.strip.step(i), 0]));
        }
        loops.terms.push(Loop(inputs, [image.step(1), panels.strip.step(1), 0]));
        let stagings = [
            StagingBuffer::new::<A>(image, dtype, 0)?,
            StagingBuffer::new::<A>(positions, dtype, 0)?,
        ];
        Self::new::<A>(stagings, panels, loops)
    }

    /// Rows are output channels. The columns run through a whole plane of the padded image, so the
    /// sums of windows that wrap around an edge land in the target's margins.
    fn planar<A: Real>(
        table: &Microkernels<A>,
        geometry: &Geometry,
        dtype: DType,
        tiling: Tiling,
    ) -> Result<Self> {
        let &Geometry { batch, groups, image_channels: inputs, position_channels: outputs, .. } =
            geometry;
        let image = geometry.padded_image(Order::RowMajor)?;
        let margins = (2..).zip(geometry.windows.spatial()).map(|(axis, window)| {
            [0, if axis > 2 { image.outer.shape()[axis] - window.positions } else { 0 }]
        });
        let positions = geometry.frame(Side::Positions, Order::RowMajor, margins)?;
        let panels = Panels::new::<A>(geometry, Side::Positions, outputs)?;
        let group_steps = [panels.group_step, inputs * image.step(1), outputs * positions.step(1)];
        let mut loops = Loops {
            repeats: vec![
                Loop(batch, [0, image.step(0), positions.step(0)]),
                Loop(groups, group_steps),
            ],
            rows: vec![Loop(outputs, [1, 0, positions.step(1)])],
            terms: Vec::new(),
            tiling,
            strip: None,
        };
        for (i, axis) in (2..).zip(geometry.axes(&image, &positions)) {
            loops.terms.push(Loop(axis.kernel, [panels.strip.step(i), axis.tap_step, 0]));
        }
        loops.terms.push(Loop(inputs, [panels.strip.step(1), image.step(1), 0]));
        let slack = table.gemm.padded(tiling.columns) - tiling.columns;
        let stagings = [
            StagingBuffer::new::<A>(image, dtype, slack)?,
            StagingBuffer::new::<A>(positions, dtype, 0)?,
        ];
        Ok(Self { is_planar: true, ..Self::new::<A>(stagings, panels, loops)? })
    }

    /// Adds each position to its window, with a product for each tap, so that no stride makes it
    /// multiply zeros. Rows are positions, and columns the image's channels.
    pub fn spread<A: Real>(
        table: &Microkernels<A>,
        geometry: &Geometry,
        dtype: DType,
    ) -> Result<Self> {
        let &Geometry { batch, groups, image_channels: outputs, position_channels: inputs, .. } =
            geometry;
        let tiling = Tiling::cheapest(table, [geometry.pixels(), outputs, inputs]);
        let image = geometry.padded_image(Order::ChannelsLast)?;
        let positions = geometry.frame(Side::Positions, Order::RowMajor, [])?;
        let panels = Panels::new::<A>(geometry, Side::Image, tiling.vectors * table.lanes)?;
        let mut loops = Loops {
            repeats: vec![Loop(groups, [inputs * positions.step(1), panels.group_step, outputs])],
            rows: vec![Loop(batch, [positions.step(0), 0, image.step(0)])],
            terms: vec![Loop(inputs, [positions.step(1), panels.strip.step(1), 0])],
            tiling,
            strip: Some(panels.strip.outer.len()),
        };
        for (i, axis) in (2..).zip(geometry.axes(&image, &positions)) {
            loops.repeats.push(Loop(axis.kernel, [0, panels.strip.step(i), axis.tap_step]));
            loops.rows.push(Loop(axis.positions, [axis.position_step, 0, axis.window_step]));
        }
        let stagings = [
            StagingBuffer::new::<A>(positions, dtype, 0)?,
            StagingBuffer::new::<A>(image, dtype, 0)?,
        ];
        Self::new::<A>(stagings, panels, loops)
    }

    fn new<A: Real>(
        [source, target]: [StagingBuffer; 2],
        panels: Panels,
        loops: Loops,
    ) -> Result<Self> {
        let (initial, product) = (zeros::<A>(target.frame.outer.len())?, Product::new(loops)?);
        Ok(Self { source, target, panels, initial, product, is_planar: false })
    }

    pub fn set_weights<A: Real>(&mut self, kernels: &KernelTable, weight: Raw, bias: Option<Raw>) {
        self.panels.pack::<A>(kernels, weight);
        let Some(bias) = bias else {
            return self.initial.bytes_mut().fill(0);
        };
        let frame = &self.target.frame;
        let axes = frame.tensor.shape().iter().enumerate().filter(|&(axis, _)| axis != 1);
        let everywhere = axes.fold(bias, |bias, (axis, &len)| bias.repeat(axis, len));
        kernels.copy(everywhere, frame.place(self.initial.elements_mut::<A>()));
    }

    pub fn run<A: Real>(&mut self, kernels: &KernelTable, source: &Raw, target: RawMut) {
        let (source, weights) = (self.source.read::<A>(kernels, source), self.panels.elements());
        let (a, b) = if self.is_planar { (weights, source) } else { (source, weights) };
        self.target.write(kernels, target, |sums| {
            sums.copy_from_slice(self.initial.elements());
            self.product.run(A::table(kernels), a, b, sums, true);
        });
    }
}
