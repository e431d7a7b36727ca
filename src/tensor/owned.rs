//! Tensors that own their memory.
#![expect(unsafe_code, reason = "results start uninitialized")]

use std::marker::PhantomData;

use super::layout::Layout;
use super::reference::{Parts, TensorRef, stands_for_tensor_ref};
use super::storage::HostBuffer;
use super::view::{check_distinct, filling};
use crate::device::{Contents, Cpu, Device};
use crate::element::{DType, Storable};
use crate::error::Result;

/// A tensor that owns its elements. Most of its methods are those of [`TensorRef`].
///
/// It is not `Clone`, because allocation can fail: use [`TensorRef::to_tensor`].
pub struct Tensor<T: Storable, D: Device = Cpu> {
    parts: Parts<T, D>,
    buffer: D::Buffer,
    /// The elements that the buffer has room for.
    capacity: usize,
}

stands_for_tensor_ref!(mut Tensor<T, D>);

impl<T: Storable> Tensor<T> {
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
        let fill = |tensor: &mut TensorRef<T>| {
            let first = tensor.as_mut_ptr();
            // SAFETY: these are the elements of a row-major tensor.
            (0..layout.len()).for_each(|i| unsafe { first.add(i).write(element(i)) });
            Ok(())
        };
        // SAFETY: `fill` writes every element, and reads none.
        unsafe { Self::written_by(&Cpu, layout, fill) }
    }

    /// A row-major tensor that takes over `data`, with no copy.
    pub fn from_vec(data: Vec<T>, shape: &[usize]) -> Result<Self> {
        let layout = filling(data.len(), shape)?;
        Ok(Self::from_buffer(&Cpu, HostBuffer::from_vec(data), layout))
    }
}

impl<T: Storable, D: Device> Tensor<T, D> {
    /// A tensor of zeros with the given layout, on the given device.
    pub fn zeros_on(device: &D, layout: Layout) -> Result<Self> {
        Self::allocate(device, layout, Contents::Zeros)
    }

    /// A tensor with arbitrary values, every one of which the caller will overwrite.
    pub(crate) fn for_result(device: &D, layout: Layout) -> Result<Self> {
        // Arbitrary bytes need not be a `bool`.
        let is_bool = DType::of::<T>() == DType::Bool;
        Self::allocate(device, layout, if is_bool { Contents::Zeros } else { Contents::Arbitrary })
    }

    /// A tensor with a dense layout and the values that `fill` gives it, which is not cleared first.
    ///
    /// # Safety
    /// `fill` must write each element before it reads it, and all of them if it succeeds.
    pub(crate) unsafe fn written_by(
        device: &D,
        layout: Layout,
        fill: impl FnOnce(&mut TensorRef<T, D>) -> Result<()>,
    ) -> Result<Self> {
        check_distinct(&layout)?;
        assert!(layout.span().1 == layout.len(), "gaps would stay uninitialized");
        // SAFETY: every byte is part of an element, for which the caller vouches.
        let buffer = unsafe { device.allocate_uninit(layout.len() * size_of::<T>()) }?;
        let mut tensor = Self::from_buffer(device, buffer, layout);
        fill(&mut tensor)?;
        Ok(tensor)
    }

    fn allocate(device: &D, layout: Layout, contents: Contents) -> Result<Self> {
        check_distinct(&layout)?;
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

    /// The memory, which stays where it is.
    pub(crate) fn into_buffer(self) -> D::Buffer {
        self.buffer
    }

    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    /// Reuses the memory for another layout. Panics unless that fits, with no element twice.
    pub(crate) fn relabel(&mut self, layout: Layout) {
        assert!(layout.span().1 <= self.capacity && check_distinct(&layout).is_ok());
        (self.parts.first, self.parts.layout) = (Self::first_of(&self.buffer, &layout), layout);
    }
}

#[test]
#[should_panic = "check_distinct"]
fn a_tensor_cannot_be_relabelled_to_overlap_itself() {
    Tensor::<f32>::zeros(&[4]).unwrap().relabel(Layout::strided(&[2, 2], &[1, 1]).unwrap());
}
