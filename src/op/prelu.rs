//! ReLU with learned slopes.

use monokern_formulas::{Formula, Terms};
use monokern_macros::operator;

use super::check_shape;
use super::kinds::{Grads, In, Out};
use crate::backend::{Backend, ScalarOrTensor};
use crate::error::{Error, Result};
use crate::tensor::{Layout, Raw, Strided};

/// `y = x` where `x > 0`, and `weight × x` elsewhere, as in `torch.nn.functional.prelu`.
///
/// `weight` holds one slope, or one for each channel. The channels are axis 1 of `x`; with fewer
/// than two axes there is one channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[must_use]
pub struct PRelu {}

#[operator(prelu)]
impl PRelu {
    /// A parametric ReLU.
    pub const fn new() -> Self {
        Self {}
    }

    /// Returns the rectified `x`.
    #[pass(y = x.result_like(x.shape()), in_place = x)]
    fn forward(&self, device: &impl Backend, x: In, weight: In, y: Out) -> Result<()> {
        check_shape("y", y.shape(), x.shape())?;
        let (x, y) = (with_channels(x), with_channels(y));
        let slopes = check_slopes("weight", weight, x.shape()[1])?;
        device.map(Formula::PRelu, &[x], &[ScalarOrTensor::Tensor(slopes)], y)
    }

    /// Returns the gradient of `x`, and computes the weight's if `grads` asks for it.
    #[pass(dx = x.result_like(x.shape()), dweight = Layout::row_major(weight.shape()), in_place = dy)]
    fn backward(
        &self,
        device: &impl Backend,
        x: In,
        dy: In,
        weight: In,
        grads: Grads,
        dx: Option<Out>,
    ) -> Result<()> {
        check_shape("dy", dy.shape(), x.shape())?;
        dx.iter().try_for_each(|dx| check_shape("dx", dx.shape(), x.shape()))?;
        let inputs = [dy, x].map(with_channels);
        let slopes = check_slopes("weight", weight, inputs[0].shape()[1])?;
        if let Some(dbias) = &grads.bias {
            return Err(Error::shape("dbias", "none, because PReLU has no bias", dbias.shape()));
        }
        if let Some(dweight) = grads.weight {
            check_shape("dweight", dweight.shape(), weight.shape())?;
            let dweight = if dweight.shape() == [1] { dweight.index(0, 0) } else { dweight };
            let kept = 1..1 + dweight.layout().rank();
            device.sum(Terms::Slope, &inputs, kept, [Some(dweight), None], grads.update)?;
        }
        let Some(dx) = dx.map(with_channels) else { return Ok(()) };
        device.map(Formula::PReluGradient, &inputs, &[ScalarOrTensor::Tensor(slopes)], dx)
    }
}

/// Gives a tensor of fewer than two axes a channel axis.
fn with_channels<B>(tensor: Strided<B>) -> Strided<B> {
    (tensor.layout().rank()..2).fold(tensor, Strided::insert)
}

/// Checks PReLU's slopes, and returns them with one for each channel.
pub(super) fn check_slopes<'a>(
    argument: &'static str,
    slopes: Raw<'a>,
    channels: usize,
) -> Result<Raw<'a>> {
    match *slopes.shape() {
        [] => Ok(slopes.repeat(0, channels)),
        [1] => Ok(slopes.index(0, 0).repeat(0, channels)),
        [len] if len == channels => Ok(slopes),
        _ => {
            let expected = format_args!("one slope, or one for each of {channels} channels");
            Err(Error::shape(argument, expected, slopes.shape()))
        }
    }
}
