//! Each thread's buffers for the operations that take no scratch.
//!
//! They would not fit a small stack, and would have to be cleared on every call there. So a thread
//! allocates them once, and lends them out in the order of a stack.
#![expect(unsafe_code, reason = "lends disjoint parts of one allocation")]

use std::cell::Cell;
use std::ptr;

use bytemuck::cast_slice_mut;

use crate::element::Element;
use crate::error::Result;
use crate::tensor::{HostBuffer, Spare};

/// The deepest user, max pooling's gradient in `f64`, takes 288 KiB.
const BYTES: usize = 320 << 10;
const CACHE_LINE: usize = 64;

thread_local! {
    /// The part of the open arena that is not lent.
    static FREE: Cell<*mut [u8]> = const { Cell::new(ptr::slice_from_raw_parts_mut(ptr::null_mut(), 0)) };
}

/// Restores [`FREE`] when it is dropped, also by a panic.
struct Restore(*mut [u8]);

impl Drop for Restore {
    fn drop(&mut self) {
        FREE.set(self.0);
    }
}

/// Runs `work`, which may then call [`with_buffer`]. A thread's first call allocates.
pub(super) fn open<R>(work: impl FnOnce() -> R) -> Result<R> {
    let mut arena = HostBuffer::spare(Spare::Arena, BYTES)?;
    let _outer = Restore(FREE.replace(arena.bytes_mut()));
    Ok(work())
}

/// Lends `len` elements of the open arena, aligned for any vector and with arbitrary values.
#[inline]
pub(super) fn with_buffer<T: Element, R>(len: usize, work: impl FnOnce(&mut [T]) -> R) -> R {
    let free = Restore(FREE.get());
    let (start, bytes) = (free.0.cast::<u8>(), (len * size_of::<T>()).next_multiple_of(CACHE_LINE));
    assert!(bytes > 0 && bytes <= free.0.len(), "no arena is open, or it is too small");
    FREE.set(ptr::slice_from_raw_parts_mut(start.wrapping_add(bytes), free.0.len() - bytes));
    // SAFETY: `open` keeps these bytes alive and unused, and they are not free until `work` returns.
    let buffer = unsafe { std::slice::from_raw_parts_mut(start, len * size_of::<T>()) };
    if cfg!(debug_assertions) {
        // NaN in every type, which exposes a result that depends on the values.
        buffer.fill(0xff);
    }
    work(cast_slice_mut(buffer))
}
