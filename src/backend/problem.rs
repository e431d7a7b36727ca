//! A convolution or a linear layer as a backend plans it.

use super::window::Windows;
use crate::element::DType;
use crate::tensor::{Layout, Raw};

/// How a convolution may be computed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Algorithm {
    /// The fastest way, which may be a transform method such as Winograd's. Its rounding error is
    /// a little larger: in `f32`, at most about 1e-4 of the scale of an output's own window.
    #[default]
    Auto,
    /// Plain sums of products, which are exact on small integers.
    Direct,
}

/// A layer with tensors that fit it. A gradient takes the place of the tensor that it is of.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Problem {
    /// A linear layer has none. They slide over `y` if the convolution is transposed.
    pub windows: Option<Windows>,
    pub groups: usize,
    pub is_transposed: bool,
    pub algorithm: Algorithm,
    #[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "only GPUs have TF32"))]
    pub allows_tf32: bool,
    pub dtype: DType,
    pub x: Layout,
    pub weight: Layout,
    pub y: Layout,
}

impl Problem {
    /// The axis of `x` and of `y` that holds the channels or features.
    pub fn channel_axis(&self) -> usize {
        if self.windows.is_some() { 1 } else { self.y.rank() - 1 }
    }

    pub fn output_channels(&self) -> usize {
        self.y.shape()[self.channel_axis()]
    }
}

/// A pass of a convolution or a linear layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pass {
    Forward,
    BackwardInput,
    BackwardParams,
}

/// The weights of a forward pass.
pub(crate) enum Weights<'a, P> {
    Dense(Raw<'a>),
    /// They bring their own bias.
    Packed(&'a P),
}
