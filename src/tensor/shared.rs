//! Views that keep their memory alive: the activations of `nn`, and the tensors of `runtime`.

use std::marker::PhantomData;
use std::ops::{Deref, RangeBounds};
use std::sync::Arc;

use super::layout::Layout;
use super::owned::Tensor;
use super::raw::TensorDesc;
use super::rearrange;
use super::reference::{Parts, TensorRef};
use super::view::filling;
use crate::device::Device;
use crate::element::{DType, Storable};
use crate::error::Result;

/// Some of an owner's elements, each at one index only. Its clones and views share them.
pub(crate) struct Shared<O, E = TensorDesc> {
    owner: Arc<O>,
    elements: E,
}

/// One whose type and device are known at compile time.
pub(crate) type SharedTensor<T, D> = Shared<Tensor<T, D>, Parts<T, D>>;

/// Where the elements are, in the form that their holder lends them in.
pub(crate) trait Elements: Clone {
    fn described(&self) -> TensorDesc;
    fn moved_to(&self, elements: TensorDesc) -> Self;
}

impl Elements for TensorDesc {
    fn described(&self) -> TensorDesc {
        *self
    }

    fn moved_to(&self, elements: TensorDesc) -> Self {
        elements
    }
}

impl<T: Storable, D: Device> Elements for Parts<T, D> {
    fn described(&self) -> TensorDesc {
        TensorDesc::at(self.first, DType::of::<T>(), self.layout)
    }

    fn moved_to(&self, elements: TensorDesc) -> Self {
        Self { first: elements.address(), layout: *elements.layout(), ..self.clone() }
    }
}

impl<O, E: Clone> Clone for Shared<O, E> {
    fn clone(&self) -> Self {
        Self { owner: Arc::clone(&self.owner), elements: self.elements.clone() }
    }
}

impl<O, E: Elements> Shared<O, E> {
    pub fn owner(&self) -> &Arc<O> {
        &self.owner
    }

    pub fn slice(&self, axis: usize, range: impl RangeBounds<usize>) -> Result<Self> {
        rearrange::slice(self.elements.described(), axis, range).map(|it| self.narrowed(it))
    }

    pub fn step_by(&self, axis: usize, step: isize) -> Result<Self> {
        rearrange::step_by(self.elements.described(), axis, step).map(|it| self.narrowed(it))
    }

    pub fn permute(&self, order: &[usize]) -> Result<Self> {
        rearrange::permute(self.elements.described(), order).map(|it| self.narrowed(it))
    }

    /// The elements in the same row-major order, in another shape, if any strides give that.
    pub fn reshape(&self, shape: &[usize]) -> Result<Option<Self>> {
        let old = self.elements.described();
        let dense = filling(old.layout().len(), shape)?;
        let layout = if dense.is_empty() { Some(dense) } else { reshaped(old.layout(), dense) };
        Ok(layout.map(|layout| self.narrowed(TensorDesc::at(old.address(), old.dtype(), layout))))
    }

    fn narrowed(&self, elements: TensorDesc) -> Self {
        Self { owner: Arc::clone(&self.owner), elements: self.elements.moved_to(elements) }
    }
}

impl<O> Shared<O> {
    /// Nothing follows the address until the owner lends it.
    pub fn at(owner: Arc<O>, elements: TensorDesc) -> Self {
        Self { owner, elements }
    }

    pub fn elements(&self) -> &TensorDesc {
        &self.elements
    }
}

impl<T: Storable, D: Device> SharedTensor<T, D> {
    pub fn new(owner: Arc<Tensor<T, D>>) -> Self {
        let (first, device) = (owner.raw().address(), owner.device().clone());
        Self {
            elements: Parts { first, layout: *owner.layout(), device, element: PhantomData },
            owner,
        }
    }

    /// The elements for writing, unless a clone or a view shares the owner.
    pub fn get_mut(&mut self) -> Option<&mut TensorRef<T, D>> {
        Arc::get_mut(&mut self.owner).map(|_| TensorRef::new_mut(&mut self.elements))
    }
}

impl<T: Storable, D: Device> Deref for SharedTensor<T, D> {
    type Target = TensorRef<T, D>;

    fn deref(&self) -> &TensorRef<T, D> {
        TensorRef::new(&self.elements)
    }
}

/// The addresses of `old` in the shape of `new`, which has as many elements.
pub(crate) fn reshaped(old: &Layout, mut new: Layout) -> Option<Layout> {
    let mut axes = old.axes().rev().filter(|&(len, _)| len > 1);
    // The evenly spaced elements that the old axes have given and the new ones have yet to take.
    let (mut left, mut step) = (1usize, 1);
    for axis in (0..new.rank()).rev() {
        let len = new.shape()[axis];
        while !left.is_multiple_of(len) {
            let (more, stride) = axes.next()?;
            if left > 1 && stride != step * left as isize {
                return None;
            }
            (left, step) = (left * more, if left > 1 { step } else { stride });
        }
        new.set_axis(axis, len, step);
        (left, step) = (left / len, step * len as isize);
    }
    Some(new)
}
