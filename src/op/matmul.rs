//! The batched matrix product.

use monokern_macros::operator;

use super::check_shape;
use super::kinds::{In, Out};
use crate::backend::Backend;
use crate::error::{Error, Result};
use crate::tensor::rearrange::expand;
use crate::tensor::{Layout, MAX_RANK};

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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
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
        let rank = y.shape().len();
        let [a, b] = [("a", a), ("b", b)].map(|(name, operand)| {
            let (mut shape, matrix) =
                ([0; MAX_RANK], &operand.shape()[operand.shape().len() - 2..]);
            shape[..rank].copy_from_slice(y.shape());
            shape[rank - 2..rank].copy_from_slice(matrix);
            expand(operand, &shape[..rank]).map_err(|error| error.renamed("shape", name))
        });
        let (mut a, mut b, mut y) = (a?, b?, y);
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
    let (rank, mut y) = (a.len().max(b.len()), [0; MAX_RANK]);
    y[rank - 2..rank].copy_from_slice(&[m, n]);
    for back in 3..=rank {
        y[rank - back] =
            match [a, b].map(|it| it.len().checked_sub(back).map_or(1, |axis| it[axis])) {
                [len, 1] | [1, len] => len,
                [len, other] if len == other => len,
                _ => {
                    let expected = format_args!("batch axes that broadcast with a's shape {a:?}");
                    return Err(Error::shape("b", expected, b));
                }
            };
    }
    Layout::row_major(&y[..rank]).map_err(|error| error.renamed("shape", "y"))
}
