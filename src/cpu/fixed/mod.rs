//! Layers of one shape and type, for `specialize!`.
//!
//! Whatever depends on the shape alone is done once: the choice of tiles, the tables of addresses
//! and the allocation of buffers. A pass is then a copy or two and calls to the kernels, on the
//! caller's thread. Activations arrive as flat, row-major views.

mod frame;
mod geometry;
mod gradient;
mod layer;
mod norm;
mod panels;
mod pass;
mod product;
mod staging;

pub use geometry::Geometry;
pub(crate) use layer::FixedLayer;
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
