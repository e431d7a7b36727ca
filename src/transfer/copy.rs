//! Copies between layouts, element types and devices.
#![expect(unsafe_code, reason = "results start uninitialized")]

use std::any::Any;

use crate::backend::{Backend, Dispatch};
use crate::device::{Access, Contents, Cpu};
use crate::element::Storable;
use crate::error::{Error, Result};
use crate::op::check_shape;
use crate::tensor::{HostBuffer, Layout, Raw, RawMut, Tensor, TensorRef, ViewMut};

impl<T: Storable, D: Backend> TensorRef<T, D> {
    /// Overwrites the elements with those of a tensor of the same shape, each
    /// [cast](Self::cast) to this one's type.
    ///
    /// The source may be on any device. A copy from a GPU to the host waits for the GPU, and so
    /// does one between two GPUs, which goes through the host.
    pub fn copy_from<U: Storable>(&mut self, source: &TensorRef<U, impl Backend>) -> Result<()> {
        copy(source.device(), source.raw(), &self.device().clone(), self.raw_mut())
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
    ///
    /// | to | from | rule |
    /// | --- | --- | --- |
    /// | a float | any type | One rounding to the nearest, ties to even. |
    /// | an integer | an integer | It wraps. |
    /// | an integer | a float | It truncates and saturates, and NaN gives zero, as with `as`. |
    /// | `bool` | any type | True unless it is zero. NaN is true. |
    /// | any type | `bool` | 0 or 1. |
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
        copy_to_new(self.device(), self.raw(), device, layout)
    }
}

/// Copies a view that lives on `from` to one that lives on `to`.
pub(crate) fn copy<D: Backend>(
    from: &impl Backend,
    source: Raw,
    to: &D,
    destination: RawMut,
) -> Result<()> {
    check_shape("source", source.shape(), destination.shape())?;
    let owner = (from as &dyn Any).downcast_ref().filter(|owner| to.reaches(owner));
    if owner.is_some() || (from as &dyn Any).is::<Cpu>() {
        let mut call = Dispatch::on(to);
        owner.map_or(Ok(()), |owner| call.admit("source", owner, Access::Read))?;
        call.admit("destination", to, Access::Write)?;
        if owner.is_some() { to.copy(source, destination) } else { to.upload(source, destination) }
    } else if D::IS_HOST {
        let mut call = Dispatch::on(from);
        call.admit("source", from, Access::Read)?;
        from.download(source, destination)
    } else {
        let (dtype, layout) = (source.dtype(), source.layout().result_like(source.shape())?);
        let mut host = HostBuffer::new(layout.len() * dtype.size(), Contents::Arbitrary)?;
        copy(from, source, &Cpu, host.view_mut(dtype, layout))?;
        copy(&Cpu, host.view(dtype, layout), to, destination)
    }
}

/// The same to a new tensor with a dense `layout`.
pub(crate) fn copy_to_new<T: Storable, D: Backend>(
    from: &impl Backend,
    source: Raw,
    to: &D,
    layout: Layout,
) -> Result<Tensor<T, D>> {
    // SAFETY: a copy overwrites its destination.
    unsafe { Tensor::written_by(to, layout, |new| copy(from, source, to, new.raw_mut())) }
}
