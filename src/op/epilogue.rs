//! Work fused into the end of a convolution or a linear layer.

use super::prelu::check_slopes;
use super::{Clamp, check_per_channel, check_shape};
use crate::backend::{Activation, Argument, Backend, Dispatch, Nonlinearity, Problem, RawEpilogue};
use crate::device::{Cpu, Device};
use crate::element::Element;
use crate::error::Result;
use crate::tensor::TensorRef;

/// What happens to a layer's sums before they are rounded and stored:
/// `y = activation(sums + bias + residual)`.
///
/// There is one activation: setting another replaces it. Every activation passes NaN on.
///
/// ```
/// use monokern::{Conv, Epilogue, Tensor};
///
/// let x = Tensor::from_vec(vec![-2.0f32, 1.0, 4.0], &[1, 1, 3])?;
/// let weight = Tensor::full(&[1, 1, 1], 1.0)?;
/// let mut y = Tensor::zeros(&[1, 1, 3])?;
/// let relu6 = Epilogue::new().residual(&x).clamp(0.0, 6.0);
/// Conv::new().forward_fused(&x, &weight, None, &relu6, &mut y)?;
/// assert_eq!(y.to_vec()?, [0.0, 2.0, 6.0]);
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Epilogue<'a, T: Element, D: Device = Cpu> {
    pub(crate) residual: Option<&'a TensorRef<T, D>>,
    pub(crate) activation: Activation<&'a TensorRef<T, D>>,
}

impl<T: Element, D: Device> Default for Epilogue<'_, T, D> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a, T: Element, D: Device> Epilogue<'a, T, D> {
    /// The epilogue that leaves the sums as they are.
    pub const fn new() -> Self {
        Self { residual: None, activation: Activation::Identity }
    }

    /// Adds a tensor of the output's shape before the activation.
    pub fn residual(self, residual: &'a TensorRef<T, D>) -> Self {
        Self { residual: Some(residual), ..self }
    }

    /// Applies any activation, such as [`Elu`](super::Elu) with its options.
    pub fn activation(self, activation: impl Into<Nonlinearity>) -> Self {
        Self { activation: Activation::of(activation.into()), ..self }
    }

    /// Limits values to `min..=max`.
    pub fn clamp(self, min: f64, max: f64) -> Self {
        Self { activation: Activation::Clamp(min, max), ..self }
    }

    /// Multiplies negative values by a slope: one for all, or one for each output channel.
    pub fn prelu(self, slopes: &'a TensorRef<T, D>) -> Self {
        Self { activation: Activation::PRelu(slopes), ..self }
    }
}

/// The result has no bias, and is not yet checked against the layer.
impl<'a, T: Element, D: Backend> Argument<'a, D> for &Epilogue<'a, T, D> {
    type Raw = RawEpilogue<'a>;

    fn admit(self, _: &'static str, call: &mut Dispatch<'a, D>) -> Result<RawEpilogue<'a>> {
        if let Activation::PRelu(slopes) = self.activation {
            call.take("slopes", slopes)?;
        }
        let residual = call.take("residual", self.residual)?;
        Ok(RawEpilogue { bias: None, residual, activation: self.activation.map(TensorRef::raw) })
    }
}

impl RawEpilogue<'_> {
    pub(crate) fn check(mut self, problem: &Problem) -> Result<Self> {
        let channels = problem.output_channels();
        check_per_channel("bias", self.bias, channels)?;
        if let Some(residual) = self.residual {
            check_shape("residual", residual.shape(), problem.y.shape())?;
        }
        match &mut self.activation {
            &mut Activation::Clamp(min, max) => {
                _ = Nonlinearity::from(Clamp::new().min(min).max(max)).check()?
            }
            Activation::Function(function) => _ = function.check()?,
            Activation::PRelu(slopes) => *slopes = check_slopes("slopes", *slopes, channels)?,
            Activation::Identity => {}
        }
        Ok(self)
    }
}
