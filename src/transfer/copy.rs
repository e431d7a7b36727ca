//! Copies between layouts, element types and devices.
#![expect(unsafe_code, reason = "results start uninitialized")]

use std::any::Any;

use crate::backend::Backend;
use crate::device::{Access, Cpu};
use crate::element::Storable;
use crate::error::{Error, Result};
use crate::op::check_shape;
use crate::plan::Call;
use crate::tensor::{Layout, Tensor, TensorRef, ViewMut};

impl<T: Storable, D: Backend> TensorRef<T, D> {
    /// Overwrites the elements with those of a tensor of the same shape, rounding each once.
    ///
    /// The source may be on any device. A copy from a GPU to the host waits for the GPU, and so
    /// does one between two GPUs, which goes through the host.
    pub fn copy_from<U: Storable>(&mut self, source: &TensorRef<U, impl Backend>) -> Result<()> {
        check_shape("source", source.shape(), self.shape())?;
        let (from, to): (&dyn Any, &dyn Any) = (source.device(), self.device());
        if let Some(owner) = from.downcast_ref().filter(|owner| self.device().reaches(owner)) {
            let mut call = Call::on(self.device());
            call.admit("source", owner, Access::Read)?;
            let destination = call.write("destination", self)?;
            call.device().copy(source.raw(), destination)
        } else if from.is::<Cpu>() {
            let mut call = Call::on(self.device());
            let destination = call.write("destination", self)?;
            call.device().upload(source.raw(), destination)
        } else if to.is::<Cpu>() {
            let mut call = Call::on(source.device());
            let source = call.read("source", source)?;
            call.device().download(source, self.raw_mut())
        } else {
            self.copy_from(&source.to_device(&Cpu)?)
        }
    }

    /// A copy on `device`, laid out as by [`to_tensor`](Self::to_tensor).
    pub fn to_device<E: Backend>(&self, device: &E) -> Result<Tensor<T, E>> {
        self.copy_to_new(device, self.layout().result_like(self.shape())?)
    }

    /// A dense copy: channels-last if this tensor is, else row-major.
    pub fn to_tensor(&self) -> Result<Tensor<T, D>> {
        self.cast()
    }

    /// A dense copy with another element type, laid out as by [`to_tensor`](Self::to_tensor).
    pub fn cast<U: Storable>(&self) -> Result<Tensor<U, D>> {
        self.copy_to_new(self.device(), self.layout().result_like(self.shape())?)
    }

    /// A row-major copy.
    pub fn to_row_major(&self) -> Result<Tensor<T, D>> {
        self.copy_to_new(self.device(), Layout::row_major(self.shape())?)
    }

    /// A channels-last copy.
    pub fn to_channels_last(&self) -> Result<Tensor<T, D>> {
        self.copy_to_new(self.device(), Layout::channels_last(self.shape())?)
    }

    /// The elements in row-major order, on the host.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let (len, mut elements) = (self.layout().len(), Vec::new());
        elements.try_reserve_exact(len).map_err(|_| Error::out_of_memory(len * size_of::<T>()))?;
        elements.resize(len, T::default());
        ViewMut::new(&mut elements, self.shape())?.copy_from(self)?;
        Ok(elements)
    }

    /// A copy on `device` with a dense `layout`.
    pub(crate) fn copy_to_new<U: Storable, E: Backend>(
        &self,
        device: &E,
        layout: Layout,
    ) -> Result<Tensor<U, E>> {
        // SAFETY: a copy overwrites its destination.
        unsafe { Tensor::written_by(device, layout, |copy| copy.copy_from(self)) }
    }

    /// Returns what `fill` writes into a new tensor of `shape`, laid out after this one.
    ///
    /// # Safety
    /// As for [`Tensor::written_by`].
    pub(crate) unsafe fn derive(
        &self,
        shape: &[usize],
        fill: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Tensor<T, D>> {
        // SAFETY: the caller's contract is the same.
        unsafe { Tensor::written_by(self.device(), self.layout().result_like(shape)?, fill) }
    }
}
