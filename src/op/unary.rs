//! Elementary functions of one tensor.

use monokern_formulas::Formula;
use monokern_macros::operator;

use super::check_shape;
use super::kinds::{In, Out};
use crate::backend::{Backend, ScalarOrTensor};
use crate::error::Result;

/// A function of each element, as the `torch` function of the same name.
///
/// ```
/// use monokern::{Tensor, Unary};
///
/// let x = Tensor::from_vec(vec![0.5f32, 1.5, 4.0], &[3])?;
/// assert_eq!(Unary::Round.forward(&x)?.to_vec()?, [0.0, 2.0, 4.0]);
/// let dy = Tensor::full(&[3], 3.0)?;
/// assert_eq!(Unary::Log.backward(&x, &dy)?.to_vec()?, [6.0, 2.0, 0.75]);
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Unary {
    /// `-x`.
    Neg,
    /// The magnitude. Its gradient is zero at zero.
    Abs,
    /// `eˣ`.
    Exp,
    /// The natural logarithm.
    Log,
    /// The square root.
    Sqrt,
    /// The error function.
    Erf,
    /// The sine.
    Sin,
    /// The cosine.
    Cos,
    /// The nearest whole number, ties to even. Its gradient is zero, as are those of the next three.
    Round,
    /// The next whole number down.
    Floor,
    /// The next whole number up.
    Ceil,
    /// The next whole number towards zero.
    Trunc,
}

#[operator(unary, required)]
impl Unary {
    /// Every function.
    pub const ALL: &[Self] = &[
        Self::Neg,
        Self::Abs,
        Self::Exp,
        Self::Log,
        Self::Sqrt,
        Self::Erf,
        Self::Sin,
        Self::Cos,
        Self::Round,
        Self::Floor,
        Self::Ceil,
        Self::Trunc,
    ];

    /// Returns the function of each element of `x`.
    #[pass(y = x.result_like(x.shape()), in_place = x)]
    fn forward(&self, device: &impl Backend, x: In, y: Out) -> Result<()> {
        check_shape("y", y.shape(), x.shape())?;
        map(device, self.formulas()[0], &[x], y)
    }

    /// Returns the gradient of `x`, given the output's.
    #[pass(dx = x.result_like(x.shape()), in_place = dy)]
    fn backward(&self, device: &impl Backend, x: In, dy: In, dx: Out) -> Result<()> {
        check_shape("dy", dy.shape(), x.shape())?;
        check_shape("dx", dx.shape(), x.shape())?;
        map(device, self.formulas()[1], &[dy, x], dx)
    }

    /// Its formula and that of its gradient, each with any parameter.
    pub(crate) fn formulas(self) -> [(Formula, f64); 2] {
        use Formula::*;
        let (formulas, parameter) = match self {
            Self::Neg => ([Scale, Scale], -1.0),
            Self::Abs => ([Abs, AbsGradient], 0.0),
            Self::Exp => ([Exp, ExpGradient], 0.0),
            Self::Log => ([Log, Quotient], 0.0),
            Self::Sqrt => ([Sqrt, SqrtGradient], 0.0),
            Self::Erf => ([Erf, ErfGradient], 0.0),
            Self::Sin => ([Sin, SinGradient], 0.0),
            Self::Cos => ([Sin, SinGradient], 1.0),
            Self::Round => ([Round, Fill], 0.0),
            Self::Floor => ([Floor, Fill], 1.0),
            Self::Ceil => ([Floor, Fill], -1.0),
            Self::Trunc => ([Trunc, Fill], 0.0),
        };
        formulas.map(|formula| (formula, if formula == Fill { 0.0 } else { parameter }))
    }
}

/// Applies a formula to as many of `inputs` as it takes, with one number for each of its parameters.
pub(super) fn map(
    device: &impl Backend,
    (formula, parameter): (Formula, f64),
    inputs: &[In],
    output: Out,
) -> Result<()> {
    let parameters = [ScalarOrTensor::Scalar(parameter)];
    device.map(formula, &inputs[..formula.inputs()], &parameters[..formula.parameters()], output)
}
