//! A tensor in the type and the layout that a kernel wants.

use super::frame::Frame;
use super::zeros;
use crate::cpu::kernel::{KernelTable, Real};
use crate::element::DType;
use crate::error::Result;
use crate::op::Update;
use crate::tensor::{HostBuffer, Raw, RawMut};

/// A buffer that stands in for an argument, unless the argument itself will do.
pub(super) struct StagingBuffer {
    pub frame: Frame,
    buffer: HostBuffer,
    is_bypassed: bool,
}

impl StagingBuffer {
    /// Kernels may read `slack` elements past the frame.
    pub fn new<A: Real>(frame: Frame, dtype: DType, slack: usize) -> Result<Self> {
        let is_bypassed = dtype == A::DTYPE && slack == 0 && frame.is_plain();
        Ok(Self { buffer: zeros::<A>(frame.outer.len() + slack)?, frame, is_bypassed })
    }

    /// The frame's array with `source` in it, and zeros in the margins.
    pub fn read<'a, A: Real>(&'a mut self, kernels: &KernelTable, source: &Raw<'a>) -> &'a [A] {
        if self.is_bypassed {
            return source.dense_slice().expect("an activation is dense");
        }
        let array = self.buffer.elements_mut();
        kernels.copy(source.reshape(self.frame.tensor), self.frame.place(array));
        array
    }

    /// Has `work` fill the frame's array, whose tensor ends up in `target`.
    pub fn write<A: Real>(
        &mut self,
        kernels: &KernelTable,
        target: RawMut,
        work: impl FnOnce(&mut [A]),
    ) {
        if self.is_bypassed {
            return work(target.into_dense_slice().expect("an activation is dense"));
        }
        self.update(kernels, target.reshape(self.frame.tensor), Update::STORE, work);
    }

    /// The same for a `target` that has the tensor's shape, and any strides.
    pub fn update<A: Real>(
        &mut self,
        kernels: &KernelTable,
        target: RawMut,
        update: Update,
        work: impl FnOnce(&mut [A]),
    ) {
        let array = self.buffer.elements_mut();
        work(array);
        kernels.update(self.frame.place(array).as_raw(), target, update);
    }
}
