//! A flat tensor in the type of the sums.

use super::zeros;
use crate::cpu::kernel::{KernelTable, Real};
use crate::element::DType;
use crate::error::Result;
use crate::tensor::{HostBuffer, Raw, RawMut};

/// A buffer that stands in for an argument, unless the argument has the sums' type.
pub(super) struct StagingBuffer(Option<HostBuffer>);

impl StagingBuffer {
    pub fn new<A: Real>(len: usize, dtype: DType) -> Result<Self> {
        (dtype != A::DTYPE).then(|| zeros::<A>(len)).transpose().map(Self)
    }

    /// The elements of `source`.
    pub fn read<'a, A: Real>(&'a mut self, kernels: &KernelTable, source: &Raw<'a>) -> &'a [A] {
        let Some(buffer) = &mut self.0 else {
            return source.dense_slice().expect("an activation is dense");
        };
        kernels.copy(*source, RawMut::flat(buffer.elements_mut::<A>()));
        buffer.elements()
    }

    /// Has `work` fill the elements that end up in `target`.
    pub fn write<A: Real>(
        &mut self,
        kernels: &KernelTable,
        target: RawMut,
        work: impl FnOnce(&mut [A]),
    ) {
        let Some(buffer) = &mut self.0 else {
            return work(target.into_dense_slice().expect("an activation is dense"));
        };
        work(buffer.elements_mut());
        kernels.copy(Raw::flat(buffer.elements::<A>()), target);
    }
}
