//! Batch norm.

use monokern_macros::operator;

use super::kinds::{AccGrads, AccIn, In, Out};
use super::statistics::{Origin, RawSavedStatistics, SavedStatistics};
use super::{ParamGrads, check_per_channel, check_shape};
use crate::backend::{
    Backend, Dispatch, NormBackward, NormForward, RawGrads, RawStatistics, Spread,
};
use crate::const_error::{ConstError, ConstResult};
use crate::element::Element;
use crate::error::{Error, Result};
use crate::tensor::{Layout, Raw, RawMut, Tensor, TensorRef};

/// Batch normalization, `y = (x - mean) / sqrt(var + eps) × weight + bias`, as in
/// `torch.nn.functional.batch_norm`.
///
/// `x` is `(N, C)` and up to three spatial axes. Every per-channel tensor is `(C)`, of type
/// [`Element::Acc`]. The [`Statistics`](crate::Statistics) choose training or evaluation.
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

/// The passes need no plan. On the CPU, those that write into a tensor allocate no buffers.
#[operator(batch_norm, rows_by_hand)]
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

    /// Returns the normalized `x`.
    #[pass(y = x.result_like(x.shape()), in_place = x)]
    fn forward(
        &self,
        device: &impl Backend,
        x: In,
        weight: Option<AccIn>,
        bias: Option<AccIn>,
        statistics: RawStatistics,
        y: Out,
    ) -> Result<()> {
        check_shape("y", y.shape(), x.shape())?;
        let channels = self.check(x.shape()).map_err(ConstError::error)?;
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
                    Self::check_training(x.shape()).map_err(ConstError::error)?;
                }
                let names = ["running_mean", "running_var", "save_mean", "save_invstd"];
                for (name, tensor) in names.into_iter().zip(running.iter().chain(saved)) {
                    check_per_channel(name, tensor.as_ref().map(RawMut::as_raw), channels)?;
                }
            }
        }
        let Self { eps, momentum } = *self;
        device.norm_forward(NormForward { eps, momentum, weight, bias, statistics }, x, y)
    }

    /// Returns the gradient of `x`, and computes those that `grads` asks for.
    #[pass(dx = x.result_like(x.shape()), in_place = dy)]
    fn backward(
        &self,
        device: &impl Backend,
        x: In,
        dy: In,
        weight: Option<AccIn>,
        saved: RawSavedStatistics,
        grads: AccGrads,
        dx: Option<Out>,
    ) -> Result<()> {
        let norm = self.resolve_backward(x, dy.shape(), weight, saved, grads)?;
        dx.iter().try_for_each(|dx| check_shape("dx", dx.shape(), x.shape()))?;
        device.norm_backward(norm, dy, dx)
    }

    fn resolve_backward<'a>(
        &self,
        x: Raw<'a>,
        dy: &[usize],
        weight: Option<Raw<'a>>,
        RawSavedStatistics { origin, mean, deviation, parts }: RawSavedStatistics<'a>,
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
        let (training, partial) = (origin == Origin::Batch, None);
        Ok(NormBackward { x, weight, mean, deviation, spread, training, parts, grads, partial })
    }
}

/// Synchronized batch norm, for a batch whose parts are on several devices or machines.
///
/// Each part computes a partial result, `(3, C)`. Gather those of all parts, in any one order, into
/// a tensor of shape `(P, 3, C)`, and hand that to the pass. A part may be empty.
///
/// ```
/// use monokern::{BatchNorm, Statistics, Tensor};
///
/// let shards = [Tensor::full(&[1, 1], 1.0f32)?, Tensor::full(&[3, 1], 5.0)?];
/// let (norm, mut gathered) = (BatchNorm::new().eps(1.0), Vec::new());
/// for shard in &shards {
///     gathered.extend(norm.partial_statistics(shard)?.to_vec()?);
/// }
/// let parts = Tensor::from_vec(gathered, &[2, 3, 1])?;
/// let y = norm.forward(&shards[0], None, None, Statistics::merged(&parts))?;
/// assert_eq!(y.to_vec()?, [-1.5]); // the mean is 4, and the variance 3
/// # Ok::<(), monokern::Error>(())
/// ```
impl BatchNorm {
    /// For [`Statistics::merged`](crate::Statistics::merged): each channel's count of values, their
    /// mean, and the sum of their squared distances from it.
    pub fn partial_statistics<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
    ) -> Result<Tensor<f64, D>> {
        let mut partial = self.blank_partial(x)?;
        let mut call = Dispatch::on(x.device());
        let (x, target) = (call.take("x", x)?, call.take("partial", &mut *partial)?);
        call.device().norm_moments(x, target)?;
        drop(call);
        Ok(partial)
    }

    /// For [`SavedStatistics::merged`]: each channel's count of values, the sum of `dy`, and the sum
    /// of `dy × (x - mean)`. It also computes this part's share of the gradients that `grads` asks for.
    pub fn partial_gradient<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        dy: &TensorRef<T, D>,
        saved: SavedStatistics<T::Acc, D>,
        grads: ParamGrads<T::Acc, D>,
    ) -> Result<Tensor<f64, D>> {
        let mut partial = self.blank_partial(x)?;
        let mut call = Dispatch::on(x.device());
        let (x, dy) = (call.take("x", x)?, call.take("dy", dy)?);
        let (saved, grads) = (call.take("saved", saved)?, call.take("grads", grads)?);
        let mut norm = self.resolve_backward(x, dy.shape(), None, saved, grads)?;
        norm.partial = Some(call.take("partial", &mut *partial)?);
        call.device().norm_backward(norm, dy, None)?;
        drop(call);
        Ok(partial)
    }

    fn blank_partial<T: Element, D: Backend>(&self, x: &TensorRef<T, D>) -> Result<Tensor<f64, D>> {
        let channels = self.check(x.shape()).map_err(ConstError::error)?;
        Tensor::for_result(x.device(), Layout::row_major(&[PARTIAL_ROWS, channels])?)
    }
}

/// The rows of one part's partial statistics: a count and two more numbers for each channel.
const PARTIAL_ROWS: usize = 3;

fn check_parts(parts: Option<Raw>, channels: usize) -> Result<()> {
    match parts.as_ref().map(Raw::shape) {
        Some(shape) if shape.len() != 3 || shape[1..] != [PARTIAL_ROWS, channels] => Err(
            Error::shape("parts", format_args!("shape [parts, {PARTIAL_ROWS}, {channels}]"), shape),
        ),
        _ => Ok(()),
    }
}
