//! Folds an evaluating batch norm into the weight and the bias of the layer before it.

use std::ops::Range;

use super::norm::Norm;
use super::running::SharedRunning;
use crate::backend::Backend;
use crate::element::Element;
use crate::error::Result;
use crate::nn::Parameter;
use crate::nn::key::Stamp;
use crate::op::{ConvOrLinear, Statistics};
use crate::tensor::{Layout, Tensor, TensorRef};

/// Changes whenever what a [`Norm`] does in evaluation may have.
pub(super) type NormVersion = (f64, [Option<Stamp>; 4]);

impl<T: Element, D: Backend> Norm<T, D> {
    /// Whether it can be folded into a layer with so many output channels.
    ///
    /// One that may learn is never folded, even outside a recording: the layer would otherwise pack
    /// again at each change between training and validation.
    pub(super) fn folds(&self, channels: usize) -> bool {
        let may_learn = !self.mode.is_packed
            && self.weight.iter().chain(&self.bias).any(Parameter::is_trainable);
        channels == self.channels && !self.mode.is_training && self.running.is_some() && !may_learn
    }

    pub(super) fn version(&self) -> NormVersion {
        let running = self.running.as_ref().map(SharedRunning::read);
        let (mean, var) = running.as_deref().map(|running| (&running.mean, &running.var)).unzip();
        let parameters = [self.weight.as_ref(), self.bias.as_ref(), mean, var];
        (self.eps, parameters.map(|parameter| parameter.map(|parameter| parameter.version)))
    }

    /// Makes the output of a layer with this weight and bias what the norm would have made of it.
    pub(super) fn fold(
        &self,
        operation: ConvOrLinear,
        weight: &mut TensorRef<T::Acc, D>,
        bias: &mut TensorRef<T::Acc, D>,
    ) -> Result<()> {
        self.fold_bias(&mut bias.view_mut().reshape(&[1, self.channels])?)?;
        match operation {
            // Its output channels are on axis 1, one group after another along axis 0.
            ConvOrLinear::Conv(conv) if conv.transposed => {
                let (inputs, outputs) = (weight.shape()[0] / conv.groups, weight.shape()[1]);
                (0..conv.groups).try_for_each(|group| {
                    let mut part =
                        weight.view_mut().slice(0, group * inputs..(group + 1) * inputs)?;
                    self.fold_weight(&mut part, group * outputs..(group + 1) * outputs)
                })
            }
            _ => {
                let outputs_on_axis_1 = &[1, 0, 2, 3, 4][..weight.shape().len()];
                let mut weight = weight.view_mut().permute(outputs_on_axis_1)?;
                self.fold_weight(&mut weight, 0..self.channels)
            }
        }
    }

    /// Normalizes a layer's bias, of shape `(1, C)`.
    fn fold_bias(&self, bias: &mut TensorRef<T::Acc, D>) -> Result<()> {
        let [mean, var] = self.running.as_ref().expect("it folds").values()?;
        let statistics = Statistics::running(&mean, &var);
        let [scale, shift] = self.weight_and_bias()?;
        self.descriptor().forward_in_place(bias, scale, shift, statistics)
    }

    /// Scales weights that have the output `channels` on axis 1, and does not shift them.
    fn fold_weight(&self, weight: &mut TensorRef<T::Acc, D>, channels: Range<usize>) -> Result<()> {
        let [_, var] = self.running.as_ref().expect("it folds").values()?;
        let var = var.view().slice(0, channels.clone())?;
        let scale =
            self.weight_and_bias()?[0].map(|scale| scale.view().slice(0, channels)).transpose()?;
        let no_mean = Tensor::zeros_on(weight.device(), Layout::dense(var.shape()))?;
        let statistics = Statistics::running(&no_mean, &var);
        self.descriptor().forward_in_place(weight, scale.as_deref(), None, statistics)
    }
}
