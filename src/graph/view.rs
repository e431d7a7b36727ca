//! The operators that only rearrange a value, and so need no step if strides can express them.

use crate::error::{Error, Result};
use crate::op::resolve_axis;
use crate::tensor::rearrange::{expand, permute, reshape};
use crate::tensor::{Layout, TensorDesc, reshaped};

#[derive(Clone, Debug)]
pub(super) enum View {
    Permute(Vec<usize>),
    Reshape(Vec<usize>),
    Slice {
        axis: isize,
        start: usize,
        step: isize,
        len: usize,
    },
    Expand(Vec<usize>),
    /// The same value, in row-major order with no gaps.
    Dense,
}

impl View {
    /// Checks it against a row-major `x`, and returns the view of that.
    pub fn check(&self, x: TensorDesc) -> Result<TensorDesc> {
        match *self {
            Self::Permute(ref order) => permute(x, order),
            Self::Reshape(ref shape) => reshape(x, shape),
            Self::Expand(ref shape) => expand(x, shape),
            Self::Dense => Ok(x),
            Self::Slice { axis, start, step, len } => {
                let axis = resolve_axis(axis, x.shape())?;
                let (bound, last) =
                    (x.shape()[axis], start as i128 + (len as i128 - 1) * step as i128);
                if step == 0 || len > 0 && !(start < bound && (0..bound as i128).contains(&last)) {
                    let got = format_args!("{len} from {start}, {step} apart");
                    return Err(Error::option("slice", format_args!("indices in 0..{bound}"), got));
                }
                Ok(x.step(axis, start, step, len))
            }
        }
    }

    /// The view of `x`, whose shape it has been checked against. There is none if it takes a copy.
    pub fn apply(&self, x: TensorDesc) -> Option<TensorDesc> {
        match self {
            Self::Reshape(shape) => restrided(x, shape),
            Self::Dense => x.with_layout(Layout::dense(x.shape())),
            _ => self.check(x).ok(),
        }
    }

    /// Where an input of this shape would have to lie for its view to be `y`, if it could.
    pub fn undo(&self, y: TensorDesc, input: &[usize]) -> Option<TensorDesc> {
        match self {
            Self::Dense => Some(y),
            _ => self.inverse(input)?.apply(y),
        }
    }

    /// The view that gives back an input of this shape, if none of it is lost or repeated.
    pub fn inverse(&self, input: &[usize]) -> Option<Self> {
        match self {
            Self::Permute(order) => {
                let place = |axis| order.iter().position(|&it| it == axis);
                (0..order.len()).map(place).collect::<Option<_>>().map(Self::Permute)
            }
            Self::Reshape(_) => Some(Self::Reshape(input.to_vec())),
            Self::Slice { .. } | Self::Expand(_) | Self::Dense => None,
        }
    }

    /// Whether it changes nothing, given that it keeps the shape.
    pub fn keeps_order(&self) -> bool {
        match self {
            Self::Permute(order) => order.is_sorted(),
            Self::Reshape(_) | Self::Expand(_) => true,
            Self::Slice { step, len, .. } => *step > 0 || *len < 2,
            Self::Dense => false,
        }
    }
}

fn restrided(x: TensorDesc, shape: &[usize]) -> Option<TensorDesc> {
    let dense = Layout::dense(shape);
    let layout = if dense.is_empty() { dense } else { reshaped(x.layout(), dense)? };
    Some(TensorDesc::at(x.address(), x.dtype(), layout))
}
