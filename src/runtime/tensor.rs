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
use crate::error::{Error, ErrorKind, Result};
use crate::tensor::{Layout, Raw, Shared, Tensor, TensorDesc, View};
use crate::transfer::{copy, copy_to_new};

/// A view of a storage, which it keeps alive. Clones and slices share that storage, and with it one
/// borrow flag. The elements are reached through a [`MultiBorrow`].
#[derive(Clone)]
pub struct DynTensor {
    /// The storage holds the [`Tensor`] that this was made from.
    pub(super) shared: Shared<Storage>,
    device: DynDevice,
}

impl<T: Storable, D: Backend> From<Tensor<T, D>> for DynTensor {
    /// Takes over the tensor, with no copy.
    fn from(mut tensor: Tensor<T, D>) -> Self {
        let elements =
            TensorDesc::at(tensor.as_mut_ptr().cast(), DType::of::<T>(), *tensor.layout());
        Self {
            device: DynDevice::of(tensor.device()),
            shared: Shared::at(Storage::new(tensor), elements),
        }
    }
}

impl DynTensor {
    /// A tensor with no memory, for a dry run. Whatever type it claims, it is lent as `f32`.
    pub(super) fn dry(dtype: DType, device: DynDevice, layout: Layout) -> Result<Self> {
        let storage = Storage::new(Tensor::<f32, _>::for_result(&Meta, Layout::dense(&[]))?);
        Ok(Self { shared: Shared::at(storage, TensorDesc::of(dtype, layout)), device })
    }

    /// A view of memory on `device` that it does not own. It shares a borrow flag with no other.
    ///
    /// # Safety
    /// The elements must be valid while this or a clone is used. If they are written, they must be
    /// distinct, and nothing else may reach them meanwhile.
    #[cfg(any(test, feature = "capi"))]
    #[expect(unsafe_code, reason = "declares a contract")]
    pub(crate) unsafe fn foreign<D: Backend>(device: &D, elements: TensorDesc) -> Result<Self> {
        let owner = with_storable!(elements.dtype(), |T| Tensor::<T, D>::for_result(
            device,
            Layout::dense(&[0])
        )
        .map(Self::from));
        owner.map(|it| it.view(Shared::at(Arc::clone(it.shared.owner()), elements)))
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.shared.elements().dtype()
    }

    /// Where the elements live.
    pub fn device(&self) -> DynDevice {
        self.device
    }

    /// The shape and strides.
    pub fn layout(&self) -> &Layout {
        self.shared.elements().layout()
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.shared.elements().shape()
    }

    /// Whether the two are views of one storage, though perhaps of different elements.
    pub fn shares_storage(&self, other: &Self) -> bool {
        Arc::ptr_eq(self.shared.owner(), other.shared.owner())
    }

    /// Keeps the indices in `range` along `axis`.
    pub fn slice(&self, axis: usize, range: impl RangeBounds<usize>) -> Result<Self> {
        self.shared.slice(axis, range).map(|shared| self.view(shared))
    }

    /// Keeps every `step`th index along `axis`, from the last backwards if it is negative.
    pub fn step_by(&self, axis: usize, step: isize) -> Result<Self> {
        self.shared.step_by(axis, step).map(|shared| self.view(shared))
    }

    /// Reorders the axes: axis `i` of the result is axis `order[i]`.
    pub fn permute(&self, order: &[usize]) -> Result<Self> {
        self.shared.permute(order).map(|shared| self.view(shared))
    }

    /// Gives the elements, in row-major order, another shape. It is refused if no strides give that.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        let expected = "a layout that can take the shape with no copy";
        let refusal =
            || Error::new(ErrorKind::Layout, "view", expected, format_args!("{:?}", self.layout()));
        self.shared.reshape(shape)?.map(|shared| self.view(shared)).ok_or_else(refusal)
    }

    fn view(&self, shared: Shared<Storage>) -> Self {
        Self { shared, device: self.device }
    }

    /// A dense copy on the host, with each element [cast](crate::TensorRef::cast) to `T`.
    pub fn to_host<T: Storable>(&self) -> Result<Tensor<T>> {
        let (layout, value) = (self.layout().result_like(self.shape())?, Value::from(self));
        let borrow = MultiBorrow::new([("tensor", &value, Access::Shared)])?;
        with_device!(self.device, |D| {
            let (source, device) = self.lent::<D>(&borrow, "tensor")?;
            copy_to_new(&device, source, &Cpu, layout)
        })
    }

    /// A dense copy with a storage of its own.
    pub fn duplicate(&self) -> Result<Self> {
        self.cast(self.dtype())
    }

    /// The same, with each element [cast](crate::TensorRef::cast) to `dtype`.
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        let (layout, value) = (self.layout().result_like(self.shape())?, Value::from(self));
        let borrow = MultiBorrow::new([("tensor", &value, Access::Shared)])?;
        with_device!(self.device, |D| {
            let (source, device) = self.lent::<D>(&borrow, "tensor")?;
            with_storable!(dtype, |T| copy_to_new::<T, D>(&device, source, &device, layout)
                .map(Self::from))
        })
    }

    /// Overwrites the elements with those of a tensor of the same shape, of any type and on any
    /// device. Both are borrowed for the call, and they must not overlap.
    pub fn copy_from(&self, source: &Self) -> Result<()> {
        let [from, to] = [source, self].map(Value::from);
        let borrow = MultiBorrow::new([
            ("source", &from, Access::Shared),
            ("destination", &to, Access::Mutable),
        ])?;
        with_device!(source.device, |S| {
            let (source, from) = source.lent::<S>(&borrow, "source")?;
            with_device!(self.device, |D| with_storable!(self.dtype(), |T| {
                let mut destination = borrow.write::<T, D>("destination")?;
                copy(&from, source, &destination.device().clone(), destination.raw_mut())
            }))
        })
    }

    /// The elements and the device of this tensor, which `borrow` holds for reading as `name`.
    fn lent<'a, D: Backend>(&self, borrow: &'a MultiBorrow, name: &str) -> Result<(Raw<'a>, D)> {
        with_storable!(self.dtype(), |T| borrow.read::<T, D>(name).map(View::into_raw))
    }
}

impl fmt::Debug for DynTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} tensor on {} of {:?}", self.dtype(), self.device, self.layout())
    }
}
