//! The operands of the kernels that apply formulas.

use std::ops::Range;

use monokern_macros::unroll;

use crate::cpu::simd::{Vector, load_some};
use crate::tensor::Loop;

/// The most operands that a formula has, outputs included.
pub(crate) const MAX_OPERANDS: usize = 8;

/// A loop through every operand, with steps in bytes.
pub(crate) type Axis = Loop<MAX_OPERANDS>;

/// Matrices of one shape. In each, a row is contiguous or repeats one element.
#[derive(Clone, Copy)]
pub(crate) struct Matrices {
    pub first: [*mut u8; MAX_OPERANDS],
    pub rows: Axis,
    pub columns: Axis,
}

/// Which way the channels of a matrix run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Along {
    /// Each column is a channel.
    Columns,
    /// Each row is a channel.
    Rows,
}

impl Matrices {
    /// Makes `operand` a list with a value for each channel.
    #[inline]
    pub fn set_channels<A>(&mut self, operand: usize, values: &[A], along: Along) {
        let (channels, others) = match along {
            Along::Columns => (&mut self.columns, &mut self.rows),
            Along::Rows => (&mut self.rows, &mut self.columns),
        };
        self.first[operand] = values[..channels.len].as_ptr().cast_mut().cast();
        (channels.steps[operand], others.steps[operand]) = (size_of::<A>() as isize, 0);
    }

    /// Makes `operand` one value everywhere.
    #[inline]
    pub fn set_scalar<A>(&mut self, operand: usize, value: &A) {
        self.first[operand] = std::ptr::from_ref(value).cast_mut().cast();
        (self.rows.steps[operand], self.columns.steps[operand]) = (0, 0);
    }

    /// Calls `body`, which is compiled twice: once for any matrices, and once with no test of what
    /// repeats, for when the operands in `contiguous` do not and those in `repeated` do.
    #[inline(always)]
    pub(super) fn specialize(
        &self,
        contiguous: Range<usize>,
        repeated: Range<usize>,
        body: impl Fn(&Self),
    ) {
        let (mut known, mut is_usual) = (*self, true);
        unroll!(i < MAX_OPERANDS <= 8 {
            if contiguous.contains(&i) || repeated.contains(&i) {
                is_usual &= (self.columns.steps[i] == 0) == repeated.contains(&i);
                known.columns.steps[i] = contiguous.contains(&i).into();
            }
        });
        if is_usual { body(&known) } else { body(self) }
    }

    /// The address of one operand's row.
    #[inline(always)]
    pub fn start<A>(&self, operand: usize, row: usize) -> *mut A {
        self.first[operand].wrapping_offset(row as isize * self.rows.steps[operand]).cast()
    }

    /// A row of the `N` operands from `first` on.
    #[inline(always)]
    pub(super) fn row<A, const N: usize>(&self, first: usize, row: usize) -> Row<A, N> {
        let mut view = Row { starts: [std::ptr::null(); N], repeats: [false; N] };
        unroll!(i < N <= 8 {
            view.starts[i] = self.start(first + i, row);
            view.repeats[i] = self.columns.steps[first + i] == 0;
        });
        view
    }
}

/// One row of several operands.
#[derive(Clone, Copy)]
pub(super) struct Row<A, const N: usize> {
    starts: [*const A; N],
    repeats: [bool; N],
}

impl<A: Copy, const N: usize> Row<A, N> {
    /// Loads `count` elements of each operand, which must exist. The other lanes are unspecified.
    #[inline(always)]
    pub unsafe fn load<V: Vector<Scalar = A>>(&self, column: usize, count: usize) -> [V; N] {
        // SAFETY: the caller vouches for the elements and the instruction set.
        unsafe {
            let mut vectors = [V::zero(); N];
            unroll!(i < N <= 8 {
                let start = self.starts[i];
                vectors[i] = if self.repeats[i] { V::splat(*start) } else { load_some(start.add(column), count) };
            });
            vectors
        }
    }
}
