//! Where parameter gradients go.

use crate::backend::{Argument, Backend, Dispatch, RawGrads, Update};
use crate::device::{Cpu, Device};
use crate::element::Element;
use crate::error::Result;
use crate::tensor::TensorRef;

/// The destinations of a layer's parameter gradients. Those left out are not computed.
///
/// Each receives `scale × gradient`, which replaces its contents or is added to them.
///
/// ```
/// use monokern::{Linear, ParamGrads, Tensor};
///
/// let (x, dy) = (Tensor::full(&[4, 3], 1.0f32)?, Tensor::full(&[4, 2], 1.0)?);
/// let mut weight = Tensor::full(&[2, 3], 3.0)?;
/// // One step of gradient descent, with no gradient tensor.
/// let step = ParamGrads::new().weight(&mut weight).scale(-0.5).accumulate(true);
/// Linear::new().backward_params_into(&x, &dy, step)?;
/// assert_eq!(weight.to_vec()?, [1.0; 6]);
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct ParamGrads<'a, T: Element, D: Device = Cpu> {
    pub(crate) weight: Option<&'a mut TensorRef<T, D>>,
    pub(crate) bias: Option<&'a mut TensorRef<T, D>>,
    pub(crate) update: Update,
}

impl<T: Element, D: Device> Default for ParamGrads<'_, T, D> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a, T: Element, D: Device> ParamGrads<'a, T, D> {
    /// No gradients, a scale of 1, and no accumulation.
    pub const fn new() -> Self {
        Self { weight: None, bias: None, update: Update::STORE }
    }

    /// Asks for the weight's gradient.
    pub fn weight(self, dweight: &'a mut TensorRef<T, D>) -> Self {
        Self { weight: Some(dweight), ..self }
    }

    /// Asks for the bias's gradient.
    pub fn bias(self, dbias: &'a mut TensorRef<T, D>) -> Self {
        Self { bias: Some(dbias), ..self }
    }

    /// Multiplies the gradients by `scale`.
    pub fn scale(mut self, scale: f64) -> Self {
        self.update.scale = scale;
        self
    }

    /// Whether to add to the destinations rather than overwrite them.
    pub fn accumulate(mut self, accumulate: bool) -> Self {
        self.update.accumulate = accumulate;
        self
    }
}

impl<'a, T: Element, D: Backend> Argument<'a, D> for ParamGrads<'a, T, D> {
    type Raw = RawGrads<'a>;

    fn admit(self, _: &'static str, call: &mut Dispatch<'a, D>) -> Result<RawGrads<'a>> {
        let (weight, bias) = (call.take("dweight", self.weight)?, call.take("dbias", self.bias)?);
        Ok(RawGrads { weight, bias, update: self.update })
    }
}
