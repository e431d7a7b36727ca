//! The operators that only rearrange a value, and so need no step if strides can express them.

use super::infer::Shape;
use crate::element::DType;
use crate::error::{Error, Result};
use crate::op::resolve_axis;
use crate::tensor::rearrange::{expand, permute};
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
    /// Checks it against an input of shape `x`, and returns that of the view.
    pub fn shape(&self, x: &[usize]) -> Result<Shape> {
        match *self {
            Self::Reshape(ref shape) => match (Shape::new(shape)?, x.iter().product::<usize>()) {
                (checked, len) if len == shape.iter().product::<usize>() => Ok(checked),
                (_, len) => {
                    Err(Error::shape("shape", format_args!("{len} elements, as x has"), shape))
                }
            },
            _ => Shape::new(self.strided(TensorDesc::of(DType::U8, Layout::dense(x)))?.shape()),
        }
    }

    /// The view of `x`. There is none if it takes a copy, or does not fit `x`.
    pub fn apply(&self, x: TensorDesc) -> Option<TensorDesc> {
        match self {
            Self::Reshape(shape) => restrided(x, shape),
            Self::Dense => x.with_layout(Layout::dense(x.shape())),
            _ => self.strided(x).ok(),
        }
    }

    /// The same for those that any strides allow.
    fn strided(&self, x: TensorDesc) -> Result<TensorDesc> {
        match *self {
            Self::Permute(ref order) => permute(x, order),
            Self::Expand(ref shape) => expand(x, shape),
            Self::Reshape(_) | Self::Dense => Ok(x),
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
    assert!(dense.len() == x.layout().len());
    let layout = if dense.is_empty() { dense } else { reshaped(x.layout(), dense)? };
    Some(TensorDesc::at(x.address(), x.dtype(), layout))
}
