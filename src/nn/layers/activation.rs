//! Activation layers. All but PReLU are made from their rows in the table of operators.

use super::fusion::{Fusible, Role};
use crate::backend::Backend;
use crate::device::Cpu;
use crate::element::Element;
use crate::error::Result;
use crate::nn::autograd::Operation;
use crate::nn::{Activation, Context, Init, Key, Layer, Module, Parameter};
use crate::op::{self, operators};

macro_rules! layers {
    ($($_name:ident: $Type:ident $({
        $(#[$_doc:meta])* gradient: $_gradient:ident, needs_input: $_needs_input:literal, case: $_case:ident
        $(, optional: [$($(#[$option_doc:meta])* $option:ident = $_default:expr,)+])?
    })?,)*) => {$($(
        #[doc = concat!("[`", stringify!($Type), "`](op::", stringify!($Type), ") as a layer.")]
        ///
        /// It works in place unless its input has a clone, or its gradient needs that input.
        #[derive(Clone, Debug, Default, Module)]
        #[must_use]
        pub struct $Type {
            #[module(skip)]
            function: op::$Type,
            key: Key,
        }

        impl $Type {
            /// The layer.
            pub fn new() -> Self {
                Self::default()
            }

            $(descriptor_options! { function: $($(#[$option_doc])* $option($option: f64);)+ })?
        }

        impl<T: Element, D: Backend> Layer<T, D> for $Type {
            passes!(self.key, |x, cx| cx.streamable(x, |x, _| x.apply(self.function)));

            #[expect(private_interfaces, reason = "sealed")]
            fn role(&self) -> Role<'_, T, D> {
                Role::Activation(Fusible::Function(self.function.into()))
            }
        }
    )?)*};
}

operators!(layers);

/// `torch.nn.PReLU`. Its parameter is `weight`.
#[derive(Clone, Debug, Module)]
#[must_use]
pub struct PRelu<T: Element, D: Backend = Cpu> {
    weight: Parameter<T, D>,
    key: Key,
}

impl<T: Element, D: Backend> PRelu<T, D> {
    /// A layer with one slope, or one for each channel. They start at 0.25.
    pub fn new(slopes: usize) -> Self {
        Self::starting_at(slopes, 0.25)
    }

    /// The same, with slopes that start at `slope`.
    pub fn starting_at(slopes: usize, slope: f64) -> Self {
        Self { weight: Parameter::new(&[slopes], Init::Constant(slope)), key: Key::new() }
    }

    fn run(&self, mut x: Activation<T, D>, cx: &Context<T, D>) -> Result<Activation<T, D>> {
        let operation = Operation::with_parameters(&mut [&mut x], &[Some(&self.weight)], cx)?;
        let (slopes, mut y) = (self.weight.untraced(cx)?, cx.memory.blank_like(&x, x.shape())?);
        op::PRelu::new().forward_into(&x, &slopes, y.make_mut()?)?;
        Ok(operation.finish(y, move |mut dy, flow| {
            let home = flow.cx.memory.buffers.clone();
            flow.write_parameters([Some(*slopes.layout()), None], &home, |grads, _| {
                op::PRelu::new().backward_in_place(&x, dy.make_mut()?, &slopes, grads)
            })?;
            flow.give(0, dy)
        }))
    }
}

impl<T: Element, D: Backend> Layer<T, D> for PRelu<T, D> {
    passes!(self.key, |x, cx| cx.streamable(x, |x, cx| self.run(x, cx)));

    #[expect(private_interfaces, reason = "sealed")]
    fn role(&self) -> Role<'_, T, D> {
        Role::Activation(Fusible::PRelu(&self.weight))
    }
}
