//! The passes of ReLU and PReLU.

use super::backend::{Backend, InOut};
use crate::element::Element;
use crate::error::{Error, Result};
use crate::op::{PRelu, ParamGrads, Relu, check_shape, check_slopes};
use crate::tensor::{Raw, Strided, Tensor, TensorRef};

impl Relu {
    /// Returns the rectified `x`.
    pub fn forward<T: Element, D: Backend>(&self, x: &TensorRef<T, D>) -> Result<Tensor<T, D>> {
        x.derive(x.shape(), |y| self.forward_into(x, y))
    }

    /// Writes the rectified `x` into `y`.
    pub fn forward_into<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        y: &mut TensorRef<T, D>,
    ) -> Result<()> {
        x.device().rectify(None, x.mapped_to("y", y)?)
    }

    /// Rectifies `x` in place.
    pub fn forward_in_place<T: Element, D: Backend>(&self, x: &mut TensorRef<T, D>) -> Result<()> {
        let (device, data) = x.in_place();
        device.rectify(None, data)
    }

    /// Returns the gradient of `x`: zero where `x <= 0`, else `dy`. The forward pass's output
    /// serves as `x` too.
    pub fn backward<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        dy: &TensorRef<T, D>,
    ) -> Result<Tensor<T, D>> {
        x.derive(x.shape(), |dx| self.backward_into(x, dy, dx))
    }

    /// Writes the gradient of `x` into `dx`.
    pub fn backward_into<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        dy: &TensorRef<T, D>,
        dx: &mut TensorRef<T, D>,
    ) -> Result<()> {
        check_shape("dy", dy.shape(), x.shape())?;
        x.device().rectify_backward(None, x.raw(), dy.mapped_to("dx", dx)?)
    }

    /// Replaces `dy` with the gradient of `x`.
    pub fn backward_in_place<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        dy: &mut TensorRef<T, D>,
    ) -> Result<()> {
        check_shape("dy", dy.shape(), x.shape())?;
        x.device().rectify_backward(None, x.raw(), dy.in_place().1)
    }
}

impl PRelu {
    /// Returns the rectified `x`.
    pub fn forward<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        weight: &TensorRef<T, D>,
    ) -> Result<Tensor<T, D>> {
        x.derive(x.shape(), |y| self.forward_into(x, weight, y))
    }

    /// Writes the rectified `x` into `y`.
    pub fn forward_into<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        weight: &TensorRef<T, D>,
        y: &mut TensorRef<T, D>,
    ) -> Result<()> {
        let (slopes, data) = slopes_for(weight.raw(), x.mapped_to("y", y)?)?;
        x.device().rectify(Some(slopes), data)
    }

    /// Rectifies `x` in place.
    pub fn forward_in_place<T: Element, D: Backend>(
        &self,
        x: &mut TensorRef<T, D>,
        weight: &TensorRef<T, D>,
    ) -> Result<()> {
        let (slopes, data) = slopes_for(weight.raw(), x.in_place().1)?;
        weight.device().rectify(Some(slopes), data)
    }

    /// Returns the gradient of `x`, and computes the weight's if `grads` asks for it.
    pub fn backward<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        dy: &TensorRef<T, D>,
        weight: &TensorRef<T, D>,
        grads: ParamGrads<T, D>,
    ) -> Result<Tensor<T, D>> {
        x.derive(x.shape(), |dx| self.backward_into(x, dy, weight, grads, dx))
    }

    /// Writes the gradient of `x` into `dx`, and computes the weight's if `grads` asks for it.
    pub fn backward_into<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        dy: &TensorRef<T, D>,
        weight: &TensorRef<T, D>,
        grads: ParamGrads<T, D>,
        dx: &mut TensorRef<T, D>,
    ) -> Result<()> {
        check_shape("dy", dy.shape(), x.shape())?;
        prelu_backward(x, weight, grads, dy.mapped_to("dx", dx)?)
    }

    /// Replaces `dy` with the gradient of `x`, and computes the weight's if `grads` asks for it.
    pub fn backward_in_place<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        dy: &mut TensorRef<T, D>,
        weight: &TensorRef<T, D>,
        grads: ParamGrads<T, D>,
    ) -> Result<()> {
        check_shape("dy", dy.shape(), x.shape())?;
        prelu_backward(x, weight, grads, dy.in_place().1)
    }

    /// Computes only the weight's gradient, if `grads` asks for it.
    pub fn backward_params_into<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        dy: &TensorRef<T, D>,
        weight: &TensorRef<T, D>,
        grads: ParamGrads<T, D>,
    ) -> Result<()> {
        check_shape("dy", dy.shape(), x.shape())?;
        slope_gradient(x, with_channels(dy.raw()), weight, grads)
    }
}

/// Gives a tensor of fewer than two axes a channel axis.
fn with_channels<B>(mut tensor: Strided<B>) -> Strided<B> {
    while tensor.layout().rank() < 2 {
        let end = tensor.layout().rank();
        tensor = tensor.insert(end);
    }
    tensor
}

fn slopes_for<'a>(weight: Raw<'a>, data: InOut<'a>) -> Result<(Raw<'a>, InOut<'a>)> {
    let data = InOut { input: data.input.map(with_channels), output: with_channels(data.output) };
    Ok((check_slopes("weight", weight, data.output.shape()[1])?, data))
}

fn prelu_backward<T: Element, D: Backend>(
    x: &TensorRef<T, D>,
    weight: &TensorRef<T, D>,
    grads: ParamGrads<T, D>,
    data: InOut,
) -> Result<()> {
    let (slopes, data) = slopes_for(weight.raw(), data)?;
    slope_gradient(x, data.source(), weight, grads)?;
    x.device().rectify_backward(Some(slopes), with_channels(x.raw()), data)
}

fn slope_gradient<T: Element, D: Backend>(
    x: &TensorRef<T, D>,
    dy: Raw,
    weight: &TensorRef<T, D>,
    grads: ParamGrads<T, D>,
) -> Result<()> {
    check_slopes("weight", weight.raw(), dy.shape()[1])?;
    let grads = grads.into_raw();
    if let Some(dbias) = &grads.bias {
        return Err(Error::shape("dbias", "none, because PReLU has no bias", dbias.shape()));
    }
    let Some(dweight) = grads.weight else {
        return Ok(());
    };
    check_shape("dweight", dweight.shape(), weight.shape())?;
    let dweight = if dweight.shape().is_empty() { dweight.insert(0) } else { dweight };
    x.device().slope_gradient(with_channels(x.raw()), dy, dweight, grads.update)
}
