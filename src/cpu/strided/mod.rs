//! The loop under elementwise operators and sums: tensors of one shape, with any strides and types.
//!
//! [`Operands`] lists the tensors. A [`Walk`](walk::Walk) cuts them into blocks, in which each is a
//! matrix, and stages those that a kernel cannot use where they lie. The buffers come from the
//! thread's arena, which must be open.
#![expect(unsafe_code, reason = "blocks are addressed by offsets into checked views")]

mod map;
mod rows;
mod sums;
mod walk;

use std::marker::PhantomData;
use std::ops::Range;
use std::ptr;

use super::kernel::{Axis, MAX_OPERANDS, Real};
use super::parallel::{WorkQueue, threads_for};
use crate::backend::ScalarOrTensor;
use crate::element::DType;
use crate::tensor::{Layout, Loop, MAX_RANK, Nest, Raw, RawMut, Strided};

pub(super) use map::for_each_run;
pub(super) use sums::{SLAB, pooled_moments};

/// The elements that a thread takes at a time.
const TASK: usize = 1 << 15;
/// The most elements in a matrix that goes through a buffer.
const STAGED: usize = 4096;
/// Roughly what one element of one tensor costs to stream.
pub(super) const CYCLES_PER_ELEMENT: f32 = 0.2;

/// Hands each of `0..count` to one of as many threads as `cycles` of work pay for.
#[inline]
fn share(count: usize, cycles: f32, work: impl Fn(&mut dyn Iterator<Item = usize>) + Sync) {
    if count == 1 || threads_for(cycles) == 1 {
        return work(&mut (0..count));
    }
    WorkQueue::of_tasks(count).run(cycles, |worker| work(&mut worker.tasks()));
}

/// Tensors of one shape, as loops that step through them all. The first sets the order of the walk.
pub(super) struct Operands<'a> {
    axes: [Axis; MAX_RANK],
    rank: usize,
    first: [*mut u8; MAX_OPERANDS],
    dtypes: [DType; MAX_OPERANDS],
    count: usize,
    /// Whether the first may be written.
    has_output: bool,
    borrow: PhantomData<&'a ()>,
}

// SAFETY: these are views, and a walk gives each element of an output to one thread.
unsafe impl Sync for Operands<'_> {}

impl<'a> Operands<'a> {
    #[inline(always)]
    pub fn reading(input: &Raw<'a>) -> Self {
        Self::new(input, false)
    }

    #[inline(always)]
    pub fn writing(output: RawMut<'a>) -> Self {
        Self::new(&output, true)
    }

    #[inline(always)]
    fn new<B>(view: &Strided<B>, has_output: bool) -> Self {
        let mut operands = Self {
            axes: [Loop::ONCE; MAX_RANK],
            rank: view.layout().rank(),
            first: [ptr::null_mut(); MAX_OPERANDS],
            dtypes: [view.dtype(); MAX_OPERANDS],
            count: 0,
            has_output,
            borrow: PhantomData,
        };
        operands.axes.iter_mut().zip(view.shape()).for_each(|(axis, &len)| axis.len = len);
        operands.push(view, 0);
        operands
    }

    /// Adds an input of the same shape, which may be the output's very elements.
    #[inline]
    pub fn and(&mut self, input: &Raw<'a>) -> &mut Self {
        assert!(input.layout().rank() == self.rank);
        self.along(0, input)
    }

    /// Adds an input that has only the axes from `axis` on, or some of them. It is broadcast along
    /// the others.
    #[inline]
    pub fn along(&mut self, axis: usize, input: &Raw<'a>) -> &mut Self {
        self.push(input, axis);
        self
    }

    /// Adds a tensor [`along`](Self::along) the axes from `axis` on, or a number that is kept in `room`.
    pub fn parameter<A: Real>(
        &mut self,
        axis: usize,
        parameter: &ScalarOrTensor<'a>,
        room: &'a mut A,
    ) {
        match parameter {
            ScalarOrTensor::Tensor(tensor) => self.push(tensor, axis),
            ScalarOrTensor::Scalar(value) => {
                *room = A::narrow(*value);
                self.push(&Raw::of(std::slice::from_ref(room), Layout::dense(&[])), 0);
            }
        }
    }

    #[inline]
    fn push<B>(&mut self, view: &Strided<B>, first_axis: usize) {
        let (operand, size) = (self.count, view.dtype().size() as isize);
        let axes = &mut self.axes[..self.rank][first_axis..first_axis + view.layout().rank()];
        for (axis, (len, stride)) in axes.iter_mut().zip(view.layout().axes()) {
            assert!(len == axis.len);
            axis.steps[operand] = stride.wrapping_mul(size);
        }
        (self.first[operand], self.dtypes[operand]) = (view.first(), view.dtype());
        self.count += 1;
    }

    #[inline]
    fn len(&self) -> usize {
        self.axes[..self.rank].iter().map(|axis| axis.len).product()
    }

    /// Puts the axes that lie `inside` a range, or the others, into an empty `nest`, in the order of
    /// the first operand's memory. Returning the nest would copy it, which small tensors would feel.
    #[inline]
    fn sort_into(&self, nest: &mut Nest<Axis>, range: &Range<usize>, inside: bool) {
        for axis in (0..self.rank).rev().filter(|axis| range.contains(axis) == inside) {
            nest.wrap(self.axes[axis]);
        }
        nest.sort_by(|axis| axis.steps[0]);
    }

    /// What it costs to stream through them all.
    fn cycles(&self) -> f32 {
        CYCLES_PER_ELEMENT * self.count.clamp(2, 3) as f32 * self.len() as f32
    }
}
