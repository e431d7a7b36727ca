//! Views, which copy nothing.

use std::ops::RangeBounds;

use crate::backend::Backend;
use crate::element::Element;
use crate::error::{Error, Result};
use crate::nn::Activation;
use crate::nn::autograd::Operation;
use crate::tensor::{Layout, MAX_RANK, rearrange};

impl<T: Element, D: Backend> Activation<T, D> {
    /// The same elements in row-major order, in another shape. It is a copy only if no strides give that.
    #[track_caller]
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        let (mut y, x) = (self.clone(), *self.layout());
        let operation = Operation::new(&mut [&mut y])?;
        match y.loan.tensor.reshape(shape)? {
            Some(view) => y.loan.tensor = view,
            None => {
                y = y.sibling(Layout::row_major(shape)?, |y| {
                    y.view_mut().reshape(x.shape())?.copy_from(self.tensor())
                })?
            }
        }
        Ok(operation.finish(y, move |dy, flow| flow.give(0, dy.reshape(x.shape())?)))
    }

    /// Joins the axes from `first` on.
    #[track_caller]
    pub fn flatten(&self, first: usize) -> Result<Self> {
        let too_few = || Error::shape("x", format_args!("at least {first} axes"), self.shape());
        let (kept, joined) = self.shape().split_at_checked(first).ok_or_else(too_few)?;
        let mut shape = [joined.iter().product(); MAX_RANK + 1];
        shape[..first].copy_from_slice(kept);
        self.reshape(&shape[..=first])
    }

    /// Reorders the axes: axis `i` of the result is axis `order[i]`.
    #[track_caller]
    pub fn permute(&self, order: &[usize]) -> Result<Self> {
        let (mut y, mut inverse) = (self.clone(), [0; MAX_RANK]);
        let operation = Operation::new(&mut [&mut y])?;
        y.loan.tensor = y.loan.tensor.permute(order)?;
        order.iter().enumerate().for_each(|(place, &axis)| inverse[axis] = place);
        Ok(operation
            .finish(y, move |dy, flow| flow.give(0, dy.permute(&inverse[..dy.shape().len()])?)))
    }

    /// Swaps two axes.
    #[track_caller]
    pub fn transpose(&self, a: usize, b: usize) -> Result<Self> {
        rearrange::axis_len(self.layout(), a.max(b))?;
        let mut order: [usize; MAX_RANK] = std::array::from_fn(|axis| axis);
        order.swap(a, b);
        self.permute(&order[..self.shape().len()])
    }

    /// Keeps the indices in `range` along `axis`.
    #[track_caller]
    pub fn slice(&self, axis: usize, range: impl RangeBounds<usize>) -> Result<Self> {
        let (mut y, x, range) = (
            self.clone(),
            *self.layout(),
            (range.start_bound().cloned(), range.end_bound().cloned()),
        );
        let operation = Operation::new(&mut [&mut y])?;
        y.loan.tensor = y.loan.tensor.slice(axis, range)?;
        Ok(operation
            .finish(y, move |dy, flow| flow.give_part(&x, |dx| dx.slice(axis, range), dy.tensor())))
    }

    /// Parts of these lengths along `axis`, which must add up to its own.
    #[track_caller]
    pub fn split(&self, axis: usize, lens: &[usize]) -> Result<Vec<Self>> {
        let (len, mut parts, mut start) =
            (rearrange::axis_len(self.layout(), axis)?, Vec::new(), 0);
        if lens.iter().try_fold(0usize, |sum, &it| sum.checked_add(it)) != Some(len) {
            return Err(Error::option(
                "lens",
                format_args!("lengths that add up to {len}"),
                format_args!("{lens:?}"),
            ));
        }
        for len in lens {
            parts.push(self.slice(axis, start..start + len)?);
            start += len;
        }
        Ok(parts)
    }

    /// `N` equal parts along `axis`: `let [q, k, v] = qkv.chunks(2)?`.
    #[track_caller]
    pub fn chunks<const N: usize>(&self, axis: usize) -> Result<[Self; N]> {
        let len = rearrange::axis_len(self.layout(), axis)?;
        if N == 0 || !len.is_multiple_of(N) {
            return Err(Error::shape(
                "x",
                format_args!("a multiple of {N} on axis {axis}"),
                self.shape(),
            ));
        }
        Ok(self.split(axis, &[len / N; N])?.try_into().expect("there are `N`"))
    }

    /// The same values with this dense layout: itself if it has it, and else a copy.
    #[track_caller]
    pub(in crate::nn) fn laid_out(mut self, layout: Layout) -> Result<Self> {
        if self.layout().same_addresses(&layout) {
            return Ok(self);
        }
        let operation = Operation::elementwise(&mut [&mut self])?;
        let y = self.sibling(layout, |y| y.copy_from(self.tensor()))?;
        Ok(operation.finish(y, |dy, flow| flow.give(0, dy)))
    }
}
