//! Host allocations.
#![expect(unsafe_code, reason = "owns raw memory")]

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::mem::{self, ManuallyDrop};
use std::ptr;

use bytemuck::{cast_slice, cast_slice_mut};

use super::raw::{Raw, RawMut};
use crate::device::{Contents, Cpu, Memory};
use crate::element::{DType, Element, Storable};
use crate::error::{Error, Result};

/// A cache line, which is also the widest vector.
const ALIGNMENT: usize = 64;
/// What an allocation has beyond whole cache lines, so that those can be aligned.
const SLACK: usize = ALIGNMENT - 1;

/// A buffer that holds a whole huge page asks for them, which spares its loads most page walks.
#[cfg(target_os = "linux")]
const HUGE_PAGE: usize = 2 << 20;

/// The most bytes that a thread keeps for its next call. Allocators take larger blocks straight from
/// the system, whose pages are zero at no further cost.
const MOST_LEFTOVERS: usize = 64 << 20;

thread_local! {
    /// What this thread's earlier calls have left, which spares the next one clearing its own.
    static SPARES: [Cell<Option<HostBuffer>>; 2] = const { [Cell::new(None), Cell::new(None)] };
}

/// The buffers that a thread keeps between calls. One call may hold both.
#[derive(Clone, Copy)]
pub(crate) enum Spare {
    Scratch,
    Arena,
}

/// An allocation from the global allocator.
pub(crate) struct HostBuffer {
    allocation: *mut u8,
    layout: Layout,
    start: *mut u8,
    len: usize,
    /// Where it goes when it is dropped, if it is not freed.
    home: Option<Spare>,
}

// SAFETY: the buffer owns its bytes alone, as a `Vec<u8>` does.
unsafe impl Send for HostBuffer {}
// SAFETY: a shared buffer gives out only shared slices.
unsafe impl Sync for HostBuffer {}

impl HostBuffer {
    pub fn new(len: usize, contents: Contents) -> Result<Self> {
        match contents {
            // SAFETY: that allocator initializes every byte.
            Contents::Zeros => unsafe { Self::allocate(len, alloc::alloc_zeroed) },
            Contents::Leftovers if (1..=MOST_LEFTOVERS).contains(&len) => {
                Self::spare(Spare::Scratch, len).map(Self::poisoned)
            }
            Contents::Arbitrary | Contents::Leftovers => {
                Self::new(len, Contents::Zeros).map(Self::poisoned)
            }
        }
    }

    /// Borrows a buffer of this thread's, with whatever it holds. One that is too small is replaced.
    pub fn spare(which: Spare, len: usize) -> Result<Self> {
        let kept = SPARES.try_with(|spares| spares[which as usize].take()).ok().flatten();
        let kept = kept.filter(|kept| kept.layout.size().saturating_sub(SLACK) >= len);
        let mut buffer = kept.map_or_else(|| Self::new(len, Contents::Zeros), Ok)?;
        (buffer.len, buffer.home) = (len, Some(which));
        Ok(buffer)
    }

    /// # Safety
    /// No byte that `allocator` leaves uninitialized may be read, or be part of a slice, before it
    /// is written.
    unsafe fn allocate(len: usize, allocator: unsafe fn(Layout) -> *mut u8) -> Result<Self> {
        if len == 0 {
            return Ok(Self::empty());
        }
        // Aligning by hand keeps the allocator on its fast paths, `calloc` among them.
        let size = len.div_ceil(ALIGNMENT).saturating_mul(ALIGNMENT).saturating_add(SLACK);
        let layout = Layout::array::<u8>(size).map_err(|_| Error::out_of_memory(len))?;
        // SAFETY: the size is not zero.
        let allocation = unsafe { allocator(layout) };
        if allocation.is_null() {
            return Err(Error::out_of_memory(len));
        }
        #[cfg(target_os = "linux")]
        if len >= HUGE_PAGE {
            // It is only advice, so a refusal changes nothing.
            let first = allocation.map_addr(|address| address.next_multiple_of(HUGE_PAGE));
            let whole = (len - (first.addr() - allocation.addr())) / HUGE_PAGE * HUGE_PAGE;
            // SAFETY: those pages lie in the allocation, and the advice keeps their contents.
            unsafe { libc::madvise(first.cast(), whole, libc::MADV_HUGEPAGE) };
        }
        let start = allocation.map_addr(|address| address.next_multiple_of(ALIGNMENT));
        Ok(Self::owning(allocation, layout, start, len))
    }

    fn empty() -> Self {
        let start = ptr::without_provenance_mut(ALIGNMENT);
        Self::owning(start, Layout::new::<()>(), start, 0)
    }

    fn owning(allocation: *mut u8, layout: Layout, start: *mut u8, len: usize) -> Self {
        Self { allocation, layout, start, len, home: None }
    }

    /// In a debug build, fills the buffer with what is a NaN in every float. That exposes a result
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
        // SAFETY: the buffer owns these bytes, and is borrowed.
        unsafe { Raw::within::<Cpu>(self.start, self.len, dtype, layout) }
    }

    /// The same, for writing.
    pub fn view_mut(&mut self, dtype: DType, layout: super::Layout) -> RawMut<'_> {
        // SAFETY: the buffer owns these bytes, and is borrowed mutably.
        unsafe { RawMut::within::<Cpu>(self.start, self.len, dtype, layout) }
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
        if let Some(home) = self.home.take() {
            let buffer = mem::replace(self, Self::empty());
            // A thread that is exiting keeps nothing.
            _ = SPARES.try_with(|spares| spares[home as usize].set(Some(buffer)));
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
