//! An allocator that can put a protected page on each side of a buffer, one of which it touches.
#![expect(unsafe_code, reason = "an allocator")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Mutex;

use region::{Allocation, Protection, page};

use crate::sync::{lock, with_local};

#[global_allocator]
static ALLOCATOR: Fencing = Fencing;
/// The pages of each fenced allocation, by its address.
static FENCED: Mutex<BTreeMap<usize, Pages>> = Mutex::new(BTreeMap::new());

thread_local! {
    static CURRENT: Cell<Option<Fence>> = const { Cell::new(None) };
}

/// The side of a buffer that touches its page.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fence {
    Before,
    /// The buffer stays aligned, so it touches only if it is a whole number of cache lines.
    After,
}

impl Fence {
    /// Runs `test` with this fence for the tensors, scratch and packed weights of this thread.
    pub fn run<R>(self, test: impl FnOnce() -> R) -> R {
        with_local(&CURRENT, Some(self), test)
    }
}

struct Fencing;

struct Pages(#[expect(dead_code, reason = "dropping it unmaps them")] Allocation);

// SAFETY: any thread may unmap pages.
unsafe impl Send for Pages {}

/// Whether it looks like a host buffer's: whole cache lines, and room to align them. To fence every
/// other allocation too would be slow.
fn is_buffer(layout: Layout) -> bool {
    layout.align() == 1 && layout.size() % 64 == 63
}

/// Zeroed memory, if there is a fence for this allocation.
fn fenced(layout: Layout) -> Option<*mut u8> {
    let fence = CURRENT.get().filter(|_| is_buffer(layout))?;
    let open = layout.size().next_multiple_of(page::size());
    let mut pages = region::alloc(open + 2 * page::size(), Protection::NONE).unwrap();
    let first = pages.as_mut_ptr::<u8>().wrapping_add(page::size());
    // SAFETY: these pages are the inner ones of the new allocation.
    unsafe { region::protect(first, open, Protection::READ_WRITE) }.unwrap();
    let start = first.wrapping_add(if fence == Fence::After { open - layout.size() } else { 0 });
    lock(&FENCED).insert(start.addr(), Pages(pages));
    Some(start)
}

// SAFETY: a fenced allocation has pages of its own, and any other is the system's.
unsafe impl GlobalAlloc for Fencing {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is the same.
        fenced(layout).unwrap_or_else(|| unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is the same.
        fenced(layout).unwrap_or_else(|| unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        if !is_buffer(layout) || lock(&FENCED).remove(&start.addr()).is_none() {
            // SAFETY: it is not fenced, so the system made it.
            unsafe { System.dealloc(start, layout) };
        }
    }
}
