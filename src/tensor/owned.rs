//! Tensors that own their memory.

use std::marker::PhantomData;

use super::layout::Layout;
use super::reference::{Parts, TensorRef, stands_for_tensor_ref};
use super::storage::{HostBuffer, reinterpret_mut};
use super::view::{check_distinct, filling};
use crate::device::{Contents, Cpu, Device};
use crate::element::Element;
use crate::error::Result;

/// A tensor that owns its elements. Most of its methods are those of [`TensorRef`].
///
/// It is not `Clone`, because allocation can fail: use [`TensorRef::to_tensor`].
pub struct Tensor<T: Element, D: Device = Cpu> {
    parts: Parts<T, D>,
    buffer: D::Buffer,
    /// The elements that the buffer has room for.
    capacity: usize,
}

stands_for_tensor_ref!(mut Tensor<T, D>);

impl<T: Element> Tensor<T> {
    /// A row-major tensor of zeros.
    pub fn zeros(shape: &[usize]) -> Result<Self> {
        Self::zeros_on(&Cpu, Layout::row_major(shape)?)
    }

    /// A row-major tensor whose elements all equal `value`.
    pub fn full(shape: &[usize], value: T) -> Result<Self> {
        Self::from_fn(shape, |_| value)
    }

    /// A row-major tensor whose `i`th element is `element(i)`.
    pub fn from_fn(shape: &[usize], mut element: impl FnMut(usize) -> T) -> Result<Self> {
        let layout = Layout::row_major(shape)?;
        let mut buffer = HostBuffer::new(layout.len() * size_of::<T>(), Contents::Arbitrary)?;
        for (i, slot) in reinterpret_mut(buffer.bytes_mut()).iter_mut().enumerate() {
            *slot = element(i);
        }
        Ok(Self::from_buffer(&Cpu, buffer, layout))
    }

    /// A row-major tensor that takes over `data`, with no copy.
    pub fn from_vec(data: Vec<T>, shape: &[usize]) -> Result<Self> {
        let layout = filling(data.len(), shape)?;
        Ok(Self::from_buffer(&Cpu, HostBuffer::from_vec(data), layout))
    }
}

impl<T: Element, D: Device> Tensor<T, D> {
    /// A tensor of zeros with the given layout, on the given device.
    pub fn zeros_on(device: &D, layout: Layout) -> Result<Self> {
        check_distinct(&layout)?;
        Self::allocate(device, layout, Contents::Zeros)
    }

    /// A tensor with a dense layout, every element of which the caller will write.
    pub(crate) fn for_result(device: &D, layout: Layout) -> Result<Self> {
        Self::allocate(device, layout, Contents::Arbitrary)
    }

    fn allocate(device: &D, layout: Layout, contents: Contents) -> Result<Self> {
        let (_, span) = layout.span();
        Ok(Self::from_buffer(device, device.allocate(span * size_of::<T>(), contents)?, layout))
    }

    fn from_buffer(device: &D, buffer: D::Buffer, layout: Layout) -> Self {
        let (first, (_, capacity)) = (Self::first_of(&buffer, &layout), layout.span());
        let parts = Parts { first, layout, device: device.clone(), element: PhantomData };
        Self { parts, buffer, capacity }
    }

    fn first_of(buffer: &D::Buffer, layout: &Layout) -> *mut u8 {
        D::address(buffer).wrapping_add(layout.span().0 * size_of::<T>())
    }

    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    /// Reuses the memory for a layout that fits it, and whose elements do not overlap.
    pub(crate) fn relabel(&mut self, layout: Layout) {
        assert!(layout.span().1 <= self.capacity);
        (self.parts.first, self.parts.layout) = (Self::first_of(&self.buffer, &layout), layout);
    }
}
