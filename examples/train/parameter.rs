//! Trainable tensors, and gradient descent with momentum.

use monokern::{DType, Element, ParamGrads, Result, Tensor, TensorRef};

#[derive(Clone, Copy)]
pub struct Sgd {
    pub rate: f64,
    pub momentum: f64,
    /// What the loss was multiplied by, and so every gradient too.
    pub loss_scale: f64,
}

/// A factor for the loss that keeps small gradients from rounding to zero in `T`.
pub fn loss_scale<T: Element>() -> f64 {
    if T::DTYPE == DType::F16 { 1024.0 } else { 1.0 }
}

/// A trainable tensor. Its updates are summed in a master copy of the accumulation type, because
/// most are too small to change a 16-bit number.
pub struct Parameter<T: Element> {
    pub value: Tensor<T>,
    gradient: Tensor<T>,
    master: Tensor<T::Acc>,
    master_gradient: Tensor<T::Acc>,
    velocity: Tensor<T::Acc>,
}

impl<T: Element> Parameter<T> {
    fn new(initial: &TensorRef<f32>) -> Result<Self> {
        Ok(Self {
            value: initial.cast()?,
            gradient: Tensor::zeros(initial.shape())?,
            master: initial.cast()?,
            master_gradient: Tensor::zeros(initial.shape())?,
            velocity: Tensor::zeros(initial.shape())?,
        })
    }

    fn descend(&mut self, sgd: Sgd) -> Result<()> {
        let [rate, momentum, unscale] =
            [sgd.rate, sgd.momentum, sgd.loss_scale.recip()].map(T::Acc::narrow);
        self.master_gradient.copy_from(&self.gradient)?;
        let [weights, velocities, gradients] =
            [&mut self.master, &mut self.velocity, &mut self.master_gradient]
                .map(|tensor| tensor.as_mut_slice().expect("parameters are row-major"));
        for ((weight, velocity), gradient) in weights.iter_mut().zip(velocities).zip(gradients) {
            *velocity = momentum * *velocity + unscale * *gradient;
            *weight = *weight - rate * *velocity;
        }
        self.value.copy_from(&self.master)
    }
}

/// A layer's weight and bias.
pub struct Parameters<T: Element> {
    pub weight: Parameter<T>,
    pub bias: Parameter<T>,
}

impl<T: Element> Parameters<T> {
    pub fn new(weight: &TensorRef<f32>, bias: &TensorRef<f32>) -> Result<Self> {
        Ok(Self { weight: Parameter::new(weight)?, bias: Parameter::new(bias)? })
    }

    /// The weight, and where a backward pass should store the gradients.
    pub fn for_backward(&mut self) -> (&TensorRef<T>, ParamGrads<'_, T>) {
        let Self { weight, bias } = self;
        (&weight.value, ParamGrads::new().weight(&mut weight.gradient).bias(&mut bias.gradient))
    }

    pub fn descend(&mut self, sgd: Sgd) -> Result<()> {
        self.weight.descend(sgd)?;
        self.bias.descend(sgd)
    }
}
