//! The operators as methods of [`Activation`](super::Activation), each with its gradient.

mod apply;
mod arithmetic;
mod custom;
mod indexing;
mod products;
mod views;

pub use apply::Function;

use super::Activation;
use crate::backend::Backend;
use crate::element::Element;
use crate::error::Result;
use crate::tensor::{Layout, TensorRef, View};

/// An input as a backward pass has it: the elements only if the gradient reads them.
struct Kept<T: Element, D: Backend> {
    layout: Layout,
    value: Option<Activation<T, D>>,
}

impl<T: Element, D: Backend> Kept<T, D> {
    fn new(x: &Activation<T, D>, is_read: bool) -> Self {
        Self { layout: *x.layout(), value: is_read.then(|| x.clone()) }
    }

    /// The layout for its gradient.
    fn gradient(&self) -> Result<Layout> {
        self.layout.result_like(self.layout.shape())
    }

    /// The same, with the axes in its own order, so that a view's gradient is a view too.
    fn in_own_order(&self) -> Layout {
        Layout::dense_in_order(self.layout.shape(), self.layout.memory_order())
    }

    /// The elements or, for a kernel that takes only their shape, one of `dy` repeated. `dy` has some.
    fn view<'a>(&'a self, dy: &'a TensorRef<T, D>) -> Result<View<'a, T, D>> {
        if let Some(value) = &self.value {
            return Ok(value.tensor().view());
        }
        let first =
            (0..dy.shape().len()).try_fold(dy.view(), |view, axis| view.slice(axis, ..1))?;
        first.reshape(&[])?.expand(self.layout.shape())
    }
}
