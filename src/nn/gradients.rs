//! The gradients of a layer's weight and bias, from its backward pass to its parameters.

use std::sync::Arc;

use super::activation::Activation;
use super::buffers::Buffers;
use super::context::Context;
use super::parameter::Parameter;
use crate::backend::Backend;
use crate::element::Element;
use crate::error::Result;
use crate::op::ParamGrads;

/// Room for the gradient of a weight and of a bias, where they exist and are trainable.
pub(super) struct Gradients<U: Element, D: Backend>([Option<Activation<U, D>>; 2]);

impl<U: Element, D: Backend> Gradients<U, D> {
    pub fn new(
        parameters: [Option<&Parameter<impl Element, D>>; 2],
        buffers: &Arc<Buffers<U, D>>,
    ) -> Result<Self> {
        let trainable = parameters.map(|it| it.filter(|it| it.is_trainable()));
        let [weight, bias] =
            trainable.map(|it| it.map(|it| Activation::blank(buffers, *it.layout()?)));
        Ok(Self([weight.transpose()?, bias.transpose()?]))
    }

    /// Asks a kernel to fill the room.
    pub fn destinations(&mut self) -> Result<ParamGrads<'_, U, D>> {
        let [weight, bias] = self.0.each_mut().map(|it| it.as_mut().map(Activation::make_mut));
        Ok(ParamGrads { weight: weight.transpose()?, bias: bias.transpose()?, ..ParamGrads::new() })
    }

    pub fn add_to<T: Element>(
        self,
        parameters: [Option<&mut Parameter<T, D>>; 2],
        cx: &Context<T, D>,
    ) -> Result<()> {
        let mut pairs =
            parameters.into_iter().zip(self.0).filter_map(|(it, gradient)| it.zip(gradient));
        pairs.try_for_each(|(parameter, gradient)| parameter.accumulate(gradient, cx))
    }
}
