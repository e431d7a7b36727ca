//! Copies between layouts and element types.

use super::backend::{Backend, InOut};
use crate::element::Element;
use crate::error::{Error, Result};
use crate::op::check_shape;
use crate::tensor::{Layout, Tensor, TensorRef, ViewMut};

impl<T: Element, D: Backend> TensorRef<T, D> {
    /// Overwrites the elements with those of a tensor of the same shape, rounding each once.
    pub fn copy_from<U: Element>(&mut self, source: &TensorRef<U, D>) -> Result<()> {
        check_shape("source", source.shape(), self.shape())?;
        source.device().copy(source.raw(), self.raw_mut())
    }

    /// A dense copy: channels-last if this tensor is, else row-major.
    pub fn to_tensor(&self) -> Result<Tensor<T, D>> {
        self.cast()
    }

    /// A dense copy with another element type, laid out as by [`to_tensor`](Self::to_tensor).
    pub fn cast<U: Element>(&self) -> Result<Tensor<U, D>> {
        self.copy_to_new(self.layout().result_like(self.shape())?)
    }

    /// A row-major copy.
    pub fn to_row_major(&self) -> Result<Tensor<T, D>> {
        self.copy_to_new(Layout::row_major(self.shape())?)
    }

    /// A channels-last copy.
    pub fn to_channels_last(&self) -> Result<Tensor<T, D>> {
        self.copy_to_new(Layout::channels_last(self.shape())?)
    }

    fn copy_to_new<U: Element>(&self, layout: Layout) -> Result<Tensor<U, D>> {
        let mut copy = Tensor::for_result(self.device(), layout)?;
        copy.copy_from(self)?;
        Ok(copy)
    }

    /// Returns what `fill` writes into a new tensor of `shape`, laid out after this one.
    pub(super) fn derive(
        &self,
        shape: &[usize],
        fill: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Tensor<T, D>> {
        let mut result = Tensor::for_result(self.device(), self.layout().result_like(shape)?)?;
        fill(&mut result)?;
        Ok(result)
    }

    /// This tensor as the input of an elementwise operation whose output is called `name`.
    pub(super) fn mapped_to<'a>(
        &'a self,
        name: &'static str,
        output: &'a mut Self,
    ) -> Result<InOut<'a>> {
        check_shape(name, output.shape(), self.shape())?;
        Ok(InOut { input: Some(self.raw()), output: output.raw_mut() })
    }

    /// This tensor as the input and output of an elementwise operation, and its device.
    pub(super) fn in_place(&mut self) -> (D, InOut<'_>) {
        (self.device().clone(), InOut { input: None, output: self.raw_mut() })
    }
}

impl<T: Element> TensorRef<T> {
    /// The elements in row-major order.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let (len, mut elements) = (self.layout().len(), Vec::new());
        elements.try_reserve_exact(len).map_err(|_| Error::out_of_memory(len * size_of::<T>()))?;
        elements.resize(len, T::zero());
        ViewMut::new(&mut elements, self.shape())?.copy_from(self)?;
        Ok(elements)
    }
}
