//! Gradient descent with momentum, on any device.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use monokern::nn::Module;
use monokern::{Add, Backend, DType, Element, Result, Tensor};

pub struct Sgd<T: Element, D: Backend> {
    rate: f64,
    momentum: f64,
    velocities: HashMap<String, Tensor<T::Acc, D>>,
}

impl<T: Element, D: Backend> Sgd<T, D> {
    /// What the loss must be multiplied by, so that small gradients do not round to zero in `T`.
    pub const LOSS_SCALE: f64 = if matches!(T::DTYPE, DType::F16) { 1024.0 } else { 1.0 };

    pub fn new(rate: f64, momentum: f64) -> Self {
        Self { rate, momentum, velocities: HashMap::new() }
    }

    /// Uses up the gradients to update the parameters.
    pub fn step(&mut self, model: &mut impl Module<T, D>) -> Result<()> {
        let accelerate = Add::new().scales(self.momentum, Self::LOSS_SCALE.recip());
        let descend = Add::new().scales(1.0, -self.rate);
        for (name, parameter) in model.parameters_mut() {
            let Some(gradient) = parameter.take_gradient() else { continue };
            let velocity = match self.velocities.entry(name) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    new.insert(Tensor::zeros_on(gradient.device(), *gradient.layout())?)
                }
            };
            accelerate.forward_in_place(velocity, &gradient)?;
            descend.forward_in_place(parameter.value_mut()?, velocity)?;
        }
        Ok(())
    }
}
