//! What the calls need of their tensors beyond the public harness.

use crate::testing::array::Array;
use crate::testing::guarded::Guarded;
use crate::testing::setup::Source;
use crate::testing::tolerance::{Expected, ROUNDING, Sums, Tolerance};
use crate::{Backend, Element, Result, TensorRef};

impl<D: Backend> Source<D> {
    /// Random values, for reading only.
    pub fn input<T: Element>(&mut self, shape: &[usize]) -> Guarded<T, D> {
        self.mapped_input(shape, |value| value)
    }

    /// Random values, to be updated.
    pub fn accumulator<T: Element>(&mut self, shape: &[usize]) -> Guarded<T, D> {
        let array = self.array(shape);
        self.holding(&array)
    }

    /// The given values, to be read or updated.
    pub fn holding<T: Element>(&mut self, array: &Array) -> Guarded<T, D> {
        let mut tensor = self.output(&array.shape);
        tensor.fill(|flat| array.values[flat]);
        tensor
    }
}

impl<T: Element, D: Backend> Guarded<T, D> {
    /// The elements of a copy that `write` has worked on.
    pub fn after(&self, write: impl FnOnce(&mut TensorRef<T, D>) -> Result<()>) -> Result<Array> {
        let mut copy = self.clone();
        write(&mut copy.view_mut())?;
        Ok(copy.read())
    }
}

impl Sums {
    pub fn times(&self, scale: f64) -> Self {
        Self {
            values: self.values.map(|value| value * scale),
            magnitudes: self.magnitudes.map(|magnitude| magnitude * scale.abs()),
            scales: self.scales.zip(&self.magnitudes, |a, b| (a + ROUNDING * b) * scale.abs()),
            terms: self.terms + 1,
        }
    }
}

impl Expected {
    /// The values, rounded once.
    pub(crate) fn exactly<T: Element>(name: &'static str, values: Array) -> Self {
        Sums::of(values).expect::<T>(name, Tolerance::Exact)
    }
}
