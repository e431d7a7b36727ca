//! The batch-norm layer.

use candle_core::{DType, ModuleT, Result, Tensor, Var, bail};
use candle_nn::{BatchNormConfig, VarBuilder};

use crate::op::Normalize;

/// Batch normalization over axis 1, in place of [`candle_nn::BatchNorm`].
///
/// The input is `(N, C)` and up to three spatial axes. With a 16-bit input, the parameters and the
/// running statistics may be `f32`.
#[derive(Clone, Debug)]
pub struct BatchNorm(candle_nn::BatchNorm);

/// Loads or creates `running_mean`, `running_var`, `weight` and `bias`, as
/// [`candle_nn::batch_norm()`] does. Turning `remove_mean` off is an error.
pub fn batch_norm(
    num_features: usize,
    config: impl Into<BatchNormConfig>,
    vb: VarBuilder,
) -> Result<BatchNorm> {
    let config = config.into();
    if !config.remove_mean {
        bail!("monokern batch norm: remove_mean = false is not supported; use candle_nn's layer");
    }
    candle_nn::batch_norm(num_features, config, vb).map(BatchNorm)
}

impl BatchNorm {
    /// A layer with the given tensors, and a momentum of 0.1.
    pub fn new(
        num_features: usize,
        running_mean: Tensor,
        running_var: Tensor,
        weight: Tensor,
        bias: Tensor,
        eps: f64,
    ) -> Result<Self> {
        candle_nn::BatchNorm::new(num_features, running_mean, running_var, weight, bias, eps)
            .map(Self)
    }

    /// A layer with neither weight nor bias, and a momentum of 0.1.
    pub fn new_no_bias(
        num_features: usize,
        running_mean: Tensor,
        running_var: Tensor,
        eps: f64,
    ) -> Result<Self> {
        candle_nn::BatchNorm::new_no_bias(num_features, running_mean, running_var, eps).map(Self)
    }

    /// The running mean, which training updates in place.
    pub fn running_mean(&self) -> &Tensor {
        self.0.running_mean()
    }

    /// The running unbiased variance, which training updates in place.
    pub fn running_var(&self) -> &Tensor {
        self.0.running_var()
    }

    /// The weight and the bias, if the layer is affine.
    pub fn weight_and_bias(&self) -> Option<(&Tensor, &Tensor)> {
        self.0.weight_and_bias()
    }

    /// What is added to the variance.
    pub fn eps(&self) -> f64 {
        self.0.eps()
    }

    /// The batch's share in each update of the running statistics.
    pub fn momentum(&self) -> f64 {
        self.0.momentum()
    }

    /// Normalizes `x` with its own statistics, and updates the running ones.
    pub fn forward_train(&self, x: &Tensor) -> Result<Tensor> {
        self.forward_t(x, true)
    }
}

impl AsRef<candle_nn::BatchNorm> for BatchNorm {
    fn as_ref(&self) -> &candle_nn::BatchNorm {
        &self.0
    }
}

impl ModuleT for BatchNorm {
    fn forward_t(&self, x: &Tensor, train: bool) -> Result<Tensor> {
        let descriptor = monokern::BatchNorm::new().eps(self.eps()).momentum(self.momentum());
        // The operation gets copies, so that a later call cannot change its backward pass.
        let copy = |statistic: &Tensor| Var::from_tensor(&widen(statistic)?.detach());
        let running = [copy(self.running_mean())?, copy(self.running_var())?];
        let (weight, bias) = match self.weight_and_bias() {
            Some((weight, bias)) => (widen(weight)?, widen(bias)?),
            None => (running[0].ones_like()?, running[0].zeros_like()?),
        };
        if !train {
            return x.apply_op3(&weight, &bias, Normalize::evaluation(descriptor, running));
        }

        let y = x.apply_op3(&weight, &bias, Normalize::training(descriptor, running.clone())?)?;
        for (statistic, updated) in [self.running_mean(), self.running_var()].iter().zip(running) {
            // It is a variable already, so this is a handle to it and not a copy.
            Var::from_tensor(statistic)?.set(&updated.to_dtype(statistic.dtype())?)?;
        }
        Ok(y)
    }
}

/// The kernels take a 16-bit layer's per-channel values in `f32`.
fn widen(per_channel: &Tensor) -> Result<Tensor> {
    match per_channel.dtype() {
        DType::F16 | DType::BF16 => per_channel.to_dtype(DType::F32),
        _ => Ok(per_channel.clone()),
    }
}
