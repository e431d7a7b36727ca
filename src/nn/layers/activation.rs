//! Activation layers. All but PReLU are made from their rows in the table of operators.

use super::fusion::{Fusible, Role};
use crate::backend::Backend;
use crate::device::Cpu;
use crate::element::Element;
use crate::error::Result;
use crate::nn::gradients::Gradients;
use crate::nn::record::Record;
use crate::nn::{Activation, Context, Init, Key, Layer, Module, Parameter};
use crate::op::{self, operators};

macro_rules! layers {
    ($($_name:ident: $Type:ident $({
        $(#[$_doc:meta])* gradient: $_gradient:ident, needs_input: $needs_input:literal, case: $_case:ident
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
            fn forward(&self, x: Activation<T, D>, cx: &mut Context<T, D>) -> Result<Activation<T, D>> {
                cx.streamable(x, |mut x, cx| {
                    if $needs_input && cx.tape.is_recording {
                        let mut y = cx.memory.blank_like(&x, x.shape())?;
                        self.function.forward_into(&x, y.make_mut()?)?;
                        cx.save(&self.key, &x);
                        return Ok(y);
                    }
                    self.function.forward_in_place(x.make_mut()?)?;
                    cx.save(&self.key, &x);
                    Ok(x)
                })
            }

            fn backward(&mut self, mut dy: Activation<T, D>, cx: &mut Context<T, D>) -> Result<Activation<T, D>> {
                let saved = cx.tape.recall(&self.key, &dy, None)?.tensor;
                self.function.backward_in_place(&saved, dy.make_mut()?)?;
                Ok(dy)
            }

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
}

impl<T: Element, D: Backend> Layer<T, D> for PRelu<T, D> {
    fn forward(&self, x: Activation<T, D>, cx: &mut Context<T, D>) -> Result<Activation<T, D>> {
        cx.streamable(x, |x, cx| {
            let (slopes, mut y) = (self.weight.rounded(cx)?, cx.memory.blank_like(&x, x.shape())?);
            op::PRelu::new().forward_into(&x, &slopes, y.make_mut()?)?;
            let weight = Some(self.weight.version);
            cx.tape.remember(&self.key, || Record { weight, ..Record::new(&x, y.layout()) });
            Ok(y)
        })
    }

    fn backward(
        &mut self,
        mut dy: Activation<T, D>,
        cx: &mut Context<T, D>,
    ) -> Result<Activation<T, D>> {
        let x = cx.tape.recall(&self.key, &dy, Some(self.weight.version))?.tensor;
        let slopes = self.weight.rounded(cx)?;
        let mut dslopes = Gradients::new([Some(&self.weight), None], &cx.memory.buffers)?;
        op::PRelu::new().backward_in_place(&x, dy.make_mut()?, &slopes, dslopes.destinations()?)?;
        dslopes.add_to([Some(&mut self.weight), None], cx)?;
        Ok(dy)
    }

    #[expect(private_interfaces, reason = "sealed")]
    fn role(&self) -> Role<'_, T, D> {
        Role::Activation(Fusible::PRelu(&self.weight))
    }
}
