//! The scratch that the layers of a context share.

use crate::device::{Cpu, Device};
use crate::error::Result;
use crate::plan::Scratch;

/// Scratch that grows to the largest size that is asked for.
pub(super) struct SharedScratch<D: Device>(D, Option<Scratch<D>>);

impl<D: Device> SharedScratch<D> {
    pub fn new(device: &D) -> Self {
        Self(device.clone(), None)
    }

    /// Scratch that is as large as `size` asks for, given the number of threads.
    pub fn get(&mut self, size: impl FnOnce(usize) -> usize) -> Result<&mut Scratch<D>> {
        let (Self(device, scratch), size) = (self, size(Cpu::num_threads()));
        let kept = scratch.take().filter(|scratch| scratch.size() >= size);
        Ok(scratch.insert(kept.map_or_else(|| Scratch::new_on(device, size), Ok)?))
    }
}
