//! The batch-norm descriptor and its statistics.

use super::gradients::RawGrads;
use super::{check_per_channel, check_shape};
use crate::const_error::{ConstError, ConstResult};
use crate::device::{Cpu, Device};
use crate::element::Element;
use crate::error::{Error, Result};
use crate::tensor::{Raw, RawMut, TensorRef};

/// Batch normalization, `y = (x - mean) / sqrt(var + eps) × weight + bias`, as in
/// `torch.nn.functional.batch_norm`.
///
/// `x` is `(N, C)` and up to three spatial axes. Every per-channel tensor is `(C)`, of type
/// [`Element::Acc`]. The [`Statistics`] choose between training and evaluation.
///
/// ```
/// use monokern::{BatchNorm, Statistics, Tensor};
///
/// let x = Tensor::from_vec(vec![1.0f32, 5.0], &[2, 1])?;
/// let (mut mean, mut var) = (Tensor::zeros(&[1])?, Tensor::zeros(&[1])?);
/// let training = Statistics::batch().update_mean(&mut mean).update_var(&mut var);
/// let y = BatchNorm::new().eps(0.0).momentum(0.5).forward(&x, None, None, training)?;
/// assert_eq!(y.to_vec()?, [-1.0, 1.0]);
/// assert_eq!((mean.to_vec()?, var.to_vec()?), (vec![1.5], vec![4.0]));
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct BatchNorm {
    pub(crate) eps: f64,
    pub(crate) momentum: f64,
}

impl Default for BatchNorm {
    fn default() -> Self {
        Self::new()
    }
}

impl BatchNorm {
    /// Batch norm with PyTorch's defaults: `eps` 1e-5 and `momentum` 0.1.
    pub const fn new() -> Self {
        Self { eps: 1e-5, momentum: 0.1 }
    }

    /// Sets what is added to the variance.
    pub const fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// Sets the batch's share in each update of the running statistics.
    pub const fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// Checks the options and `x`, and returns the number of channels.
    pub(crate) const fn check(&self, x: &[usize]) -> ConstResult<usize> {
        if !(self.eps >= 0.0 && self.eps.is_finite()) {
            return Err(ConstError::real(
                "eps",
                "expected a finite number that is not negative",
                self.eps,
            ));
        }
        if !self.momentum.is_finite() {
            return Err(ConstError::real("momentum", "expected a finite number", self.momentum));
        }
        if !matches!(x.len(), 2..=5) {
            let message = "expected (batch, channels) and up to 3 spatial axes, got shape []";
            return Err(ConstError::shape("x", message, x));
        }
        Ok(x[1])
    }

    /// Checks that `x` has a variance.
    pub(crate) const fn check_training(x: &[usize]) -> ConstResult<()> {
        if let [1, _] | [1, _, 1] | [1, _, 1, 1] | [1, _, 1, 1, 1] = x {
            let message =
                "expected more than one value for each channel when training, got shape []";
            return Err(ConstError::shape("x", message, x));
        }
        Ok(())
    }

    pub(crate) fn resolve_forward<'a>(
        &self,
        x: &[usize],
        [weight, bias]: [Option<Raw<'a>>; 2],
        statistics: RawStatistics<'a>,
    ) -> Result<NormForward<'a>> {
        let channels = self.check(x).map_err(ConstError::error)?;
        check_per_channel("weight", weight, channels)?;
        check_per_channel("bias", bias, channels)?;
        match &statistics {
            RawStatistics::Running { mean, var } => {
                check_per_channel("running_mean", Some(*mean), channels)?;
                check_per_channel("running_var", Some(*var), channels)?;
            }
            RawStatistics::Batch { parts, running, saved } => {
                check_parts(*parts, channels)?;
                if parts.is_none() {
                    Self::check_training(x).map_err(ConstError::error)?;
                }
                let names = ["running_mean", "running_var", "save_mean", "save_invstd"];
                for (name, tensor) in names.into_iter().zip(running.iter().chain(saved)) {
                    check_per_channel(name, tensor.as_ref().map(RawMut::as_raw), channels)?;
                }
            }
        }
        Ok(NormForward { eps: self.eps, momentum: self.momentum, weight, bias, statistics })
    }

    pub(crate) fn resolve_backward<'a>(
        &self,
        x: Raw<'a>,
        dy: &[usize],
        weight: Option<Raw<'a>>,
        (origin, [mean, deviation]): (Origin, [Raw<'a>; 2]),
        parts: Option<Raw<'a>>,
        grads: RawGrads<'a>,
    ) -> Result<NormBackward<'a>> {
        let channels = self.check(x.shape()).map_err(ConstError::error)?;
        check_shape("dy", dy, x.shape())?;
        let spread = match origin {
            Origin::Running => Spread::Variance { eps: self.eps },
            Origin::Batch | Origin::Fixed => Spread::InverseDeviation,
        };
        check_per_channel("weight", weight, channels)?;
        check_per_channel("mean", Some(mean), channels)?;
        check_parts(parts, channels)?;
        check_per_channel(origin.deviation_name(), Some(deviation), channels)?;
        check_per_channel("dweight", grads.weight.as_ref().map(RawMut::as_raw), channels)?;
        check_per_channel("dbias", grads.bias.as_ref().map(RawMut::as_raw), channels)?;
        Ok(NormBackward {
            x,
            weight,
            mean,
            deviation,
            spread,
            training: origin == Origin::Batch,
            parts,
            grads,
            partial: None,
        })
    }
}

/// The rows of one part's partial statistics: a count and two more numbers for each channel.
pub(crate) const PARTIAL_ROWS: usize = 3;

fn check_parts(parts: Option<Raw>, channels: usize) -> Result<()> {
    match parts.as_ref().map(Raw::shape) {
        Some(shape) if shape.len() != 3 || shape[1..] != [PARTIAL_ROWS, channels] => Err(
            Error::shape("parts", format_args!("shape [parts, {PARTIAL_ROWS}, {channels}]"), shape),
        ),
        _ => Ok(()),
    }
}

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
    /// `(P, 3, C)`, the [`partial_statistics`](BatchNorm::partial_statistics) of each.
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
    /// [`partial_gradient`](BatchNorm::partial_gradient) of each part of the batch.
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

#[expect(clippy::large_enum_variant, reason = "boxing would allocate")]
pub(crate) enum RawStatistics<'a> {
    /// `running` is the mean and variance to update; `saved` the mean and inverse deviation to fill.
    Batch {
        /// The partial statistics to merge, in place of the batch's own.
        parts: Option<Raw<'a>>,
        running: [Option<RawMut<'a>>; 2],
        saved: [Option<RawMut<'a>>; 2],
    },
    Running {
        mean: Raw<'a>,
        var: Raw<'a>,
    },
}

/// The validated per-channel arguments of the forward pass.
pub(crate) struct NormForward<'a> {
    pub eps: f64,
    pub momentum: f64,
    pub weight: Option<Raw<'a>>,
    pub bias: Option<Raw<'a>>,
    pub statistics: RawStatistics<'a>,
}

/// What a tensor of deviations holds.
#[derive(Clone, Copy)]
pub(crate) enum Spread {
    Variance { eps: f64 },
    InverseDeviation,
}

/// The validated arguments of the backward pass, but for `dy` and `dx`.
pub(crate) struct NormBackward<'a> {
    pub x: Raw<'a>,
    pub weight: Option<Raw<'a>>,
    pub mean: Raw<'a>,
    pub deviation: Raw<'a>,
    pub spread: Spread,
    /// Whether the statistics came from `x`, so that the gradient flows through them.
    pub training: bool,
    /// The partial sums of the whole batch, for `dx` to use in place of those of `x` alone.
    pub parts: Option<Raw<'a>>,
    pub grads: RawGrads<'a>,
    /// Where to leave the sums of `x` alone.
    pub partial: Option<RawMut<'a>>,
}
