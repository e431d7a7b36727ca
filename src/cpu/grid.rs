//! Cuts an index space into rectangular blocks.

use std::ops::Range;

use crate::tensor::{MAX_RANK, Strided};

/// A shape cut into blocks, numbered with the last axis varying fastest.
#[derive(Clone, Copy, Debug)]
pub(super) struct Grid {
    rank: usize,
    shape: [usize; MAX_RANK],
    block: [usize; MAX_RANK],
    counts: [usize; MAX_RANK],
    count: usize,
}

/// A range of indices on each axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Block {
    rank: usize,
    pub start: [usize; MAX_RANK],
    pub len: [usize; MAX_RANK],
}

impl Grid {
    /// Any further axes of `block` are ignored.
    pub fn new(shape: &[usize], block: &[usize]) -> Self {
        assert!(shape.len() <= block.len());
        let ones = [1; MAX_RANK];
        let mut grid = Self { rank: shape.len(), shape: ones, block: ones, counts: ones, count: 1 };
        for (axis, (&len, &block)) in shape.iter().zip(block).enumerate() {
            (grid.shape[axis], grid.block[axis]) = (len, block.max(1));
            grid.counts[axis] = len.div_ceil(grid.block[axis]);
            grid.count *= grid.counts[axis];
        }
        grid
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn block(&self, mut index: usize) -> Block {
        let mut block = Block { rank: self.rank, start: [0; MAX_RANK], len: [1; MAX_RANK] };
        for axis in (0..self.rank).rev() {
            if self.counts[axis] > 1 {
                block.start[axis] = index % self.counts[axis] * self.block[axis];
                index /= self.counts[axis];
            }
            block.len[axis] = self.block[axis].min(self.shape[axis] - block.start[axis]);
        }
        block
    }

    pub fn blocks(&self) -> impl Iterator<Item = Block> {
        (0..self.count).map(|index| self.block(index))
    }
}

impl Block {
    #[inline]
    pub fn range(&self, axis: usize) -> Range<usize> {
        self.start[axis]..self.start[axis] + self.len[axis]
    }

    /// The part of this block with only `range` on `axis`, and that part of `view`, which is the block.
    #[inline]
    pub fn part<B>(
        mut self,
        axis: usize,
        range: Range<usize>,
        view: Strided<B>,
    ) -> (Self, Strided<B>) {
        let view = view.narrow(axis, range.start - self.start[axis]..range.end - self.start[axis]);
        (self.start[axis], self.len[axis]) = (range.start, range.len());
        (self, view)
    }

    /// This block with more axes.
    pub fn extended<const N: usize>(mut self, ranges: [Range<usize>; N]) -> Self {
        for range in ranges {
            (self.start[self.rank], self.len[self.rank]) = (range.start, range.len());
            self.rank += 1;
        }
        self
    }

    /// This block of `view`, whose later axes, if it has more, stay whole.
    #[inline]
    pub fn of<B>(&self, view: Strided<B>) -> Strided<B> {
        view.block(&self.start[..self.rank], &self.len[..self.rank])
    }
}

/// The images and channels of `block` in `view`, whose other axes stay whole.
pub(super) fn planes<B>(view: Strided<B>, block: &Block) -> Strided<B> {
    view.block(&block.start[..2], &block.len[..2])
}

/// The length of the fewest equal parts of `len` that are at most `most` long, in multiples of
/// `unit`. It is never zero.
#[inline]
pub(super) fn even_part(len: usize, most: usize, unit: usize) -> usize {
    let units = len.div_ceil(unit).max(1);
    units.div_ceil(units.div_ceil((most / unit).max(1))) * unit
}

/// The largest even block of `shape` with at most `most` elements. It is whole on the last axes,
/// and one long on the first.
pub(super) fn fill_block<const N: usize>(shape: [usize; N], most: usize) -> [usize; N] {
    let mut block = [1; N];
    fill_block_in_order(&shape, 0..N, most, &mut block);
    block
}

/// As [`fill_block`], with the axes taken in `order`. The others are left alone.
pub(super) fn fill_block_in_order(
    shape: &[usize],
    order: impl DoubleEndedIterator<Item = usize>,
    mut most: usize,
    block: &mut [usize],
) {
    for axis in order.rev() {
        let len = shape[axis].max(1);
        (block[axis], most) =
            if len <= most { (len, most / len) } else { (even_part(len, most, 1), 1) };
    }
}

/// Consecutive parts of `range`, each `step` long but the last.
#[inline]
pub(super) fn pieces(
    range: Range<usize>,
    step: usize,
) -> impl Iterator<Item = Range<usize>> + Clone {
    let (mut start, end) = (range.start, range.end);
    std::iter::from_fn(move || {
        (start < end).then(|| {
            let piece = start..end.min(start + step);
            start = piece.end;
            piece
        })
    })
}

/// A block of at most `most` elements that extends only along `axes`, the last of them first.
pub(super) fn block_of(
    shape: &[usize],
    axes: impl DoubleEndedIterator<Item = usize>,
    most: usize,
) -> [usize; MAX_RANK] {
    let mut block = [1; MAX_RANK];
    fill_block_in_order(shape, axes, most, &mut block);
    block
}

/// The longest runs of consecutive indices in `range` that are `wanted`.
pub(super) fn runs(
    mut range: Range<usize>,
    wanted: impl Fn(usize) -> bool,
) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let start = range.find(|&index| wanted(index))?;
        Some(start..range.find(|&index| !wanted(index)).unwrap_or(range.end))
    })
}
