//! The element type, layouts and values that a case is run with.

use super::arrangement::Arrangement;
use super::array::Array;
use super::case::Case;
use super::guarded::{Guarded, LINE, margins};
use super::random::Random;
use crate::device::Access;
use crate::{Backend, DType, Element};

pub const DTYPES: [DType; 4] = [DType::F32, DType::F64, DType::F16, DType::Bf16];

/// What a case's tensors hold. The kinds after `Reals` are for convolutions, and other cases take
/// them as `Reals`, except that a linear layer takes `OneSign` too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Values {
    /// From -3 to 3, on which plain sums of products must be exact.
    Integers,
    /// From -1 to 1.
    Reals,
    /// With one far larger element or pixel in `x` and in `dy`, such as a fill value for missing data.
    Outliers,
    /// With `x` and `dy` zero, or very small, up to some pixel.
    Silence,
    /// With a box of zeros in `x` and in `dy`.
    Holes,
    /// With an outlier in `x` under a hole in `dy`, and perhaps zeros in the weight's later taps.
    Masks,
    /// With no negative value in `x`, `dy` or the weight. A convolution's have many zeros.
    OneSign,
}

impl Values {
    pub(crate) const UNEVEN: [Self; 5] =
        [Self::Outliers, Self::Silence, Self::Holes, Self::Masks, Self::OneSign];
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
    /// The elements before and after a tensor in its buffer, given its span and its shift.
    pub margins: fn(usize, usize) -> [usize; 2],
    made: usize,
}

impl<D: Backend> Source<D> {
    pub fn new(device: &D, setup: Setup) -> Self {
        Self { device: device.clone(), setup, random: Random::new(setup.seed), margins, made: 0 }
    }

    pub fn array(&mut self, shape: &[usize]) -> Array {
        Array::from_fn(shape, |_| match self.setup.values {
            Values::Integers => self.random.below(7) as f64 - 3.0,
            _ => self.random.real(),
        })
    }

    /// A function of random values, for reading only.
    pub fn mapped_input<T: Element>(
        &mut self,
        shape: &[usize],
        map: impl FnOnce(Array) -> Array,
    ) -> Guarded<T, D> {
        let (mut tensor, array) = (self.place(shape, Access::Read), map(self.array(shape)));
        tensor.fill(|flat| array.values[flat]);
        tensor
    }

    /// The input of this name for `case`, for reading only.
    pub fn input_of<T: Element>(
        &mut self,
        case: &impl Case,
        name: &str,
        shape: &[usize],
    ) -> Guarded<T, D> {
        let setup = self.setup;
        self.mapped_input(shape, |values| case.values(name, values, setup))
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
        let margins = (self.margins)(layout.span().1, self.made * (self.setup.shift % LINE));
        Guarded::new(&self.device, layout, margins, access)
    }
}
