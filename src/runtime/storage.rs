//! What values share, and the flag that says who may touch it.
#![expect(unsafe_code, reason = "borrows are checked at run time")]

use std::any::Any;
use std::cell::UnsafeCell;
use std::sync::Arc;
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The flag of a storage that is borrowed for writing. Otherwise it counts the readers.
const WRITING: isize = -1;

/// How a value is borrowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Access {
    /// For reading, which others may do too.
    Shared,
    /// For reading and writing, which no other may do meanwhile.
    Mutable,
}

/// An object, or the tensor that owns some views' elements.
pub(super) struct Storage {
    flag: AtomicIsize,
    content: UnsafeCell<Box<dyn Any + Send + Sync>>,
}

// SAFETY: the content is reached only through a `Hold`, which follows the rules of a `RwLock`.
unsafe impl Sync for Storage {}

/// A borrow of a storage, which ends when it is dropped.
pub(super) struct Hold<'a> {
    storage: &'a Storage,
    access: Access,
}

impl Storage {
    pub fn new(content: impl Any + Send + Sync) -> Arc<Self> {
        Arc::new(Self { flag: AtomicIsize::new(0), content: UnsafeCell::new(Box::new(content)) })
    }

    /// Borrows it without waiting, or returns how it is borrowed already.
    pub fn hold(&self, access: Access) -> Result<Hold<'_>, Access> {
        let taken = |flag: isize| match access {
            Access::Shared => flag.checked_add(1).filter(|_| flag != WRITING),
            Access::Mutable => (flag == 0).then_some(WRITING),
        };
        match self.flag.fetch_update(Acquire, Relaxed, taken) {
            Ok(_) => Ok(Hold { storage: self, access }),
            Err(WRITING) => Err(Access::Mutable),
            Err(_) => Err(Access::Shared),
        }
    }

    /// It may be read while a [`Hold`] lasts, and written while a mutable one does.
    pub fn content(&self) -> *mut Box<dyn Any + Send + Sync> {
        self.content.get()
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        match self.access {
            Access::Shared => _ = self.storage.flag.fetch_sub(1, Release),
            Access::Mutable => self.storage.flag.store(0, Release),
        }
    }
}
