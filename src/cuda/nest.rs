//! Describes views to the kernels: as nested axes that step through several tensors at once.

use std::array::from_fn;

use monokern_ptx::Type;
use monokern_ptx::arguments::{self, Digit, Divisor, Index, MAX_TENSORS, PerChannel};

use super::Cuda;
use crate::backend::{Nonlinearity, Update};
use crate::element::{DType, FloatType};
use crate::error::{Error, ErrorKind, Result};
use crate::tensor::{self, Level, Strided};

/// The most that a kernel counts to. Its division is exact up to here.
pub(super) const MAX_COUNT: usize = i32::MAX as usize;

/// A count for a kernel.
pub(super) fn count(what: &str, count: usize) -> Result<u32> {
    if count > MAX_COUNT {
        let expected = format_args!("a problem that is not too large for a GPU: under 2^31 {what}");
        return Err(Error::new(ErrorKind::TooLarge, "shape", expected, count));
    }
    Ok(count as u32)
}

pub(super) fn element(dtype: DType) -> Type {
    match dtype.as_float() {
        FloatType::F16 => Type::F16,
        FloatType::Bf16 => Type::Bf16,
        FloatType::F32 => Type::F32,
        FloatType::F64 => Type::F64,
    }
}

pub(super) fn address<B>(view: Strided<B>) -> u64 {
    view.address().addr() as u64
}

/// The stride of an axis in bytes. It wraps, as only that of an axis with one index can.
pub(super) fn stride<B>(view: Strided<B>, axis: usize) -> isize {
    view.strides()[axis].wrapping_mul(view.dtype().size() as isize)
}

pub(super) fn per_channel<B: Copy>(values: Option<Strided<B>>) -> PerChannel {
    let describe =
        |values| PerChannel { address: address(values), stride: stride(values, 0) as u64 };
    values.map(describe).unwrap_or_default()
}

impl From<Nonlinearity> for arguments::Activation {
    fn from(Nonlinearity { formula, parameters }: Nonlinearity) -> Self {
        Self { formula: formula as u64, parameters }
    }
}

impl From<Update> for arguments::Update {
    fn from(Update { scale, accumulate }: Update) -> Self {
        Self { scale, accumulates: accumulate.into() }
    }
}

/// An axis along which several tensors and three coordinates move together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Run {
    pub len: usize,
    /// In bytes.
    pub strides: [isize; MAX_TENSORS],
    pub steps: [isize; 3],
}

impl Run {
    pub fn new(len: usize, strides: &[isize]) -> Self {
        Self { len, strides: from_fn(|i| strides.get(i).copied().unwrap_or(0)), steps: [0; 3] }
    }

    /// One axis of views that have the same shape.
    pub fn along<B: Copy>(views: &[Strided<B>], axis: usize) -> Self {
        let strides = from_fn(|i| views.get(i).map_or(0, |&view| stride(view, axis)));
        Self { len: views[0].shape()[axis], strides, steps: [0; 3] }
    }

    /// This axis, moving one coordinate by `step` and no other.
    pub fn stepping(self, coordinate: usize, step: usize) -> Self {
        Self { steps: from_fn(|i| if i == coordinate { step as isize } else { 0 }), ..self }
    }

    pub fn with_len(self, len: usize) -> Self {
        Self { len, ..self }
    }

    /// Every `step`th index, from the first.
    pub fn step_by(self, step: usize) -> Self {
        self.times(step).with_len(self.len.div_ceil(step))
    }

    /// The move by `count` indices.
    fn times(self, count: usize) -> Self {
        let scale = |distance: isize| distance.wrapping_mul(count as isize);
        Self { len: 1, strides: self.strides.map(scale), steps: self.steps.map(scale) }
    }

    /// This axis through the given tensors only, which become the first.
    pub fn through(self, tensors: &[usize]) -> Self {
        Self {
            len: self.len,
            strides: from_fn(|i| tensors.get(i).map_or(0, |&tensor| self.strides[tensor])),
            steps: [0; 3],
        }
    }

    pub fn digit(self) -> Digit {
        Digit {
            radix: Divisor::new(self.len.max(1) as u32),
            steps: self.steps.map(|step| step as u32),
            strides: self.strides.map(|stride| stride as u64),
        }
    }
}

impl Level for Run {
    const ONCE: Self = Self { len: 1, strides: [0; MAX_TENSORS], steps: [0; 3] };

    fn turns(&self) -> usize {
        self.len
    }

    fn joined(&self, outer: &Self) -> Option<Self> {
        let len = self.len.saturating_mul(outer.len);
        (self.times(self.len) == outer.times(1)).then(|| self.with_len(len))
    }
}

/// Axes that one number runs through, the fastest first.
pub(super) type Nest = tensor::Nest<Run>;

impl Nest {
    /// The axes in the order in which they lie in the memory of `tensor`.
    pub fn sorted(runs: impl IntoIterator<Item = Run>, tensor: usize) -> Self {
        let mut nest = Self::from_iter(runs);
        nest.sort_by(|run| run.strides[tensor]);
        nest
    }

    /// The same axes, each changed. More of them may then merge.
    pub fn map(&self, change: impl FnMut(Run) -> Run) -> Self {
        self.iter().copied().map(change).collect()
    }

    /// The same axes, under which `tensor` is dense with `size` bytes for each index.
    pub fn dense_in(&self, tensor: usize, mut size: usize) -> Self {
        self.map(|mut run| {
            (run.strides[tensor], size) = (size as isize, size.wrapping_mul(run.len));
            run
        })
    }

    /// The bytes between neighbours in `tensor`, which are endless if there is only one index.
    pub fn pitch(&self, tensor: usize) -> usize {
        self.first().map_or(usize::MAX, |run| run.strides[tensor].unsigned_abs())
    }

    /// Whether the fastest axis is whole vectors of `width` elements of `size` bytes in `tensor`,
    /// with every vector as aligned as the first, also along the `others`.
    pub fn has_vectors(&self, tensor: usize, size: usize, width: usize, others: &[&[Run]]) -> bool {
        let Some((inner, outer)) = self.split_first() else { return false };
        let is_aligned =
            |run: &Run| run.len == 1 || run.strides[tensor] % (size * width) as isize == 0;
        inner.strides[tensor] == size as isize
            && inner.steps == [0; 3]
            && inner.len.is_multiple_of(width)
            && outer.iter().chain(others.iter().copied().flatten()).all(is_aligned)
    }

    /// The same axes, with `width` indices of the fastest as one.
    pub fn in_packets(mut self, width: usize) -> Self {
        [self.pop().step_by(width)].into_iter().chain(self.iter().copied()).collect()
    }

    /// `what` names the indices, of which there may be too many.
    pub fn index(&self, what: &str) -> Result<Index> {
        let (count, rank) = (count(what, self.count())?, self.len() as u32);
        // With no indices at all, the other axes may be of any length.
        let run = |i: usize| self.get(i).filter(|_| count > 0).copied().unwrap_or_default();
        Ok(Index { count, rank, digits: from_fn(|i| run(i).digit()) })
    }

    /// Cuts the indices into pieces that a kernel can count. `visit` gets each, with the move from
    /// the first index to the piece's.
    pub fn for_each_piece(
        &self,
        device: &Cuda,
        visit: &mut impl FnMut(&Self, Run) -> Result<()>,
    ) -> Result<()> {
        self.visit_pieces(
            device.properties().tuning.piece.unwrap_or(MAX_COUNT),
            Run::default(),
            visit,
        )
    }

    fn visit_pieces(
        &self,
        most: usize,
        start: Run,
        visit: &mut impl FnMut(&Self, Run) -> Result<()>,
    ) -> Result<()> {
        if self.count() <= most {
            return visit(self, start);
        }
        // A power of two keeps packets whole and aligned.
        let (&outer, inner) = self.split_last().expect("there is more than one index");
        let half = outer.len.next_power_of_two() / 2;
        let part = |len: usize| Self::from_iter(inner.iter().copied().chain([outer.with_len(len)]));
        let Run { strides, steps, .. } = outer.times(half);
        let strides = from_fn(|i| start.strides[i].wrapping_add(strides[i]));
        let second =
            Run { len: 1, strides, steps: from_fn(|i| start.steps[i].wrapping_add(steps[i])) };
        part(half).visit_pieces(most, start, visit)?;
        part(outer.len - half).visit_pieces(most, second, visit)
    }
}
