//! Multi-head attention.

use super::{Dropout, Linear};
use crate::backend::Backend;
use crate::device::Cpu;
use crate::element::Element;
use crate::error::{Error, Result};
use crate::nn::{Activation, Context, Init, Key, Layer, Module, Parameter};
use crate::op::Attention;
use crate::tensor::{Tensor, TensorRef};

/// A weight, and any bias.
type Projection<T, D> = (Activation<T, D>, Option<Activation<T, D>>);

/// `torch.nn.MultiheadAttention` with `batch_first=True`, so sequences are `(N, L, E)`. Its parameters are
/// `in_proj_weight`, `in_proj_bias`, `out_proj.weight` and `out_proj.bias`.
///
/// As a [`Layer`] it is self-attention with no mask. It gives no attention weights.
#[derive(Clone, Debug, Module)]
#[must_use]
pub struct MultiheadAttention<T: Element, D: Backend = Cpu> {
    #[module(skip)]
    width: usize,
    #[module(skip)]
    heads: usize,
    #[module(skip)]
    is_causal: bool,
    // PyTorch draws these values first.
    out_proj: Linear<T, D>,
    in_proj_weight: Parameter<T, D>,
    in_proj_bias: Option<Parameter<T, D>>,
    dropout: Dropout,
    key: Key,
}

impl<T: Element, D: Backend> MultiheadAttention<T, D> {
    /// With biases and no dropout. `num_heads` must divide `embed_dim`.
    pub fn new(embed_dim: usize, num_heads: usize) -> Self {
        let (width, bound) = (embed_dim, (1.5 / embed_dim as f64).sqrt());
        Self {
            width,
            heads: num_heads,
            is_causal: false,
            out_proj: Linear::new(width, width),
            in_proj_weight: Parameter::new(&[width.saturating_mul(3), width], Init::Uniform(bound)),
            in_proj_bias: None,
            dropout: Dropout::new(0.0),
            key: Key::new(),
        }
        .bias(true)
    }

    /// Sets whether there are biases. The parameters lose any values that they have.
    pub fn bias(self, bias: bool) -> Self {
        let in_proj_bias =
            bias.then(|| Parameter::new(&[self.width.saturating_mul(3)], Init::Constant(0.0)));
        Self { in_proj_bias, out_proj: self.out_proj.bias(bias).with_zero_bias(), ..self }
    }

    /// Drops attention weights in training. Those are then stored, so memory grows with the square of the length.
    pub fn dropout(self, p: f64) -> Self {
        Self { dropout: Dropout::new(p), ..self }
    }

    /// Whether query `i` sees only the keys up to `i`.
    pub fn causal(self, is_causal: bool) -> Self {
        Self { is_causal, ..self }
    }

    /// Self-attention, in which a query sees a key where `mask` is **true**. That is the opposite of PyTorch's
    /// masks for this module. It broadcasts to `(N, heads, L, S)`, so one for padding is `(N, 1, 1, S)`.
    pub fn forward_masked(
        &self,
        x: &Activation<T, D>,
        mask: Option<&TensorRef<bool, D>>,
        cx: &mut Context<T, D>,
    ) -> Result<Activation<T, D>> {
        let (weight, bias) = self.projection(cx)?;
        self.mix(self.check(x, cx)?.linear(&weight, bias.as_ref())?.chunks(2)?, mask, cx)
    }

    /// The same with keys and values from other sequences, `(N, S, E)`.
    pub fn forward_cross(
        &self,
        [query, key, value]: [&Activation<T, D>; 3],
        mask: Option<&TensorRef<bool, D>>,
        cx: &mut Context<T, D>,
    ) -> Result<Activation<T, D>> {
        let (weight, bias) = self.projection(cx)?;
        let (weights, biases) =
            (weight.chunks::<3>(0)?, bias.map(|it| it.chunks::<3>(0)).transpose()?);
        let project =
            |x, i: usize| self.check(x, cx)?.linear(&weights[i], biases.as_ref().map(|it| &it[i]));
        self.mix([project(query, 0)?, project(key, 1)?, project(value, 2)?], mask, cx)
    }

    fn projection(&self, cx: &Context<T, D>) -> Result<Projection<T, D>> {
        Ok((
            self.in_proj_weight.rounded(cx)?,
            self.in_proj_bias.as_ref().map(|it| it.rounded(cx)).transpose()?,
        ))
    }

    fn check<'a>(
        &self,
        x: &'a Activation<T, D>,
        cx: &Context<T, D>,
    ) -> Result<&'a Activation<T, D>> {
        cx.check_whole_signal("attention")?;
        if self.heads == 0 || !self.width.is_multiple_of(self.heads) {
            return Err(Error::option(
                "num_heads",
                format_args!("a divisor of {}", self.width),
                self.heads,
            ));
        }
        match x.shape() {
            &[_, _, width] if width == self.width => Ok(x),
            shape => Err(Error::shape("x", format_args!("(batch, length, {})", self.width), shape)),
        }
    }

    fn mix(
        &self,
        projected: [Activation<T, D>; 3],
        mask: Option<&TensorRef<bool, D>>,
        cx: &mut Context<T, D>,
    ) -> Result<Activation<T, D>> {
        let [query, key, value] = projected.map(|it| {
            it.reshape(&[it.shape()[0], it.shape()[1], self.heads, self.width / self.heads])?
                .transpose(1, 2)
        });
        let (query, key, value) = (query?, key?, value?);
        let mixed = match self.dropout.is_on() {
            true => self.dropout.forward(self.weights(&query, &key, mask)?, cx)?.matmul(&value)?,
            false => {
                query.attend(Attention::new().causal(self.is_causal), &key, &value, mask, None)?
            }
        };
        self.out_proj.forward(mixed.transpose(1, 2)?.flatten(2)?, cx)
    }

    /// The attention weights. As in the fused kernel, a query that sees no key has zeros.
    fn weights(
        &self,
        query: &Activation<T, D>,
        key: &Activation<T, D>,
        mask: Option<&TensorRef<bool, D>>,
    ) -> Result<Activation<T, D>> {
        let mut scores =
            (query / (query.shape()[3] as f64).sqrt())?.matmul(&key.transpose(2, 3)?)?;
        let (shape, keys) = ([query.shape()[2], key.shape()[2]], key.shape()[2]);
        let causal = self
            .is_causal
            .then(|| Tensor::from_fn(&shape, |i| i % keys <= i / keys)?.to_device(query.device()))
            .transpose()?;
        let masks = [mask, causal.as_deref()];
        for mask in masks.into_iter().flatten() {
            mask.view().expand(scores.shape()).map_err(|error| error.blaming("mask"))?;
            scores = scores.select(mask, &scores.filled(&[], T::min_value().widen())?)?;
        }
        let weights = scores.softmax(-1)?;
        masks
            .into_iter()
            .flatten()
            .filter(|_| mask.is_some())
            .try_fold(weights, |it, mask| it.select(mask, &it.filled(&[], 0.0)?))
    }
}

impl<T: Element, D: Backend> Layer<T, D> for MultiheadAttention<T, D> {
    passes!(self.key, |x, cx| self.forward_masked(&x, None, cx));
}
