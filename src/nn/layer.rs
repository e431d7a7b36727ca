//! Modules that map one tensor to another.

use super::activation::Activation;
use super::autograd::no_backward;
use super::context::Context;
use super::key::Key;
use super::layers::Role;
use super::module::Module;
use crate::backend::Backend;
use crate::device::Cpu;
use crate::element::Element;
use crate::error::Result;
use crate::tensor::TensorRef;

/// A [`Module`](trait@Module) with one input and one output.
///
/// One `forward` serves training, evaluation and the packed form. [`Context::backward`] finds its gradients.
///
/// ```
/// use monokern::Result;
/// use monokern::nn::{Activation, Context, Conv2d, Layer, Module};
///
/// #[derive(Clone, Module)]
/// struct Skip {
///     conv: Conv2d<f32>,
/// }
///
/// impl Layer<f32> for Skip {
///     fn forward(&self, x: Activation<f32>, cx: &mut Context<f32>) -> Result<Activation<f32>> {
///         self.conv.forward(x.clone().relu()?, cx)? + &x
///     }
/// }
/// ```
pub trait Layer<T: Element, D: Backend = Cpu>: Module<T, D> {
    /// Returns the output. This crate's layers take any layout, and answer in channels-last if `x`
    /// is, else in row-major.
    fn forward(&self, x: Activation<T, D>, cx: &mut Context<T, D>) -> Result<Activation<T, D>>;

    /// Returns the gradient of `x`, given the output's, and adds to the parameters' gradients. It answers
    /// this layer's last unanswered `forward` within [`Context::record`].
    ///
    /// This crate's layers have it. Yours needs it only for a gradient that is written by hand, and
    /// [`Context::backward`] then calls it if the layer is in a `Sequential` or a `Residual` of the
    /// module that it is given. Unless it is implemented, it returns an error.
    fn backward(
        &mut self,
        dy: Activation<T, D>,
        cx: &mut Context<T, D>,
    ) -> Result<Activation<T, D>> {
        let key = self.pass_key().ok_or_else(|| no_backward(self.type_name()))?.0;
        Ok(cx.answer((key, self), dy, true)?.expect("it was asked for"))
    }

    /// The same without the gradient of `x`, which a model's first layer need not compute.
    fn backward_params(&mut self, dy: Activation<T, D>, cx: &mut Context<T, D>) -> Result<()> {
        match self.pass_key().map(|key| key.0) {
            Some(key) => cx.answer((key, self), dy, false).map(drop),
            None => self.backward(dy, cx).map(drop),
        }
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

    /// The key under which one of this crate's layers notes its forward passes.
    #[doc(hidden)]
    fn pass_key(&self) -> Option<&Key> {
        None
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

    fn pass_key(&self) -> Option<&Key> {
        L::pass_key(self)
    }
}
