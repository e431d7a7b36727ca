//! Makes the activations of a context.

use std::sync::Arc;

use super::activation::Activation;
use super::buffers::{Buffers, Loan};
use crate::backend::Backend;
use crate::element::Element;
use crate::error::{Error, Result};
use crate::tensor::rearrange::axis_len;
use crate::tensor::{Layout, MAX_RANK, Tensor, TensorRef};

/// Where activations come from, and go back to when they are dropped.
pub(super) struct ActivationMemory<T: Element, D: Backend> {
    pub buffers: Arc<Buffers<T, D>>,
    /// For statistics and the gradients of parameters.
    pub wide_buffers: Arc<Buffers<T::Acc, D>>,
    /// For the indices that max pooling and embeddings save.
    pub index_buffers: Arc<Buffers<i64, D>>,
    zero: Option<Tensor<T, D>>,
}

impl<T: Element, D: Backend> ActivationMemory<T, D> {
    pub fn new(device: &D) -> Self {
        Self {
            buffers: Buffers::new(device),
            wide_buffers: Buffers::new(device),
            index_buffers: Buffers::new(device),
            zero: None,
        }
    }

    /// An activation whose every element the caller will write.
    pub fn blank(&self, layout: Layout) -> Result<Activation<T, D>> {
        Activation::blank(&self.buffers, layout)
    }

    /// The same, for a result of `shape` that is laid out after `source`.
    pub fn blank_like(
        &self,
        source: &TensorRef<T, D>,
        shape: &[usize],
    ) -> Result<Activation<T, D>> {
        self.blank(source.layout().result_like(shape)?)
    }

    pub fn copy(
        &self,
        source: &TensorRef<impl Element, impl Backend>,
        layout: Layout,
    ) -> Result<Activation<T, D>> {
        let mut copy = self.blank(layout)?;
        copy.make_mut()?.copy_from(source)?;
        Ok(copy)
    }

    pub fn zeros(&mut self, layout: Layout) -> Result<Activation<T, D>> {
        let mut zeros = self.blank(layout)?;
        self.clear(zeros.make_mut()?).map(|()| zeros)
    }

    pub fn copy_indices(&self, indices: &TensorRef<i64, D>) -> Result<Loan<i64, D>> {
        let mut copy = Loan::new(&self.index_buffers, Layout::dense(indices.shape()))?;
        copy.tensor.get_mut().expect("it is new").copy_from(indices).map(|()| copy)
    }

    /// Sets every element to zero.
    pub fn clear(&mut self, target: &mut TensorRef<T, D>) -> Result<()> {
        let zero = match &mut self.zero {
            Some(zero) => zero,
            none => none.insert(Tensor::zeros_on(&self.buffers.device, Layout::dense(&[]))?),
        };
        target.copy_from(&*zero.view().expand(target.shape())?)
    }

    /// The tensors end to end along `axis`, laid out after the first.
    pub fn concat(&self, tensors: &[&TensorRef<T, D>], axis: usize) -> Result<Activation<T, D>> {
        let [first, ..] = tensors else {
            return Err(Error::option("tensors", "at least one", "none"));
        };
        axis_len(first.layout(), axis)?;
        let (mut shape, mut total) = ([0; MAX_RANK], 0usize);
        let shape = &mut shape[..first.shape().len()];
        shape.copy_from_slice(first.shape());
        for tensor in tensors {
            shape[axis] = tensor.shape().get(axis).copied().unwrap_or(0);
            if tensor.shape() != shape {
                let expected =
                    format_args!("shape {:?}, with any length on axis {axis}", first.shape());
                return Err(Error::shape("tensors", expected, tensor.shape()));
            }
            total = total.saturating_add(shape[axis]);
        }
        shape[axis] = total;
        let mut whole = self.blank_like(first, shape)?;
        let mut rest = whole.make_mut()?.view_mut();
        for tensor in tensors {
            let mut part;
            (part, rest) = rest.split_at(axis, tensor.shape()[axis])?;
            part.copy_from(tensor)?;
        }
        Ok(whole)
    }
}
