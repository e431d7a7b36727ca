//! Host allocations.
#![expect(unsafe_code, reason = "owns raw memory")]

use std::alloc::{self, Layout};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr;

use super::raw::{Outline, Raw, RawMut};
use crate::device::{Contents, Cpu, Memory};
use crate::element::{DType, Element};
use crate::error::{Error, Result};

/// A cache line, which is also the widest vector.
const ALIGNMENT: usize = 64;

/// An allocation from the global allocator.
pub(crate) struct HostBuffer {
    allocation: *mut u8,
    layout: Layout,
    start: *mut u8,
    len: usize,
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
        if len == 0 {
            let start = ptr::without_provenance_mut(ALIGNMENT);
            return Ok(Self::owning(start, Layout::new::<()>(), start, len));
        }
        #[cfg(test)]
        if let Some((pages, start)) = super::fence::allocate(len.next_multiple_of(ALIGNMENT)) {
            return Ok(Self {
                allocation: start,
                layout: Layout::new::<()>(),
                start,
                len,
                _pages: Some(pages),
            });
        }
        // Aligning by hand keeps the allocator on its fast paths, `calloc` among them.
        let layout = Layout::array::<u8>(len.saturating_add(ALIGNMENT))
            .map_err(|_| Error::out_of_memory(len))?;
        // SAFETY: the size is not zero.
        let allocation = unsafe {
            match contents {
                Contents::Zeros => alloc::alloc_zeroed(layout),
                Contents::Arbitrary => alloc::alloc(layout),
            }
        };
        if allocation.is_null() {
            return Err(Error::out_of_memory(len));
        }
        if contents == Contents::Arbitrary {
            // SAFETY: these bytes have just been allocated.
            unsafe { initialize_arbitrarily(allocation, layout.size()) };
        }
        let start = allocation.map_addr(|address| address.next_multiple_of(ALIGNMENT));
        Ok(Self::owning(allocation, layout, start, len))
    }

    fn owning(allocation: *mut u8, layout: Layout, start: *mut u8, len: usize) -> Self {
        Self {
            allocation,
            layout,
            start,
            len,
            #[cfg(test)]
            _pages: None,
        }
    }

    pub fn from_vec<T: Element>(data: Vec<T>) -> Self {
        let mut data = ManuallyDrop::new(data);
        let layout =
            Layout::array::<T>(data.capacity()).expect("a Vec's allocation has this layout");
        let start = data.as_mut_ptr().cast();
        Self::owning(start, layout, start, size_of_val(data.as_slice()))
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the buffer owns these bytes, and every constructor initializes them.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }

    /// The buffer's start as a tensor with a dense layout.
    pub fn view(&self, dtype: DType, layout: super::Layout) -> Raw<'_> {
        self.check_holds(dtype, layout);
        // SAFETY: the elements are aligned, and lie in the buffer.
        unsafe { Raw::new(self.start, dtype, layout) }
    }

    /// The same, for writing.
    pub fn view_mut(&mut self, dtype: DType, layout: super::Layout) -> RawMut<'_> {
        self.check_holds(dtype, layout);
        // SAFETY: the elements are aligned and distinct, and lie in the buffer.
        unsafe { RawMut::new(self.start, dtype, layout) }
    }

    fn check_holds(&self, dtype: DType, layout: super::Layout) {
        assert!(layout.is_empty() || Outline::of(dtype, layout).is_dense(dtype));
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

/// Makes memory count as initialized, without paying to clear it where that is possible.
///
/// # Safety
/// The bytes must be writable.
#[inline]
unsafe fn initialize_arbitrarily(memory: *mut u8, len: usize) {
    if cfg!(debug_assertions) || !cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
        // SAFETY: the bytes are writable. These are a NaN in every type, which exposes a result
        // that depends on them.
        unsafe { memory.write_bytes(0xff, len) };
    }
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: the empty assembly stands for code that has written every byte with the value that
    // it already had, so the compiler may not treat them as undefined.
    unsafe {
        std::arch::asm!("/* {} */", in(reg) memory, options(nostack, preserves_flags));
    }
}

/// Lends `N` elements of the stack, aligned for any vector and with arbitrary values.
#[inline]
pub(crate) fn with_stack_buffer<T: Element, const N: usize, R>(
    work: impl FnOnce(&mut [T]) -> R,
) -> R {
    #[repr(align(64))]
    struct Aligned<B>(B);
    let mut buffer = Aligned(MaybeUninit::<[T; N]>::uninit());
    // SAFETY: the bytes are the buffer's, and every bit pattern is a valid element.
    work(unsafe {
        initialize_arbitrarily(buffer.0.as_mut_ptr().cast(), size_of::<[T; N]>());
        buffer.0.assume_init_mut()
    })
}

impl Drop for HostBuffer {
    fn drop(&mut self) {
        if self.layout.size() > 0 {
            // SAFETY: the global allocator returned this pointer for this layout.
            unsafe { alloc::dealloc(self.allocation, self.layout) };
        }
    }
}

impl Memory for Cpu {
    type Buffer = HostBuffer;

    fn allocate(&self, bytes: usize, contents: Contents) -> Result<HostBuffer> {
        HostBuffer::new(bytes, contents)
    }

    fn address(buffer: &HostBuffer) -> *mut u8 {
        buffer.start
    }
}

/// Aligned bytes as elements.
pub(crate) fn reinterpret<T: Element>(bytes: &[u8]) -> &[T] {
    assert!(bytes.as_ptr().cast::<T>().is_aligned());
    // SAFETY: the bytes are aligned, and every bit pattern is a valid element.
    unsafe { std::slice::from_raw_parts(bytes.as_ptr().cast(), bytes.len() / size_of::<T>()) }
}

/// The bits of `elements` as `bf16`.
pub(crate) fn as_bf16_mut<T: Element>(elements: &mut [T]) -> &mut [half::bf16] {
    // SAFETY: no element is less aligned, and every bit pattern is valid in both types.
    unsafe {
        std::slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), size_of_val(elements) / 2)
    }
}

/// Aligned bytes as mutable elements.
pub(crate) fn reinterpret_mut<T: Element>(bytes: &mut [u8]) -> &mut [T] {
    assert!(bytes.as_ptr().cast::<T>().is_aligned());
    // SAFETY: as in `reinterpret`, and elements have no padding to leave bytes undefined.
    unsafe {
        std::slice::from_raw_parts_mut(bytes.as_mut_ptr().cast(), bytes.len() / size_of::<T>())
    }
}
