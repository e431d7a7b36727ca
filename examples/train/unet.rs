//! A U-Net that fills in the lower half of a digit.

use monokern::nn::{
    Activation, BceWithLogitsLoss, Context, Conv2d, GroupNorm, Layer, Module, Sequential, Silu,
};
use monokern::{AvgPool, Backend, Element, Interpolate, Interpolation, Pad, Reduce, Result};

use crate::data::{Batch, SIDE};

#[derive(Module)]
pub struct UNet<T: Element, D: Backend> {
    down: Sequential<T, D>,
    middle: Sequential<T, D>,
    gate: Conv2d<T, D>,
    up: Sequential<T, D>,
    head: Conv2d<T, D>,
}

fn block<T: Element, D: Backend>(inputs: usize, outputs: usize) -> Sequential<T, D> {
    let conv = Conv2d::new(inputs, outputs, 3).padding(1).bias(false);
    Sequential::new().then(conv).then(GroupNorm::new(4, outputs)).then(Silu::new())
}

impl<T: Element, D: Backend> UNet<T, D> {
    pub fn new() -> Self {
        let (gate, head) = (Conv2d::new(32, 32, 1), Conv2d::new(16, 1, 1));
        Self { down: block(1, 16), middle: block(16, 32), gate, up: block(48, 16), head }
    }

    pub fn loss(&self, batch: &Batch, cx: &mut Context<T, D>) -> Result<Activation<T, D>> {
        let whole = batch.images(cx)?;
        let upper = whole.slice(2, ..SIDE / 2)?.apply(Pad::new(&[0, 0, 0, SIDE / 2]))?;
        BceWithLogitsLoss::new().forward(self.forward(upper, cx)?, &whole)
    }
}

impl<T: Element, D: Backend> Layer<T, D> for UNet<T, D> {
    fn forward(&self, x: Activation<T, D>, cx: &mut Context<T, D>) -> Result<Activation<T, D>> {
        let skip = self.down.forward(x, cx)?;
        let y = self.middle.forward(skip.clone().apply(AvgPool::new(2))?, cx)?;
        let summary = y.clone().apply(Reduce::mean().axes(&[2, 3]).keepdim(true))?;
        let y = (y * self.gate.forward(summary, cx)?.sigmoid()?)?;
        let y = y.apply(Interpolate::scale_factor(2.0).mode(Interpolation::Linear))?;
        self.head.forward(self.up.forward(cx.concat(&[&y, &skip], 1)?, cx)?, cx)
    }
}
