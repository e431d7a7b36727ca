//! The linear layer.

use candle_core::{Module, Result, Tensor};
use candle_nn::VarBuilder;

use crate::op::Product;

/// `y = x · weightᵀ + bias` over the last axis, in place of [`candle_nn::Linear`].
#[derive(Clone, Debug)]
pub struct Linear(candle_nn::Linear);

/// Loads or creates `weight` and `bias`, as [`candle_nn::linear()`] does.
pub fn linear(in_dim: usize, out_dim: usize, vb: VarBuilder) -> Result<Linear> {
    linear_b(in_dim, out_dim, true, vb)
}

/// Loads or creates `weight`, as [`candle_nn::linear_no_bias`] does.
pub fn linear_no_bias(in_dim: usize, out_dim: usize, vb: VarBuilder) -> Result<Linear> {
    linear_b(in_dim, out_dim, false, vb)
}

/// [`linear`] if `bias` is set, and otherwise [`linear_no_bias`].
pub fn linear_b(in_dim: usize, out_dim: usize, bias: bool, vb: VarBuilder) -> Result<Linear> {
    candle_nn::linear_b(in_dim, out_dim, bias, vb).map(Linear)
}

impl Linear {
    /// A layer with the given tensors. Their shapes are checked when it is used.
    pub fn new(weight: Tensor, bias: Option<Tensor>) -> Self {
        Self(candle_nn::Linear::new(weight, bias))
    }

    /// The weight, `(out, in)`.
    pub fn weight(&self) -> &Tensor {
        self.0.weight()
    }

    /// The bias, `(out)`.
    pub fn bias(&self) -> Option<&Tensor> {
        self.0.bias()
    }
}

impl Module for Linear {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Product::Linear(monokern::Linear::new()).apply(x, self.weight(), self.bias())
    }
}
