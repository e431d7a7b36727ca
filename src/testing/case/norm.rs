//! Batch norm.

use super::{Case, Operation, Shapes, changes};
use crate::const_error::ConstError;
use crate::testing::Setup;
use crate::testing::array::Array;
use crate::testing::fault::Fault;
use crate::testing::inputs::{Arrays, Inputs, Pass};
use crate::testing::reference::norm::{Moments, Normalization};
use crate::testing::tolerance::{Sums, Tolerance};
use crate::{
    Backend, BatchNorm, Element, Error, Layout, ParamGrads, Result, SavedStatistics, Statistics,
    Tensor, TensorRef,
};

/// A [`BatchNorm`]. Its inputs are `"x"`, perhaps `"weight"` and `"bias"`, and unless it is
/// training `"running_mean"` and `"running_var"`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct BatchNormCase {
    /// The shape of `x`.
    pub shape: Vec<usize>,
    /// Whether the statistics are the batch's own.
    pub training: bool,
    /// Whether there is a weight.
    pub weight: bool,
    /// Whether there is a bias.
    pub bias: bool,
    /// What is added to the variance.
    pub eps: f64,
    /// What the values of `x` lie around.
    pub center: f64,
    /// What their distance from it is scaled by.
    pub spread: f64,
}

impl BatchNormCase {
    /// Training, with a weight and a bias, on values around zero.
    pub fn new(shape: &[usize]) -> Self {
        let shape = shape.to_vec();
        Self {
            shape,
            training: true,
            weight: true,
            bias: true,
            eps: 1e-5,
            center: 0.0,
            spread: 1.0,
        }
    }

    /// The descriptor with these options.
    pub fn descriptor(&self) -> BatchNorm {
        BatchNorm::new().eps(self.eps)
    }
}

impl Case for BatchNormCase {}

impl Operation for BatchNormCase {
    fn validate(&self) -> Result<()> {
        Layout::row_major(&self.shape)?;
        self.descriptor().check(&self.shape).map_err(ConstError::error)?;
        for (name, value) in [("center", self.center), ("spread", self.spread)] {
            if !value.is_finite() {
                return Err(Error::option(name, "a finite number", value));
            }
        }
        if self.training {
            BatchNorm::check_training(&self.shape).map_err(ConstError::error)?;
        }
        Ok(())
    }

    fn tensors(&self) -> Shapes {
        let channels = &self.shape[1..2];
        Shapes::new(&self.shape, &self.shape)
            .with("weight", channels, self.weight)
            .with("bias", channels, self.bias)
            .with("running_mean", channels, !self.training)
            .with("running_var", channels, !self.training)
    }

    fn sums(&self, pass: Pass, inputs: &Arrays) -> Sums {
        let running = inputs.get("running_mean").zip(inputs.get("running_var"));
        let moments = running.map(|(mean, var)| Moments::running(mean, var, self.eps));
        let norm = Normalization::new(inputs["x"].clone(), inputs.get("weight"), moments, self.eps);
        match pass {
            Pass::Forward => norm.forward(inputs.get("bias")),
            Pass::InputGradient => norm.input_gradient(&inputs["dy"]),
            Pass::WeightGradient => norm.weight_gradient(&inputs["dy"]),
            Pass::BiasGradient => norm.bias_gradient(&inputs["dy"]),
        }
    }

    fn compute<T: Element, D: Backend>(
        &self,
        pass: Pass,
        inputs: &Inputs<T, D>,
        output: &mut TensorRef<T, D>,
    ) -> Result<()> {
        let (norm, x) = (self.descriptor(), &inputs["x"]);
        let widened = |name| inputs.get(name).map(TensorRef::cast::<T::Acc>).transpose();
        let (weight, bias) = (widened("weight")?, widened("bias")?);
        let running = widened("running_mean")?.zip(widened("running_var")?);
        if pass == Pass::Forward {
            let statistics = match &running {
                Some((mean, var)) => Statistics::running(mean, var),
                None => Statistics::batch(),
            };
            return norm.forward_into(x, weight.as_deref(), bias.as_deref(), statistics, output);
        }
        let blank = || Tensor::zeros_on(x.device(), Layout::row_major(&self.shape[1..2])?);
        let (mut mean, mut invstd, mut gradient) = (blank()?, blank()?, blank()?);
        let saved = match &running {
            Some((mean, var)) => SavedStatistics::running(mean, var),
            None => {
                let statistics = Statistics::batch().save_mean(&mut mean).save_invstd(&mut invstd);
                norm.forward(x, None, None, statistics)?;
                SavedStatistics::batch(&mean, &invstd)
            }
        };
        let (dy, grads) = (&inputs["dy"], ParamGrads::new());
        let grads = match pass {
            Pass::WeightGradient => grads.weight(&mut gradient),
            Pass::BiasGradient => grads.bias(&mut gradient),
            _ => return norm.backward_into(x, dy, weight.as_deref(), saved, grads, output),
        };
        norm.backward_params_into(x, dy, saved, grads)?;
        output.copy_from(&gradient)
    }

    fn code(&self) -> (String, Vec<String>) {
        let changes = changes!(self, Self::new(&[]), training, weight, bias, eps, center, spread);
        (format!("BatchNormCase::new(&{:?})", self.shape), changes)
    }

    fn tolerance(&self, _: bool) -> Tolerance {
        Tolerance::Direct
    }

    fn values(&self, name: &str, values: Array, _: Setup) -> Array {
        values.map(|value| match name {
            "x" | "running_mean" => self.center + self.spread * value,
            "running_var" => (value.abs() + 0.5) * self.spread.powi(2),
            _ => value,
        })
    }

    /// Whether a gradient is then infinite or NaN depends on how its formula is arranged.
    fn takes_special(&self, pass: Pass) -> Option<&'static str> {
        (pass == Pass::Forward).then_some("x")
    }

    fn spoil_option(&mut self, fault: Fault) -> Option<()> {
        (fault == Fault::NegativeEps).then(|| self.eps = -1.0)
    }

    /// A small `eps` bends the function too sharply where a channel's few values are close.
    fn smoothed(&self) -> Self {
        Self { eps: self.eps.max(0.01), center: 0.0, spread: 1.0, ..self.clone() }
    }
}
