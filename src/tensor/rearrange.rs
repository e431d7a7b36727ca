//! Slicing and reordering with checked arguments, for every kind of view.

use std::ops::{Bound, RangeBounds};

use super::layout::Layout;
use super::raw::Strided;
use super::view::filling;
use crate::error::{Error, ErrorKind, Result};

pub(crate) fn axis_len(layout: &Layout, axis: usize) -> Result<usize> {
    let refusal =
        || Error::option("axis", format_args!("an axis of shape {:?}", layout.shape()), axis);
    layout.shape().get(axis).copied().ok_or_else(refusal)
}

pub(crate) fn slice<B>(
    raw: Strided<B>,
    axis: usize,
    range: impl RangeBounds<usize>,
) -> Result<Strided<B>> {
    let len = axis_len(raw.layout(), axis)?;
    // No axis is as long as `usize::MAX`, so a bound that saturates is refused.
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(last) => last.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => len,
    };
    let range = start..end;
    if range.start > range.end || range.end > len {
        let expected = format_args!("a part of 0..{len}");
        return Err(Error::option("range", expected, format_args!("{range:?}")));
    }
    Ok(raw.narrow(axis, range))
}

pub(crate) fn step_by<B>(raw: Strided<B>, axis: usize, step: isize) -> Result<Strided<B>> {
    let len = axis_len(raw.layout(), axis)?;
    if step == 0 {
        return Err(Error::option("step", "a step other than zero", step));
    }
    let start = if step < 0 { len.saturating_sub(1) } else { 0 };
    Ok(raw.step(axis, start, step, len.div_ceil(step.unsigned_abs())))
}

pub(crate) fn permute<B>(raw: Strided<B>, order: &[usize]) -> Result<Strided<B>> {
    let rank = raw.layout().rank();
    if order.len() != rank || !(0..rank).all(|axis| order.contains(&axis)) {
        let expected = format_args!("each of 0..{rank} once");
        return Err(Error::option("order", expected, format_args!("{order:?}")));
    }
    Ok(raw.permute(order.iter().copied()))
}

pub(crate) fn reshape<B>(raw: Strided<B>, shape: &[usize]) -> Result<Strided<B>> {
    if !raw.layout().is_row_major() {
        let expected = "a row-major layout";
        let got = format_args!("{:?}", raw.layout());
        return Err(Error::new(ErrorKind::Layout, "view", expected, got));
    }
    let layout = filling(raw.layout().len(), shape)?;
    Ok(raw.reshape(layout))
}

pub(crate) fn expand<B: Copy>(raw: Strided<B>, shape: &[usize]) -> Result<Strided<B>> {
    // It checks the number of axes and of elements.
    Layout::row_major(shape)?;
    let mut pairs = raw.shape().iter().rev().zip(shape.iter().rev());
    if shape.len() < raw.shape().len() || pairs.any(|(&old, &new)| old != new && old != 1) {
        let expected = format_args!("one that shape {:?} broadcasts to", raw.shape());
        return Err(Error::shape("shape", expected, shape));
    }
    let raw = (raw.shape().len()..shape.len()).fold(raw, |raw, _| raw.insert(0));
    Ok(shape.iter().enumerate().fold(raw, |raw, (axis, &len)| match raw.shape()[axis] {
        1 => raw.index(axis, 0).repeat(axis, len),
        _ => raw,
    }))
}
