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

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.size
    }
}

impl<D: Backend> Scratch<D> {
    /// Its memory, for a call that needs so many bytes.
    pub(super) fn admit(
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

impl<D: Device> fmt::Debug for Scratch<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scratch").field("size", &self.size).finish()
    }
}
