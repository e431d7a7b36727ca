//! For tests: buffers with a protected page on each side, one of which they touch.
#![expect(unsafe_code, reason = "changes the protection of its own pages")]

use std::cell::Cell;

use region::{Allocation, Protection, page};

thread_local! {
    static CURRENT: Cell<Option<Fence>> = const { Cell::new(None) };
}

/// The side of a buffer that touches its page.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fence {
    Before,
    /// The buffer stays aligned, so it touches only if it is a whole number of cache lines.
    After,
}

impl Fence {
    /// Runs `test` with this fence for the tensors, scratch and packed weights of this thread.
    pub fn run<R>(self, test: impl FnOnce() -> R) -> R {
        super::storage::LEFTOVERS.take();
        crate::sync::with_local(&CURRENT, Some(self), test)
    }
}

/// What to leave before and after `span` elements, so that they touch the fence if there is one
/// and their buffer is a multiple of `unit`.
pub(crate) fn margins(span: usize, unit: usize) -> Option<[usize; 2]> {
    let spare = (span + unit).next_multiple_of(unit) - span;
    CURRENT.get().map(|fence| if fence == Fence::Before { [0, spare] } else { [spare, 0] })
}

/// Zeroed pages and the start of `len` bytes among them, if there is a fence.
pub(super) fn allocate(len: usize) -> Option<(Allocation, *mut u8)> {
    let (fence, open) = (CURRENT.get()?, len.next_multiple_of(page::size()));
    let mut pages = region::alloc(open + 2 * page::size(), Protection::NONE).unwrap();
    let first = pages.as_mut_ptr::<u8>().wrapping_add(page::size());
    // SAFETY: these pages are the inner ones of the new allocation.
    unsafe { region::protect(first, open, Protection::READ_WRITE) }.unwrap();
    Some((pages, first.wrapping_add(if fence == Fence::After { open - len } else { 0 })))
}
