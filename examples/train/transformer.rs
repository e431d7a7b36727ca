//! A transformer that predicts each pixel from those before it. The output shares the embedding's weights.

use monokern::nn::{
    Activation, Context, CrossEntropyLoss, Embedding, Gelu, Layer, LayerNorm, Linear, Module,
    RmsNorm, Sequential,
};
use monokern::{Attention, Backend, Element, Result, TensorRef};

use crate::data::{Batch, LEVELS, SIDE};

const LENGTH: usize = SIDE * SIDE - 1;

#[derive(Module)]
pub struct Transformer<T: Element, D: Backend> {
    tokens: Embedding<T, D>,
    positions: Embedding<T, D>,
    norm1: LayerNorm<T, D>,
    qkv: Linear<T, D>,
    out: Linear<T, D>,
    norm2: RmsNorm<T, D>,
    mlp: Sequential<T, D>,
}

impl<T: Element, D: Backend> Transformer<T, D> {
    pub fn new() -> Self {
        Self {
            tokens: Embedding::new(LEVELS, 32),
            positions: Embedding::new(LENGTH, 32),
            norm1: LayerNorm::new(&[32]),
            qkv: Linear::new(32, 96),
            out: Linear::new(32, 32),
            norm2: RmsNorm::new(&[32]).eps(1e-5),
            mlp: Sequential::new()
                .then(Linear::new(32, 64))
                .then(Gelu::new())
                .then(Linear::new(64, 32)),
        }
    }

    fn forward(&self, ids: &TensorRef<i64, D>, cx: &mut Context<T, D>) -> Result<Activation<T, D>> {
        let x = (self.tokens.forward(ids, cx)? + self.positions.weight().rounded(cx)?)?;
        let qkv = self.qkv.forward(self.norm1.forward(x.clone(), cx)?, cx)?;
        let [q, k, v] =
            qkv.reshape(&[ids.shape()[0], LENGTH, 3 * 4, 8])?.transpose(1, 2)?.chunks(1)?;
        let mixed = q.attend(Attention::new().causal(true), &k, &v, None, None)?;
        let x = (self.out.forward(mixed.transpose(1, 2)?.flatten(2)?, cx)? + x)?;
        let x = (self.mlp.forward(self.norm2.forward(x.clone(), cx)?, cx)? + x)?;
        x.linear(&self.tokens.weight().rounded(cx)?, None)? * 0.1
    }

    pub fn loss(&self, batch: &Batch, cx: &mut Context<T, D>) -> Result<Activation<T, D>> {
        let ids = batch.pixels()?.slice(1, ..LENGTH)?.to_device(cx.device())?;
        let logits = self.forward(&ids, cx)?.transpose(1, 2)?;
        CrossEntropyLoss::new()
            .label_smoothing(0.1)
            .forward(logits, &*batch.pixels()?.slice(1, 1..)?)
    }
}
