//! Copies between the host and a GPU.
//!
//! What crosses the bus is dense, in the order and the type of the tensor on the GPU. The host
//! converts to or from that, and a kernel is needed only if the GPU's side has gaps.

use super::Cuda;
use super::driver::call;
use super::nest::address;
use crate::backend::Kernels;
use crate::device::{Contents, Cpu, Memory};
use crate::element::DType;
use crate::error::Result;
use crate::tensor::{HostBuffer, Layout, Raw, RawMut};

/// A graph would use the host's memory when it is launched, long after its loan has ended.
const TRANSFER: &str = "to copy to or from the host";

impl Cuda {
    /// See [`Kernels::upload`].
    pub(super) fn upload(&self, source: Raw, destination: RawMut) -> Result<()> {
        self.check_not_capturing(TRANSFER)?;
        let (dtype, layout) = (destination.dtype(), *destination.layout());
        let bytes = layout.len() * dtype.size();
        if layout.is_empty() {
            Ok(())
        } else if !destination.is_dense(dtype) {
            self.with_dense_twin(layout, dtype, |mut twin| {
                self.upload(source, twin.reborrow())?;
                self.copy(twin.as_raw(), destination)
            })
        } else if !same_bytes(source, destination.as_raw()) {
            let mut converted = HostBuffer::new(bytes, Contents::Arbitrary)?;
            Cpu.copy(source, converted.view_mut(dtype, layout))?;
            self.upload(converted.view(dtype, layout), destination)
        } else {
            // SAFETY: both are dense, so these bytes are their elements and nothing else.
            unsafe {
                let source = std::slice::from_raw_parts(source.first(), bytes);
                self.gpu().staging.upload(self.stream(), source, address(destination.as_raw()))
            }
        }
    }

    /// See [`Kernels::download`].
    pub(super) fn download(&self, source: Raw, destination: RawMut) -> Result<()> {
        self.check_not_capturing(TRANSFER)?;
        let (dtype, layout) = (source.dtype(), *source.layout());
        let bytes = layout.len() * dtype.size();
        if layout.is_empty() {
            Ok(())
        } else if !source.is_dense(dtype) {
            self.with_dense_twin(layout, dtype, |mut twin| {
                self.copy(source, twin.reborrow())?;
                self.download(twin.as_raw(), destination)
            })
        } else if dtype == DType::Bool || !same_bytes(source, destination.as_raw()) {
            let mut fetched = HostBuffer::new(bytes, Contents::Arbitrary)?;
            self.fetch(source, fetched.view_mut(dtype, layout))?;
            if dtype == DType::Bool {
                // Other code on the GPU may have left any byte there, which Rust must not see.
                fetched.bytes_mut().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
            }
            Cpu.copy(fetched.view(dtype, layout), destination)
        } else {
            self.fetch(source, destination)
        }
    }

    /// Downloads a dense `source` as it is.
    fn fetch(&self, source: Raw, destination: RawMut) -> Result<()> {
        assert!(source.is_dense(source.dtype()) && same_bytes(source, destination.as_raw()));
        let (_current, stream) = (self.gpu().context.enter()?, self.stream());
        let (host, bytes) =
            (destination.first().cast(), source.layout().len() * source.dtype().size());
        // SAFETY: both are dense, and the copy is over before the destination's borrow is.
        unsafe { call!(cuMemcpyDtoHAsync_v2(host, address(source), bytes, stream.raw)) }?;
        self.synchronize()
    }

    /// Lends a dense tensor on the GPU whose axes are in the order of `layout`'s.
    fn with_dense_twin(
        &self,
        layout: Layout,
        dtype: DType,
        work: impl FnOnce(RawMut) -> Result<()>,
    ) -> Result<()> {
        let dense = Layout::dense_in_order(layout.shape(), layout.memory_order());
        let mut buffer = self.allocate(dense.len() * dtype.size(), Contents::Arbitrary)?;
        work(buffer.view_mut(0, dtype, dense))
    }
}

/// Whether the two hold each element as the same bytes at the same offset.
fn same_bytes(a: Raw, b: Raw) -> bool {
    a.dtype() == b.dtype() && a.layout().same_addresses(b.layout())
}
