//! One tensor of a state.

use std::fmt;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};

use crate::backend::Backend;
use crate::device::{Contents, Cpu};
use crate::element::{DType, Element, with_element};
use crate::error::{Error, ErrorKind, Result};
use crate::tensor::{HostBuffer, Layout, Tensor, TensorRef, View, ViewMut};

#[derive(Clone)]
pub(super) struct Entry {
    pub kind: Kind,
    pub shape: Vec<usize>,
    pub bytes: Arc<HostBuffer>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Float(DType),
    I64,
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
        Self::new(Kind::I64, &[], size_of::<i64>(), |bytes| {
            bytes.copy_from_slice(&count.to_ne_bytes());
            Ok(())
        })
    }

    pub fn of_tensor<T: Element>(tensor: &TensorRef<T, impl Backend>) -> Result<Self> {
        let (shape, size) = (tensor.shape(), tensor.layout().len() * size_of::<T>());
        Self::new(Kind::Float(T::DTYPE), shape, size, |bytes| {
            ViewMut::<T>::new(cast_slice_mut(bytes), shape)?.copy_from(tensor)
        })
    }

    /// Its value, if it is one number. A checkpoint that was cast whole has floats for counts.
    pub fn count(&self) -> Option<i64> {
        let bytes = self.bytes.bytes();
        match self.kind {
            Kind::I64 => bytes.try_into().ok().map(i64::from_ne_bytes),
            Kind::Float(dtype) => with_element!(dtype, |T| match cast_slice::<u8, T>(bytes) {
                [only] => Some(only.widen() as i64),
                _ => None,
            }),
            #[cfg(feature = "safetensors")]
            Kind::Foreign(_) => None,
        }
    }

    pub fn to_tensor<T: Element>(&self) -> Result<Tensor<T>> {
        let mut tensor = Tensor::for_result(&Cpu, Layout::row_major(&self.shape)?)?;
        self.copy_to(&mut tensor)?;
        Ok(tensor)
    }

    pub fn copy_to(&self, target: &mut TensorRef<impl Element, impl Backend>) -> Result<()> {
        let Kind::Float(dtype) = self.kind else {
            return Err(Error::new(ErrorKind::State, "entry", "floats", format_args!("{self:?}")));
        };
        with_element!(dtype, |T| {
            target.copy_from(&*View::<T>::new(self.bytes.elements(), &self.shape)?)
        })
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Float(dtype) => write!(f, "{dtype}"),
            Kind::I64 => write!(f, "i64"),
            #[cfg(feature = "safetensors")]
            Kind::Foreign(dtype) => write!(f, "{}", dtype.to_string().to_lowercase()),
        }?;
        write!(f, " of shape {:?}", self.shape)
    }
}
