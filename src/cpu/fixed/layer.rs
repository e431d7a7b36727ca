//! A convolution or a linear layer, with its three passes.

use super::geometry::Geometry;
use super::gradient::{BiasGradient, WeightGradient};
use super::pass::Pass;
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::{KernelTable, Real};
use crate::element::DType;
use crate::error::Result;
use crate::op::RawGrads;
use crate::tensor::{Raw, RawMut};

pub(crate) struct FixedLayer {
    kernels: &'static KernelTable,
    dtype: DType,
    transposed: bool,
    forward: Pass,
    backward: Pass,
    dweight: WeightGradient,
    dbias: BiasGradient,
}

impl FixedLayer {
    /// A layer whose weights are zeros.
    pub fn new(geometry: &Geometry, dtype: DType) -> Result<Self> {
        let (kernels, transposed) = (CpuInfo::current()?.kernels, geometry.transposed);
        with_real!(dtype, |A| {
            let table = A::table(kernels);
            let gather = Pass::gather(table, geometry, dtype)?;
            let spread = Pass::spread(table, geometry, dtype)?;
            let (forward, backward) = if transposed { (spread, gather) } else { (gather, spread) };
            let dweight = WeightGradient::new(table, geometry, dtype)?;
            let dbias = BiasGradient::new(table, geometry, dtype)?;
            Ok(Self { kernels, dtype, transposed, forward, backward, dweight, dbias })
        })
    }

    pub fn set_weights(&mut self, weight: Raw, bias: Option<Raw>) {
        with_real!(self.dtype, |A| {
            self.forward.set_weights::<A>(self.kernels, weight, bias);
            self.backward.set_weights::<A>(self.kernels, weight, None);
        });
    }

    pub fn forward(&mut self, x: &Raw, y: RawMut) {
        with_real!(self.dtype, |A| self.forward.run::<A>(self.kernels, x, y));
    }

    pub fn backward_input(&mut self, dy: &Raw, dx: RawMut) {
        with_real!(self.dtype, |A| self.backward.run::<A>(self.kernels, dy, dx));
    }

    pub fn backward_params(&mut self, x: &Raw, dy: &Raw, grads: RawGrads) {
        let sides = if self.transposed { [dy, x] } else { [x, dy] };
        with_real!(self.dtype, |A| {
            if let Some(dweight) = grads.weight {
                self.dweight.run::<A>(self.kernels, sides, dweight, grads.update);
            }
            if let Some(dbias) = grads.bias {
                self.dbias.run::<A>(self.kernels, dy, dbias, grads.update);
            }
        });
    }
}
