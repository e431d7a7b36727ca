//! The tensors that go into a graph and come out of it, whose element type is a run-time value.
#![expect(unsafe_code, reason = "views of a device's buffer")]

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use super::host::Wrapping;
use crate::backend::Backend;
use crate::device::{Contents, Cpu, Device};
use crate::element::{DType, Element, Storable, with_element, with_integral, with_storable};
use crate::error::{Error, ErrorKind, Result};
use crate::tensor::rearrange::expand;
use crate::tensor::{
    HostBuffer, Layout, Raw, RawMut, Tensor, TensorDesc, TensorRef, View, ViewMut,
};
use crate::transfer::copy;

/// A tensor of any element type that never changes. Its clones share the elements.
pub struct Array<D: Device = Cpu> {
    device: D,
    buffer: Arc<D::Buffer>,
    /// They lie in the buffer, and have been written.
    elements: TensorDesc,
}

/// A borrowed tensor of any element type. A reference to any tensor, view or [`Array`] converts into one.
#[derive(Clone)]
pub struct ArrayRef<'a, D: Device = Cpu> {
    pub(super) device: D,
    pub(super) raw: Raw<'a>,
}

impl<D: Device> Clone for Array<D> {
    fn clone(&self) -> Self {
        Self {
            device: self.device.clone(),
            buffer: Arc::clone(&self.buffer),
            elements: self.elements,
        }
    }
}

impl<T: Storable, D: Device> From<Tensor<T, D>> for Array<D> {
    /// Takes over the tensor, with no copy.
    fn from(mut tensor: Tensor<T, D>) -> Self {
        let elements =
            TensorDesc::at(tensor.as_mut_ptr().cast(), DType::of::<T>(), *tensor.layout());
        Self { device: tensor.device().clone(), buffer: Arc::new(tensor.into_buffer()), elements }
    }
}

impl Array {
    /// A row-major array of a copy of `elements`.
    pub fn from_slice<T: Storable>(elements: &[T], shape: &[usize]) -> Result<Self> {
        View::new(elements, shape)?;
        Tensor::from_fn(shape, |i| elements[i]).map(Self::from)
    }

    /// A row-major array of elements in the host's byte order. It takes over `bytes` if they are
    /// aligned. A `bool` is true unless its byte is zero.
    pub fn from_bytes(dtype: DType, shape: &[usize], mut bytes: Vec<u8>) -> Result<Self> {
        let layout = Layout::row_major(shape)?;
        if bytes.len() != layout.len() * dtype.size() {
            let size = layout.len() * dtype.size();
            let expected = format_args!("{size} bytes, for {dtype} of shape {shape:?}");
            return Err(Error::new(ErrorKind::Shape, "data", expected, bytes.len()));
        }
        if dtype == DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        if bytes.as_ptr().addr().is_multiple_of(dtype.size()) {
            return Ok(Self::of_buffer(&Cpu, HostBuffer::from_vec(bytes), dtype, layout));
        }
        let mut aligned = HostBuffer::new(bytes.len(), Contents::Arbitrary)?;
        aligned.bytes_mut().copy_from_slice(&bytes);
        Ok(Self::of_buffer(&Cpu, aligned, dtype, layout))
    }

    /// The bytes of a row-major array.
    pub(super) fn bytes(&self) -> &[u8] {
        self.raw().bytes()
    }

    /// A view of its elements, whose address counts from the first of them.
    pub(super) fn at_offset(&self, view: TensorDesc) -> Self {
        let address = self.elements.address().wrapping_add(view.address().addr());
        Self { elements: TensorDesc::at(address, view.dtype(), *view.layout()), ..self.clone() }
    }

    /// The array itself if `device` is the host, and else a copy there in which what is repeated stays so.
    pub(super) fn on<D: Backend>(&self, device: &D) -> Result<Array<D>> {
        if let Some(same) = (self as &dyn Any).downcast_ref::<Array<D>>() {
            return Ok(same.clone());
        }
        let once = |raw: Raw<'_>, axis| raw.strides()[axis] == 0 && raw.shape()[axis] > 1;
        let raw = (0..self.shape().len()).fold(self.raw(), |raw, axis| {
            if once(raw, axis) { raw.narrow(axis, 0..1) } else { raw }
        });
        let copy = ArrayRef { device: Cpu, raw }.to_device(device)?;
        Ok(Array { elements: expand(copy.elements, self.shape())?, ..copy })
    }

    /// Its one value, if all its indices lead to one element.
    pub(super) fn uniform(&self) -> Option<f64> {
        let first = (self.elements.layout().span().1 == 1).then_some(self.elements.address())?;
        // SAFETY: that is the address of its element.
        Some(unsafe {
            with_integral!(self.dtype(), |T| first.cast::<T>().read().widen() as f64,
                else with_element!(self.dtype(), |T| first.cast::<T>().read().widen()))
        })
    }
}

impl<D: Device> Array<D> {
    fn of_buffer(device: &D, buffer: D::Buffer, dtype: DType, layout: Layout) -> Self {
        let elements = TensorDesc::at(D::address(&buffer), dtype, layout);
        Self { device: device.clone(), buffer: Arc::new(buffer), elements }
    }

    /// An array with a dense layout, whose elements are yet to be written.
    ///
    /// # Safety
    /// Each must be written before it is read, and all before the array is handed out.
    pub(super) unsafe fn blank(device: &D, dtype: DType, layout: Layout) -> Result<Self> {
        // SAFETY: every byte is part of an element, for which the caller vouches.
        let buffer = unsafe { device.allocate_uninit(layout.len() * dtype.size()) }?;
        Ok(Self::of_buffer(device, buffer, dtype, layout))
    }

    /// An array with a dense layout, and the values that a kernel gives it.
    pub(super) fn computed(
        device: &D,
        (dtype, layout): (DType, Layout),
        kernel: impl FnOnce(RawMut) -> Result<()>,
    ) -> Result<Self> {
        let buffer = device.allocate(layout.len() * dtype.size(), Contents::Zeros)?;
        let array = Self::of_buffer(device, buffer, dtype, layout);
        // SAFETY: the array is new, and its elements are distinct.
        kernel(unsafe { RawMut::on::<D>(array.elements.address(), dtype, layout) })?;
        Ok(array)
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.elements.dtype()
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.elements.shape()
    }

    /// A view of the elements, if they are of type `T`.
    pub fn view<T: Storable>(&self) -> Result<View<'_, T, D>> {
        ArrayRef::from(self).view()
    }

    pub(super) fn elements(&self) -> &TensorDesc {
        &self.elements
    }

    /// The view that `change` makes of the elements, if it makes one.
    pub(super) fn viewed(&self, change: &super::view::View) -> Option<Self> {
        Some(Self { elements: change.apply(self.elements)?, ..self.clone() })
    }

    pub(super) fn raw(&self) -> Raw<'_> {
        // SAFETY: the buffer holds the elements, and nothing writes them.
        unsafe { Raw::on::<D>(self.elements.address(), self.dtype(), *self.elements.layout()) }
    }
}

impl<D: Backend> Array<D> {
    /// The elements in row-major order, on the host, each [cast](TensorRef::cast) to `T`.
    pub fn to_vec<T: Storable>(&self) -> Result<Vec<T>> {
        let (len, mut elements) = (self.elements.layout().len(), Vec::new());
        elements.try_reserve_exact(len).map_err(|_| Error::out_of_memory(len * size_of::<T>()))?;
        // Traces read many short lists, which would not repay starting a kernel.
        if let Some(Ok(same)) = (self as &dyn Any)
            .downcast_ref::<Array>()
            .filter(|it| it.dtype() == DType::of::<T>())
            .map(|it| ArrayRef::from(it).as_slice())
        {
            elements.extend_from_slice(same);
            return Ok(elements);
        }
        elements.resize(len, T::default());
        copy(&self.device, self.raw(), &Cpu, RawMut::dense(&mut elements, self.shape()))?;
        Ok(elements)
    }

    /// A row-major copy, with each element [cast](TensorRef::cast) to another type.
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        let result = (dtype, Layout::dense(self.shape()));
        Self::computed(&self.device, result, |target| {
            copy(&self.device, self.raw(), &self.device, target)
        })
    }

    /// A row-major copy on `device`.
    pub fn to_device<E: Backend>(&self, device: &E) -> Result<Array<E>> {
        ArrayRef::from(self).to_device(device)
    }
}

impl<'a, D: Device> ArrayRef<'a, D> {
    /// The element type.
    pub fn dtype(&self) -> DType {
        self.raw.dtype()
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.raw.shape()
    }

    /// A view of the elements, if they are of type `T`.
    pub fn view<T: Storable>(&self) -> Result<View<'a, T, D>> {
        if self.dtype() != DType::of::<T>() {
            return Err(Error::new(ErrorKind::Type, "array", DType::of::<T>(), self.dtype()));
        }
        Ok(View::from_raw(self.raw, self.device.clone()))
    }
}

impl<D: Backend> ArrayRef<'_, D> {
    /// A row-major copy on `device`.
    pub fn to_device<E: Backend>(&self, device: &E) -> Result<Array<E>> {
        let result = (self.dtype(), Layout::dense(self.shape()));
        Array::computed(device, result, |target| copy(&self.device, self.raw, device, target))
    }
}

impl<'a> ArrayRef<'a> {
    /// The elements, if they are of type `T` and lie in row-major order.
    pub fn as_slice<T: Storable>(&self) -> Result<&'a [T]> {
        if self.view::<T>()?.as_slice().is_none() {
            return Err(Error::new(
                ErrorKind::Layout,
                "array",
                "a row-major layout",
                format_args!("{self:?}"),
            ));
        }
        // SAFETY: a row-major view has no gaps, and its elements are borrowed for `'a`.
        Ok(unsafe { std::slice::from_raw_parts(self.raw.first().cast(), self.raw.layout().len()) })
    }
}

impl<'a, D: Device> From<&'a Array<D>> for ArrayRef<'a, D> {
    fn from(array: &'a Array<D>) -> Self {
        Self { device: array.device.clone(), raw: array.raw() }
    }
}

impl<'a, T: Storable, D: Device> From<View<'a, T, D>> for ArrayRef<'a, D> {
    fn from(view: View<'a, T, D>) -> Self {
        let (raw, device) = view.into_raw();
        Self { device, raw }
    }
}

macro_rules! borrowed {
    ($($tensor:ty),*) => {$(
        impl<'a, T: Storable, D: Device> From<&'a $tensor> for ArrayRef<'a, D> {
            fn from(tensor: &'a $tensor) -> Self {
                tensor.view().into()
            }
        }
    )*};
}

borrowed!(TensorRef<T, D>, Tensor<T, D>, View<'_, T, D>, ViewMut<'_, T, D>);

impl<D: Device> fmt::Debug for ArrayRef<'_, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} array on {:?} of {:?}", self.dtype(), self.device, self.raw.layout())
    }
}

impl<D: Device> fmt::Debug for Array<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        ArrayRef::from(self).fmt(f)
    }
}

/// It prints the elements, as a tensor does.
impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        with_storable!(self.dtype(), |T| fmt::Display::fmt(
            &*View::<T>::from_raw(self.raw(), Cpu),
            f
        ))
    }
}
