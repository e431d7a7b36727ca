//! The layouts that a net gives its outputs.

use std::any::Any;

use super::borrow::MultiBorrow;
use super::value::Value;
use crate::error::{Error, ErrorKind, Result};
use crate::op::ConvOrLinear;
use crate::tensor::Layout;

/// An output's layout, given a call's inputs. There is none if an optional one that it follows
/// from is left out.
pub(super) type Rule = fn(&MultiBorrow) -> Result<Option<Layout>>;

impl MultiBorrow<'_> {
    pub(super) fn layout(&self, name: &str) -> Result<Option<&Layout>> {
        Ok(self.value(name)?.as_tensor().map(|tensor| tensor.layout()))
    }

    /// A descriptor, or its default if it is left out.
    pub(super) fn options<X: Any + Copy + Default>(&self, name: &str) -> Result<X> {
        if matches!(self.value(name)?, Value::None) {
            Ok(X::default())
        } else {
            self.object(name).copied()
        }
    }

    /// The shape of tensor `name`, laid out as the typed API would.
    pub(super) fn like(&self, name: &str) -> Result<Option<Layout>> {
        self.layout(name)?.map(|layout| layout.result_like(layout.shape())).transpose()
    }

    /// Row-major, with a shape that follows from that tensor's.
    pub(super) fn rows(
        &self,
        name: &str,
        shape: impl FnOnce(&[usize]) -> Result<Vec<usize>>,
    ) -> Result<Option<Layout>> {
        self.layout(name)?.map(|layout| Layout::row_major(&shape(layout.shape())?)).transpose()
    }

    /// A value for each index of axis 1.
    pub(super) fn per_channel(&self, name: &'static str) -> Result<Option<Layout>> {
        self.rows(name, |shape| channels(name, shape, 1))
    }

    /// The bias gradient of a convolution or a linear layer.
    pub(super) fn bias_of(&self, layer: ConvOrLinear) -> Result<Option<Layout>> {
        self.rows("dy", |shape| channels("dy", shape, layer.channel_axis(shape.len().max(1))))
    }

    /// The output of a convolution or a linear layer.
    pub(super) fn output_of(&self, layer: ConvOrLinear) -> Result<Option<Layout>> {
        let layouts = self.layout("x")?.zip(self.layout("weight")?);
        layouts.map(|(x, weight)| layer.output(x, weight.shape())).transpose()
    }
}

fn channels(argument: &'static str, shape: &[usize], axis: usize) -> Result<Vec<usize>> {
    Ok(vec![*shape.get(axis).ok_or_else(|| Error::shape(argument, "an axis of channels", shape))?])
}

/// The shape with all but its first axis as one.
pub(super) fn flattened(argument: &'static str, shape: &[usize]) -> Result<Vec<usize>> {
    let (&batch, rest) = shape
        .split_first()
        .ok_or_else(|| Error::new(ErrorKind::Shape, argument, "a batch axis", "no axes"))?;
    Ok(vec![batch, rest.iter().product()])
}
