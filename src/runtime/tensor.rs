//! Tensors whose element type and device are run-time values.

use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;

use super::backend::DynDevice;
use super::borrow::MultiBorrow;
use super::meta::Meta;
use super::storage::{Access, Storage};
use super::value::Value;
use crate::backend::Backend;
use crate::device::Cpu;
use crate::element::{DType, Storable, with_storable};
use crate::error::Result;
use crate::tensor::{Layout, Tensor, TensorDesc, TensorRef, rearrange};

/// A view of a storage, which it keeps alive. Clones and slices share that storage, and with it one
/// borrow flag. The elements are reached through a [`MultiBorrow`].
#[derive(Clone)]
pub struct DynTensor {
    /// It holds the [`Tensor`] that this was made from.
    pub(super) storage: Arc<Storage>,
    /// Some of that tensor's elements, each at one index only.
    pub(super) elements: TensorDesc,
    device: DynDevice,
}

impl<T: Storable, D: Backend> From<Tensor<T, D>> for DynTensor {
    /// Takes over the tensor, with no copy.
    fn from(mut tensor: Tensor<T, D>) -> Self {
        let elements =
            TensorDesc::at(tensor.as_mut_ptr().cast(), DType::of::<T>(), *tensor.layout());
        Self { elements, device: DynDevice::of(tensor.device()), storage: Storage::new(tensor) }
    }
}

impl DynTensor {
    /// A tensor with no memory, for a dry run. Whatever type it claims, it is lent as `f32`.
    pub(super) fn dry(dtype: DType, device: DynDevice, layout: Layout) -> Result<Self> {
        let storage = Storage::new(Tensor::<f32, _>::for_result(&Meta, Layout::dense(&[]))?);
        Ok(Self { storage, elements: TensorDesc::of(dtype, layout), device })
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.elements.dtype()
    }

    /// Where the elements live.
    pub fn device(&self) -> DynDevice {
        self.device
    }

    /// The shape and strides.
    pub fn layout(&self) -> &Layout {
        self.elements.layout()
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.elements.shape()
    }

    /// Whether the two are views of one storage, though perhaps of different elements.
    pub fn shares_storage(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.storage, &other.storage)
    }

    /// Keeps the indices in `range` along `axis`.
    pub fn slice(&self, axis: usize, range: impl RangeBounds<usize>) -> Result<Self> {
        rearrange::slice(self.elements, axis, range).map(|elements| self.view(elements))
    }

    /// Keeps every `step`th index along `axis`, from the last backwards if it is negative.
    pub fn step_by(&self, axis: usize, step: isize) -> Result<Self> {
        rearrange::step_by(self.elements, axis, step).map(|elements| self.view(elements))
    }

    /// Reorders the axes: axis `i` of the result is axis `order[i]`.
    pub fn permute(&self, order: &[usize]) -> Result<Self> {
        rearrange::permute(self.elements, order).map(|elements| self.view(elements))
    }

    /// Gives a row-major view another shape with as many elements.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        rearrange::reshape(self.elements, shape).map(|elements| self.view(elements))
    }

    fn view(&self, elements: TensorDesc) -> Self {
        Self { elements, ..self.clone() }
    }

    /// A dense copy on the host, with each element rounded to `T`.
    pub fn to_host<T: Storable>(&self) -> Result<Tensor<T>> {
        let layout = self.layout().result_like(self.shape())?;
        with_device!(self.device, |D| with_storable!(self.dtype(), |U| self
            .with_view(|view: &TensorRef<U, D>| view.copy_to_new(&Cpu, layout))))
    }

    /// A dense copy with a storage of its own.
    pub fn duplicate(&self) -> Result<Self> {
        with_device!(self.device, |D| with_storable!(self.dtype(), |T| self
            .with_view(|view: &TensorRef<T, D>| view.to_tensor().map(Self::from))))
    }

    fn with_view<T: Storable, D: Backend, R>(
        &self,
        read: impl FnOnce(&TensorRef<T, D>) -> Result<R>,
    ) -> Result<R> {
        let value = Value::Tensor(self.clone());
        read(&*MultiBorrow::new([("tensor", &value, Access::Shared)])?.read("tensor")?)
    }
}

impl fmt::Debug for DynTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} tensor on {} of {:?}", self.dtype(), self.device, self.layout())
    }
}
