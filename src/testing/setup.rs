//! The element type, layouts and values that a case is run with.

use super::arrangement::Arrangement;
use super::array::Array;
use super::guarded::{Guarded, LINE};
use super::random::Random;
use crate::device::Access;
use crate::{Backend, DType, Element};

pub const DTYPES: [DType; 4] = [DType::F32, DType::F64, DType::F16, DType::Bf16];

/// What a case's tensors hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Values {
    /// From -3 to 3, on which plain sums of products must be exact.
    Integers,
    /// From -1 to 1.
    Reals,
}

/// The element type, layouts and values of a case's tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Setup {
    /// The type of every tensor.
    pub dtype: DType,
    /// The family of their layouts.
    pub arrangement: Arrangement,
    /// The kind of their values.
    pub values: Values,
    /// Chooses the layouts and the values.
    pub seed: u64,
    /// Moves the tensors off their cache lines: the `n`th by `n × shift` elements.
    pub shift: usize,
}

impl Setup {
    /// With each tensor's lowest element at the start of a cache line.
    pub fn new(dtype: DType, arrangement: Arrangement, values: Values, seed: u64) -> Self {
        Self { dtype, arrangement, values, seed, shift: 0 }
    }
}

/// Makes the tensors of a [`Setup`].
pub struct Source<D> {
    pub device: D,
    pub setup: Setup,
    pub random: Random,
    made: usize,
}

impl<D: Backend> Source<D> {
    pub fn new(device: &D, setup: Setup) -> Self {
        Self { device: device.clone(), setup, random: Random::new(setup.seed), made: 0 }
    }

    pub fn array(&mut self, shape: &[usize]) -> Array {
        Array::from_fn(shape, |_| match self.setup.values {
            Values::Integers => self.random.below(7) as f64 - 3.0,
            Values::Reals => self.random.real(),
        })
    }

    /// A function of random values, for reading only.
    pub fn mapped_input<T: Element>(
        &mut self,
        shape: &[usize],
        map: impl Fn(f64) -> f64,
    ) -> Guarded<T, D> {
        let (mut tensor, array) = (self.place(shape, Access::Read), self.array(shape));
        tensor.fill(|flat| map(array.values[flat]));
        tensor
    }

    /// NaN, to be overwritten.
    pub fn output<T: Element>(&mut self, shape: &[usize]) -> Guarded<T, D> {
        self.place(shape, Access::Write)
    }

    /// Overwrites one element, if there is any.
    pub fn plant<T: Element>(&mut self, tensor: &mut Guarded<T, D>, value: f64) {
        if !tensor.layout().is_empty() {
            tensor.set(self.random.below(tensor.layout().len()), value);
        }
    }

    fn place<T: Element>(&mut self, shape: &[usize], access: Access) -> Guarded<T, D> {
        self.made += 1;
        let layout = self.setup.arrangement.layout(shape, access, &mut self.random);
        Guarded::new(&self.device, layout, self.made * (self.setup.shift % LINE), access)
    }
}
