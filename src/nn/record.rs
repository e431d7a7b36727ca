//! What a forward pass leaves for its backward pass.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::activation::Activation;
use super::buffers::Loan;
use crate::backend::Backend;
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::op::{Dropout, check_shape};
use crate::tensor::Layout;

/// A number that no other has been given in this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Stamp(u64);

impl Stamp {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// The name under which a layer [saves](super::Context::save) tensors for its backward pass.
///
/// Each key differs from every other, and a clone is a new one.
#[derive(Debug)]
pub struct Key(pub(super) Stamp);

impl Key {
    /// A new key.
    pub fn new() -> Self {
        Self(Stamp::new())
    }
}

impl Default for Key {
    fn default() -> Self {
        Self::new()
    }
}

impl Clone for Key {
    fn clone(&self) -> Self {
        Self::new()
    }
}

/// What one forward pass of one layer saved.
pub(super) struct Record<T: Element, D: Backend> {
    pub tensor: Activation<T, D>,
    /// The output's layout, whose shape `dy` must have.
    pub output: Layout,
    /// The version of the weight that the pass read.
    pub weight: Option<Stamp>,
    pub moments: Option<Moments<T::Acc, D>>,
    /// The pixels that max pooling picked, or the rows that an embedding did.
    pub indices: Option<Loan<i64, D>>,
    pub dropout: Option<Dropout>,
}

/// The statistics that a norm normalized with.
pub(super) enum Moments<A: Element, D: Backend> {
    Batch { mean: Activation<A, D>, invstd: Activation<A, D> },
    Running { mean: Activation<A, D>, var: Activation<A, D> },
}

impl<T: Element, D: Backend> Record<T, D> {
    pub fn new(tensor: &Activation<T, D>, output: &Layout) -> Self {
        Self {
            tensor: tensor.clone(),
            output: *output,
            weight: None,
            moments: None,
            indices: None,
            dropout: None,
        }
    }

    /// Checks that a backward pass with `dy` and `weight` matches the forward pass.
    pub fn check(&self, dy: &[usize], weight: Option<Stamp>) -> Result<()> {
        check_shape("dy", dy, self.output.shape())?;
        if weight != self.weight {
            let expected = "the values that the forward pass read";
            return Err(Error::new(ErrorKind::Mode, "weight", expected, "ones changed since"));
        }
        Ok(())
    }
}
