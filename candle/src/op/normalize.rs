//! Batch norm's two passes.

use candle_core::backend::BackendStorage;
use candle_core::{CpuStorage, CustomOp3, Layout, Result, Shape, Tensor, Var};
use monokern::{SavedStatistics, Statistics};

use super::gradient::gradients;
use super::storage::{Locked, Operand, Output, parameter_gradients};
use super::{Fallible, Float, Gradients, dispatch};

/// One call of batch norm on `x`, a weight and a bias. Everything that has a value for each channel
/// is in the type that sums of `x` are kept in.
///
/// candle's operations have one result, so the statistics leave through variables.
pub struct Normalize {
    descriptor: monokern::BatchNorm,
    /// The running mean and variance.
    running: [Var; 2],
    /// When training, the batch's mean and inverse deviation.
    saved: Option<[Var; 2]>,
}

impl Normalize {
    /// Normalizes with the batch's statistics, and updates `running`.
    pub fn training(descriptor: monokern::BatchNorm, running: [Var; 2]) -> Result<Self> {
        let zeros = || Var::zeros(running[0].shape(), running[0].dtype(), running[0].device());
        Ok(Self { descriptor, saved: Some([zeros()?, zeros()?]), running })
    }

    /// Normalizes with `running`, which must keep its values until the backward pass.
    pub fn evaluation(descriptor: monokern::BatchNorm, running: [Var; 2]) -> Self {
        Self { descriptor, running, saved: None }
    }

    fn forward<T: Float<Acc: Float>>(
        &self,
        x: Operand,
        weight: Operand,
        bias: Operand,
    ) -> Fallible<(CpuStorage, Shape)> {
        let (x, weight, bias) = (x.view::<T>("x")?, weight.view("weight")?, bias.view("bias")?);
        let mut y = Output::zeros(x.shape())?;
        let mut normalize = |statistics: Statistics<T::Acc>| {
            let mut y = y.view_mut()?;
            self.descriptor.forward_into(&x, Some(&weight), Some(&bias), statistics, &mut y)
        };

        let [mean, var] = &self.running;
        if let Some([batch_mean, invstd]) = &self.saved {
            let variables = [mean, var, batch_mean, invstd];
            let [mean, var, batch_mean, invstd] = variables.map(|old| Output::copy_of(old));
            let mut copies = [mean?, var?, batch_mean?, invstd?];
            let [mean, var, batch_mean, invstd] = &mut copies;
            normalize(
                Statistics::batch()
                    .update_mean(&mut *mean.view_mut()?)
                    .update_var(&mut *var.view_mut()?)
                    .save_mean(&mut *batch_mean.view_mut()?)
                    .save_invstd(&mut *invstd.view_mut()?),
            )?;
            for (variable, copy) in variables.into_iter().zip(copies) {
                variable.set(&copy.into_tensor()?)?;
            }
        } else {
            let (mean, var) = (Locked::new(mean), Locked::new(var));
            let (mean, var) = (mean.view("running_mean")?, var.view("running_var")?);
            normalize(Statistics::running(&mean, &var))?;
        }
        Ok(y.into_storage())
    }

    fn backward<T: Float<Acc: Float>>(
        &self,
        x: &Tensor,
        weight: &Tensor,
        bias: &Tensor,
        dy: &Tensor,
    ) -> Fallible<Gradients> {
        let sources = [x, weight, dy];
        let mut dx = Output::for_gradient(x)?;

        let [mean, spread] = self.saved.as_ref().unwrap_or(&self.running);
        let [x, scale, dy, mean, spread] = [x, weight, dy, mean, spread].map(Locked::new);
        let (x, scale, dy) = (x.view::<T>("x")?, scale.view("weight")?, dy.view("dy")?);
        let (mean, spread) = (mean.view("mean")?, spread.view("spread")?);
        let saved = match self.saved {
            Some(_) => SavedStatistics::batch(&mean, &spread),
            None => SavedStatistics::running(&mean, &spread),
        };

        let norm = self.descriptor;
        let parameters = parameter_gradients(weight, Some(bias), |grads| match &mut dx {
            Some(dx) => {
                norm.backward_into(&x, &dy, Some(&scale), saved, grads, &mut *dx.view_mut()?)
            }
            None => norm.backward_params_into(&x, &dy, saved, grads),
        })?;
        gradients(sources, dx, parameters)
    }
}

impl CustomOp3 for Normalize {
    fn name(&self) -> &'static str {
        "monokern batch norm"
    }

    fn cpu_fwd(
        &self,
        x: &CpuStorage,
        x_layout: &Layout,
        weight: &CpuStorage,
        weight_layout: &Layout,
        bias: &CpuStorage,
        bias_layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let (weight, bias) = (Operand(weight, weight_layout), Operand(bias, bias_layout));
        dispatch!(x.dtype(), self.forward(Operand(x, x_layout), weight, bias))
    }

    fn bwd(
        &self,
        x: &Tensor,
        weight: &Tensor,
        bias: &Tensor,
        _y: &Tensor,
        dy: &Tensor,
    ) -> Result<Gradients> {
        dispatch!(x.dtype(), self.backward(x, weight, bias, dy))
    }
}
