//! The layer-norm layer.

use crate::backend::Backend;
use crate::device::Cpu;
use crate::element::Element;
use crate::error::{Error, Result};
use crate::nn::gradients::Gradients;
use crate::nn::record::{Moments, Record};
use crate::nn::{Activation, Context, Init, Key, Layer, Module, Parameter};
use crate::op;
use crate::tensor::Layout;

/// `torch.nn.LayerNorm`. Its parameters are `weight` and `bias`.
///
/// ```
/// use monokern::nn::{Context, Gelu, Layer, LayerNorm, Linear, Module, Sequential};
/// use monokern::{Cpu, Tensor};
///
/// let norm = LayerNorm::<f32>::new(&[8]);
/// let mut mlp = Sequential::new().then(norm).then(Linear::new(8, 4)).then(Gelu::new());
/// mlp.initialize(&Cpu, 0)?;
/// let (x, mut cx) = (Tensor::from_fn(&[2, 5, 8], |i| (i % 7) as f32)?, Context::new(&Cpu));
/// let dx = cx.record(|cx| {
///     let y = mlp.forward(cx.input(&x)?, cx)?;
///     mlp.backward(y, cx)
/// })?;
/// assert_eq!(dx.shape(), x.shape());
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone, Debug, Module)]
#[must_use]
pub struct LayerNorm<T: Element, D: Backend = Cpu> {
    #[module(skip)]
    shape: Vec<usize>,
    #[module(skip)]
    norm: op::LayerNorm,
    #[module(skip)]
    has_bias: bool,
    weight: Option<Parameter<T, D>>,
    bias: Option<Parameter<T, D>>,
    key: Key,
}

impl<T: Element, D: Backend> LayerNorm<T, D> {
    /// A layer that normalizes the last axes of its input, which must have this shape. It has
    /// PyTorch's defaults: a weight, a bias, and an `eps` of 1e-5.
    pub fn new(normalized_shape: &[usize]) -> Self {
        let (shape, norm) =
            (normalized_shape.to_vec(), op::LayerNorm::new().axes(normalized_shape.len()));
        Self { shape, norm, has_bias: true, weight: None, bias: None, key: Key::new() }
            .elementwise_affine(true)
    }

    /// Sets what is added to the variance.
    pub fn eps(self, eps: f64) -> Self {
        Self { norm: self.norm.eps(eps), ..self }
    }

    /// Sets whether there are a weight and a bias. They lose any values that they have.
    pub fn elementwise_affine(self, affine: bool) -> Self {
        let weight = affine.then(|| Parameter::new(&self.shape, Init::Constant(1.0)));
        let has_bias = self.has_bias;
        Self { weight, ..self }.bias(has_bias)
    }

    /// Sets whether there is a bias beside the weight. It loses any value that it has.
    pub fn bias(self, has_bias: bool) -> Self {
        let zeros = |_| Parameter::new(&self.shape, Init::Constant(0.0));
        Self { bias: self.weight.as_ref().filter(|_| has_bias).map(zeros), has_bias, ..self }
    }
}

impl<T: Element, D: Backend> Layer<T, D> for LayerNorm<T, D> {
    fn forward(&self, x: Activation<T, D>, cx: &mut Context<T, D>) -> Result<Activation<T, D>> {
        cx.check_whole_signal("LayerNorm, whose last axis is time")?;
        let rows = x.shape().strip_suffix(&self.shape[..]).ok_or_else(|| {
            Error::shape("x", format_args!("a shape that ends with {:?}", self.shape), x.shape())
        })?;
        let [weight, bias] =
            [&self.weight, &self.bias].map(|it| it.as_ref().map(Parameter::value).transpose());
        let blank = || Activation::blank(&cx.memory.wide_buffers, Layout::dense(rows));
        let (mut mean, mut invstd, mut y) =
            (blank()?, blank()?, cx.memory.blank_like(&x, x.shape())?);
        let saved = (Some(mean.make_mut()?), Some(invstd.make_mut()?));
        let outcome = self.norm.forward_into(&x, weight?, bias?, saved.0, saved.1, y.make_mut()?);
        outcome.map_err(|error| error.renamed("axes", "normalized_shape"))?;
        let (weight, moments) =
            (self.weight.as_ref().map(|it| it.version), Some(Moments::Batch { mean, invstd }));
        cx.tape.remember(&self.key, || Record { weight, moments, ..Record::new(&x, y.layout()) });
        Ok(y)
    }

    fn backward(
        &mut self,
        mut dy: Activation<T, D>,
        cx: &mut Context<T, D>,
    ) -> Result<Activation<T, D>> {
        let record = cx.tape.recall(&self.key, &dy, self.weight.as_ref().map(|it| it.version))?;
        let Record { tensor: x, moments: Some(Moments::Batch { mean, invstd }), .. } = record
        else {
            unreachable!("the forward pass saved them");
        };
        let weight = self.weight.as_ref().map(Parameter::value).transpose()?;
        let mut gradients =
            Gradients::new([self.weight.as_ref(), self.bias.as_ref()], &cx.memory.wide_buffers)?;
        let grads = gradients.destinations()?;
        self.norm.backward_in_place(&x, dy.make_mut()?, weight, &mean, &invstd, grads)?;
        gradients.add_to([self.weight.as_mut(), self.bias.as_mut()], cx)?;
        Ok(dy)
    }
}
