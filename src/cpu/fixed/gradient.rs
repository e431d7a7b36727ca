//! The gradients of the weight and of the bias: products whose terms are pixels.

use super::frame::{Frame, Order};
use super::geometry::Geometry;
use super::product::{Loop, Loops, Product, Tiling};
use super::staging::StagingBuffer;
use crate::cpu::kernel::{KernelTable, Microkernels, Real};
use crate::element::DType;
use crate::error::Result;
use crate::op::{Side, Update};
use crate::tensor::{Raw, RawMut};

/// Rows are the taps of each image channel, and columns the channels of the positions.
pub(super) struct WeightGradient {
    image: StagingBuffer,
    positions: StagingBuffer,
    sums: StagingBuffer,
    product: Product,
}

impl WeightGradient {
    pub fn new<A: Real>(
        table: &Microkernels<A>,
        geometry: &Geometry,
        dtype: DType,
    ) -> Result<Self> {
        let &Geometry { batch, groups, image_channels, position_channels: columns, .. } = geometry;
        let image = geometry.padded_image(Order::RowMajor)?;
        let positions = geometry.frame(Side::Positions, Order::ChannelsLast, [])?;
        let channels = [groups * columns, image_channels];
        let shape: Vec<_> = channels.into_iter().chain(geometry.kernel()).collect();
        let sums = Frame::new(&shape, Order::TapsFirst)?;
        let rows = image_channels * geometry.taps();
        let mut loops = Loops {
            repeats: vec![Loop(groups, [image_channels * image.step(1), columns, columns])],
            rows: vec![Loop(image_channels, [image.step(1), 0, sums.step(1)])],
            terms: vec![Loop(batch, [image.step(0), positions.step(0), 0])],
            tiling: Tiling::cheapest(table, [rows, columns, geometry.pixels()]),
            strip: None,
        };
        for (i, axis) in (2..).zip(geometry.axes(&image, &positions)) {
            loops.rows.push(Loop(axis.kernel, [axis.tap_step, 0, sums.step(i)]));
            loops.terms.push(Loop(axis.positions, [axis.window_step, axis.position_step, 0]));
        }
        Ok(Self {
            image: StagingBuffer::new::<A>(image, dtype, 0)?,
            positions: StagingBuffer::new::<A>(
                positions,
                dtype,
                table.gemm.padded(columns) - columns,
            )?,
            sums: StagingBuffer::new::<A>(sums, dtype, 0)?,
            product: Product::new(loops)?,
        })
    }

    pub fn run<A: Real>(
        &mut self,
        kernels: &KernelTable,
        [image, positions]: [&Raw; 2],
        dweight: RawMut,
        update: Update,
    ) {
        let (a, b) =
            (self.image.read::<A>(kernels, image), self.positions.read(kernels, positions));
        self.sums.update(kernels, dweight, update, |sums| {
            self.product.run(A::table(kernels), a, b, sums, false);
        });
    }
}

/// A row of ones times `dy`.
pub(super) struct BiasGradient {
    dy: StagingBuffer,
    sums: StagingBuffer,
    product: Product,
}

impl BiasGradient {
    pub fn new<A: Real>(
        table: &Microkernels<A>,
        geometry: &Geometry,
        dtype: DType,
    ) -> Result<Self> {
        let side = if geometry.transposed { Side::Image } else { Side::Positions };
        let dy = geometry.frame(side, Order::ChannelsLast, [])?;
        let channels = dy.tensor.shape()[1];
        let pixels = dy.tensor.len() / channels;
        let loops = Loops {
            repeats: Vec::new(),
            rows: Vec::new(),
            terms: vec![Loop(pixels, [0, channels, 0])],
            tiling: Tiling::cheapest(table, [1, channels, pixels]),
            strip: None,
        };
        Ok(Self {
            dy: StagingBuffer::new::<A>(dy, dtype, table.gemm.padded(channels) - channels)?,
            sums: StagingBuffer::new::<A>(Frame::new(&[channels], Order::RowMajor)?, dtype, 0)?,
            product: Product::new(loops)?,
        })
    }

    pub fn run<A: Real>(&mut self, kernels: &KernelTable, dy: &Raw, dbias: RawMut, update: Update) {
        let dy = self.dy.read(kernels, dy);
        self.sums.update(kernels, dbias, update, |sums| {
            self.product.run(A::table(kernels), &[A::one()], dy, sums, false);
        });
    }
}
