//! A tensor that lives for one pass, on any device.
#![expect(unsafe_code, reason = "views of a device's buffer")]

use super::Backend;
use crate::device::Contents;
use crate::element::DType;
use crate::error::Result;
use crate::tensor::{Layout, Raw, RawMut};

pub(crate) struct Temporary<D: Backend> {
    buffer: D::Buffer,
    dtype: DType,
    layout: Layout,
}

impl<D: Backend> Temporary<D> {
    /// Room for a tensor with a dense `layout`, whose elements are yet to be written.
    pub fn new(device: &D, dtype: DType, layout: Layout) -> Result<Self> {
        assert!(layout.is_empty() || layout.span() == (0, layout.len()));
        Ok(Self {
            buffer: device.allocate(layout.len() * dtype.size(), Contents::Leftovers)?,
            dtype,
            layout,
        })
    }

    /// A row-major copy of `source` in another type, or the same.
    pub fn copy_of(device: &D, source: Raw, dtype: DType) -> Result<Self> {
        let mut copy = Self::new(device, dtype, Layout::dense(source.shape()))?;
        device.copy(source, copy.raw_mut())?;
        Ok(copy)
    }

    /// The same, unless `source` will do as it is.
    pub fn unless(will_do: bool, device: &D, source: Raw, dtype: DType) -> Result<Option<Self>> {
        (!will_do).then(|| Self::copy_of(device, source, dtype)).transpose()
    }

    /// Lets `write` fill `target`: directly if that will do, and else through a row-major tensor of `dtype`.
    pub fn through(
        will_do: bool,
        device: &D,
        (target, dtype): (RawMut, DType),
        write: impl FnOnce(RawMut) -> Result<()>,
    ) -> Result<()> {
        if will_do {
            return write(target);
        }
        let mut temporary = Self::new(device, dtype, Layout::dense(target.shape()))?;
        write(temporary.raw_mut())?;
        device.copy(temporary.raw(), target)
    }

    pub fn raw(&self) -> Raw<'_> {
        // SAFETY: the buffer holds the elements, and is borrowed.
        unsafe { Raw::on::<D>(D::address(&self.buffer), self.dtype, self.layout) }
    }

    pub fn raw_mut(&mut self) -> RawMut<'_> {
        // SAFETY: the buffer holds the elements, and is borrowed mutably.
        unsafe { RawMut::on::<D>(D::address(&self.buffer), self.dtype, self.layout) }
    }
}
