//! One tensor of a state.

use std::fmt;
use std::sync::Arc;

use bytemuck::cast_slice_mut;

use crate::backend::Backend;
use crate::device::{Contents, Cpu};
use crate::element::{DType, Element, Plain, Storable};
use crate::error::{Error, ErrorKind, Result};
use crate::tensor::{HostBuffer, Layout, Tensor, TensorRef, View, ViewMut};
use crate::transfer::copy;

#[derive(Clone)]
pub(super) struct Entry {
    pub kind: Kind,
    pub shape: Vec<usize>,
    pub bytes: Arc<HostBuffer>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// A float, or the `i64` of a count.
    Native(DType),
    /// A type that no module takes. Such an entry can only be written again, or left out.
    #[cfg(feature = "safetensors")]
    Foreign(safetensors::Dtype),
}

impl Entry {
    /// An entry of `size` bytes, every one of which `fill` writes.
    pub fn new(
        kind: Kind,
        shape: &[usize],
        size: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let mut bytes = HostBuffer::new(size, Contents::Arbitrary)?;
        fill(bytes.bytes_mut())?;
        Ok(Self { kind, shape: shape.to_vec(), bytes: Arc::new(bytes) })
    }

    pub fn of_count(count: i64) -> Result<Self> {
        Self::of_tensor(&*View::new(&[count], &[])?)
    }

    pub fn of_tensor<T: Storable + Plain>(tensor: &TensorRef<T, impl Backend>) -> Result<Self> {
        let (shape, size) = (tensor.shape(), tensor.layout().len() * size_of::<T>());
        Self::new(Kind::Native(DType::of::<T>()), shape, size, |bytes| {
            ViewMut::<T>::new(cast_slice_mut(bytes), shape)?.copy_from(tensor)
        })
    }

    pub fn is_float(&self) -> bool {
        matches!(self.kind, Kind::Native(dtype) if dtype.is_float())
    }

    /// Its value, if it is one number. A checkpoint that was cast whole has floats for counts.
    pub fn count(&self) -> Option<i64> {
        let mut count = [0];
        self.cast_to(&mut ViewMut::new(&mut count, &self.shape).ok()?).ok()?;
        Some(count[0])
    }

    pub fn to_tensor<T: Element>(&self) -> Result<Tensor<T>> {
        let mut tensor = Tensor::for_result(&Cpu, Layout::row_major(&self.shape)?)?;
        self.copy_to(&mut tensor)?;
        Ok(tensor)
    }

    pub fn copy_to(&self, target: &mut TensorRef<impl Element, impl Backend>) -> Result<()> {
        if self.is_float() { self.cast_to(target) } else { Err(self.refusal()) }
    }

    fn cast_to<D: Backend>(&self, target: &mut TensorRef<impl Storable, D>) -> Result<()> {
        match self.kind {
            Kind::Native(dtype) => {
                let source = self.bytes.view(dtype, Layout::row_major(&self.shape)?);
                copy(&Cpu, source, &target.device().clone(), target.raw_mut())
            }
            #[cfg(feature = "safetensors")]
            Kind::Foreign(_) => Err(self.refusal()),
        }
    }

    fn refusal(&self) -> Error {
        Error::new(ErrorKind::State, "entry", "floats", format_args!("{self:?}"))
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Native(dtype) => write!(f, "{dtype}"),
            #[cfg(feature = "safetensors")]
            Kind::Foreign(dtype) => write!(f, "{}", dtype.to_string().to_lowercase()),
        }?;
        write!(f, " of shape {:?}", self.shape)
    }
}
