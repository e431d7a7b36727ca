//! The transformer's encoder layer.

use super::{Child, Dropout, LayerNorm, Linear, MultiheadAttention, Relu};
use crate::backend::Backend;
use crate::device::Cpu;
use crate::element::Element;
use crate::error::Result;
use crate::nn::{Activation, Context, Key, Layer, Module};
use crate::tensor::TensorRef;

/// `torch.nn.TransformerEncoderLayer` with `batch_first=True`, so sequences are `(N, L, E)`. Its children are
/// `self_attn`, `linear1`, `linear2`, `norm1` and `norm2`.
///
/// ```
/// use monokern::nn::{Context, Gelu, Layer, Module, Sequential, TransformerEncoderLayer};
/// use monokern::{Cpu, Tensor};
///
/// let layer = TransformerEncoderLayer::<f32>::new(16, 4, 64).activation(Gelu::new()).norm_first(true);
/// let mut encoder = Sequential::from_iter(vec![layer; 2]);
/// encoder.initialize(&Cpu, 0)?;
/// let (x, mut cx) = (Tensor::from_fn(&[2, 5, 16], |i| (i % 7) as f32)?, Context::new(&Cpu));
/// assert_eq!(encoder.forward(cx.input(&x)?, &mut cx)?.shape(), x.shape());
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone, Debug, Module)]
#[must_use]
pub struct TransformerEncoderLayer<T: Element, D: Backend = Cpu> {
    self_attn: MultiheadAttention<T, D>,
    linear1: Linear<T, D>,
    linear2: Linear<T, D>,
    norm1: LayerNorm<T, D>,
    norm2: LayerNorm<T, D>,
    #[module(flatten)]
    activation: Child<T, D>,
    dropout: Dropout,
    #[module(skip)]
    norm_first: bool,
    key: Key,
}

impl<T: Element, D: Backend> TransformerEncoderLayer<T, D> {
    /// With PyTorch's defaults: ReLU, a dropout of 0.1, and each norm after its sum.
    pub fn new(d_model: usize, nhead: usize, dim_feedforward: usize) -> Self {
        Self {
            self_attn: MultiheadAttention::new(d_model, nhead),
            linear1: Linear::new(d_model, dim_feedforward),
            linear2: Linear::new(dim_feedforward, d_model),
            norm1: LayerNorm::new(&[d_model]),
            norm2: LayerNorm::new(&[d_model]),
            activation: Child::new("activation", Relu::new()),
            dropout: Dropout::new(0.0),
            norm_first: false,
            key: Key::new(),
        }
        .dropout(0.1)
    }

    /// Sets the probability of every dropout, that of the attention weights too.
    pub fn dropout(self, p: f64) -> Self {
        Self { self_attn: self.self_attn.dropout(p), dropout: Dropout::new(p), ..self }
    }

    /// Sets the layer between the two linear ones.
    pub fn activation(self, layer: impl Layer<T, D> + Clone + 'static) -> Self {
        Self { activation: Child::new("activation", layer), ..self }
    }

    /// Whether each norm comes before its branch, rather than after the sum.
    pub fn norm_first(self, norm_first: bool) -> Self {
        Self { norm_first, ..self }
    }

    /// Sets the `eps` of both norms.
    pub fn layer_norm_eps(self, eps: f64) -> Self {
        Self { norm1: self.norm1.eps(eps), norm2: self.norm2.eps(eps), ..self }
    }

    /// Whether each position sees only those up to its own.
    pub fn causal(self, is_causal: bool) -> Self {
        Self { self_attn: self.self_attn.causal(is_causal), ..self }
    }

    /// The forward pass with a mask, as [`MultiheadAttention::forward_masked`] takes it.
    pub fn forward_masked(
        &self,
        x: Activation<T, D>,
        mask: Option<&TensorRef<bool, D>>,
        cx: &mut Context<T, D>,
    ) -> Result<Activation<T, D>> {
        let x =
            self.residual(&self.norm1, x, cx, |x, cx| self.self_attn.forward_masked(&x, mask, cx))?;
        self.residual(&self.norm2, x, cx, |x, cx| {
            let hidden = self.linear1.forward(x, cx)?;
            let hidden = cx.pass_of_child(&self.activation, hidden)?;
            self.linear2.forward(self.dropout.forward(hidden, cx)?, cx)
        })
    }

    fn residual(
        &self,
        norm: &LayerNorm<T, D>,
        x: Activation<T, D>,
        cx: &mut Context<T, D>,
        branch: impl FnOnce(Activation<T, D>, &mut Context<T, D>) -> Result<Activation<T, D>>,
    ) -> Result<Activation<T, D>> {
        let input = if self.norm_first { norm.forward(x.clone(), cx)? } else { x.clone() };
        let sum = (self.dropout.forward(branch(input, cx)?, cx)? + x)?;
        if self.norm_first { Ok(sum) } else { norm.forward(sum, cx) }
    }
}

impl<T: Element, D: Backend> Layer<T, D> for TransformerEncoderLayer<T, D> {
    passes!(self.key, |x, cx| self.forward_masked(x, None, cx));
}
