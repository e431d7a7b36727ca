//! The passes of ReLU and PReLU.

use super::call::Call;
use crate::backend::{Backend, InOut};
use crate::element::Element;
use crate::error::{Error, Result};
use crate::op::{PRelu, ParamGrads, RawGrads, Relu, check_shape, check_slopes};
use crate::tensor::{Raw, Strided, Tensor, TensorRef};

impl Relu {
    /// Returns the rectified `x`.
    pub fn forward<T: Element, D: Backend>(&self, x: &TensorRef<T, D>) -> Result<Tensor<T, D>> {
        // SAFETY: the pass overwrites `y`.
        unsafe { x.derive(x.shape(), |y| self.forward_into(x, y)) }
    }

    /// Writes the rectified `x` into `y`.
    pub fn forward_into<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        y: &mut TensorRef<T, D>,
    ) -> Result<()> {
        let mut call = Call::on(x.device());
        let data = call.map(["x", "y"], x, y)?;
        call.device().rectify(None, data)
    }

    /// Rectifies `x` in place.
    pub fn forward_in_place<T: Element, D: Backend>(&self, x: &mut TensorRef<T, D>) -> Result<()> {
        let mut call = Call::on(x.device());
        let data = call.in_place("x", x)?;
        call.device().rectify(None, data)
    }

    /// Returns the gradient of `x`: zero where `x <= 0`, else `dy`. The forward pass's output
    /// serves as `x` too.
    pub fn backward<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        dy: &TensorRef<T, D>,
    ) -> Result<Tensor<T, D>> {
        // SAFETY: the pass overwrites `dx`.
        unsafe { x.derive(x.shape(), |dx| self.backward_into(x, dy, dx)) }
    }

    /// Writes the gradient of `x` into `dx`.
    pub fn backward_into<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        dy: &TensorRef<T, D>,
        dx: &mut TensorRef<T, D>,
    ) -> Result<()> {
        check_shape("dy", dy.shape(), x.shape())?;
        let mut call = Call::on(x.device());
        let (x, data) = (call.read("x", x)?, call.map(["dy", "dx"], dy, dx)?);
        call.device().rectify_backward(None, x, data)
    }

    /// Replaces `dy` with the gradient of `x`.
    pub fn backward_in_place<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        dy: &mut TensorRef<T, D>,
    ) -> Result<()> {
        check_shape("dy", dy.shape(), x.shape())?;
        let mut call = Call::on(x.device());
        let (x, data) = (call.read("x", x)?, call.in_place("dy", dy)?);
        call.device().rectify_backward(None, x, data)
    }
}

impl PRelu {
    /// Returns the rectified `x`.
    pub fn forward<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        weight: &TensorRef<T, D>,
    ) -> Result<Tensor<T, D>> {
        // SAFETY: the pass overwrites `y`.
        unsafe { x.derive(x.shape(), |y| self.forward_into(x, weight, y)) }
    }

    /// Writes the rectified `x` into `y`.
    pub fn forward_into<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        weight: &TensorRef<T, D>,
        y: &mut TensorRef<T, D>,
    ) -> Result<()> {
        let mut call = Call::on(x.device());
        let (slopes, data) = slopes_for(call.read("weight", weight)?, call.map(["x", "y"], x, y)?)?;
        call.device().rectify(Some(slopes), data)
    }

    /// Rectifies `x` in place.
    pub fn forward_in_place<T: Element, D: Backend>(
        &self,
        x: &mut TensorRef<T, D>,
        weight: &TensorRef<T, D>,
    ) -> Result<()> {
        let mut call = Call::on(x.device());
        let (slopes, data) = slopes_for(call.read("weight", weight)?, call.in_place("x", x)?)?;
        call.device().rectify(Some(slopes), data)
    }

    /// Returns the gradient of `x`, and computes the weight's if `grads` asks for it.
    pub fn backward<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        dy: &TensorRef<T, D>,
        weight: &TensorRef<T, D>,
        grads: ParamGrads<T, D>,
    ) -> Result<Tensor<T, D>> {
        // SAFETY: the pass overwrites `dx`.
        unsafe { x.derive(x.shape(), |dx| self.backward_into(x, dy, weight, grads, dx)) }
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
        let mut call = Call::on(x.device());
        let data = call.map(["dy", "dx"], dy, dx)?;
        prelu_backward(call, x, weight, grads, data)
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
        let mut call = Call::on(x.device());
        let data = call.in_place("dy", dy)?;
        prelu_backward(call, x, weight, grads, data)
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
        let mut call = Call::on(x.device());
        let (x, dy) = (call.read("x", x)?, call.read("dy", dy)?);
        let (weight, grads) = (call.read("weight", weight)?, call.grads(grads)?);
        slope_gradient(call.device(), with_channels(x), with_channels(dy), weight, grads)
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

fn prelu_backward<'a, T: Element, D: Backend>(
    mut call: Call<'a, D>,
    x: &'a TensorRef<T, D>,
    weight: &'a TensorRef<T, D>,
    grads: ParamGrads<'a, T, D>,
    data: InOut<'a>,
) -> Result<()> {
    let x = with_channels(call.read("x", x)?);
    let (weight, grads) = (call.read("weight", weight)?, call.grads(grads)?);
    let (slopes, data) = slopes_for(weight, data)?;
    slope_gradient(call.device(), x, data.source(), weight, grads)?;
    call.device().rectify_backward(Some(slopes), x, data)
}

fn slope_gradient(
    device: &impl Backend,
    x: Raw,
    dy: Raw,
    weight: Raw,
    grads: RawGrads,
) -> Result<()> {
    check_slopes("weight", weight, dy.shape()[1])?;
    if let Some(dbias) = &grads.bias {
        return Err(Error::shape("dbias", "none, because PReLU has no bias", dbias.shape()));
    }
    let Some(dweight) = grads.weight else {
        return Ok(());
    };
    check_shape("dweight", dweight.shape(), weight.shape())?;
    let dweight = if dweight.shape().is_empty() { dweight.insert(0) } else { dweight };
    device.slope_gradient(x, dy, dweight, grads.update)
}
