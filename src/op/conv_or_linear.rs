//! What convolution and linear have in common.

use super::check_shape;
use super::conv::Conv;
use super::linear::Linear;
use crate::backend::{Algorithm, Problem, Windows};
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

/// The operators that have plans.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(clippy::large_enum_variant, reason = "a box could not be copied")]
pub(crate) enum ConvOrLinear {
    Conv(Conv),
    Linear(Linear),
}

impl ConvOrLinear {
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

    /// Checks the layouts of `x`, the weight and the tensor that the caller calls `y_name`.
    pub fn problem(
        &self,
        dtype: DType,
        [x, weight, y]: [&Layout; 3],
        y_name: &'static str,
    ) -> Result<Problem> {
        let (windows, expected) =
            self.resolve(x.shape(), weight.shape()).map_err(ConstError::error)?;
        check_weight_size(weight).map_err(ConstError::error)?;
        check_shape(y_name, y.shape(), expected.shape())?;
        let (groups, is_transposed, algorithm, allows_tf32) = match self {
            Self::Conv(conv) => (conv.groups, conv.transposed, conv.algorithm, conv.allows_tf32),
            Self::Linear(linear) => (1, false, Algorithm::Direct, linear.allows_tf32),
        };
        let (x, weight, y) = (*x, *weight, *y);
        Ok(Problem { windows, groups, is_transposed, algorithm, allows_tf32, dtype, x, weight, y })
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
