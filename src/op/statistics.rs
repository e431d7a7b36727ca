//! The statistics that batch norm's passes take.

use crate::backend::{Argument, Backend, Dispatch, RawStatistics};
use crate::device::{Cpu, Device};
use crate::element::Element;
use crate::error::{Error, Result};
use crate::tensor::{Raw, TensorRef};

/// The statistics that batch norm's forward pass normalizes with, and where it records them.
///
/// Only training records anything: asking [`Statistics::running`] to is an error.
#[derive(Debug)]
#[must_use]
pub struct Statistics<'a, A: Element, D: Device = Cpu> {
    pub(crate) given: Option<[&'a TensorRef<A, D>; 2]>,
    pub(crate) parts: Option<&'a TensorRef<f64, D>>,
    pub(crate) running: [Option<&'a mut TensorRef<A, D>>; 2],
    pub(crate) saved: [Option<&'a mut TensorRef<A, D>>; 2],
}

impl<'a, A: Element, D: Device> Statistics<'a, A, D> {
    /// Training: the batch's own mean and biased variance.
    ///
    /// An empty batch leaves the running statistics alone, and saves zeros.
    pub const fn batch() -> Self {
        Self { given: None, parts: None, running: [None, None], saved: [None, None] }
    }

    /// Training on a batch of which `x` is one part: the mean and variance of them all. `parts` is
    /// `(P, 3, C)`, the [`partial_statistics`](crate::BatchNorm::partial_statistics) of each.
    ///
    /// They are merged in order, so every holder of the same `parts` gets the same statistics. With
    /// fewer than two values for each channel in all, the running statistics are left alone.
    pub const fn merged(parts: &'a TensorRef<f64, D>) -> Self {
        Self { parts: Some(parts), ..Self::batch() }
    }

    /// Evaluation: the running mean and variance, which are only read.
    pub const fn running(mean: &'a TensorRef<A, D>, var: &'a TensorRef<A, D>) -> Self {
        Self { given: Some([mean, var]), ..Self::batch() }
    }

    /// Moves `running_mean` towards the batch's mean.
    pub fn update_mean(mut self, running_mean: &'a mut TensorRef<A, D>) -> Self {
        self.running[0] = Some(running_mean);
        self
    }

    /// Moves `running_var` towards the batch's unbiased variance.
    pub fn update_var(mut self, running_var: &'a mut TensorRef<A, D>) -> Self {
        self.running[1] = Some(running_var);
        self
    }

    /// Stores the batch's mean, for the backward pass.
    pub fn save_mean(mut self, mean: &'a mut TensorRef<A, D>) -> Self {
        self.saved[0] = Some(mean);
        self
    }

    /// Stores the batch's `1 / sqrt(var + eps)`, for the backward pass.
    pub fn save_invstd(mut self, invstd: &'a mut TensorRef<A, D>) -> Self {
        self.saved[1] = Some(invstd);
        self
    }
}

/// The statistics that the forward pass normalized with, for batch norm's backward pass.
#[derive(Clone, Debug)]
#[must_use]
pub struct SavedStatistics<'a, A: Element, D: Device = Cpu> {
    pub(crate) origin: Origin,
    pub(crate) mean: &'a TensorRef<A, D>,
    pub(crate) deviation: &'a TensorRef<A, D>,
    pub(crate) parts: Option<&'a TensorRef<f64, D>>,
}

/// Which constructor made a [`SavedStatistics`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Batch,
    Running,
    Fixed,
}

impl Origin {
    pub fn deviation_name(self) -> &'static str {
        if self == Self::Running { "running_var" } else { "invstd" }
    }
}

impl<'a, A: Element, D: Device> SavedStatistics<'a, A, D> {
    /// After training: what [`Statistics::save_mean`] and [`Statistics::save_invstd`] stored.
    pub const fn batch(mean: &'a TensorRef<A, D>, invstd: &'a TensorRef<A, D>) -> Self {
        Self { origin: Origin::Batch, mean, deviation: invstd, parts: None }
    }

    /// The same after [`Statistics::merged`]. `parts` is `(P, 3, C)`, the
    /// [`partial_gradient`](crate::BatchNorm::partial_gradient) of each part of the batch.
    pub const fn merged(
        mean: &'a TensorRef<A, D>,
        invstd: &'a TensorRef<A, D>,
        parts: &'a TensorRef<f64, D>,
    ) -> Self {
        Self { parts: Some(parts), ..Self::batch(mean, invstd) }
    }

    /// After evaluation: what [`Statistics::running`] was given.
    pub const fn running(mean: &'a TensorRef<A, D>, var: &'a TensorRef<A, D>) -> Self {
        Self { origin: Origin::Running, ..Self::batch(mean, var) }
    }

    /// After evaluation, for a caller that holds `1 / sqrt(var + eps)` rather than the variance.
    pub const fn fixed(mean: &'a TensorRef<A, D>, invstd: &'a TensorRef<A, D>) -> Self {
        Self { origin: Origin::Fixed, ..Self::batch(mean, invstd) }
    }
}

impl<'a, A: Element, D: Backend> Argument<'a, D> for Statistics<'a, A, D> {
    type Raw = RawStatistics<'a>;

    fn admit(self, _: &'static str, call: &mut Dispatch<'a, D>) -> Result<RawStatistics<'a>> {
        match self {
            Self { given: None, parts, running: [mean, var], saved: [save_mean, save_invstd] } => {
                Ok(RawStatistics::Batch {
                    parts: call.take("parts", parts)?,
                    running: [call.take("running_mean", mean)?, call.take("running_var", var)?],
                    saved: [
                        call.take("save_mean", save_mean)?,
                        call.take("save_invstd", save_invstd)?,
                    ],
                })
            }
            Self {
                given: Some([mean, var]), running: [None, None], saved: [None, None], ..
            } => {
                let (mean, var) =
                    (call.take("running_mean", mean)?, call.take("running_var", var)?);
                Ok(RawStatistics::Running { mean, var })
            }
            _ => Err(Error::option(
                "statistics",
                "batch statistics to update or save",
                "running ones",
            )),
        }
    }
}

pub(crate) struct RawSavedStatistics<'a> {
    pub origin: Origin,
    pub mean: Raw<'a>,
    pub deviation: Raw<'a>,
    pub parts: Option<Raw<'a>>,
}

impl<'a, A: Element, D: Backend> Argument<'a, D> for SavedStatistics<'a, A, D> {
    type Raw = RawSavedStatistics<'a>;

    fn admit(self, _: &'static str, call: &mut Dispatch<'a, D>) -> Result<Self::Raw> {
        Ok(RawSavedStatistics {
            origin: self.origin,
            mean: call.take("mean", self.mean)?,
            deviation: call.take(self.origin.deviation_name(), self.deviation)?,
            parts: call.take("parts", self.parts)?,
        })
    }
}
