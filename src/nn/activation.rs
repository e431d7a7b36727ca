//! The tensors that pass between layers.

use std::any::Any;
use std::fmt;
use std::ops::Deref;
use std::panic::Location;
use std::sync::{Arc, Weak};

use super::autograd::Trace;
use super::buffers::{Buffers, Loan};
use super::watch::Mark;
use crate::backend::Backend;
use crate::device::Cpu;
use crate::element::Element;
use crate::error::{Error, Result};
use crate::tensor::{Layout, SharedTensor, Tensor, TensorRef};

/// A tensor that passes between layers, or its gradient. It dereferences to [`TensorRef`].
///
/// Clones and views share the elements, and an operator works in place only on an activation that
/// shares them with none. When the last is dropped, the memory goes back to the
/// [`Context`](super::Context) that it came from.
///
/// `+`, `-`, `*` and `/` broadcast, take an `f64` on either side, and return a `Result`. Within
/// [`Context::record`](super::Context::record) they and the methods here are recorded, for
/// [`Context::backward`](super::Context::backward).
#[derive(Clone)]
pub struct Activation<T: Element, D: Backend = Cpu> {
    pub(super) loan: Loan<T, D>,
    pub(super) mark: Option<Mark>,
    pub(super) trace: Trace<T, D>,
}

impl<T: Element, D: Backend> Activation<T, D> {
    /// One whose every element the caller will write.
    pub(super) fn blank(home: &Arc<Buffers<T, D>>, layout: Layout) -> Result<Self> {
        Ok(Self { loan: Loan::new(home, layout)?, mark: None, trace: Trace::Unknown })
    }

    /// A new one from the same context as this, every element of which `write` writes.
    pub(super) fn sibling(
        &self,
        layout: Layout,
        write: impl FnOnce(&mut TensorRef<T, D>) -> Result<()>,
    ) -> Result<Self> {
        let mut new = match self.loan.home.upgrade() {
            Some(home) => Self::blank(&home, layout)?,
            None => Tensor::for_result(self.device(), layout)?.into(),
        };
        write(new.loan.tensor.get_mut().expect("it is new")).map(|()| new)
    }

    /// The elements, for this crate's own use. Neither a stream nor a recording counts that as a read.
    pub(super) fn tensor(&self) -> &TensorRef<T, D> {
        &self.loan.tensor
    }

    /// The elements, if a result may take their place: they have no gaps, and nothing shares them.
    pub(super) fn reusable(&mut self) -> Option<&mut TensorRef<T, D>> {
        self.loan.tensor.get_mut().filter(|it| it.layout().is_dense())
    }

    // Unlike those of `TensorRef`, these four do not count as reading the elements.

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.loan.tensor.shape()
    }

    /// The step along each axis, in elements.
    pub fn strides(&self) -> &[isize] {
        self.loan.tensor.strides()
    }

    /// The shape and strides.
    pub fn layout(&self) -> &Layout {
        self.loan.tensor.layout()
    }

    /// Where the elements live.
    pub fn device(&self) -> &D {
        self.loan.tensor.device()
    }

    /// The one element, such as a loss. No gradient flows through the number.
    pub fn item(&self) -> Result<f64> {
        if self.layout().len() != 1 {
            return Err(Error::shape("activation", "one element", self.shape()));
        }
        Ok(self.detach().to_vec()?[0].widen())
    }

    /// A clone through which no gradient flows. Read this one to log a recorded value.
    pub fn detach(&self) -> Self {
        Self { trace: Trace::Constant, ..self.clone() }
    }

    /// The elements for writing. They are copied first if a clone or a view shares them.
    ///
    /// A backward pass that would need the gradient of this change is an error.
    #[track_caller]
    pub fn make_mut(&mut self) -> Result<&mut TensorRef<T, D>> {
        self.note_write();
        self.trace.change(Location::caller());
        if self.loan.tensor.get_mut().is_none() {
            self.loan = self.rewritten(|copy| copy.copy_from(self.tensor()))?;
        }
        Ok(self.loan.tensor.get_mut().expect("there is no clone"))
    }

    /// Elements to take the place of these, every one of which `write` writes.
    fn rewritten(
        &self,
        write: impl FnOnce(&mut TensorRef<T, D>) -> Result<()>,
    ) -> Result<Loan<T, D>> {
        let dense = Layout::dense_in_order(self.shape(), self.layout().memory_order());
        Ok(self.sibling(if self.layout().is_dense() { *self.layout() } else { dense }, write)?.loan)
    }

    pub(super) fn marked(mut self, mark: Option<Mark>) -> Self {
        self.mark = mark;
        self
    }

    #[track_caller]
    pub(super) fn note_write(&self) {
        if let Some(mark) = &self.mark {
            mark.note_write();
        }
    }

    /// The same values as `U`, with no trace: a clone if they are of that type, else a copy in `home`.
    pub(super) fn convert<U: Element>(
        &self,
        home: &Arc<Buffers<U, D>>,
    ) -> Result<Activation<U, D>> {
        if let Some(same) = (&self.loan as &dyn Any).downcast_ref::<Loan<U, D>>() {
            return Ok(Activation { loan: same.clone(), mark: None, trace: Trace::Unknown });
        }
        let mut copy = Activation::blank(home, *self.layout())?;
        copy.make_mut()?.copy_from(self.tensor())?;
        Ok(copy)
    }
}

/// These work in place unless there is a clone. As with [`TensorRef::map`], the closure is called
/// on several threads, in no fixed order. Give the result a gradient with
/// [`with_gradient`](Self::with_gradient).
impl<T: Element> Activation<T> {
    /// Replaces each element `x` with `f(x)`.
    #[track_caller]
    pub fn map(mut self, f: impl Fn(T) -> T + Sync) -> Result<Self> {
        self.note_write();
        if !matches!(self.trace, Trace::Constant) {
            self.trace.change(Location::caller());
        }
        match self.loan.tensor.get_mut() {
            Some(x) => x.map_in_place(f)?,
            None => self.loan = self.rewritten(|y| self.tensor().map_into(y, f))?,
        }
        Ok(self)
    }

    /// Replaces each element `x` with `f(x, other)`, given a tensor of the same shape.
    #[track_caller]
    pub fn zip<S: Element>(
        mut self,
        other: &TensorRef<S>,
        f: impl Fn(T, S) -> T + Sync,
    ) -> Result<Self> {
        self.note_write();
        self.trace.change(Location::caller());
        match self.loan.tensor.get_mut() {
            Some(x) => x.zip_in_place(other, f)?,
            None => self.loan = self.rewritten(|y| self.tensor().zip_into(other, y, f))?,
        }
        Ok(self)
    }
}

impl<T: Element, D: Backend> From<Tensor<T, D>> for Activation<T, D> {
    /// Takes over the tensor, with no copy.
    fn from(tensor: Tensor<T, D>) -> Self {
        let loan = Loan { tensor: SharedTensor::new(Arc::new(tensor)), home: Weak::new() };
        Self { loan, mark: None, trace: Trace::Unknown }
    }
}

impl<T: Element, D: Backend> Deref for Activation<T, D> {
    type Target = TensorRef<T, D>;

    #[track_caller]
    fn deref(&self) -> &TensorRef<T, D> {
        if let Some(mark) = &self.mark {
            mark.note_read(self.tensor());
        }
        self.tensor().tagged(self.trace.read(Location::caller()))
    }
}

impl<T: Element, D: Backend> fmt::Debug for Activation<T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tensor().fmt(f)
    }
}

impl<T: Element, D: Backend> fmt::Display for Activation<T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tensor().fmt(f)
    }
}

impl<T: Element> PartialEq for Activation<T> {
    #[track_caller]
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}
