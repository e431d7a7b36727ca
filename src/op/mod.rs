//! Descriptors: the options of each operation, its shape rules and its validation.

mod activation;
mod add;
mod conv;
mod epilogue;
mod gradients;
mod linear;
mod norm;
mod per_axis;
mod pool;
mod product;
mod unfold;
mod window;

pub(crate) use activation::check_slopes;
pub use activation::{PRelu, Relu};
pub use add::Add;
pub use conv::{Algorithm, Conv};
pub use epilogue::Epilogue;
pub(crate) use epilogue::{Activation, RawEpilogue};
pub use gradients::ParamGrads;
pub(crate) use gradients::{RawGrads, Update};
pub use linear::Linear;
pub use norm::{BatchNorm, SavedStatistics, Statistics};
pub(crate) use norm::{NormBackward, NormForward, PARTIAL_ROWS, RawStatistics, Spread};
pub use per_axis::PerAxis;
pub use pool::{AvgPool, MaxPool};
pub(crate) use pool::{Divisor, Pooling};
pub(crate) use product::{Layer, Product, check_weight_size};
pub use unfold::Unfold;
pub(crate) use window::{SPATIAL_AXES, Window, Windows};

use crate::error::{Error, Result};
use crate::tensor::Raw;

pub(crate) fn check_shape(argument: &'static str, got: &[usize], expected: &[usize]) -> Result<()> {
    if got != expected {
        return Err(Error::shape(argument, format_args!("shape {expected:?}"), got));
    }
    Ok(())
}

/// Checks a tensor that, if given, holds one value for each channel.
pub(crate) fn check_per_channel(
    argument: &'static str,
    tensor: Option<Raw>,
    channels: usize,
) -> Result<()> {
    match tensor {
        Some(tensor) if tensor.shape() != [channels] => {
            let expected = format_args!("shape [{channels}], a value for each channel");
            Err(Error::shape(argument, expected, tensor.shape()))
        }
        _ => Ok(()),
    }
}
