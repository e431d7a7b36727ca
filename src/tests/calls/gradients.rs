//! Destinations for parameter gradients, and what they must hold afterwards.

use crate::testing::array::Array;
use crate::testing::guarded::Guarded;
use crate::testing::setup::Source;
use crate::testing::tolerance::Sums;
use crate::{Backend, Element, ParamGrads, Result};

/// How gradients are stored. The scales are powers of two, which keep exact sums exact.
#[derive(Clone, Copy, Debug)]
pub struct Update {
    scale: f64,
    accumulate: bool,
}

impl Update {
    pub const STORE: Self = Self { scale: 1.0, accumulate: false };
    pub const SCALE: Self = Self { scale: 2.0, accumulate: false };
    pub const ADD: Self = Self { scale: 1.0, accumulate: true };
    pub const DESCEND: Self = Self { scale: -0.5, accumulate: true };

    /// A destination for `gradient`, and what it will hold.
    pub fn prepare<T: Element, D: Backend>(
        self,
        source: &mut Source<D>,
        gradient: &Sums,
    ) -> (Guarded<T, D>, Sums) {
        let (shape, scaled) = (&gradient.values.shape, gradient.times(self.scale));
        if !self.accumulate {
            return (source.output(shape), scaled);
        }
        let destination = source.accumulator(shape);
        let updated = scaled.plus(&destination.read());
        (destination, updated)
    }

    pub fn grads<'a, T: Element, D: Backend>(self) -> ParamGrads<'a, T, D> {
        ParamGrads::new().scale(self.scale).accumulate(self.accumulate)
    }

    /// What copies of a weight's and a bias's destinations hold after `backward`.
    pub fn apply<T: Element, D: Backend>(
        self,
        destinations: [&Guarded<T, D>; 2],
        backward: impl FnOnce(ParamGrads<T, D>) -> Result<()>,
    ) -> Result<[Array; 2]> {
        let [mut dweight, mut dbias] = destinations.map(Guarded::clone);
        backward(self.grads().weight(&mut dweight.view_mut()).bias(&mut dbias.view_mut()))?;
        Ok([dweight.read(), dbias.read()])
    }
}
