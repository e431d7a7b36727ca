//! Host allocations.
#![expect(unsafe_code, reason = "owns raw memory")]

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::mem::{self, ManuallyDrop};
use std::ptr;

use bytemuck::{cast_slice, cast_slice_mut};

use super::raw::{Raw, RawMut, TensorDesc};
use crate::device::{Contents, Cpu, Memory};
use crate::element::{DType, Element, Storable};
use crate::error::{Error, Result};

/// A cache line, which is also the widest vector.
const ALIGNMENT: usize = 64;

/// The most bytes that a thread keeps for its next call. Allocators take larger blocks straight from
/// the system, whose pages are zero at no further cost.
const MOST_LEFTOVERS: usize = 64 << 20;

thread_local! {
    /// The largest scratch of this thread's earlier calls, which spares the next one clearing its own.
    pub(super) static LEFTOVERS: Cell<Option<HostBuffer>> = const { Cell::new(None) };
}

/// An allocation from the global allocator.
pub(crate) struct HostBuffer {
    allocation: *mut u8,
    layout: Layout,
    start: *mut u8,
    len: usize,
    /// Whether it goes to [`LEFTOVERS`] when it is dropped.
    is_lent: bool,
    /// Takes the place of `allocation` under a fence.
    #[cfg(test)]
    _pages: Option<region::Allocation>,
}

// SAFETY: the buffer owns its bytes alone, as a `Vec<u8>` does.
unsafe impl Send for HostBuffer {}
// SAFETY: a shared buffer gives out only shared slices.
unsafe impl Sync for HostBuffer {}

impl HostBuffer {
    pub fn new(len: usize, contents: Contents) -> Result<Self> {
        // SAFETY: that allocator initializes every byte.
        let zeros = || unsafe { Self::allocate(len, alloc::alloc_zeroed) };
        match contents {
            Contents::Zeros => zeros(),
            Contents::Leftovers if (1..=MOST_LEFTOVERS).contains(&len) => {
                let kept = LEFTOVERS.try_with(Cell::take).ok().flatten();
                let mut buffer = kept.filter(|kept| kept.room() >= len).map_or_else(zeros, Ok)?;
                (buffer.len, buffer.is_lent) = (len, buffer.room() > 0);
                Ok(buffer.poisoned())
            }
            Contents::Arbitrary | Contents::Leftovers => zeros().map(Self::poisoned),
        }
    }

    /// # Safety
    /// No byte that `allocator` leaves uninitialized may be read, or be part of a slice, before it
    /// is written.
    unsafe fn allocate(len: usize, allocator: unsafe fn(Layout) -> *mut u8) -> Result<Self> {
        if len == 0 {
            return Ok(Self::empty());
        }
        #[cfg(test)]
        if let Some((pages, start)) = super::fence::allocate(len.next_multiple_of(ALIGNMENT)) {
            let mut fenced = Self::owning(start, Layout::new::<()>(), start, len);
            fenced._pages = Some(pages);
            return Ok(fenced);
        }
        // Aligning by hand keeps the allocator on its fast paths, `calloc` among them.
        let layout = Layout::array::<u8>(len.saturating_add(ALIGNMENT))
            .map_err(|_| Error::out_of_memory(len))?;
        // SAFETY: the size is not zero.
        let allocation = unsafe { allocator(layout) };
        if allocation.is_null() {
            return Err(Error::out_of_memory(len));
        }
        let start = allocation.map_addr(|address| address.next_multiple_of(ALIGNMENT));
        Ok(Self::owning(allocation, layout, start, len))
    }

    fn empty() -> Self {
        let start = ptr::without_provenance_mut(ALIGNMENT);
        Self::owning(start, Layout::new::<()>(), start, 0)
    }

    fn owning(allocation: *mut u8, layout: Layout, start: *mut u8, len: usize) -> Self {
        Self {
            allocation,
            layout,
            start,
            len,
            is_lent: false,
            #[cfg(test)]
            _pages: None,
        }
    }

    /// The most bytes that a buffer from [`allocate`](Self::allocate) could have.
    fn room(&self) -> usize {
        self.layout.size().saturating_sub(ALIGNMENT)
    }

    /// In a debug build, fills the buffer with what is a NaN in every type. That exposes a result
    /// that depends on arbitrary contents.
    fn poisoned(self) -> Self {
        if cfg!(debug_assertions) {
            // SAFETY: the buffer owns these bytes.
            unsafe { self.start.write_bytes(0xff, self.len) };
        }
        self
    }

    pub fn from_vec<T: Storable>(data: Vec<T>) -> Self {
        let mut data = ManuallyDrop::new(data);
        let layout =
            Layout::array::<T>(data.capacity()).expect("a Vec's allocation has this layout");
        let start = data.as_mut_ptr().cast();
        Self::owning(start, layout, start, size_of_val(data.as_slice()))
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the buffer owns these bytes, and whoever made it has initialized them.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }

    /// As many elements as fit.
    pub fn elements<T: Element>(&self) -> &[T] {
        cast_slice(&self.bytes()[..self.len - self.len % size_of::<T>()])
    }

    pub fn elements_mut<T: Element>(&mut self) -> &mut [T] {
        let len = self.len - self.len % size_of::<T>();
        cast_slice_mut(&mut self.bytes_mut()[..len])
    }

    /// The buffer's start as a tensor with a dense layout.
    pub fn view(&self, dtype: DType, layout: super::Layout) -> Raw<'_> {
        self.check_holds(dtype, layout);
        // SAFETY: the elements are aligned, and lie in the buffer.
        unsafe { Raw::on::<Cpu>(self.start, dtype, layout) }
    }

    /// The same, for writing.
    pub fn view_mut(&mut self, dtype: DType, layout: super::Layout) -> RawMut<'_> {
        self.check_holds(dtype, layout);
        // SAFETY: the elements are aligned and distinct, and lie in the buffer.
        unsafe { RawMut::on::<Cpu>(self.start, dtype, layout) }
    }

    fn check_holds(&self, dtype: DType, layout: super::Layout) {
        assert!(layout.is_empty() || TensorDesc::of(dtype, layout).is_dense(dtype));
        assert!(
            layout.len() * dtype.size() <= self.len
                && self.start.addr().is_multiple_of(dtype.size())
        );
    }
}

/// Checks that `bytes` could be allocated now, ahead of code that would abort if they could not.
pub(crate) fn check_room(bytes: usize) -> Result<()> {
    let mut probe = Vec::<u8>::new();
    probe.try_reserve_exact(bytes).map_err(|_| Error::out_of_memory(bytes))?;
    // The optimizer would take an allocation that is never used to have succeeded.
    std::hint::black_box(probe);
    Ok(())
}

impl Drop for HostBuffer {
    fn drop(&mut self) {
        if mem::take(&mut self.is_lent) {
            let buffer = mem::replace(self, Self::empty());
            // A thread that is exiting keeps nothing.
            _ = LEFTOVERS.try_with(|kept| kept.set(Some(buffer)));
        } else if self.layout.size() > 0 {
            // SAFETY: the global allocator returned this pointer for this layout.
            unsafe { alloc::dealloc(self.allocation, self.layout) };
        }
    }
}

impl Memory for Cpu {
    type Buffer = HostBuffer;

    const IS_HOST: bool = true;

    fn allocate(&self, bytes: usize, contents: Contents) -> Result<HostBuffer> {
        HostBuffer::new(bytes, contents)
    }

    unsafe fn allocate_uninit(&self, bytes: usize) -> Result<HostBuffer> {
        // SAFETY: the caller's contract is the same.
        unsafe { HostBuffer::allocate(bytes, alloc::alloc) }.map(HostBuffer::poisoned)
    }

    fn address(buffer: &HostBuffer) -> *mut u8 {
        buffer.start
    }
}
