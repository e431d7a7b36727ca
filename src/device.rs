//! Where memory lives, and how work on it is ordered.

use std::fmt::Debug;

use crate::error::Result;

/// A place where tensors live. The trait is sealed.
#[expect(private_bounds, reason = "sealed")]
pub trait Device: Memory + Queue + Clone + Debug + Send + Sync + 'static {}

/// The host's processor and memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cpu;

impl Device for Cpu {}

/// What a new buffer holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Contents {
    Zeros,
    /// Any bytes at all. On the host they are initialized all the same, which may take time.
    Arbitrary,
    /// The same, for the scratch of one call. On the host it is a buffer that the thread keeps.
    Leftovers,
}

/// How a device allocates.
pub(crate) trait Memory {
    /// An allocation, freed when dropped.
    type Buffer: Send + Sync;

    /// Whether the host may follow this device's addresses.
    const IS_HOST: bool = false;

    /// Allocates `bytes`, aligned for any vector.
    fn allocate(&self, bytes: usize, contents: Contents) -> Result<Self::Buffer>;

    /// The same, with no time spent on the contents.
    ///
    /// # Safety
    /// No byte may be read, or be part of a slice, before it is written.
    #[expect(unsafe_code, reason = "declares a contract")]
    unsafe fn allocate_uninit(&self, bytes: usize) -> Result<Self::Buffer> {
        self.allocate(bytes, Contents::Arbitrary)
    }

    /// The buffer's first byte, in the device's address space.
    fn address(buffer: &Self::Buffer) -> *mut u8;
}

/// What a call does with an argument. A write may read too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    Read,
    Write,
}

/// How a device orders its calls against those of the devices that own their arguments.
///
/// Borrows order the calls on the host. Where work is queued, this extends that order to the work.
/// The defaults suit a device whose calls are over when they return.
pub(crate) trait Queue {
    /// The other owners that one call has admitted.
    type Owners: Default;

    /// Whether a call on this device can address the memory of `owner`.
    fn reaches(&self, _owner: &Self) -> bool {
        true
    }

    /// Puts the coming call after the work queued on the memory of `owner`, which it reaches.
    fn admit(&self, _owner: &Self, _: Access, _: &mut Self::Owners) -> Result<()> {
        Ok(())
    }

    /// Puts the later work of the owners after the call that has just been queued.
    fn release(&self, _: &mut Self::Owners) {}

    /// Notes that other code may queue work here, without being admitted first.
    fn expose(&self) {}
}

impl Queue for Cpu {
    type Owners = ();
}
