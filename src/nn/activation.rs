//! The tensors that pass between layers.

use std::any::Any;
use std::fmt;
use std::ops::{self, Deref};
use std::sync::{Arc, Weak};

use super::buffers::Buffers;
use crate::device::Cpu;
use crate::element::Element;
use crate::error::{Error, Result};
use crate::op::Add;
use crate::plan::Backend;
use crate::tensor::{Layout, Tensor, TensorRef};

/// A tensor that passes between layers, or its gradient. It dereferences to [`TensorRef`].
///
/// Clones share the elements, and a layer works in place only on one that has no clone. When the
/// last is dropped, its memory goes back to the [`Context`](super::Context) that it came from.
///
/// `x + &y` is the sum, as a `Result`.
#[derive(Clone)]
pub struct Activation<T: Element, D: Backend = Cpu> {
    tensor: Arc<Tensor<T, D>>,
    home: Weak<Buffers<T, D>>,
}

impl<T: Element, D: Backend> Activation<T, D> {
    /// One whose every element the caller will write.
    pub(super) fn blank(home: &Arc<Buffers<T, D>>, layout: Layout) -> Result<Self> {
        Ok(Self { tensor: home.take(layout)?, home: Arc::downgrade(home) })
    }

    /// The elements for writing. They are copied first if a clone shares them.
    pub fn make_mut(&mut self) -> Result<&mut TensorRef<T, D>> {
        if Arc::get_mut(&mut self.tensor).is_none() {
            let mut copy = match self.home.upgrade() {
                Some(home) => Self::blank(&home, *self.layout())?,
                None => Tensor::for_result(self.device(), *self.layout())?.into(),
            };
            copy.make_mut()?.copy_from(self)?;
            *self = copy;
        }
        Ok(Arc::get_mut(&mut self.tensor).expect("there is no clone"))
    }

    /// The same values as `U`: a clone if they are of that type, else a copy in `home`.
    pub(super) fn convert<U: Element>(
        &self,
        home: &Arc<Buffers<U, D>>,
    ) -> Result<Activation<U, D>> {
        if let Some(same) = (self as &dyn Any).downcast_ref::<Activation<U, D>>() {
            return Ok(same.clone());
        }
        let mut copy = Activation::blank(home, *self.layout())?;
        copy.make_mut()?.copy_from(self)?;
        Ok(copy)
    }
}

impl<T: Element, D: Backend> From<Tensor<T, D>> for Activation<T, D> {
    /// Takes over the tensor, with no copy.
    fn from(tensor: Tensor<T, D>) -> Self {
        Self { tensor: Arc::new(tensor), home: Weak::new() }
    }
}

impl<T: Element, D: Backend> Deref for Activation<T, D> {
    type Target = TensorRef<T, D>;

    fn deref(&self) -> &TensorRef<T, D> {
        &self.tensor
    }
}

impl<T: Element, D: Backend> ops::Add<&Self> for Activation<T, D> {
    type Output = Result<Self>;

    fn add(mut self, other: &Self) -> Result<Self> {
        if other.shape() != self.shape() {
            let expected = format_args!("shape {:?}, as on the left of `+`", self.shape());
            return Err(Error::shape("other", expected, other.shape()));
        }
        Add::new().forward_in_place(self.make_mut()?, other)?;
        Ok(self)
    }
}

impl<T: Element, D: Backend> Drop for Activation<T, D> {
    fn drop(&mut self) {
        if Arc::strong_count(&self.tensor) == 1
            && let Some(home) = self.home.upgrade()
        {
            home.give_back(Arc::clone(&self.tensor));
        }
    }
}

impl<T: Element, D: Backend> fmt::Debug for Activation<T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tensor.fmt(f)
    }
}

impl<T: Element, D: Backend> fmt::Display for Activation<T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tensor.fmt(f)
    }
}

impl<T: Element> PartialEq for Activation<T> {
    fn eq(&self, other: &Self) -> bool {
        self.tensor == other.tensor
    }
}
