//! The linear layer.

use super::fusion::{Fusing, Fusion};
use super::weights::Weights;
use crate::backend::Backend;
use crate::device::Cpu;
use crate::element::Element;
use crate::error::Result;
use crate::nn::{Activation, Context, Init, Layer, Module, Parameter};
use crate::op::{self, ConvOrLinear};
use crate::tensor::Layout;

/// `torch.nn.Linear`, on the last axis. Its parameters are `weight` and `bias`, and its output is
/// row-major.
#[derive(Clone, Debug, Module)]
#[must_use]
pub struct Linear<T: Element, D: Backend = Cpu> {
    #[module(skip)]
    shape: [usize; 2],
    #[module(skip)]
    operation: ConvOrLinear,
    #[module(flatten)]
    weights: Weights<T, D>,
}

impl<T: Element, D: Backend> Linear<T, D> {
    /// A layer with a bias.
    pub fn new(in_features: usize, out_features: usize) -> Self {
        let (shape, operation) =
            ([out_features, in_features], ConvOrLinear::Linear(op::Linear::new()));
        Self { shape, operation, weights: Self::weights(shape, true) }
    }

    /// Sets whether there is a bias. The parameters lose any values that they have.
    pub fn bias(self, bias: bool) -> Self {
        Self { weights: Self::weights(self.shape, bias), ..self }
    }

    /// Lets a GPU multiply `f32` as TF32: see [`op::Linear::allow_tf32`].
    pub fn allow_tf32(self, allows_tf32: bool) -> Self {
        Self { operation: ConvOrLinear::Linear(op::Linear::new().allow_tf32(allows_tf32)), ..self }
    }

    /// The weight, for another use of it.
    pub fn weight(&self) -> &Parameter<T, D> {
        &self.weights.weight
    }

    /// Starts the bias at zero. It draws its random numbers all the same, as it does in PyTorch.
    pub(super) fn with_zero_bias(mut self) -> Self {
        self.weights.bias =
            self.weights.bias.map(|_| Parameter::new(&self.shape[..1], Init::Uniform(0.0)));
        self
    }

    fn weights(shape: [usize; 2], bias: bool) -> Weights<T, D> {
        Weights::new(Layout::row_major(&shape), bias.then_some(shape[0]))
    }
}

impl<T: Element, D: Backend> Layer<T, D> for Linear<T, D> {
    passes_by_fusing!(self.weights.key);
}

impl<T: Element, D: Backend> Fusing<T, D> for Linear<T, D> {
    /// With more than two axes, the features are not the channels.
    fn fusible_channels(&self, rank: usize) -> Option<usize> {
        (self.weights.mode.is_packed && rank == 2).then_some(self.shape[0])
    }

    fn forward_fused(
        &self,
        x: Activation<T, D>,
        fusion: Fusion<T, D>,
        cx: &mut Context<T, D>,
    ) -> Result<Activation<T, D>> {
        // Code that vouches for itself may have moved the channels to the last axis.
        if cx.watch.is_on() {
            cx.check_whole_signal("Linear, which would mix the samples of a chunk")?;
        }
        self.weights.forward(self.operation, x, fusion, cx)
    }
}
