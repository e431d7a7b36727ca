//! Two convolutional blocks, average pooling and a linear classifier.

use monokern::{AvgPool, Element, Layout, Linear, Scratch, Tensor, TensorRef, ViewMut};

use crate::Result;
use crate::data::{CLASSES, Checkpoint, SIDE};
use crate::layers::{Activation, Block, Planned};
use crate::parameter::{Parameters, Sgd};

const CHANNELS: usize = 64;
const POOL: usize = 2;
const POOLED_SIDE: usize = SIDE / POOL;
const FEATURES: usize = CHANNELS * POOLED_SIDE * POOLED_SIDE;

pub struct Network<T: Element> {
    first: Block<T>,
    second: Block<T>,
    features: Activation<T>,
    classifier: Planned<T>,
    pub logits: Activation<T>,
    scratch: Scratch,
}

impl<T: Element> Network<T> {
    /// Loads the network, and plans it for training on `batch` images at a time.
    pub fn load(checkpoint: &Checkpoint, batch: usize) -> Result<Self> {
        let first = Block::load(checkpoint, 0, &Layout::channels_last(&[batch, 1, SIDE, SIDE])?)?;
        let second = Block::load(checkpoint, 3, first.output.value.layout())?;

        // PyTorch flattens channel by channel, and we flatten pixel by pixel. Reordering the
        // classifier's columns once spares a transposition of the features at every step.
        let (stored, bias) = (checkpoint.tensor(8, "weight")?, checkpoint.tensor(8, "bias")?);
        let mut weight = Tensor::zeros(stored.shape())?;
        let by_channel = stored.view().reshape(&[CLASSES, CHANNELS, POOLED_SIDE, POOLED_SIDE])?;
        as_images(&mut weight)?.copy_from(&by_channel)?;

        let features = Layout::row_major(&[batch, FEATURES])?;
        let logits = Layout::row_major(&[batch, CLASSES])?;
        let classifier = Planned::linear(Parameters::new(&weight, &bias)?, &features, &logits)?;
        let scratch_size =
            first.scratch_size().max(second.scratch_size()).max(classifier.scratch_size());
        Ok(Self {
            first,
            second,
            features: Activation::new(features)?,
            classifier,
            logits: Activation::new(logits)?,
            scratch: Scratch::new(scratch_size)?,
        })
    }

    /// Computes the logits of a training batch.
    pub fn forward(&mut self, images: &TensorRef<T>) -> Result<()> {
        let Self { first, second, features, classifier, logits, scratch } = self;
        first.forward(images, scratch)?;
        second.forward(&first.output.value, scratch)?;
        pool(&second.output.value, &mut features.value)?;
        classifier.forward(&features.value, &mut logits.value, scratch)
    }

    /// Carries the logits' gradient back through the layers, and updates each in passing.
    pub fn learn(&mut self, images: &TensorRef<T>, sgd: Sgd) -> Result<()> {
        let Self { first, second, features, classifier, logits, scratch } = self;
        let Activation { value, gradient } = features;
        classifier.learn(value, &logits.gradient, Some(gradient), sgd, scratch)?;
        let pooled_gradient = as_images(gradient)?;
        AvgPool::new(POOL).backward_into(&pooled_gradient, &mut second.output.gradient)?;
        second.learn(&first.output.value, Some(&mut first.output.gradient), sgd, scratch)?;
        first.learn(images, None, sgd, scratch)
    }

    /// The logits of any number of images, normalized with the running statistics.
    pub fn evaluate(&self, images: &TensorRef<T>) -> Result<Tensor<T>> {
        let hidden = self.first.evaluate(images)?;
        let hidden = self.second.evaluate(&hidden)?;
        let mut features = Tensor::zeros(&[images.shape()[0], FEATURES])?;
        pool(&hidden, &mut features)?;
        Ok(Linear::new().forward(&features, self.classifier.weight(), self.classifier.bias())?)
    }
}

/// Pools and flattens in one pass.
fn pool<T: Element>(x: &TensorRef<T>, features: &mut TensorRef<T>) -> Result<()> {
    let mut pooled = as_images(features)?;
    Ok(AvgPool::new(POOL).forward_into(x, &mut pooled)?)
}

/// Rows of features, seen as channels-last images.
fn as_images<T: Element>(rows: &mut TensorRef<T>) -> monokern::Result<ViewMut<'_, T>> {
    let shape = [rows.shape()[0], POOLED_SIDE, POOLED_SIDE, CHANNELS];
    rows.view_mut().reshape(&shape)?.permute(&[0, 3, 1, 2])
}
