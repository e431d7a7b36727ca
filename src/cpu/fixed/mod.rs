//! Batch norm of one shape and type, for `specialize!`.
//!
//! Its buffers are allocated once. Activations arrive as flat, row-major views.

mod norm;
mod staging;

pub(crate) use norm::FixedNorm;
pub use norm::NormOptions;

use super::kernel::Real;
use crate::device::Contents;
use crate::error::Result;
use crate::tensor::HostBuffer;

/// A buffer of `len` zeros.
fn zeros<A: Real>(len: usize) -> Result<HostBuffer> {
    HostBuffer::new(len.saturating_mul(size_of::<A>()), Contents::Zeros)
}
