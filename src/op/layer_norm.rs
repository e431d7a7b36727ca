//! Layer norm.

use monokern_formulas::{RowFormula, Terms};
use monokern_macros::operator;

use super::kinds::{AccGrads, AccIn, AccOut, In, Out};
use super::row_norm::{Split, check_eps};
use super::{check_optional, check_shape};
use crate::backend::ScalarOrTensor::Tensor;
use crate::backend::{Backend, Fusion, Nonlinearity, RowGradients};
use crate::error::Result;
use crate::tensor::Layout;

/// Layer normalization, `y = (x - mean) / sqrt(var + eps) × weight + bias`, as in
/// `torch.nn.functional.layer_norm`.
///
/// Each *row* of `x`, which is its last axis or its last few, has its own mean and biased variance.
/// `weight` and `bias` have a row's shape. `mean` and `invstd`, which the forward pass can save for
/// the backward one, have the other axes. All four are of type [`Element::Acc`](crate::Element::Acc).
///
/// ```
/// use monokern::{LayerNorm, ParamGrads, Tensor};
///
/// let x = Tensor::from_vec(vec![30000.0f32, 30001.0, 30002.0, 30003.0, 7.1, 7.1, 7.1, 7.1], &[2, 4])?;
/// let norm = LayerNorm::new();
/// let mut y = norm.forward(&x, None, None)?;
/// assert_eq!(format!("{y:.4}"), "[[-1.3416, -0.4472,  0.4472,  1.3416],\n [ 0.0000,  0.0000,  0.0000,  0.0000]]");
///
/// let (mut mean, mut invstd) = (Tensor::zeros(&[2])?, Tensor::zeros(&[2])?);
/// norm.forward_into(&x, None, None, Some(&mut mean), Some(&mut invstd), &mut y)?;
/// let dy = Tensor::full(&[2, 4], 1.0)?;
/// let dx = norm.backward(&x, &dy, None, &mean, &invstd, ParamGrads::new())?;
/// assert_eq!(dx.to_vec()?, [0.0; 8]); // each row of `y` adds up to zero, whatever `x` is
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct LayerNorm {
    axes: usize,
    eps: f64,
}

#[operator(layer_norm, optional)]
impl LayerNorm {
    /// Layer norm over the last axis, with PyTorch's `eps` of 1e-5.
    pub const fn new() -> Self {
        Self { axes: 1, eps: 1e-5 }
    }

    /// Sets how many of the last axes make a row: the length of PyTorch's `normalized_shape`.
    pub const fn axes(self, axes: usize) -> Self {
        Self { axes, ..self }
    }

    /// Sets what is added to the variance.
    pub const fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// Returns the normalized `x`. The other forms also fill `mean` and `invstd`, which is
    /// `1 / sqrt(var + eps)`, if they are given. An empty row saves zeros.
    #[pass(
        y = x.result_like(x.shape()),
        mean = Layout::row_major(self.split(x.shape())?.rows),
        invstd = Layout::row_major(self.split(x.shape())?.rows),
        in_place = x,
    )]
    fn forward(
        &self,
        device: &impl Backend,
        x: In,
        weight: Option<AccIn>,
        bias: Option<AccIn>,
        mean: Option<AccOut>,
        invstd: Option<AccOut>,
        y: Out,
    ) -> Result<()> {
        self.forward_fused_pass(device, x, None, weight, bias, None, None, mean, invstd, y)
    }

    /// Returns `activation(norm(x + residual))`, in one trip through memory. Each of the three steps is
    /// rounded as if it were a call of its own.
    ///
    /// The other forms also fill `sum` with `x + residual`, if it is given. The backward pass takes
    /// that as its `x`, and its result is the gradient of both. It knows of no activation.
    #[pass(
        y = x.result_like(x.shape()),
        sum = x.result_like(x.shape()),
        mean = Layout::row_major(self.split(x.shape())?.rows),
        invstd = Layout::row_major(self.split(x.shape())?.rows),
        in_place = x,
    )]
    fn forward_fused(
        &self,
        device: &impl Backend,
        x: In,
        residual: Option<In>,
        weight: Option<AccIn>,
        bias: Option<AccIn>,
        activation: Option<Nonlinearity>,
        sum: Option<Out>,
        mean: Option<AccOut>,
        invstd: Option<AccOut>,
        y: Out,
    ) -> Result<()> {
        let norm = (RowFormula::LayerNorm, self.eps, Fusion { residual, sum, activation });
        self.split(x.shape())?.forward(device, norm, (x, [weight, bias]), [mean, invstd], y)
    }

    /// Returns the gradient of `x`, and computes those that `grads` asks for.
    #[pass(
        dx = x.result_like(x.shape()),
        dweight = Layout::row_major(self.split(x.shape())?.row),
        dbias = Layout::row_major(self.split(x.shape())?.row),
        in_place = dy,
    )]
    fn backward(
        &self,
        device: &impl Backend,
        x: In,
        dy: In,
        weight: Option<AccIn>,
        mean: AccIn,
        invstd: AccIn,
        grads: AccGrads,
        dx: Option<Out>,
    ) -> Result<()> {
        let split @ Split { rows, row } = self.split(x.shape())?;
        check_shape("dy", dy.shape(), x.shape())?;
        check_optional("weight", &weight, row)?;
        check_shape("mean", mean.shape(), rows)?;
        check_shape("invstd", invstd.shape(), rows)?;
        check_optional("dweight", &grads.weight, row)?;
        check_optional("dbias", &grads.bias, row)?;
        check_optional("dx", &dx, x.shape())?;
        let job = split.input_gradient(
            (RowFormula::LayerNormGradient, [mean, invstd].map(Tensor)),
            [dy, x],
            weight,
        );
        let operands = &[dy, x, split.along_row(mean), split.along_row(invstd)];
        device.row_norm_backward(RowGradients { job, terms: Terms::Affine, operands, grads }, dx)
    }

    /// Checks the options, and finds the rows of `x`.
    pub(crate) fn split<'a>(&self, x: &'a [usize]) -> Result<Split<'a>> {
        check_eps(self.eps).and_then(|()| Split::new(x, self.axes))
    }
}
