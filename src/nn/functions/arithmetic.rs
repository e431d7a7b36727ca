//! Arithmetic with broadcasting.

use std::ops;

use monokern_formulas::Formula;

use super::Kept;
use crate::backend::ScalarOrTensor::Scalar;
use crate::backend::{Backend, Dispatch};
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::nn::Activation;
use crate::nn::autograd::{Operation, Trace};
use crate::nn::history::TIME;
use crate::op::Binary;
use crate::tensor::Layout;

impl<T: Element, D: Backend> Activation<T, D> {
    /// Each element to the power of a number.
    #[track_caller]
    pub fn powf(self, exponent: f64) -> Result<Self> {
        self.with_number(Binary::Pow, exponent, false)
    }

    #[track_caller]
    fn with_number(self, function: Binary, number: f64, is_first: bool) -> Result<Self> {
        // In a stream it is as good as a part of the chunk.
        let number = self.filled(&[], number)?.marked(self.mark.clone());
        if is_first { number.binary(function, self) } else { self.binary(function, number) }
    }

    /// Applies an operator of two tensors, which broadcast: a power, a minimum or a maximum as well as
    /// those that have signs.
    #[track_caller]
    pub fn binary(self, function: Binary, other: Self) -> Result<Self> {
        let (mut a, mut b) = (self, other);
        if a.mark.is_some()
            && b.mark.is_some()
            && [a.shape().len(), b.shape().len()] == [3; 2]
            && a.shape()[TIME] != b.shape()[TIME]
        {
            let expected = format_args!("{} samples, as on the left", a.shape()[TIME]);
            let got = format_args!(
                "shape {:?}: in a stream, use a `Residual`, which delays the side that is ahead",
                b.shape()
            );
            return Err(Error::new(ErrorKind::Shape, "other", expected, got));
        }
        let operation = Operation::elementwise(&mut [&mut a, &mut b])?;
        let layout = function
            .forward_layout_of_y(a.layout(), b.layout())
            .map_err(|error| error.renamed("b", "other"))?;
        let reads = match function {
            Binary::Add | Binary::Sub => [false; 2],
            Binary::Mul => [operation.needs(1), operation.needs(0)],
            Binary::Div => [operation.needs(1), operation.needs_any()],
            _ => [operation.needs_any(); 2],
        };
        let kept = [Kept::new(&a, reads[0]), Kept::new(&b, reads[1])];
        let can_hold = |it: &mut Self| it.shape() == layout.shape() && it.reusable().is_some();
        if matches!(function, Binary::Add | Binary::Mul) && !can_hold(&mut a) && can_hold(&mut b) {
            (a, b) = (b, a);
        }
        let y = match can_hold(&mut a) {
            true => function.forward_in_place(a.make_mut()?, b.tensor()).map(|()| a)?,
            // A parameter belongs to no context.
            false => if a.loan.home.strong_count() > 0 { &a } else { &b }
                .sibling(layout, |y| function.forward_into(a.tensor(), b.tensor(), y))?,
        };
        Ok(operation.finish(y, move |dy, flow| {
            for (index, operand) in kept.iter().enumerate() {
                if !flow.wants(index) {
                    continue;
                }
                let is_passed_on = function == Binary::Add || (function, index) == (Binary::Sub, 0);
                let gradient = if is_passed_on && operand.layout.shape() == dy.shape() {
                    dy.clone()
                } else if dy.layout().is_empty() {
                    dy.filled(operand.layout.shape(), 0.0)?
                } else {
                    let (a, b) = (kept[0].view(dy.tensor())?, kept[1].view(dy.tensor())?);
                    dy.sibling(operand.gradient()?, |it| match index {
                        0 => function.backward_a_into(&a, &b, dy.tensor(), it),
                        _ => function.backward_b_into(&a, &b, dy.tensor(), it),
                    })?
                };
                flow.give(index, gradient)?;
            }
            Ok(())
        }))
    }

    /// A multiple. The factor is not rounded to `T`.
    #[track_caller]
    fn scaled(mut self, factor: f64) -> Result<Self> {
        let operation = Operation::elementwise(&mut [&mut self])?;
        let y = self.mapped(Formula::Scale, self.layout().result_like(self.shape())?, factor)?;
        Ok(operation.finish(y, move |dy, flow| flow.give(0, dy.scaled(factor)?)))
    }

    /// A constant with one value everywhere.
    pub(in crate::nn) fn filled(&self, shape: &[usize], value: f64) -> Result<Self> {
        let filled = self.mapped(Formula::Fill, Layout::row_major(shape)?, value)?;
        Ok(Self { trace: Trace::Constant, ..filled })
    }

    /// A formula of one parameter, on this if it takes an input.
    fn mapped(&self, formula: Formula, layout: Layout, parameter: f64) -> Result<Self> {
        self.sibling(layout, |y| {
            let mut call = Dispatch::on(self.device());
            let (x, y) = (call.take("x", self.tensor())?, call.take("y", y)?);
            call.device().map(formula, &[x][..formula.inputs()], &[Scalar(parameter)], y)
        })
    }
}

macro_rules! signs {
    ($($Sign:ident::$method:ident, |$x:ident, $number:ident| $right:expr, $left:expr;)*) => {$(
        signs!(@each $Sign::$method, |$x, $number| $right, $left; Activation<T, D>);
        signs!(@each $Sign::$method, |$x, $number| $right, $left; &Activation<T, D>);
    )*};
    (@each $Sign:ident::$method:ident, |$x:ident, $number:ident| $right:expr, $left:expr; $Side:ty) => {
        signs!(@one $Sign::$method, |a: $Side, b: Activation<T, D>| Activation::from(a).binary(Binary::$Sign, b));
        signs!(@one $Sign::$method, |a: $Side, b: &Activation<T, D>| Activation::from(a).binary(Binary::$Sign, b.clone()));
        signs!(@one $Sign::$method, |a: $Side, $number: f64| { let $x = Activation::from(a); $right });
        signs!(@one $Sign::$method, |$number: f64, b: $Side| { let $x = Activation::from(b); $left });
    };
    (@one $Sign:ident::$method:ident, |$a:ident: $A:ty, $b:ident: $B:ty| $body:expr) => {
        impl<T: Element, D: Backend> ops::$Sign<$B> for $A {
            type Output = Result<Activation<T, D>>;

            #[track_caller]
            fn $method(self, $b: $B) -> Self::Output {
                let $a = self;
                $body
            }
        }
    };
}

signs! {
    Add::add, |x, number| x.with_number(Binary::Add, number, false), x.with_number(Binary::Add, number, true);
    Sub::sub, |x, number| x.with_number(Binary::Sub, number, false), x.with_number(Binary::Sub, number, true);
    Mul::mul, |x, number| x.scaled(number), x.scaled(number);
    Div::div, |x, number| x.scaled(number.recip()), x.with_number(Binary::Div, 1.0, true)?.scaled(number);
}

impl<T: Element, D: Backend> From<&Self> for Activation<T, D> {
    /// A clone.
    fn from(activation: &Self) -> Self {
        activation.clone()
    }
}

impl<T: Element, D: Backend> ops::Neg for Activation<T, D> {
    type Output = Result<Self>;

    #[track_caller]
    fn neg(self) -> Result<Self> {
        self.scaled(-1.0)
    }
}
