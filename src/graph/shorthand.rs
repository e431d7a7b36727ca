//! Short forms of the operators that a trace adds most often.

use std::ops::Range;

use super::array::Array;
use super::op::Op;
use super::trace::{Trace, Traced};
use crate::element::DType;
use crate::error::Result;
use crate::op::{Binary, Select};

macro_rules! binary {
    ($($(#[$doc:meta])* $name:ident: $variant:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(&mut self, a: Traced, b: Traced) -> Result<Traced> {
            self.apply(Binary::$variant, &[a, b])
        }
    )*};
}

/// Short forms of [`apply`](Self::apply).
impl Trace<'_> {
    binary! {
        /// `a + b`.
        add: Add,
        /// `a - b`.
        sub: Sub,
        /// `a × b`.
        mul: Mul,
        /// `a / b`.
        div: Div,
    }

    /// A constant with no axes: `value`, [cast](crate::TensorRef::cast) to `dtype`.
    pub fn scalar(&mut self, dtype: DType, value: f64) -> Result<Traced> {
        let exact = self.constant(Array::from_slice(&[value], &[])?)?;
        self.cast(exact, dtype)
    }

    /// `a` where `condition` holds, and `b` elsewhere.
    pub fn select(&mut self, condition: Traced, a: Traced, b: Traced) -> Result<Traced> {
        self.apply(Select::new(), &[condition, a, b])
    }

    /// [`Op::cast`].
    pub fn cast(&mut self, x: Traced, dtype: DType) -> Result<Traced> {
        self.apply(Op::cast(dtype), &[x])
    }

    /// [`Op::reshape`].
    pub fn reshape(&mut self, x: Traced, shape: &[usize]) -> Result<Traced> {
        self.apply(Op::reshape(shape), &[x])
    }

    /// [`Op::permute`].
    pub fn permute(&mut self, x: Traced, order: &[usize]) -> Result<Traced> {
        self.apply(Op::permute(order), &[x])
    }

    /// Swaps the last two axes.
    pub fn transpose(&mut self, x: Traced) -> Result<Traced> {
        let first = x.rank().saturating_sub(2);
        self.permute(x, &Vec::from_iter((0..first).chain([first + 1, first])))
    }

    /// [`Op::expand`].
    pub fn expand(&mut self, x: Traced, shape: &[usize]) -> Result<Traced> {
        self.apply(Op::expand(shape), &[x])
    }

    /// Keeps the indices in `range` along `axis`.
    pub fn slice(&mut self, x: Traced, axis: usize, range: Range<usize>) -> Result<Traced> {
        self.apply(Op::slice(axis as isize, range.start, 1, range.len()), &[x])
    }

    /// [`Op::concat`].
    pub fn concat(&mut self, parts: &[Traced], axis: usize) -> Result<Traced> {
        self.apply(Op::concat(axis as isize), parts)
    }
}
