//! Axes that an operator works along.

use crate::error::{Error, Result};
use crate::tensor::{Layout, MAX_RANK, Strided};

/// The index of an axis of `shape`. A negative one counts from the end.
pub(crate) fn resolve_axis(axis: isize, shape: &[usize]) -> Result<usize> {
    let index = if axis < 0 { shape.len().checked_add_signed(axis) } else { Some(axis as usize) };
    index
        .filter(|&it| it < shape.len())
        .ok_or_else(|| Error::option("axis", format_args!("an axis of shape {shape:?}"), axis))
}

/// Some of a tensor's axes, as a bit for each.
#[derive(Clone, Copy)]
pub(super) struct Axes {
    rank: usize,
    bits: u32,
}

impl Axes {
    pub fn all(shape: &[usize]) -> Self {
        Self { rank: shape.len(), bits: !0 }
    }

    pub fn of(axes: &[isize], shape: &[usize]) -> Result<Self> {
        axes.iter().try_fold(
            Self { rank: shape.len(), bits: 0 },
            |known, &axis| match resolve_axis(axis, shape)? {
                index if known.contains(index) => {
                    Err(Error::option("axes", "each axis at most once", format_args!("{axes:?}")))
                }
                index => Ok(Self { bits: known.bits | 1 << index, ..known }),
            },
        )
    }

    pub fn contains(self, axis: usize) -> bool {
        self.bits >> axis & 1 == 1
    }

    fn these(self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.rank).filter(move |&axis| self.contains(axis))
    }

    fn others(self) -> impl Iterator<Item = usize> {
        (0..self.rank).filter(move |&axis| !self.contains(axis))
    }

    /// Where these begin once they are [last](Self::last).
    pub fn start(self) -> usize {
        self.others().count()
    }

    /// The elements that lie along them.
    pub fn volume(self, shape: &[usize]) -> usize {
        self.these().map(|axis| shape[axis]).product()
    }

    /// `view` with these axes after the others.
    pub fn last<B>(self, view: Strided<B>) -> Strided<B> {
        view.permute(self.others().chain(self.these()))
    }

    /// The layout of a reduction of `x` along them. They stay, one long, if they are `kept`.
    pub fn reduced(self, x: &Layout, are_kept: bool) -> Result<Layout> {
        let (mut shape, mut rank) = ([0; MAX_RANK], 0);
        for (axis, &len) in
            x.shape().iter().enumerate().filter(|it| are_kept || !self.contains(it.0))
        {
            (shape[rank], rank) = (if self.contains(axis) { 1 } else { len }, rank + 1);
        }
        if are_kept { x.result_like(&shape[..rank]) } else { Layout::row_major(&shape[..rank]) }
    }

    /// A reduction's result with these axes, one long.
    pub fn restored<B>(self, view: Strided<B>) -> Strided<B> {
        if view.shape().len() == self.rank {
            view
        } else {
            self.these().fold(view, Strided::insert)
        }
    }

    /// The same without them.
    pub fn dropped<B>(self, view: Strided<B>) -> Strided<B> {
        self.these().rfold(self.restored(view), |view, axis| view.index(axis, 0))
    }
}
