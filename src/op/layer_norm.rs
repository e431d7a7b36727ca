//! Layer norm.

use monokern_formulas::{RowFormula, Terms};
use monokern_macros::operator;

use super::check_shape;
use super::kinds::{AccGrads, AccIn, AccOut, In, Out};
use crate::backend::ScalarOrTensor::{Scalar, Tensor};
use crate::backend::{Backend, RowJob, ScalarOrTensor, Update};
use crate::error::{Error, Result};
use crate::tensor::{Layout, Raw, Strided};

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
        mean = Layout::row_major(self.split(x.shape())?.0),
        invstd = Layout::row_major(self.split(x.shape())?.0),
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
        let (rows, row) = self.split(x.shape())?;
        check_shape("y", y.shape(), x.shape())?;
        check_optional("weight", &weight, row)?;
        check_optional("bias", &bias, row)?;
        check_optional("mean", &mean, rows)?;
        check_optional("invstd", &invstd, rows)?;
        let (axis, saved) = (rows.len(), [mean, invstd]);
        if x.layout().is_empty() {
            let clear =
                |saved| device.sum(Terms::Plain, &[x], 0..axis, [Some(saved), None], Update::STORE);
            return saved.into_iter().flatten().try_for_each(clear);
        }
        let operands = [Tensor(x), for_each_row(weight, rows, 1.0), for_each_row(bias, rows, -0.0)];
        let given = [Scalar(self.eps); 2];
        device.rows(RowJob { formula: RowFormula::LayerNorm, axis, operands, given, saved }, y)
    }

    /// Returns the gradient of `x`, and computes those that `grads` asks for.
    #[pass(
        dx = x.result_like(x.shape()),
        dweight = Layout::row_major(self.split(x.shape())?.1),
        dbias = Layout::row_major(self.split(x.shape())?.1),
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
        let (rows, row) = self.split(x.shape())?;
        check_shape("dy", dy.shape(), x.shape())?;
        check_optional("weight", &weight, row)?;
        check_shape("mean", mean.shape(), rows)?;
        check_shape("invstd", invstd.shape(), rows)?;
        check_optional("dweight", &grads.weight, row)?;
        check_optional("dbias", &grads.bias, row)?;
        check_optional("dx", &dx, x.shape())?;
        let axis = rows.len();
        // These go first, because `dx` may replace `dy`.
        if grads.weight.is_some() || grads.bias.is_some() {
            let [mean, invstd] = [mean, invstd]
                .map(|it| row.iter().fold(it, |it, &len| it.repeat(it.layout().rank(), len)));
            let (operands, outputs) = ([dy, x, mean, invstd], [grads.weight, grads.bias]);
            device.sum(Terms::Affine, &operands, axis..axis + row.len(), outputs, grads.update)?;
        }
        let Some(dx) = dx.filter(|dx| !dx.layout().is_empty()) else { return Ok(()) };
        let operands = [Tensor(dy), Tensor(x), for_each_row(weight, rows, 1.0)];
        let (formula, given) = (RowFormula::LayerNormGradient, [mean, invstd].map(Tensor));
        device.rows(RowJob { formula, axis, operands, given, saved: [None, None] }, dx)
    }

    /// Checks the options, and returns the axes of `x` that count its rows and those of a row.
    pub(crate) fn split<'a>(&self, x: &'a [usize]) -> Result<(&'a [usize], &'a [usize])> {
        if !(self.eps >= 0.0 && self.eps.is_finite()) {
            return Err(Error::option("eps", "a finite number that is not negative", self.eps));
        }
        if self.axes == 0 {
            return Err(Error::option("axes", "at least 1", 0));
        }
        let too_few = || Error::shape("x", format_args!("a rank of at least {}", self.axes), x);
        Ok(x.split_at(x.len().checked_sub(self.axes).ok_or_else(too_few)?))
    }
}

fn check_optional<B>(
    name: &'static str,
    tensor: &Option<Strided<B>>,
    expected: &[usize],
) -> Result<()> {
    tensor.as_ref().map_or(Ok(()), |tensor| check_shape(name, tensor.shape(), expected))
}

/// The weight or the bias, broadcast over the `rows`.
fn for_each_row<'a>(tensor: Option<Raw<'a>>, rows: &[usize], default: f64) -> ScalarOrTensor<'a> {
    tensor.map_or(Scalar(default), |it| Tensor(rows.iter().rfold(it, |it, &len| it.repeat(0, len))))
}
