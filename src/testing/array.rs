//! The reference's tensor.

use crate::{Element, TensorRef};

/// `f64` values in row-major order.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
}

impl Array {
    pub fn of<T: Element>(tensor: &TensorRef<T>) -> Self {
        Self::new(tensor.shape(), tensor.iter().map(T::widen))
    }

    pub fn new(shape: &[usize], values: impl IntoIterator<Item = f64>) -> Self {
        let values = Vec::from_iter(values);
        assert_eq!(values.len(), volume(shape), "the values must fill shape {shape:?}");
        Self { shape: shape.to_vec(), values }
    }

    pub fn from_fn(shape: &[usize], value: impl FnMut(usize) -> f64) -> Self {
        Self::new(shape, (0..volume(shape)).map(value))
    }

    pub fn zeros(shape: &[usize]) -> Self {
        Self::from_fn(shape, |_| 0.0)
    }

    pub fn map(&self, f: impl Fn(f64) -> f64) -> Self {
        Self::from_fn(&self.shape, |i| f(self.values[i]))
    }

    pub fn zip(&self, other: &Self, f: impl Fn(f64, f64) -> f64) -> Self {
        assert_eq!(self.shape, other.shape);
        Self::from_fn(&self.shape, |i| f(self.values[i], other.values[i]))
    }

    pub fn times(&self, other: &Self) -> Self {
        self.zip(other, |a, b| a * b)
    }

    /// The absolute values. What is not finite counts as zero, so that it widens no error bound.
    pub fn magnitudes(&self) -> Self {
        self.map(|value| if value.is_finite() { value.abs() } else { 0.0 })
    }

    /// The largest of the [`magnitudes`](Self::magnitudes).
    pub fn largest(&self) -> f64 {
        self.magnitudes().values.into_iter().fold(0.0, f64::max)
    }

    /// Repeats one value, or one for each index of `axis`, to fill `shape`.
    pub fn spread(&self, shape: &[usize], axis: usize) -> Self {
        let inner = volume(shape.get(axis + 1..).unwrap_or_default());
        Self::from_fn(shape, |i| self.values[i / inner % self.values.len()])
    }

    /// The sum of the values at each index of `axis`.
    pub fn sums_along(&self, axis: usize) -> Self {
        let (len, inner) = (self.shape[axis], volume(&self.shape[axis + 1..]));
        Self::from_fn(&[len], |index| {
            sum(self.values.chunks(inner.max(1)).skip(index).step_by(len).flatten().copied())
        })
    }
}

pub fn volume(shape: &[usize]) -> usize {
    shape.iter().product()
}

/// The index of element `flat` in row-major order.
pub fn unravel(shape: &[usize], flat: usize) -> Vec<usize> {
    (0..shape.len()).map(|axis| flat / volume(&shape[axis + 1..]) % shape[axis]).collect()
}

/// A compensated sum: a long plain one would be less accurate than the `f64` kernels.
pub fn sum(terms: impl IntoIterator<Item = f64>) -> f64 {
    let (total, lost) = terms.into_iter().fold((0.0, 0.0), |(total, lost): (f64, f64), term| {
        let next = total + term;
        let kept = next - total;
        (next, lost + (total - (next - kept)) + (term - kept))
    });
    if total.is_finite() { total + lost } else { total }
}
