//! Working memory that the caller owns.

use std::fmt;

use crate::backend::{Backend, Dispatch};
use crate::device::{Access, Contents, Cpu, Device};
use crate::error::{Error, ErrorKind, Result};

/// Working memory for running plans. It holds nothing between runs, so one scratch can serve many
/// plans in turn, if it is as large as each one's `scratch_size`.
///
/// Its size sets how many threads a run can use. The result does not depend on that.
pub struct Scratch<D: Device = Cpu> {
    device: D,
    buffer: D::Buffer,
    size: usize,
}

impl Scratch {
    /// Allocates `size` bytes of host memory.
    pub fn new(size: usize) -> Result<Self> {
        Self::new_on(&Cpu, size)
    }
}

impl<D: Device> Scratch<D> {
    /// Allocates `size` bytes on `device`.
    pub fn new_on(device: &D, size: usize) -> Result<Self> {
        let buffer = device.allocate(size, Contents::Arbitrary)?;
        Ok(Self { device: device.clone(), buffer, size })
    }

    /// The first byte, in the device's address space.
    pub(crate) fn address(&self) -> *mut u8 {
        D::address(&self.buffer)
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.size
    }
}

impl<D: Backend> Scratch<D> {
    /// Its memory, for a call that needs so many bytes.
    pub(crate) fn admit(
        &mut self,
        call: &mut Dispatch<D>,
        needed: usize,
    ) -> Result<&mut D::Buffer> {
        if self.size < needed {
            let expected = format_args!("at least {needed} bytes");
            return Err(Error::new(ErrorKind::Scratch, "scratch", expected, self.size));
        }
        call.admit("scratch", &self.device, Access::Write)?;
        Ok(&mut self.buffer)
    }

    /// Scratch for a run of `plan` that follows at once.
    pub(super) fn for_one_run(device: &D, plan: &D::Plan) -> Result<Self> {
        let size = D::scratch_size(plan, None);
        let buffer = device.allocate(size, Contents::Leftovers)?;
        Ok(Self { device: device.clone(), buffer, size })
    }
}

/// Scratch that grows to the largest size that is asked for.
pub(crate) struct SharedScratch<D: Device>(D, Option<Scratch<D>>);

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

impl<D: Device> fmt::Debug for Scratch<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scratch").field("size", &self.size).finish()
    }
}
