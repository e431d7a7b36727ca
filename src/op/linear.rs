//! The linear descriptor.

use crate::const_error::{ConstError, ConstResult, attempt};
use crate::error::{Error, Result};
use crate::tensor::{Layout, MAX_RANK};

/// A linear layer, `y = x · weightᵀ + bias`, as in `torch.nn.functional.linear`.
///
/// `x` is `(..., in)`, `weight` is `(out, in)`, `bias` is `(out)` and `y` is `(..., out)`.
///
/// ```
/// use monokern::{Linear, Tensor};
///
/// let x = Tensor::from_vec(vec![1.0f32, 2.0], &[2])?;
/// let weight = Tensor::from_vec(vec![1.0, 1.0, 0.0, -1.0], &[2, 2])?;
/// assert_eq!(Linear::new().forward(&x, &weight, None)?.to_vec()?, [3.0, -2.0]);
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Linear {
    pub(crate) allows_tf32: bool,
    pub(crate) zeroes_subnormals: bool,
}

impl Linear {
    /// A linear layer.
    pub const fn new() -> Self {
        Self { allows_tf32: false, zeroes_subnormals: false }
    }

    /// Lets a GPU with tensor cores round `f32` factors to TF32, which has 10 bits of fraction, and
    /// multiply them several times as fast. Sums stay in `f32`. Nothing else is affected.
    pub const fn allow_tf32(self, allows_tf32: bool) -> Self {
        Self { allows_tf32, ..self }
    }

    /// Makes [`pack`](Self::pack) store zero for each weight that is subnormal in the type of the
    /// sums. Some processors multiply those many times more slowly. Nothing else is affected.
    pub const fn pack_without_subnormals(self, zeroes_subnormals: bool) -> Self {
        Self { zeroes_subnormals, ..self }
    }

    /// The shape of `y`, for an `x` and a `weight` of the given shapes.
    pub fn output_shape(&self, x: &[usize], weight: &[usize]) -> Result<Vec<usize>> {
        Ok(self.resolve(x, weight).map_err(ConstError::error)?.shape().to_vec())
    }

    /// The row-major output.
    pub(crate) const fn resolve(&self, x: &[usize], weight: &[usize]) -> ConstResult<Layout> {
        attempt!(Layout::checked(x));
        let &[outputs, inputs] = weight else {
            let message = "expected two axes, (output features, input features), got shape []";
            return Err(ConstError::shape("weight", message, weight));
        };
        let rows = match x {
            [rows @ .., features] if *features == inputs => rows,
            _ => {
                let message = "expected the weight's {} features on the last axis, got shape []";
                return Err(ConstError::shape("x", message, &[inputs]).listing(x));
            }
        };
        let mut y = [outputs; MAX_RANK];
        y.split_at_mut(rows.len()).0.copy_from_slice(rows);
        Layout::checked(y.split_at(x.len()).0)
    }

    /// Checks what can be checked of `x` and `dy` when the weight's shape is not known.
    pub(super) fn check_without_weight(&self, x: &[usize], dy: &[usize]) -> Result<()> {
        match (x.split_last(), dy.split_last()) {
            (Some((_, x_rows)), Some((_, dy_rows))) if x_rows == dy_rows => Ok(()),
            _ => Err(Error::shape(
                "dy",
                format_args!("the leading axes of x's shape {x:?}, then features"),
                dy,
            )),
        }
    }
}
