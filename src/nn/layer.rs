//! Modules that map one tensor to another.

use std::any::type_name;

use super::activation::Activation;
use super::context::Context;
use super::layers::Role;
use super::module::Module;
use crate::backend::Backend;
use crate::device::Cpu;
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::tensor::TensorRef;

/// A [`Module`](trait@Module) with one input and one output.
///
/// One `forward` serves training, evaluation and the packed form. There is no autograd: a layer
/// that trains also has a `backward`, which calls its children's in the opposite order.
///
/// ```
/// use monokern::Result;
/// use monokern::nn::{Activation, Context, Conv2d, Layer, Module, Relu};
///
/// #[derive(Clone, Module)]
/// struct Skip {
///     relu: Relu,
///     conv: Conv2d<f32>,
/// }
///
/// impl Layer<f32> for Skip {
///     fn forward(&self, x: Activation<f32>, cx: &mut Context<f32>) -> Result<Activation<f32>> {
///         let hidden = self.relu.forward(x.clone(), cx)?;
///         self.conv.forward(hidden, cx)? + &x
///     }
///
///     fn backward(&mut self, dy: Activation<f32>, cx: &mut Context<f32>) -> Result<Activation<f32>> {
///         let hidden = self.conv.backward(dy.clone(), cx)?;
///         self.relu.backward(hidden, cx)? + &dy
///     }
/// }
/// ```
pub trait Layer<T: Element, D: Backend = Cpu>: Module<T, D> {
    /// Returns the output. This crate's layers take any layout, and answer in channels-last if `x`
    /// is, else in row-major.
    fn forward(&self, x: Activation<T, D>, cx: &mut Context<T, D>) -> Result<Activation<T, D>>;

    /// Returns the gradient of `x`, given the output's, and adds to the parameters' gradients.
    ///
    /// It answers this layer's last unanswered `forward` within [`Context::record`]. Unless it is
    /// implemented, it returns an error.
    fn backward(
        &mut self,
        dy: Activation<T, D>,
        cx: &mut Context<T, D>,
    ) -> Result<Activation<T, D>> {
        let _ = (dy, cx);
        let expected = "a layer that implements it";
        Err(Error::new(ErrorKind::Mode, "backward", expected, type_name::<Self>()))
    }

    /// The same without the gradient of `x`, which a model's first layer need not compute.
    fn backward_params(&mut self, dy: Activation<T, D>, cx: &mut Context<T, D>) -> Result<()> {
        self.backward(dy, cx).map(drop)
    }

    /// A copy for inference, whose weights are reordered once, as by PyTorch's `to_mkldnn`. It is
    /// tuned for inputs like `example`, and takes any other.
    ///
    /// Within a [`Sequential`](super::Sequential) or a [`Residual`](super::Residual), batch norm is
    /// folded into the layer before it, and the sum and the activation are fused. The fields of
    /// your own struct are packed each alone. Batch norm must be evaluating, with running statistics.
    fn to_packed(&self, example: &TensorRef<T, D>) -> Result<Self>
    where
        Self: Clone,
    {
        let (mut packed, mut cx) = (self.clone(), Context::new(example.device()));
        packed.pack()?;
        packed.forward(cx.input(example)?, &mut cx)?;
        Ok(packed)
    }

    #[doc(hidden)]
    #[expect(private_interfaces, reason = "only this crate's layers can be fused")]
    fn role(&self) -> Role<'_, T, D> {
        Role::Opaque
    }
}

impl<T: Element, D: Backend, L: Layer<T, D> + ?Sized> Layer<T, D> for Box<L> {
    fn forward(&self, x: Activation<T, D>, cx: &mut Context<T, D>) -> Result<Activation<T, D>> {
        L::forward(self, x, cx)
    }

    fn backward(
        &mut self,
        dy: Activation<T, D>,
        cx: &mut Context<T, D>,
    ) -> Result<Activation<T, D>> {
        L::backward(self, dy, cx)
    }

    fn backward_params(&mut self, dy: Activation<T, D>, cx: &mut Context<T, D>) -> Result<()> {
        L::backward_params(self, dy, cx)
    }

    #[expect(private_interfaces, reason = "sealed")]
    fn role(&self) -> Role<'_, T, D> {
        L::role(self)
    }
}
