//! Dropout.

use monokern_formulas::Formula;
use monokern_macros::operator;

use super::check_shape;
use super::kinds::{In, Out};
use super::unary::map;
use crate::backend::{Backend, Bernoulli, Temporary};
use crate::element::DType;
use crate::error::{Error, Result};
use crate::tensor::Layout;

/// Multiplies each element by zero with probability `p`, and otherwise by `1 / (1 - p)`, as
/// `torch.nn.functional.dropout` does in training.
///
/// Whether an element is dropped depends on the seed, the counter and its place in row-major order
/// alone. So it is the same in any layout, type and backend, and the backward pass needs no mask. **Give
/// each call another counter.**
///
/// ```
/// use monokern::{Dropout, Tensor};
///
/// let (x, dropout) = (Tensor::full(&[1000], 1.0f32)?, Dropout::new(0.5, 42, 0));
/// let y = dropout.forward(&x)?.to_vec()?;
/// assert!(y.iter().all(|&y| y == 0.0 || y == 2.0));
/// assert_eq!(dropout.backward(&x)?.to_vec()?, y);
/// assert_ne!(Dropout::new(0.5, 42, 1).forward(&x)?.to_vec()?, y);
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Dropout {
    p: f64,
    seed: u64,
    counter: u64,
}

#[operator(dropout, required)]
impl Dropout {
    /// With this probability of being dropped, and this draw of Philox4x32-10.
    pub const fn new(p: f64, seed: u64, counter: u64) -> Self {
        Self { p, seed, counter }
    }

    /// Returns `x` with some elements dropped.
    #[pass(y = x.result_like(x.shape()), in_place = x)]
    fn forward(&self, device: &impl Backend, x: In, y: Out) -> Result<()> {
        check_shape("y", y.shape(), x.shape())?;
        self.check()?;
        let halves = |word: u64| [word as u32, (word >> 32) as u32];
        let threshold = (self.p * f64::from(1u32 << 31)).round() as u32;
        let mut is_kept = Temporary::new(device, DType::Bool, Layout::dense(&[x.layout().len()]))?;
        device.bernoulli(
            Bernoulli { key: halves(self.seed), counter: halves(self.counter), threshold },
            is_kept.raw_mut(),
        )?;
        let scale = if self.p < 1.0 { (1.0 - self.p).recip() } else { 0.0 };
        map(
            device,
            (Formula::Product, scale),
            &[x, is_kept.raw().reshape(Layout::dense(x.shape()))],
            y,
        )
    }

    /// Returns the gradient of `x`, given the output's.
    #[pass(dx = dy.result_like(dy.shape()), in_place = dy)]
    fn backward(&self, device: &impl Backend, dy: In, dx: Out) -> Result<()> {
        check_shape("dx", dx.shape(), dy.shape())?;
        self.forward_pass(device, dy, dx)
    }

    pub(crate) fn check(&self) -> Result<()> {
        if !(0.0..=1.0).contains(&self.p) {
            return Err(Error::option("p", "a probability", self.p));
        }
        Ok(())
    }
}
