//! Sizes and allocations that fail cleanly, and the division of scratch.

use crate::error::{Error, Result};

/// The scratch that some work needs, in elements of the sums' type.
#[derive(Clone, Copy, Debug, Default)]
pub struct ScratchLen {
    pub shared: usize,
    pub per_thread: usize,
    /// The most threads that it can use.
    pub threads: usize,
}

impl ScratchLen {
    /// What so many threads need for themselves.
    pub fn private(&self, threads: usize) -> usize {
        self.per_thread.saturating_mul(threads.min(self.threads).max(1))
    }

    pub fn total(&self, threads: usize) -> usize {
        self.private(threads).saturating_add(self.shared)
    }
}

/// Buffers start on cache lines: this many elements are a whole number of them.
pub const LINE: usize = 16;

pub fn aligned(len: usize) -> usize {
    len.checked_next_multiple_of(LINE).unwrap_or(usize::MAX)
}

/// `len` rounded up to an odd number of cache lines, so that a walk with that stride uses every
/// set of the cache.
pub fn odd_lines(len: usize) -> usize {
    (len.div_ceil(LINE) | 1).saturating_mul(LINE)
}

/// The room that [`carve`] needs.
pub fn carved_len(lengths: &[usize]) -> usize {
    lengths.iter().map(|&len| aligned(len)).fold(0, usize::saturating_add)
}

/// Cuts aligned buffers of the given lengths off the front of `scratch`.
#[inline(always)]
pub fn carve<'a, A, const N: usize>(
    scratch: &mut &'a mut [A],
    lengths: [usize; N],
) -> [&'a mut [A]; N] {
    std::array::from_fn(|i| {
        scratch.split_off_mut(..aligned(lengths[i])).expect("the scratch was sized by the plan")
    })
}

/// Collects `items` into room for `count`, which is reserved without aborting.
pub fn try_collect<T>(count: usize, items: impl Iterator<Item = Result<T>>) -> Result<Vec<T>> {
    let mut list = Vec::new();
    list.try_reserve_exact(count)
        .map_err(|_| Error::out_of_memory(count.saturating_mul(size_of::<T>())))?;
    for item in items {
        list.push(item?);
    }
    Ok(list)
}
