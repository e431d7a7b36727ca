//! The residual block.

use super::chain::{self, Step};
use super::child::Child;
use super::fusion::{Fusing, Fusion};
use super::sequential::Sequential;
use crate::backend::Backend;
use crate::device::Cpu;
use crate::element::Element;
use crate::error::{Error, Result};
use crate::nn::{Activation, Context, Key, Layer, Module};

/// `activation(body(x) + shortcut(x))`. The shortcut and the activation are optional.
///
/// The body's layers are named as if they were the block's own, as a ResNet's are:
///
/// ```
/// use monokern::nn::{BatchNorm2d, Conv2d, Module, Relu, Residual, Sequential};
///
/// let body = Sequential::<f32>::new()
///     .named("conv1", Conv2d::new(64, 128, 3).stride(2).padding(1).bias(false))
///     .named("bn1", BatchNorm2d::new(128));
/// let downsample = Sequential::new().then(Conv2d::new(64, 128, 1).stride(2).bias(false));
/// let block = Residual::new(body).shortcut("downsample", downsample).activation("relu", Relu::new());
///
/// let names: Vec<_> = block.parameters().into_iter().map(|(name, _)| name).collect();
/// assert_eq!(names, ["conv1.weight", "bn1.weight", "bn1.bias", "downsample.0.weight"]);
/// ```
#[derive(Clone, Debug, Module)]
#[must_use]
pub struct Residual<T: Element, D: Backend = Cpu> {
    #[module(flatten)]
    body: Sequential<T, D>,
    #[module(flatten)]
    shortcut: Option<Child<T, D>>,
    #[module(flatten)]
    activation: Option<Child<T, D>>,
    key: Key,
}

impl<T: Element, D: Backend> Residual<T, D> {
    /// `body(x) + x`.
    pub fn new(body: Sequential<T, D>) -> Self {
        Self { body, shortcut: None, activation: None, key: Key::new() }
    }

    /// Sets the layer that `x` goes through before it is added.
    pub fn shortcut(
        self,
        name: impl Into<String>,
        layer: impl Layer<T, D> + Clone + 'static,
    ) -> Self {
        Self { shortcut: Some(Child::new(name, layer)), ..self }
    }

    /// Sets the layer that the sum goes through.
    pub fn activation(
        self,
        name: impl Into<String>,
        layer: impl Layer<T, D> + Clone + 'static,
    ) -> Self {
        Self { activation: Some(Child::new(name, layer)), ..self }
    }

    // Out of line, it takes no stack from the body.
    #[inline(never)]
    fn through_shortcut(
        &self,
        x: &Activation<T, D>,
        is_inner: bool,
        cx: &mut Context<T, D>,
    ) -> Result<Activation<T, D>> {
        chain::forward(self.shortcut.iter().map(Step::Child), x.clone(), is_inner, cx)
    }
}

impl<T: Element, D: Backend> Layer<T, D> for Residual<T, D> {
    passes_by_fusing!(self.key);
}

impl<T: Element, D: Backend> Fusing<T, D> for Residual<T, D> {
    fn forward_fused(
        &self,
        x: Activation<T, D>,
        fusion: Fusion<T, D>,
        cx: &mut Context<T, D>,
    ) -> Result<Activation<T, D>> {
        let residual = self.through_shortcut(&x, fusion.is_inner, cx);
        let other = residual.as_ref().map_err(Error::clone)?;
        let add = Step::Add { other, from: self.shortcut.as_ref(), key: &self.key };
        let steps = self.body.steps().chain([add]).chain(self.activation.iter().map(Step::Child));
        chain::forward(steps, x, fusion.is_inner, cx)
    }
}
