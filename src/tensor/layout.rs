//! Shapes and strides.

use std::fmt;

use crate::const_error::{ConstError, ConstResult, attempt};
use crate::error::{Error, ErrorKind, Result};

pub(crate) const MAX_RANK: usize = 8;

/// The most elements that a tensor has or spans. It leaves room to count bytes and to add
/// positions in an `isize`.
pub(crate) const MAX_LEN: usize = isize::MAX as usize / 8;

/// A shape, and for each axis the distance in elements from one index to the next.
///
/// A layout has at most 8 axes. Strides may be zero or negative.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Layout {
    rank: usize,
    // Entries past the rank are zero, which the derived traits rely on.
    shape: [usize; MAX_RANK],
    strides: [isize; MAX_RANK],
}

impl Layout {
    /// The dense layout whose last axis varies fastest: PyTorch's default.
    pub fn row_major(shape: &[usize]) -> Result<Self> {
        Self::checked(shape).map_err(ConstError::error)
    }

    /// [`Self::row_major`] for the rules that also run at compile time.
    pub(crate) const fn checked(shape: &[usize]) -> ConstResult<Self> {
        attempt!(check_shape(shape));
        Ok(Self::dense(shape))
    }

    /// The dense layout whose axis 1 varies fastest: PyTorch's `channels_last`, for any rank.
    ///
    /// The shape stays in PyTorch's order, `(N, C, spatial...)`. Convolution is fastest in it.
    pub fn channels_last(shape: &[usize]) -> Result<Self> {
        check_shape(shape).map_err(ConstError::error)?;
        let rank = shape.len();
        Ok(Self::dense_in_order(
            shape,
            (0..rank).map(|i| match i {
                0 => 0,
                _ if i + 1 == rank => 1,
                _ => i + 1,
            }),
        ))
    }

    /// The layout with the given strides, in elements.
    pub fn strided(shape: &[usize], strides: &[isize]) -> Result<Self> {
        check_shape(shape).map_err(ConstError::error)?;
        if strides.len() != shape.len() {
            let expected = format_args!("a stride for each axis of shape {shape:?}");
            let got = format_args!("{strides:?}");
            return Err(Error::new(ErrorKind::Layout, "strides", expected, got));
        }
        let span = shape.iter().zip(strides).fold(0usize, |span, (len, stride)| {
            span.saturating_add(len.saturating_sub(1).saturating_mul(stride.unsigned_abs()))
        });
        if span >= MAX_LEN {
            let expected = "a span of memory that is not too large to address";
            let got = format_args!("{strides:?} for shape {shape:?}");
            return Err(Error::new(ErrorKind::TooLarge, "strides", expected, got));
        }
        Ok(Self::from_axes(shape.iter().copied().zip(strides.iter().copied())))
    }

    /// The length of each axis.
    #[inline]
    pub const fn shape(&self) -> &[usize] {
        self.shape.split_at(self.rank).0
    }

    /// The stride of each axis, in elements.
    #[inline]
    pub fn strides(&self) -> &[isize] {
        &self.strides[..self.rank]
    }

    /// The number of axes.
    #[inline]
    pub const fn rank(&self) -> usize {
        self.rank
    }

    /// The number of elements.
    #[inline]
    pub const fn len(&self) -> usize {
        let (mut len, mut axis) = (1, 0);
        while axis < self.rank {
            (len, axis) = (len * self.shape[axis], axis + 1);
        }
        len
    }

    /// Whether there are no elements.
    #[inline]
    pub const fn is_empty(&self) -> bool {
        let mut axis = 0;
        while axis < self.rank && self.shape[axis] > 0 {
            axis += 1;
        }
        axis < self.rank
    }

    /// Whether the elements lie in row-major order with no gaps.
    pub fn is_row_major(&self) -> bool {
        self.same_addresses(&Self::dense(self.shape()))
    }

    /// How many elements lie side by side along the axes other than `apart`.
    pub(crate) fn contiguous_len(&self, apart: Option<usize>) -> usize {
        let next = |&len: &usize| {
            let mut axes = self.axes().enumerate().filter(|&(axis, _)| Some(axis) != apart);
            let (_, (turns, _)) = axes.find(|(_, it)| it.0 > 1 && it.1.unsigned_abs() == len)?;
            len.checked_mul(turns)
        };
        std::iter::successors(Some(1), next).last().unwrap_or(1)
    }

    #[inline]
    pub(crate) fn from_axes(axes: impl IntoIterator<Item = (usize, isize)>) -> Self {
        let mut layout = Self { rank: 0, shape: [0; MAX_RANK], strides: [0; MAX_RANK] };
        for (len, stride) in axes {
            (layout.shape[layout.rank], layout.strides[layout.rank]) = (len, stride);
            layout.rank += 1;
        }
        layout
    }

    /// The row-major layout of a shape that is known to be valid.
    #[inline]
    pub(crate) const fn dense(shape: &[usize]) -> Self {
        let mut layout = Self { rank: shape.len(), shape: [0; MAX_RANK], strides: [0; MAX_RANK] };
        let (mut axis, mut stride) = (shape.len(), 1);
        while axis > 0 {
            axis -= 1;
            (layout.shape[axis], layout.strides[axis]) = (shape[axis], stride);
            if shape[axis] > 0 {
                stride *= shape[axis] as isize;
            }
        }
        layout
    }

    /// The dense layout whose axes nest in `order`, outermost first.
    #[inline]
    pub(crate) fn dense_in_order(
        shape: &[usize],
        order: impl DoubleEndedIterator<Item = usize>,
    ) -> Self {
        let mut layout = Self::from_axes(shape.iter().map(|&len| (len, 0)));
        let mut stride = 1;
        for axis in order.rev() {
            layout.strides[axis] = stride;
            stride *= shape[axis].max(1) as isize;
        }
        layout
    }

    /// The dense layout that an operation gives a result of `shape`: channels-last if this one is,
    /// else row-major.
    pub fn result_like(&self, shape: &[usize]) -> Result<Self> {
        if self.is_channels_last() { Self::channels_last(shape) } else { Self::row_major(shape) }
    }

    /// Whether there are elements, with no gaps, no overlap and no negative strides.
    #[inline]
    pub(crate) fn is_dense(&self) -> bool {
        let mut covered = 1;
        while let Some((len, _)) = self.axes().find(|&(len, step)| len > 1 && step == covered) {
            covered *= len as isize;
        }
        covered as usize == self.len()
    }

    /// Whether the channels vary fastest, and there are pixels to tell that by.
    pub(crate) fn is_channels_last(&self) -> bool {
        // With one channel the two layouts have the same addresses, but the strides tell them apart.
        self.rank > 2 && self.strides[1] == 1 && self.shape()[2..].iter().any(|&len| len > 1)
    }

    /// The axes from the largest stride to the smallest.
    pub(crate) fn memory_order(&self) -> impl DoubleEndedIterator<Item = usize> + Clone + use<> {
        let mut order: [usize; MAX_RANK] = std::array::from_fn(|axis| axis);
        order[..self.rank].sort_unstable_by_key(|&axis| {
            let stride =
                if self.shape[axis] > 1 { self.strides[axis].unsigned_abs() } else { usize::MAX };
            (std::cmp::Reverse(stride), axis)
        });
        order.into_iter().take(self.rank)
    }

    /// The length and stride of each axis.
    #[inline]
    pub(crate) fn axes(
        &self,
    ) -> impl DoubleEndedIterator<Item = (usize, isize)> + ExactSizeIterator + Clone {
        self.shape().iter().copied().zip(self.strides().iter().copied())
    }

    #[inline]
    pub(crate) fn set_axis(&mut self, axis: usize, len: usize, stride: isize) {
        assert!(axis < self.rank);
        (self.shape[axis], self.strides[axis]) = (len, stride);
    }

    /// Whether both put every element at the same offset. Strides that are never used may differ.
    pub(crate) fn same_addresses(&self, other: &Self) -> bool {
        self.shape() == other.shape()
            && (self.is_empty()
                || self.axes().zip(other.axes()).all(|(a, b)| a.0 == 1 || a.1 == b.1))
    }

    /// The offset of the first element from the lowest, and the count from lowest to highest.
    #[inline]
    pub(crate) fn span(&self) -> (usize, usize) {
        if self.is_empty() {
            return (0, 0);
        }
        self.axes().fold((0, 1), |(origin, span), (len, stride)| {
            let reach = (len - 1) * stride.unsigned_abs();
            (if stride < 0 { origin + reach } else { origin }, span + reach)
        })
    }

    /// The offset of each element, in row-major order.
    pub(crate) fn offsets(&self) -> impl ExactSizeIterator<Item = isize> + use<> {
        let (layout, mut index, mut next) = (*self, [0; MAX_RANK], 0);
        (0..self.len()).map(move |_| {
            let offset = next;
            for (i, (len, stride)) in index[..layout.rank].iter_mut().zip(layout.axes()).rev() {
                if *i + 1 < len {
                    (*i, next) = (*i + 1, next + stride);
                    break;
                }
                (*i, next) = (0, next - *i as isize * stride);
            }
            offset
        })
    }

    /// The offset of the element at `index`, if there is one.
    pub(crate) fn offset(&self, index: &[usize]) -> Option<isize> {
        if index.len() != self.rank {
            return None;
        }
        let terms = index.iter().zip(self.axes());
        terms.map(|(&i, (len, stride))| (i < len).then(|| i as isize * stride)).sum()
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "shape {:?} with strides {:?}", self.shape(), self.strides())
    }
}

const fn check_shape(shape: &[usize]) -> ConstResult<()> {
    if shape.len() > MAX_RANK {
        let numbers = [MAX_RANK, shape.len()];
        return Err(ConstError::shape("shape", "expected at most {} axes, got {}", &numbers));
    }
    let (mut count, mut axis) = (1usize, 0);
    while axis < shape.len() {
        // An empty axis counts as one, because the strides of the others must still be computed.
        if shape[axis] > 0 {
            count = count.saturating_mul(shape[axis]);
        }
        axis += 1;
    }
    if count > MAX_LEN {
        let message = "expected a number of elements that is not too large to address, got []";
        return Err(ConstError::too_large("shape", message, shape));
    }
    Ok(())
}
