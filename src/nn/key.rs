//! Names that nothing else in the process has.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A number that no other has been given in this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Stamp(u64);

impl Stamp {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }

    /// Its low bits.
    pub fn number(self) -> usize {
        self.0 as usize
    }
}

/// The name under which a layer [saves](super::Context::save) tensors for its backward pass.
///
/// Each key differs from every other, and a clone is a new one.
#[derive(Debug)]
pub struct Key(pub(super) Stamp);

impl Key {
    /// A new key.
    pub fn new() -> Self {
        Self(Stamp::new())
    }
}

impl Default for Key {
    fn default() -> Self {
        Self::new()
    }
}

impl Clone for Key {
    fn clone(&self) -> Self {
        Self::new()
    }
}
