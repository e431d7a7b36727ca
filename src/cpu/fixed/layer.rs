//! A convolution or a linear layer, with its three passes.

use super::geometry::Geometry;
use super::gradient::{BiasGradient, WeightGradient};
use super::pass::Pass;
use crate::cpu::kernel::{Family, Real};
use crate::cpu::machine::Machine;
use crate::element::DType;
use crate::error::Result;
use crate::op::RawGrads;
use crate::tensor::{Raw, RawMut};

pub(crate) struct FixedLayer {
    family: &'static Family,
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
        let (family, transposed) = (Machine::current()?.family, geometry.transposed);
        with_real!(dtype, |A| {
            let table = A::table(family);
            let gather = Pass::gather(table, geometry, dtype)?;
            let spread = Pass::spread(table, geometry, dtype)?;
            let (forward, backward) = if transposed { (spread, gather) } else { (gather, spread) };
            let dweight = WeightGradient::new(table, geometry, dtype)?;
            let dbias = BiasGradient::new(table, geometry, dtype)?;
            Ok(Self { family, dtype, transposed, forward, backward, dweight, dbias })
        })
    }

    pub fn set_weights(&mut self, weight: Raw, bias: Option<Raw>) {
        with_real!(self.dtype, |A| {
            self.forward.set_weights::<A>(self.family, weight, bias);
            self.backward.set_weights::<A>(self.family, weight, None);
        });
    }

    pub fn forward(&mut self, x: &Raw, y: RawMut) {
        with_real!(self.dtype, |A| self.forward.run::<A>(self.family, x, y));
    }

    pub fn backward_input(&mut self, dy: &Raw, dx: RawMut) {
        with_real!(self.dtype, |A| self.backward.run::<A>(self.family, dy, dx));
    }

    pub fn backward_params(&mut self, x: &Raw, dy: &Raw, grads: RawGrads) {
        let sides = if self.transposed { [dy, x] } else { [x, dy] };
        with_real!(self.dtype, |A| {
            if let Some(dweight) = grads.weight {
                self.dweight.run::<A>(self.family, sides, dweight, grads.update);
            }
            if let Some(dbias) = grads.bias {
                self.dbias.run::<A>(self.family, dy, dbias, grads.update);
            }
        });
    }
}
