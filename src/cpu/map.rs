//! Elementwise operations that the caller gives as closures.
#![expect(unsafe_code, reason = "runs of elements become slices")]

use std::slice;

use super::strided::for_each_run;
use crate::device::Cpu;
use crate::element::Storable;
use crate::error::Result;
use crate::op::check_shape;
use crate::tensor::{Tensor, TensorRef};

/// These take any layouts, and go through memory in order, on several threads. So the closure is
/// called once for each element, in no fixed order.
impl<T: Storable> TensorRef<T> {
    /// A tensor of `f(x)` for each element `x`, laid out as by [`to_tensor`](Self::to_tensor).
    ///
    /// ```
    /// use monokern::Tensor;
    ///
    /// let x = Tensor::from_vec(vec![1.0f32, 4.0, 9.0], &[3])?;
    /// assert_eq!(x.map(f32::sqrt)?.to_vec()?, [1.0, 2.0, 3.0]);
    /// # Ok::<(), monokern::Error>(())
    /// ```
    pub fn map<U: Storable>(&self, f: impl Fn(T) -> U + Sync) -> Result<Tensor<U>> {
        let mut y = Tensor::for_result(&Cpu, self.layout().result_like(self.shape())?)?;
        self.map_into(&mut y, f)?;
        Ok(y)
    }

    /// As [`map`](Self::map), into a tensor of the same shape.
    pub fn map_into<U: Storable>(
        &self,
        y: &mut TensorRef<U>,
        f: impl Fn(T) -> U + Sync,
    ) -> Result<()> {
        check_shape("y", y.shape(), self.shape())?;
        y.zip_in_place(self, |_, x| f(x))
    }

    /// Replaces each element `x` with `f(x)`.
    pub fn map_in_place(&mut self, f: impl Fn(T) -> T + Sync) -> Result<()> {
        for_each_run(self.raw_mut(), [], &|run| {
            // SAFETY: the run has `len` elements of this type, which are this call's alone.
            update(unsafe { slice::from_raw_parts_mut(run.target.cast(), run.len) }, &f);
        })
    }

    /// A tensor of `f(x, other)` for the elements at each index of two tensors of one shape, laid
    /// out as by [`to_tensor`](Self::to_tensor).
    ///
    /// ```
    /// use monokern::Tensor;
    ///
    /// let x = Tensor::full(&[1, 2, 2], 10.0f32)?.to_channels_last()?;
    /// let gate = Tensor::from_fn(&[1, 2, 2], |i| i as f32)?;
    /// assert_eq!(x.zip(&gate, |x, gate| x * gate)?.to_vec()?, [0.0, 10.0, 20.0, 30.0]);
    /// # Ok::<(), monokern::Error>(())
    /// ```
    pub fn zip<S: Storable, U: Storable>(
        &self,
        other: &TensorRef<S>,
        f: impl Fn(T, S) -> U + Sync,
    ) -> Result<Tensor<U>> {
        check_shape("other", other.shape(), self.shape())?;
        let mut y = Tensor::for_result(&Cpu, self.layout().result_like(self.shape())?)?;
        self.zip_into(other, &mut y, f)?;
        Ok(y)
    }

    /// As [`zip`](Self::zip), into a tensor of the same shape.
    pub fn zip_into<S: Storable, U: Storable>(
        &self,
        other: &TensorRef<S>,
        y: &mut TensorRef<U>,
        f: impl Fn(T, S) -> U + Sync,
    ) -> Result<()> {
        check_shape("other", other.shape(), self.shape())?;
        check_shape("y", y.shape(), self.shape())?;
        for_each_run(y.raw_mut(), [self.raw(), other.raw()], &|run| {
            // SAFETY: the run has `len` elements of each type, and those of `y` are this call's alone.
            let (y, x, other) = unsafe {
                (
                    slice::from_raw_parts_mut(run.target.cast(), run.len),
                    slice::from_raw_parts(run.sources[0].cast(), run.len),
                    slice::from_raw_parts(run.sources[1].cast(), run.len),
                )
            };
            combine(y, x, other, &f);
        })
    }

    /// Replaces each element `x` with `f(x, other)`, given a tensor of the same shape.
    pub fn zip_in_place<S: Storable>(
        &mut self,
        other: &TensorRef<S>,
        f: impl Fn(T, S) -> T + Sync,
    ) -> Result<()> {
        check_shape("other", other.shape(), self.shape())?;
        for_each_run(self.raw_mut(), [other.raw()], &|run| {
            // SAFETY: the run has `len` elements of each type, and those of `x` are this call's alone.
            let (x, other) = unsafe {
                (
                    slice::from_raw_parts_mut(run.target.cast(), run.len),
                    slice::from_raw_parts(run.sources[0].cast(), run.len),
                )
            };
            update_with(x, other, &f);
        })
    }
}

// The loops are functions because only arguments tell the compiler that the output overlaps
// neither the inputs nor what the closure has captured. It needs that to vectorize them.

fn update<T: Copy>(x: &mut [T], f: &impl Fn(T) -> T) {
    x.iter_mut().for_each(|x| *x = f(*x));
}

fn update_with<T: Copy, S: Copy>(x: &mut [T], other: &[S], f: &impl Fn(T, S) -> T) {
    x.iter_mut().zip(other).for_each(|(x, &other)| *x = f(*x, other));
}

fn combine<T: Copy, S: Copy, U>(y: &mut [U], x: &[T], other: &[S], f: &impl Fn(T, S) -> U) {
    y.iter_mut().zip(x).zip(other).for_each(|((y, &x), &other)| *y = f(x, other));
}
