//! Hints that bring memory into the cache before it is needed. They never fault.

use crate::tensor::{Loop, Nest, Strided};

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

/// Memory that a product fetches, a little with each term, for the work that follows it: `rows` runs
/// of `width` bytes, `pitch` apart.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Prefetch {
    start: *const u8,
    width: usize,
    rows: usize,
    pitch: usize,
    /// The bytes of the first row that have been taken.
    taken: usize,
}

impl Prefetch {
    pub const NOTHING: Self = Self::run(std::ptr::null(), 0);

    const fn run(start: *const u8, width: usize) -> Self {
        Self { start, width, rows: (width > 0) as usize, pitch: 0, taken: 0 }
    }

    /// As much again as `data`, from its end.
    #[inline]
    pub fn after<A>(data: &[A]) -> Self {
        Self::run(data.as_ptr_range().end.cast(), size_of_val(data))
    }

    /// The memory of `view`, if it fills most of one run, or of one for each index of an axis.
    pub fn of<B>(view: &Strided<B>) -> Self {
        let ((origin, span), size) = (view.layout().span(), view.dtype().size());
        let (start, len) = (view.address().wrapping_sub(origin * size), view.layout().len());
        if span <= len + len / 4 {
            return Self::run(start, span * size);
        }
        let axes = view.layout().axes().map(|(len, step)| Loop { len, steps: [step.abs()] });
        let mut nest = Nest::new(axes);
        nest.sort_by(|each| each.steps[0]);
        let Loop { len: rows, steps: [pitch] } = *nest.last().unwrap_or(&Loop::ONCE);
        let width = span - (rows - 1) * pitch as usize;
        if width * size >= LINE_BYTES && width.saturating_mul(rows) <= 2 * len {
            Self { start, width: width * size, rows, pitch: pitch as usize * size, taken: 0 }
        } else {
            Self::run(start, if span <= 2 * len { span * size } else { 0 })
        }
    }

    /// As much again, from the end of each row.
    pub fn following(self) -> Self {
        Self { start: self.start.wrapping_add(self.width), ..self }
    }

    /// Leaves out the start of each row if `known` covers it.
    pub fn without(self, known: Self) -> Self {
        let covered = known.following().start.addr().saturating_sub(self.start.addr());
        if known.start > self.start || known.pitch != self.pitch {
            self
        } else if covered < self.width {
            Self { start: self.start.wrapping_add(covered), width: self.width - covered, ..self }
        } else {
            Self::NOTHING
        }
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.rows * self.width - self.taken
    }

    /// Removes about `bytes` from the front: whole rows, or a part of one.
    #[inline]
    pub fn take(&mut self, bytes: usize) -> Self {
        if self.rows == 0 {
            return Self::NOTHING;
        }
        if self.taken == 0 && bytes >= self.width {
            let front = Self { rows: bytes.div_ceil(self.width).min(self.rows), ..*self };
            self.skip(front.rows);
            return front;
        }
        self.take_from_row(bytes)
    }

    #[inline]
    fn take_from_row(&mut self, bytes: usize) -> Self {
        let front =
            Self::run(self.start.wrapping_add(self.taken), bytes.min(self.width - self.taken));
        self.taken += front.width;
        if self.taken == self.width {
            self.skip(1);
        }
        front
    }

    #[inline]
    fn skip(&mut self, rows: usize) {
        let start = self.start.wrapping_add(rows * self.pitch);
        *self = Self { start, rows: self.rows - rows, taken: 0, ..*self };
    }

    /// The stream that spreads a single run over so many `turns`.
    #[inline]
    pub(super) fn spread(&self, turns: impl FnOnce() -> usize) -> Stream {
        match self.rows {
            1 => Stream { next: self.start, step: rate(self.width, turns()) },
            _ => Stream::IDLE,
        }
    }
}

/// The bytes to fetch on each of `turns` turns. A kernel fetches one line at a time.
fn rate(bytes: usize, turns: usize) -> usize {
    bytes.div_ceil(turns.max(1)).min(LINE_BYTES)
}

/// What a kernel prefetches: an address that moves on with each turn of its inner loop.
#[derive(Clone, Copy)]
pub(super) struct Stream {
    pub next: *const u8,
    pub step: usize,
}

impl Stream {
    /// It stays on one valid line, which is cheaper than a branch.
    pub const IDLE: Self = Self { next: &0, step: 0 };

    #[inline(always)]
    pub fn fetch(&mut self) {
        prefetch_for_later(self.next);
        self.advance(1);
    }

    #[inline(always)]
    pub fn advance(&mut self, turns: usize) {
        self.next = self.next.wrapping_add(turns * self.step);
    }
}

/// Deals out two ranges, one after the other, as streams for the tiles of one product.
pub(super) struct Pacer {
    ranges: [Prefetch; 2],
    rate: usize,
}

impl Pacer {
    /// For a product of so many `turns` in all.
    #[inline]
    pub fn new(ranges: [Prefetch; 2], turns: impl FnOnce() -> usize) -> Self {
        let bytes = ranges[0].bytes() + ranges[1].bytes();
        // Tiles are dealt out whole, so it hurries a little to finish in time.
        Self { ranges, rate: if bytes == 0 { 0 } else { rate(bytes + bytes / 4, turns()) } }
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.rate == 0
    }

    /// The stream for the next tiles, each of so many `turns`, and how many of the `most` take it.
    #[inline]
    pub fn deal(&mut self, turns: usize, most: usize) -> (Stream, usize) {
        let each = self.rate * turns;
        let Some(range) = self.ranges.iter_mut().find(|range| each > 0 && range.rows > 0) else {
            return (Stream::IDLE, most);
        };
        let run = range.take_from_row(most * each);
        let tiles = run.width.div_ceil(each);
        (run.spread(|| tiles * turns), tiles)
    }
}

/// Two ranges to prefetch, of which each of a number of products takes a share.
pub(crate) struct PrefetchQueue {
    ranges: [Prefetch; 2],
    products: usize,
}

impl PrefetchQueue {
    pub fn new(ranges: [Prefetch; 2], products: usize) -> Self {
        Self { ranges, products }
    }

    /// What the next product should fetch of the first range that is left.
    #[inline]
    pub fn share(&mut self) -> Prefetch {
        let bytes = self.ranges[0].bytes() + self.ranges[1].bytes();
        if bytes == 0 {
            return Prefetch::NOTHING;
        }
        // A share ends with its range, so the last product is kept in reserve.
        self.products = self.products.max(2) - 1;
        self.ranges[usize::from(self.ranges[0].rows == 0)].take(bytes.div_ceil(self.products))
    }

    /// What the next product should fetch of each range.
    pub fn share_of_each(&mut self) -> [Prefetch; 2] {
        let products = self.products.max(1);
        self.products = products - 1;
        self.ranges.each_mut().map(|range| range.take(range.bytes().div_ceil(products)))
    }
}
