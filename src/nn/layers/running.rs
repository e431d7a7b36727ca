//! Batch norm's running statistics.

use std::borrow::Cow;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::backend::Backend;
use crate::element::Element;
use crate::error::Result;
use crate::nn::parts::{Part, PartMut};
use crate::nn::{Activation, Init, Module, Parameter, Parts, PartsMut};
use crate::sync;

const MEAN: &str = "running_mean";
const VAR: &str = "running_var";
const BATCHES: &str = "num_batches_tracked";

#[derive(Clone, Debug)]
pub(super) struct Running<T: Element, D: Backend> {
    pub mean: Parameter<T, D>,
    pub var: Parameter<T, D>,
    pub batches: i64,
}

/// They are behind a lock, because a forward pass updates them through a shared reference.
#[derive(Debug)]
pub(super) struct SharedRunning<T: Element, D: Backend>(RwLock<Running<T, D>>);

impl<T: Element, D: Backend> SharedRunning<T, D> {
    pub fn new(channels: usize) -> Self {
        let [mean, var] =
            [0.0, 1.0].map(|value| Parameter::buffer(&[channels], Init::Constant(value)));
        Self(RwLock::new(Running { mean, var, batches: 0 }))
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Running<T, D>> {
        sync::read(&self.0)
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, Running<T, D>> {
        sync::write(&self.0)
    }

    /// The mean and the variance as they are now.
    pub fn values(&self) -> Result<[Activation<T::Acc, D>; 2]> {
        let running = self.read();
        Ok([running.mean.shared_value()?.clone(), running.var.shared_value()?.clone()])
    }
}

impl<T: Element, D: Backend> Clone for SharedRunning<T, D> {
    fn clone(&self) -> Self {
        Self(RwLock::new(self.read().clone()))
    }
}

impl<T: Element, D: Backend> Module<T, D> for SharedRunning<T, D> {
    fn list<'a>(&'a self, parts: &mut Parts<'a, T, D>) {
        let Running { mean, var, batches } = self.read().clone();
        parts.push(MEAN, Part::Parameter(Cow::Owned(mean)));
        parts.push(VAR, Part::Parameter(Cow::Owned(var)));
        parts.push(BATCHES, Part::Count(batches));
    }

    fn list_mut<'a>(&'a mut self, parts: &mut PartsMut<'a, T, D>) {
        let Running { mean, var, batches } =
            self.0.get_mut().unwrap_or_else(PoisonError::into_inner);
        parts.add(MEAN, mean);
        parts.add(VAR, var);
        parts.push(BATCHES, PartMut::Count(batches));
    }
}
