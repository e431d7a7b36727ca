//! Each thread's buffers for the operations that take no scratch.
//!
//! They would not fit a small stack, and would have to be cleared on every call there. So a thread
//! allocates them once, and lends them out in the order of a stack.
#![expect(unsafe_code, reason = "lends disjoint parts of one allocation")]

use std::cell::Cell;
use std::ptr;

use bytemuck::cast_slice_mut;

use crate::device::Contents;
use crate::element::Element;
use crate::error::Result;
use crate::tensor::{HostBuffer, MAX_RANK, RawMut, Spare};

/// The deepest user, max pooling's gradient, can take all of it.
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

/// Memory that [`with_buffer`] lends.
pub(super) struct Arena(HostBuffer);

impl Arena {
    /// With room for `bytes`, or for any operation if that is less.
    pub fn new(bytes: usize) -> Result<Self> {
        HostBuffer::new(bytes.min(BYTES), Contents::Arbitrary).map(Self)
    }

    /// Runs `work`, which may then call [`with_buffer`].
    #[inline]
    pub fn open<R>(&mut self, work: impl FnOnce() -> R) -> R {
        let _outer = Restore(FREE.replace(self.0.bytes_mut()));
        work()
    }
}

/// Opens the thread's own arena, which its first call allocates.
pub(super) fn open<R>(work: impl FnOnce() -> R) -> Result<R> {
    Ok(Arena(HostBuffer::spare(Spare::Arena, BYTES)?).open(work))
}

/// Lends `N` buffers of `len` elements each, as [`with_buffer`] lends one.
#[inline]
pub(super) fn with_buffers<T: Element, const N: usize, R>(
    len: usize,
    work: impl FnOnce([&mut [T]; N]) -> R,
) -> R {
    let pitch = len.max(1).next_multiple_of(CACHE_LINE / size_of::<T>());
    with_buffer(N.max(1) * pitch, |mut rest: &mut [T]| {
        work(std::array::from_fn(|_| {
            &mut rest.split_off_mut(..pitch).expect("there are `N`")[..len]
        }))
    })
}

/// Lends a dense view whose axes nest in `order`, outermost first, as [`with_buffer`] lends a slice.
pub(super) fn with_tile<T: Element>(
    shape: &[usize],
    order: impl Iterator<Item = usize>,
    work: impl FnOnce(RawMut),
) {
    let mut axes = [0; MAX_RANK];
    axes.iter_mut().zip(order).for_each(|(slot, axis)| *slot = axis);
    with_buffer::<T, _>(shape.iter().product::<usize>().max(1), |buffer| {
        work(RawMut::dense_in_order(buffer, shape, &axes[..shape.len()]));
    });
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
