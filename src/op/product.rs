//! What convolution and linear have in common: a validated product of `x` and `weight`.

use super::check_shape;
use super::conv::{Algorithm, Conv};
use super::linear::Linear;
use super::window::Windows;
use crate::const_error::{ConstError, ConstResult, attempt};
use crate::element::DType;
use crate::error::Result;
use crate::tensor::Layout;

/// The most taps in a kernel. A plan has an entry for each.
const MAX_TAPS: usize = 1 << 18;
/// The most weights in a layer, which leaves room for every packed form of them.
const MAX_WEIGHTS: u64 = 1 << 40;

/// Checks that a weight of two axes or more is within the limits.
pub(crate) const fn check_weight_size(weight: &Layout) -> ConstResult<()> {
    let taps = Layout::dense(weight.shape().split_at(2).1).len();
    if taps > MAX_TAPS || weight.len() as u64 > MAX_WEIGHTS {
        let message = "expected a weight that is not too large: \
                       at most 2^18 taps and 2^40 elements, got shape []";
        return Err(ConstError::too_large("weight", message, weight.shape()));
    }
    Ok(())
}

/// A layer with weights.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "a box could not be copied")]
pub(crate) enum Layer {
    Conv(Conv),
    Linear(Linear),
}

impl Layer {
    /// A convolution's windows, and the row-major output.
    pub const fn resolve(
        &self,
        x: &[usize],
        weight: &[usize],
    ) -> ConstResult<(Option<Windows>, Layout)> {
        match self {
            Self::Conv(conv) => {
                let (windows, y) = attempt!(conv.resolve(x, weight));
                Ok((Some(windows), y))
            }
            Self::Linear(linear) => Ok((None, attempt!(linear.resolve(x, weight)))),
        }
    }

    /// The layout of a new `y`.
    pub fn output(&self, x: &Layout, weight: &[usize]) -> Result<Layout> {
        self.result_like(x, self.resolve(x.shape(), weight).map_err(ConstError::error)?.1.shape())
    }

    /// The layout of a new activation of `shape` that follows from `source`.
    pub fn result_like(&self, source: &Layout, shape: &[usize]) -> Result<Layout> {
        match self {
            Self::Conv(_) => source.result_like(shape),
            Self::Linear(_) => Layout::row_major(shape),
        }
    }

    /// The axis that holds the channels or features of an activation with `rank` axes.
    pub fn channel_axis(&self, rank: usize) -> usize {
        match self {
            Self::Conv(_) => 1,
            Self::Linear(_) => rank - 1,
        }
    }

    pub fn zeroes_subnormals(&self) -> bool {
        match self {
            Self::Conv(conv) => conv.zeroes_subnormals,
            Self::Linear(linear) => linear.zeroes_subnormals,
        }
    }

    /// Checks the arguments of a bias gradient that is asked for alone.
    pub fn check_without_weight(&self, x: &[usize], dy: &[usize]) -> Result<()> {
        match self {
            Self::Conv(conv) => conv.check_without_weight(x, dy),
            Self::Linear(linear) => linear.check_without_weight(x, dy),
        }
    }
}

/// A layer with tensors that fit it. A gradient takes the place of the tensor that it is of.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Product {
    pub layer: Layer,
    /// A convolution's windows. They slide over `y` if it is transposed.
    pub windows: Option<Windows>,
    pub dtype: DType,
    pub x: Layout,
    pub weight: Layout,
    pub y: Layout,
}

impl Product {
    /// `y_name` is what the caller calls the third tensor.
    pub fn new(
        layer: Layer,
        dtype: DType,
        [x, weight, y]: [&Layout; 3],
        y_name: &'static str,
    ) -> Result<Self> {
        let (windows, expected) =
            layer.resolve(x.shape(), weight.shape()).map_err(ConstError::error)?;
        check_weight_size(weight).map_err(ConstError::error)?;
        check_shape(y_name, y.shape(), expected.shape())?;
        Ok(Self { layer, windows, dtype, x: *x, weight: *weight, y: *y })
    }

    pub fn output_channels(&self) -> usize {
        self.y.shape()[self.layer.channel_axis(self.y.rank())]
    }

    pub fn groups(&self) -> usize {
        match self.layer {
            Layer::Conv(conv) => conv.groups,
            Layer::Linear(_) => 1,
        }
    }

    pub fn is_transposed(&self) -> bool {
        matches!(self.layer, Layer::Conv(conv) if conv.transposed)
    }

    #[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "only GPUs have TF32"))]
    pub fn allows_tf32(&self) -> bool {
        match self.layer {
            Layer::Conv(conv) => conv.allows_tf32,
            Layer::Linear(linear) => linear.allows_tf32,
        }
    }

    pub fn algorithm(&self) -> Algorithm {
        match self.layer {
            Layer::Conv(conv) => conv.algorithm,
            Layer::Linear(_) => Algorithm::Direct,
        }
    }
}
