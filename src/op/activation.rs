//! The activation descriptors.

use crate::error::{Error, Result};
use crate::tensor::Raw;

/// `y = max(x, 0)`, on any shape. NaN is passed on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[must_use]
pub struct Relu {}

impl Relu {
    /// A ReLU.
    pub const fn new() -> Self {
        Self {}
    }
}

/// `y = x` where `x > 0`, and `weight × x` elsewhere, as in `torch.nn.functional.prelu`.
///
/// `weight` holds one slope, or one for each channel. The channels are axis 1 of `x`; with fewer
/// than two axes there is one channel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[must_use]
pub struct PRelu {}

impl PRelu {
    /// A parametric ReLU.
    pub const fn new() -> Self {
        Self {}
    }
}

/// Checks PReLU's slopes, and returns them with one for each channel.
pub(crate) fn check_slopes<'a>(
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
