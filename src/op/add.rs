//! The weighted sum.

use monokern_formulas::Formula;
use monokern_macros::operator;

use super::check_shape;
use super::kinds::{In, Out};
use crate::backend::{Backend, ScalarOrTensor};
use crate::error::Result;

/// `y = scale_a × a + scale_b × b`, on two tensors of one shape. It is computed in
/// [`Element::Acc`](crate::Element::Acc) and rounded once.
///
/// ```
/// use monokern::{Add, Tensor};
///
/// let (mut weight, gradient) = (Tensor::full(&[3], 1.0f32)?, Tensor::full(&[3], 4.0)?);
/// // One step of gradient descent.
/// Add::new().scales(1.0, -0.125).forward_in_place(&mut weight, &gradient)?;
/// assert_eq!(weight.to_vec()?, [0.5; 3]);
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Add {
    pub(crate) scales: [f64; 2],
}

#[operator(add, optional)]
impl Add {
    /// The plain sum.
    pub const fn new() -> Self {
        Self { scales: [1.0; 2] }
    }

    /// Sets the factors of `a` and of `b`. A factor of zero does not hide a NaN.
    pub const fn scales(self, a: f64, b: f64) -> Self {
        Self { scales: [a, b] }
    }

    /// Returns the sum.
    #[pass(y = a.result_like(a.shape()), in_place = a)]
    fn forward(&self, device: &impl Backend, a: In, b: In, y: Out) -> Result<()> {
        check_shape("b", b.shape(), a.shape())?;
        check_shape("y", y.shape(), a.shape())?;
        device.map(Formula::WeightedSum, &[a, b], &self.scales.map(ScalarOrTensor::Scalar), y)
    }
}
