//! The batched matrix product.

use monokern_formulas::Formula;
use monokern_macros::operator;

use super::broadcast::{self, with_rank};
use super::check_shape;
use super::kinds::{In, Out};
use super::unary::map;
use crate::backend::{Backend, Temporary};
use crate::error::{Error, Result};
use crate::tensor::rearrange::expand;
use crate::tensor::{Layout, MAX_RANK, Strided};

/// `y = a · b` for each pair of matrices, as in `torch.matmul` on operands of two axes or more.
///
/// | tensor | shape |
/// | --- | --- |
/// | `a` | `(batch..., M, K)` |
/// | `b` | `(batch..., K, N)` |
/// | `y` | `(batch..., M, N)` |
///
/// The batch axes broadcast: they are matched from the last, and one that is missing or of length
/// one is repeated. Any strides will do, so a transpose is a permuted view and needs no copy. Sums
/// are kept in [`Element::Acc`](crate::Element::Acc) and rounded once.
///
/// A GPU takes a launch for each matrix of `b` that is not repeated.
///
/// ```
/// use monokern::{MatMul, Tensor};
///
/// let queries = Tensor::full(&[2, 4, 5, 8], 1.0f32)?;
/// let keys = Tensor::full(&[4, 7, 8], 0.5)?;
/// let scores = MatMul::new().forward(&queries, &keys.view().permute(&[0, 2, 1])?)?;
/// assert_eq!(scores.shape(), [2, 4, 5, 7]);
/// assert_eq!(scores.get(&[1, 3, 4, 6]), Some(4.0));
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[must_use]
pub struct MatMul {}

#[operator(matmul)]
impl MatMul {
    /// The product, which has no options.
    pub const fn new() -> Self {
        Self {}
    }

    /// The shape of `y`, for an `a` and a `b` of the given shapes.
    pub fn output_shape(&self, a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
        Ok(output(a, b)?.shape().to_vec())
    }

    /// Returns the row-major product.
    #[pass(y = output(a.shape(), b.shape()))]
    fn forward(&self, device: &impl Backend, a: In, b: In, y: Out) -> Result<()> {
        check_shape("y", y.shape(), output(a.shape(), b.shape())?.shape())?;
        if y.layout().is_empty() {
            return Ok(());
        }
        let (mut a, mut b) = (over_batch("a", a, y.shape())?, over_batch("b", b, y.shape())?);
        let mut y = y;
        // Matrices that share one `b` are further rows of one product.
        while let Some(axis) = y.shape().len().checked_sub(3)
            && (b.strides()[axis] == 0 || b.shape()[axis] == 1)
            && a.can_join(axis)
            && y.can_join(axis)
        {
            (a, b, y) = (a.join(axis), b.index(axis, 0), y.join(axis));
        }
        device.matmul(a, b, y)
    }

    /// Returns the gradient of an `a` of shape `a_shape`, given the output's.
    #[pass(da = Layout::row_major(a_shape), given = a_shape as a)]
    fn backward_a(&self, device: &impl Backend, b: In, dy: In, da: Out) -> Result<()> {
        check_shape(
            "dy",
            dy.shape(),
            output(da.shape(), b.shape()).map_err(|error| error.renamed("a", "da"))?.shape(),
        )?;
        self.sum_of_products(
            device,
            [dy, over_batch("b", b, dy.shape())?].map(Strided::transposed),
            da,
        )
    }

    /// The same for `b`.
    #[pass(db = Layout::row_major(b_shape), given = b_shape as b)]
    fn backward_b(&self, device: &impl Backend, a: In, dy: In, db: Out) -> Result<()> {
        check_shape(
            "dy",
            dy.shape(),
            output(a.shape(), db.shape()).map_err(|error| error.renamed("b", "db"))?.shape(),
        )?;
        self.sum_of_products(device, [over_batch("a", a, dy.shape())?, dy], db)
    }

    /// Computes `aᵀ · b`, summed over the batch axes along which `output` is repeated. Those become
    /// further terms of one product.
    fn sum_of_products(&self, device: &impl Backend, operands: [In; 2], output: Out) -> Result<()> {
        if operands.iter().any(|it| it.layout().is_empty()) {
            return map(device, (Formula::Fill, 0.0), &[], output);
        }
        let (rank, output) =
            (operands[0].shape().len(), with_rank(output, operands[0].shape().len()));
        let kept = *output.layout();
        let axes =
            |is_kept: bool| (0..rank - 2).filter(move |&axis| (kept.shape()[axis] != 1) == is_kept);
        let (first, output) =
            (axes(true).count(), axes(false).rfold(output, |view, axis| view.index(axis, 0)));
        let joined = |view| {
            (first..rank - 2)
                .try_fold(view, |view: In, _| view.can_join(first).then(|| view.join(first)))
        };
        let [a, b] =
            operands.map(|it| it.permute(axes(true).chain(axes(false)).chain(rank - 2..rank)));
        let copies = [
            Temporary::unless(joined(a).is_some(), device, a, a.dtype())?,
            Temporary::unless(joined(b).is_some(), device, b, b.dtype())?,
        ];
        let [a, b] = [(&copies[0], a), (&copies[1], b)].map(|(copy, view)| {
            joined(copy.as_ref().map_or(view, Temporary::raw)).expect("a copy is dense")
        });
        self.forward_pass(device, a.transposed(), b, output)
    }
}

/// The matrices of an operand, repeated to the batch axes of `y`.
pub(crate) fn over_batch<'a>(name: &'static str, operand: In<'a>, y: &[usize]) -> Result<In<'a>> {
    let (rank, mut shape) = (y.len(), [0; MAX_RANK]);
    shape[..rank].copy_from_slice(y);
    shape[rank - 2..rank].copy_from_slice(&operand.shape()[operand.shape().len() - 2..]);
    expand(operand, &shape[..rank]).map_err(|error| error.renamed("shape", name))
}

/// The row-major product of tensors of these shapes.
fn output(a: &[usize], b: &[usize]) -> Result<Layout> {
    let split = |name, shape: &[usize]| {
        Layout::row_major(shape).map_err(|error| error.renamed("shape", name))?;
        shape.last_chunk().copied().ok_or_else(|| Error::shape(name, "two axes or more", shape))
    };
    let ([m, k], [rows, n]) = (split("a", a)?, split("b", b)?);
    if rows != k {
        return Err(Error::shape("b", format_args!("{k} rows, for a's shape {a:?}"), b));
    }
    let batch = broadcast::common(&[("a", &a[..a.len() - 2]), ("b", &b[..b.len() - 2])])?;
    let (rank, mut y) = (batch.rank() + 2, [0; MAX_RANK]);
    y[..rank - 2].copy_from_slice(batch.shape());
    y[rank - 2..rank].copy_from_slice(&[m, n]);
    Layout::row_major(&y[..rank]).map_err(|error| error.renamed("shape", "y"))
}
