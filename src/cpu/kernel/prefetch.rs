//! Hints that bring memory into the cache before it is needed. They never fault.

use crate::tensor::Strided;

pub(super) const LINE_BYTES: usize = 64;

/// Hints that the cache line at `address`, which need not be valid, is wanted at once.
#[inline(always)]
pub(super) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it accesses nothing.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Hints that the line is wanted after the work in hand, so it need not reach the first level.
#[inline(always)]
pub(super) fn prefetch_for_later(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it accesses nothing.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Memory that a product fetches, a little with each term, for the work that follows it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Prefetch {
    start: *const u8,
    bytes: usize,
}

impl Prefetch {
    pub const NOTHING: Self = Self { start: std::ptr::null(), bytes: 0 };

    /// As much again as `data`, from its end.
    #[inline]
    pub fn after<A>(data: &[A]) -> Self {
        Self { start: data.as_ptr_range().end.cast(), bytes: size_of_val(data) }
    }

    /// The memory that `view` spans, if the view fills most of it.
    pub fn of<B>(view: &Strided<B>) -> Self {
        let ((origin, span), size) = (view.layout().span(), view.dtype().size());
        let bytes = if span <= 2 * view.layout().len() { span * size } else { 0 };
        Self { start: view.address().wrapping_sub(origin * size), bytes }
    }

    /// As much again, from the end.
    pub fn following(self) -> Self {
        Self { start: self.start.wrapping_add(self.bytes), ..self }
    }

    /// Leaves out the start of this range if `known` covers it.
    pub fn without(mut self, known: Self) -> Self {
        if known.start <= self.start {
            self.take(known.following().start.addr().saturating_sub(self.start.addr()));
        }
        self
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Removes the first `bytes`, or all that there are.
    #[inline]
    pub fn take(&mut self, bytes: usize) -> Self {
        let taken = Self { start: self.start, bytes: bytes.min(self.bytes) };
        *self =
            Self { start: self.start.wrapping_add(taken.bytes), bytes: self.bytes - taken.bytes };
        taken
    }

    /// Where to start, and the bytes to advance by on each of `terms` terms. With nothing to fetch
    /// it stays on `cached`, which is cheaper than a branch.
    #[inline]
    pub(super) fn spread(
        &self,
        terms: impl FnOnce() -> usize,
        cached: *const u8,
    ) -> (*const u8, usize) {
        match self.bytes {
            0 => (cached, 0),
            bytes => (self.start, bytes.div_ceil(terms().max(1)).min(LINE_BYTES)),
        }
    }
}

/// Two ranges to prefetch, of which each of a number of products takes a share.
pub(crate) struct PrefetchQueue {
    ranges: [Prefetch; 2],
    share: usize,
}

impl PrefetchQueue {
    pub fn new(mut ranges: [Prefetch; 2], products: usize) -> Self {
        // A product fetches from one range, so a single one should have the longer.
        ranges.sort_unstable_by_key(|range| std::cmp::Reverse(range.bytes));
        Self { ranges, share: (ranges[0].bytes + ranges[1].bytes).div_ceil(products.max(2) - 1) }
    }

    /// What the next product should fetch.
    #[inline]
    pub fn share(&mut self) -> Prefetch {
        self.ranges[usize::from(self.ranges[0].bytes == 0)].take(self.share)
    }
}
