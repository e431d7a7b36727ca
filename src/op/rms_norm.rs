//! RMS norm.

use monokern_formulas::{RowFormula, Terms};
use monokern_macros::operator;

use super::kinds::{AccGrads, AccIn, AccOut, In, Out};
use super::row_norm::{Split, check_eps};
use super::{check_optional, check_shape};
use crate::backend::ScalarOrTensor::{Scalar, Tensor};
use crate::backend::{Backend, Fusion, Nonlinearity, RowGradients};
use crate::element::DType;
use crate::error::{Error, Result};
use crate::tensor::Layout;

/// `y = x / sqrt(mean(x²) + eps) × weight`, as in `torch.nn.functional.rms_norm`.
///
/// Rows, shapes and types are those of [`LayerNorm`](super::LayerNorm). There is no bias and no mean,
/// and `invstd` is the inverse of the root.
///
/// ```
/// use monokern::{RmsNorm, Tensor};
///
/// let x = Tensor::from_vec(vec![3.0f32, -3.0], &[1, 2])?;
/// assert_eq!(RmsNorm::new().eps(7.0).forward(&x, None)?.to_vec()?, [0.75, -0.75]);
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct RmsNorm {
    axes: usize,
    eps: Option<f64>,
}

#[operator(rms_norm, optional)]
impl RmsNorm {
    /// RMS norm over the last axis. As in PyTorch, `eps` is the epsilon of the type of sums.
    pub const fn new() -> Self {
        Self { axes: 1, eps: None }
    }

    /// Sets how many of the last axes make a row: the length of PyTorch's `normalized_shape`.
    pub const fn axes(self, axes: usize) -> Self {
        Self { axes, ..self }
    }

    /// Sets what is added to the mean square.
    pub const fn eps(self, eps: f64) -> Self {
        Self { eps: Some(eps), ..self }
    }

    /// Returns the normalized `x`. The other forms also fill `invstd`, if it is given.
    #[pass(y = x.result_like(x.shape()), invstd = Layout::row_major(self.split(x.shape())?.rows), in_place = x)]
    fn forward(
        &self,
        device: &impl Backend,
        x: In,
        weight: Option<AccIn>,
        invstd: Option<AccOut>,
        y: Out,
    ) -> Result<()> {
        self.forward_fused_pass(device, x, None, weight, None, None, invstd, y)
    }

    /// As [`LayerNorm::forward_fused`](super::LayerNorm::forward_fused).
    #[pass(y = x.result_like(x.shape()), sum = x.result_like(x.shape()), invstd = Layout::row_major(self.split(x.shape())?.rows), in_place = x)]
    fn forward_fused(
        &self,
        device: &impl Backend,
        x: In,
        residual: Option<In>,
        weight: Option<AccIn>,
        activation: Option<Nonlinearity>,
        sum: Option<Out>,
        invstd: Option<AccOut>,
        y: Out,
    ) -> Result<()> {
        let epsilon = if x.dtype() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
        let norm = (
            RowFormula::RmsNorm,
            self.eps.unwrap_or(epsilon),
            Fusion { residual, sum, activation },
        );
        self.split(x.shape())?.forward(device, norm, (x, [weight, None]), [None, invstd], y)
    }

    /// Returns the gradient of `x`, and computes the weight's if `grads` asks for it.
    #[pass(dx = x.result_like(x.shape()), dweight = Layout::row_major(self.split(x.shape())?.row), in_place = dy)]
    fn backward(
        &self,
        device: &impl Backend,
        x: In,
        dy: In,
        weight: Option<AccIn>,
        invstd: AccIn,
        grads: AccGrads,
        dx: Option<Out>,
    ) -> Result<()> {
        let split @ Split { rows, row } = self.split(x.shape())?;
        check_shape("dy", dy.shape(), x.shape())?;
        check_optional("weight", &weight, row)?;
        check_shape("invstd", invstd.shape(), rows)?;
        check_optional("dweight", &grads.weight, row)?;
        check_optional("dx", &dx, x.shape())?;
        if grads.bias.is_some() {
            return Err(Error::option("dbias", "none, as RMS norm has no bias", "a tensor"));
        }
        let job = split.input_gradient(
            (RowFormula::RmsNormGradient, [Scalar(0.0), Tensor(invstd)]),
            [dy, x],
            weight,
        );
        let operands = &[dy, x, split.along_row(invstd)];
        device.row_norm_backward(RowGradients { job, terms: Terms::Scaled, operands, grads }, dx)
    }

    /// Checks the options, and finds the rows of `x`.
    pub(crate) fn split<'a>(&self, x: &'a [usize]) -> Result<Split<'a>> {
        check_eps(self.eps.unwrap_or(0.0)).and_then(|()| Split::new(x, self.axes))
    }
}
