//! Where memory lives.

use std::fmt::Debug;

use crate::error::Result;

/// A place where tensors live. The trait is sealed.
#[expect(private_bounds, reason = "sealed")]
pub trait Device: Memory + Clone + Debug + Send + Sync + 'static {}

/// The host's processor and memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cpu;

impl Device for Cpu {}

/// What a new buffer holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Contents {
    Zeros,
    /// Any bytes at all, for memory that will be written before it is read.
    Arbitrary,
}

/// How a device allocates.
pub(crate) trait Memory {
    /// An allocation, freed when dropped.
    type Buffer: Send + Sync;

    /// Allocates `bytes`, aligned for any vector.
    fn allocate(&self, bytes: usize, contents: Contents) -> Result<Self::Buffer>;

    /// The buffer's first byte, in the device's address space.
    fn address(buffer: &Self::Buffer) -> *mut u8;
}
