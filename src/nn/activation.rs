//! The tensors that pass between layers.

use std::any::Any;
use std::fmt;
use std::ops::{self, Deref};
use std::sync::{Arc, Weak};

use super::buffers::{Buffers, Loan};
use super::history::TIME;
use super::watch::Mark;
use crate::backend::Backend;
use crate::device::Cpu;
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::op::Add;
use crate::tensor::{Layout, Tensor, TensorRef};

/// A tensor that passes between layers, or its gradient. It dereferences to [`TensorRef`].
///
/// Clones share the elements, and a layer works in place only on one that has no clone. When the
/// last is dropped, its memory goes back to the [`Context`](super::Context) that it came from.
///
/// `x + &y` is the sum, as a `Result`.
#[derive(Clone)]
pub struct Activation<T: Element, D: Backend = Cpu> {
    loan: Loan<T, D>,
    pub(super) mark: Option<Mark>,
}

impl<T: Element, D: Backend> Activation<T, D> {
    /// One whose every element the caller will write.
    pub(super) fn blank(home: &Arc<Buffers<T, D>>, layout: Layout) -> Result<Self> {
        Ok(Self { loan: Loan::new(home, layout)?, mark: None })
    }

    // Unlike those of `TensorRef`, these four do not count as reading a stream's samples.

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

    /// The elements for writing. They are copied first if a clone shares them.
    #[track_caller]
    pub fn make_mut(&mut self) -> Result<&mut TensorRef<T, D>> {
        self.note_write();
        self.unshare()
    }

    fn unshare(&mut self) -> Result<&mut TensorRef<T, D>> {
        if self.loan.get_mut().is_none() {
            *self = self.rewritten(|copy| copy.copy_from(&self.loan.tensor))?;
        }
        Ok(self.loan.get_mut().expect("there is no clone"))
    }

    /// One to take this one's place, every element of which `write` writes.
    fn rewritten(&self, write: impl FnOnce(&mut TensorRef<T, D>) -> Result<()>) -> Result<Self> {
        let mut new = match self.loan.home.upgrade() {
            Some(home) => Self::blank(&home, *self.layout())?,
            None => Tensor::for_result(self.device(), *self.layout())?.into(),
        };
        write(new.unshare()?)?;
        Ok(new.marked(self.mark.clone()))
    }

    pub(super) fn marked(mut self, mark: Option<Mark>) -> Self {
        self.mark = mark;
        self
    }

    #[track_caller]
    fn note_write(&self) {
        if let Some(mark) = &self.mark {
            mark.note_write();
        }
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

/// These work in place unless there is a clone. As with [`TensorRef::map`], the closure is called
/// on several threads, in no fixed order.
impl<T: Element> Activation<T> {
    /// Replaces each element `x` with `f(x)`.
    #[track_caller]
    pub fn map(mut self, f: impl Fn(T) -> T + Sync) -> Result<Self> {
        self.note_write();
        if let Some(x) = self.loan.get_mut() {
            return x.map_in_place(f).map(|()| self);
        }
        self.rewritten(|y| self.loan.tensor.map_into(y, f))
    }

    /// Replaces each element `x` with `f(x, other)`, given a tensor of the same shape.
    #[track_caller]
    pub fn zip<S: Element>(
        mut self,
        other: &TensorRef<S>,
        f: impl Fn(T, S) -> T + Sync,
    ) -> Result<Self> {
        self.note_write();
        if let Some(x) = self.loan.get_mut() {
            return x.zip_in_place(other, f).map(|()| self);
        }
        self.rewritten(|y| self.loan.tensor.zip_into(other, y, f))
    }
}

impl<T: Element, D: Backend> From<Tensor<T, D>> for Activation<T, D> {
    /// Takes over the tensor, with no copy.
    fn from(tensor: Tensor<T, D>) -> Self {
        Self { loan: Loan { tensor: Arc::new(tensor), home: Weak::new() }, mark: None }
    }
}

impl<T: Element, D: Backend> Deref for Activation<T, D> {
    type Target = TensorRef<T, D>;

    #[track_caller]
    fn deref(&self) -> &TensorRef<T, D> {
        if let Some(mark) = &self.mark {
            mark.note_read(&self.loan.tensor);
        }
        &self.loan.tensor
    }
}

impl<T: Element, D: Backend> ops::Add<&Self> for Activation<T, D> {
    type Output = Result<Self>;

    #[track_caller]
    fn add(mut self, other: &Self) -> Result<Self> {
        if self.mark != other.mark {
            self.note_write();
            other.note_write();
        }
        match (self.shape(), other.shape()) {
            (left, right) if left == right => {}
            (left @ [_, _, _], right @ [_, _, _])
                if self.mark.is_some() && left[..TIME] == right[..TIME] =>
            {
                let expected = format_args!("{} samples, as on the left of `+`", left[TIME]);
                let got = format_args!(
                    "{}: in a stream, use a `Residual`, which delays the side that is ahead",
                    right[TIME]
                );
                return Err(Error::new(ErrorKind::Shape, "other", expected, got));
            }
            (left, right) => {
                let expected = format_args!("shape {left:?}, as on the left of `+`");
                return Err(Error::shape("other", expected, right));
            }
        }
        Add::new().forward_in_place(self.unshare()?, &other.loan.tensor)?;
        Ok(self)
    }
}

impl<T: Element, D: Backend> fmt::Debug for Activation<T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.loan.tensor.fmt(f)
    }
}

impl<T: Element, D: Backend> fmt::Display for Activation<T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.loan.tensor.fmt(f)
    }
}

impl<T: Element> PartialEq for Activation<T> {
    #[track_caller]
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}
