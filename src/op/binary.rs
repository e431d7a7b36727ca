//! Elementwise operators on tensors that broadcast.

use monokern_formulas::Formula;
use monokern_macros::operator;

use super::broadcast::{self, gradient};
use super::check_shape;
use super::kinds::{BoolIn, BoolOut, In, Out};
use crate::backend::Backend;
use crate::backend::ScalarOrTensor::Scalar;
use crate::error::Result;

/// Arithmetic on two tensors, as the `torch` function of the same name.
///
/// They broadcast: their axes are matched from the last, and one that is missing or of length one is
/// repeated. So a number is a tensor of shape `[]`. An operand's gradient is summed over its repeats.
///
/// ```
/// use monokern::{Binary, Tensor};
///
/// let a = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], &[2, 2])?;
/// let b = Tensor::from_vec(vec![10.0, 100.0], &[2])?;
/// assert_eq!(Binary::Mul.forward(&a, &b)?.to_vec()?, [10.0, 200.0, 30.0, 400.0]);
/// let dy = Tensor::full(&[2, 2], 1.0)?;
/// assert_eq!(Binary::Mul.backward_b(&a, &b, &dy)?.to_vec()?, [4.0, 6.0]);
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Binary {
    /// `a + b`.
    Add,
    /// `a - b`.
    Sub,
    /// `a × b`.
    Mul,
    /// `a / b`.
    Div,
    /// `a` to the power `b`.
    Pow,
    /// The smaller, or NaN if either is. In a tie each gets half the gradient.
    Minimum,
    /// The larger, likewise.
    Maximum,
}

/// Checks that `result` has the shape that `a` and `b` broadcast to.
fn check_result(name: &'static str, result: &[usize], [a, b]: [In; 2]) -> Result<()> {
    check_shape(name, result, broadcast::common(&[("a", a.shape()), ("b", b.shape())])?.shape())
}

/// The same for `y`. It returns the two, repeated to that shape.
fn operands<'a>(y: &Out, [a, b]: [In<'a>; 2]) -> Result<[In<'a>; 2]> {
    check_result("y", y.shape(), [a, b])?;
    Ok([broadcast::to(y.shape(), "a", a)?, broadcast::to(y.shape(), "b", b)?])
}

#[operator(binary, required)]
impl Binary {
    /// Every operator.
    pub const ALL: &[Self] =
        &[Self::Add, Self::Sub, Self::Mul, Self::Div, Self::Pow, Self::Minimum, Self::Maximum];

    /// Returns the result for each pair of elements.
    #[pass(y = broadcast::result([("a", a), ("b", b)]), in_place = a)]
    fn forward(&self, device: &impl Backend, a: In, b: In, y: Out) -> Result<()> {
        let (formula, parameters) = self.formula();
        let parameters = &parameters.map(Scalar)[..formula.parameters()];
        device.map(formula, &operands(&y, [a, b])?, parameters, y)
    }

    /// Returns the gradient of `a`, given the output's.
    #[pass(da = a.result_like(a.shape()))]
    fn backward_a(&self, device: &impl Backend, a: In, b: In, dy: In, da: Out) -> Result<()> {
        check_result("dy", dy.shape(), [a, b])?;
        check_shape("da", da.shape(), a.shape())?;
        let formula = match self {
            Self::Add | Self::Sub => {
                return gradient(device, (Formula::Scale, 1.0), ([dy], dy.shape()), da);
            }
            Self::Mul => {
                return gradient(device, (Formula::Product, 1.0), ([dy, b], dy.shape()), da);
            }
            Self::Div => {
                return gradient(device, (Formula::Quotient, 1.0), ([dy, b], dy.shape()), da);
            }
            Self::Pow => Formula::BaseGradient,
            Self::Minimum | Self::Maximum => Formula::ExtremeGradient,
        };
        gradient(device, (formula, self.sign()), ([dy, a, b], dy.shape()), da)
    }

    /// Returns the gradient of `b`, given the output's.
    #[pass(db = b.result_like(b.shape()))]
    fn backward_b(&self, device: &impl Backend, a: In, b: In, dy: In, db: Out) -> Result<()> {
        check_result("dy", dy.shape(), [a, b])?;
        check_shape("db", db.shape(), b.shape())?;
        let formula = match self {
            Self::Sub => return gradient(device, (Formula::Scale, -1.0), ([dy], dy.shape()), db),
            Self::Div => Formula::DivisorGradient,
            Self::Pow => Formula::ExponentGradient,
            Self::Add | Self::Mul | Self::Minimum | Self::Maximum => {
                return self.backward_a_pass(device, b, a, dy, db);
            }
        };
        gradient(device, (formula, 1.0), ([dy, a, b], dy.shape()), db)
    }

    /// That of the forward pass, with any parameters.
    pub(crate) fn formula(self) -> (Formula, [f64; 2]) {
        let formula = match self {
            Self::Add | Self::Sub => return (Formula::WeightedSum, [1.0, self.sign()]),
            Self::Mul => Formula::Product,
            Self::Div => Formula::Quotient,
            Self::Pow => Formula::Pow,
            Self::Minimum | Self::Maximum => Formula::Extreme,
        };
        (formula, [self.sign(); 2])
    }

    /// What tells apart two operators that share their formulas.
    fn sign(self) -> f64 {
        if matches!(self, Self::Sub | Self::Minimum) { -1.0 } else { 1.0 }
    }
}

/// A comparison of two tensors, which broadcast as those of [`Binary`] do. Only [`Ne`](Self::Ne) holds
/// for NaN.
///
/// ```
/// use monokern::{Compare, Select, Tensor};
///
/// let (x, zero) = (Tensor::from_vec(vec![-1.0f32, 2.0], &[2])?, Tensor::zeros(&[])?);
/// let is_positive = Compare::Gt.forward(&x, &zero)?;
/// assert_eq!(is_positive.to_vec()?, [false, true]);
/// assert_eq!(Select::new().forward(&is_positive, &x, &zero)?.to_vec()?, [0.0, 2.0]);
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compare {
    /// `a == b`.
    Eq,
    /// `a != b`.
    Ne,
    /// `a < b`.
    Lt,
    /// `a <= b`.
    Le,
    /// `a > b`.
    Gt,
    /// `a >= b`.
    Ge,
}

#[operator(compare, required)]
impl Compare {
    /// Every comparison.
    pub const ALL: &[Self] = &[Self::Eq, Self::Ne, Self::Lt, Self::Le, Self::Gt, Self::Ge];

    /// Returns whether it holds for each pair of elements.
    #[pass(y = broadcast::result([("a", a), ("b", b)]))]
    fn forward(&self, device: &impl Backend, a: In, b: In, y: BoolOut) -> Result<()> {
        device.map(Formula::Compare, &operands(&y, [a, b])?, &self.holds().map(Scalar), y)
    }

    /// Whether it holds where `a` is less, equal or greater, and where the two have no order.
    pub(crate) fn holds(self) -> [f64; 4] {
        match self {
            Self::Eq => [0., 1., 0., 0.],
            Self::Ne => [1., 0., 1., 1.],
            Self::Lt => [1., 0., 0., 0.],
            Self::Le => [1., 1., 0., 0.],
            Self::Gt => [0., 0., 1., 0.],
            Self::Ge => [0., 1., 1., 0.],
        }
    }
}

/// `a` where `condition` holds, and `b` elsewhere, as in `torch.where`. The three broadcast as the
/// operands of [`Binary`] do. What is not picked has no effect, even if it is NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[must_use]
pub struct Select {}

#[operator(select)]
impl Select {
    /// The operator, which has no options.
    pub const fn new() -> Self {
        Self {}
    }

    /// Returns the elements that are picked.
    #[pass(y = broadcast::result([("a", a), ("b", b), ("condition", condition)]))]
    fn forward(
        &self,
        device: &impl Backend,
        condition: BoolIn,
        a: In,
        b: In,
        y: Out,
    ) -> Result<()> {
        let inputs = [("condition", condition), ("a", a), ("b", b)];
        check_shape(
            "y",
            y.shape(),
            broadcast::common(&inputs.each_ref().map(|(name, it)| (*name, it.shape())))?.shape(),
        )?;
        let [condition, a, b] = inputs.map(|(name, it)| broadcast::to(y.shape(), name, it));
        device.map(Formula::Select, &[condition?, a?, b?], &[], y)
    }

    /// Returns the gradient of an `a` of shape `a_shape`, given the output's.
    #[pass(da = dy.result_like(a_shape), given = a_shape as a)]
    fn backward_a(&self, device: &impl Backend, condition: BoolIn, dy: In, da: Out) -> Result<()> {
        picked_gradient(device, (condition, true), dy, ("da", da))
    }

    /// The same for `b`.
    #[pass(db = dy.result_like(b_shape), given = b_shape as b)]
    fn backward_b(&self, device: &impl Backend, condition: BoolIn, dy: In, db: Out) -> Result<()> {
        picked_gradient(device, (condition, false), dy, ("db", db))
    }
}

fn picked_gradient(
    device: &impl Backend,
    (condition, wanted): (BoolIn, bool),
    dy: In,
    (name, output): (&'static str, Out),
) -> Result<()> {
    broadcast::to(dy.shape(), "condition", condition)?;
    broadcast::to(dy.shape(), name, output.as_raw())?;
    gradient(device, (Formula::Mask, f64::from(wanted)), ([condition, dy], dy.shape()), output)
}
