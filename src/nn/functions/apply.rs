//! Operators of one tensor.

use super::Kept;
use crate::backend::Backend;
use crate::element::Element;
use crate::error::Result;
use crate::nn::Activation;
use crate::nn::autograd::Operation;
use crate::op::{self, Reduce, Unary, operators};
use crate::tensor::TensorRef;

/// A descriptor that [`Activation::apply`] takes: an activation, [`Unary`], [`Reduce`], a softmax, a pooling,
/// [`Interpolate`](op::Interpolate), [`Pad`](op::Pad), a pixel shuffle or [`Dropout`](op::Dropout). The trait
/// is sealed.
#[expect(private_bounds, reason = "sealed")]
pub trait Function: Passes {}

impl<F: Passes> Function for F {}

/// What a backward pass reads.
#[derive(PartialEq)]
enum Reads {
    Nothing,
    Input,
    Output,
}

trait Passes: Copy + Send + 'static {
    const IS_ELEMENTWISE: bool = false;

    fn reads(&self) -> Reads;
    fn run<T: Element, D: Backend>(&self, x: Activation<T, D>) -> Result<Activation<T, D>>;
    /// `kept` is the output if that is read, and else the input.
    fn differentiate<T: Element, D: Backend>(
        &self,
        kept: &Kept<T, D>,
        dy: Activation<T, D>,
    ) -> Result<Activation<T, D>>;
}

impl<T: Element, D: Backend> Activation<T, D> {
    /// Applies an operator with any options, such as `Reduce::mean().axes(&[2, 3]).keepdim(true)`.
    #[track_caller]
    pub fn apply<F: Function>(mut self, function: F) -> Result<Self> {
        let inputs = &mut [&mut self];
        let operation = if F::IS_ELEMENTWISE {
            Operation::elementwise(inputs)?
        } else {
            Operation::new(inputs)?
        };
        let keeps = |what| operation.needs(0) && function.reads() == what;
        let input = Kept::new(&self, keeps(Reads::Input));
        let y = function.run(self)?;
        let kept = if keeps(Reads::Output) { Kept::new(&y, true) } else { input };
        Ok(operation.finish(y, move |dy, flow| flow.give(0, function.differentiate(&kept, dy)?)))
    }

    /// The sum of all the elements.
    #[track_caller]
    pub fn sum(self) -> Result<Self> {
        self.apply(Reduce::sum())
    }

    /// Their mean.
    #[track_caller]
    pub fn mean(self) -> Result<Self> {
        self.apply(Reduce::mean())
    }

    /// The softmax along an axis. A negative one counts from the end.
    #[track_caller]
    pub fn softmax(self, axis: isize) -> Result<Self> {
        self.apply(op::Softmax::new(axis))
    }

    /// Its logarithm.
    #[track_caller]
    pub fn log_softmax(self, axis: isize) -> Result<Self> {
        self.apply(op::LogSoftmax::new(axis))
    }

    /// The result of a pass on this, which takes its place if it can.
    fn transformed(
        mut self,
        in_place: impl FnOnce(&mut TensorRef<T, D>) -> Result<()>,
        into: impl FnOnce(&TensorRef<T, D>, &mut TensorRef<T, D>) -> Result<()>,
    ) -> Result<Self> {
        match self.reusable() {
            Some(x) => in_place(x).map(|()| self),
            None => {
                self.sibling(self.layout().result_like(self.shape())?, |y| into(self.tensor(), y))
            }
        }
    }
}

/// The passes of an operator that keeps the shape. Its backward pass takes what it `$reads` as `$kept`, if any.
macro_rules! in_place {
    ($Type:ty, $is_elementwise:literal, $reads:expr $(, $kept:ident)?) => {
        impl Passes for $Type {
            const IS_ELEMENTWISE: bool = $is_elementwise;

            fn reads(&self) -> Reads {
                $reads
            }

            fn run<T: Element, D: Backend>(&self, x: Activation<T, D>) -> Result<Activation<T, D>> {
                x.transformed(|x| self.forward_in_place(x), |x, y| self.forward_into(x, y))
            }

            fn differentiate<T: Element, D: Backend>(&self, _kept: &Kept<T, D>, dy: Activation<T, D>) -> Result<Activation<T, D>> {
                $(let $kept = _kept.value.as_ref().expect("it is read").tensor();)?
                dy.transformed(|dy| self.backward_in_place($($kept,)? dy), |dy, dx| self.backward_into($($kept,)? dy, dx))
            }
        }
    };
}

in_place!(Unary, true, Reads::Input, x);
in_place!(op::Softmax, false, Reads::Output, y);
in_place!(op::LogSoftmax, false, Reads::Output, y);
in_place!(op::Dropout, false, Reads::Nothing);

/// The passes of an operator that gives another shape. Its backward pass takes `$x` if that is named.
macro_rules! resizing {
    ($Type:ty, $reads:expr $(, $x:ident)?) => {
        impl Passes for $Type {
            fn reads(&self) -> Reads {
                let reads_input: fn(&Self) -> bool = $reads;
                if reads_input(self) { Reads::Input } else { Reads::Nothing }
            }

            fn run<T: Element, D: Backend>(&self, x: Activation<T, D>) -> Result<Activation<T, D>> {
                x.sibling(self.forward_layout_of_y(x.layout())?, |y| self.forward_into(x.tensor(), y))
            }

            fn differentiate<T: Element, D: Backend>(&self, kept: &Kept<T, D>, dy: Activation<T, D>) -> Result<Activation<T, D>> {
                if dy.layout().is_empty() {
                    return dy.filled(kept.layout.shape(), 0.0);
                }
                $(let $x = kept.view(dy.tensor())?;)?
                dy.sibling(kept.gradient()?, |dx| self.backward_into($(&$x,)? dy.tensor(), dx))
            }
        }
    };
}

resizing!(Reduce, |it| !it.is_linear(), x);
resizing!(op::MaxPool, |_| true, x);
resizing!(op::AdaptiveMaxPool, |_| true, x);
resizing!(op::AvgPool, |_| false);
resizing!(op::AdaptiveAvgPool, |_| false);
resizing!(op::Interpolate, |_| false);
resizing!(op::Pad, |_| false);
resizing!(op::PixelShuffle, |_| false);
resizing!(op::PixelUnshuffle, |_| false);

macro_rules! methods {
    ($($name:ident: $Type:ident $(::$variant:ident)? = $function:expr;)*) => {
        impl<T: Element, D: Backend> Activation<T, D> {$(
            #[doc = concat!("Applies [`", stringify!($Type $(::$variant)?), "`](crate::", stringify!($Type), ").")]
            #[track_caller]
            pub fn $name(self) -> Result<Self> {
                self.apply($function)
            }
        )*}
    };
}

methods! {
    abs: Unary::Abs = Unary::Abs;
    exp: Unary::Exp = Unary::Exp;
    log: Unary::Log = Unary::Log;
    sqrt: Unary::Sqrt = Unary::Sqrt;
    erf: Unary::Erf = Unary::Erf;
    sin: Unary::Sin = Unary::Sin;
    cos: Unary::Cos = Unary::Cos;
}

/// An activation with no options has a method of its name.
macro_rules! method {
    ($name:ident: $Type:ident) => {
        methods! { $name: $Type = op::$Type::new(); }
    };
    ($name:ident: $Type:ident $_options:tt) => {};
}

macro_rules! activations {
    ($($name:ident: $Type:ident $({
        $(#[$_doc:meta])* gradient: $_gradient:ident, needs_input: $needs_input:literal, case: $_case:ident
        $(, optional: $options:tt)?
    })?,)*) => {$($(
        in_place!(op::$Type, true, if $needs_input { Reads::Input } else { Reads::Output }, kept);
        method!($name: $Type $($options)?);
    )?)*};
}

operators!(activations);
