//! What the expansion of `specialize!` calls. It is not part of the API, and any release may
//! change it.
//!
//! It is all safe code, so misusing it can cause a panic at worst.

mod declaration;
mod layer;
mod norm;
mod options;

pub use declaration::{Declaration, shape_of};
pub use layer::FixedLayer;
pub use norm::{Norm, NormOptions};
pub use options::{Axes, BatchNorm, Conv, LayerOptions, Linear};

use crate::backend::RawGrads;
use crate::element::Element;
use crate::error::Result;
use crate::op::{ParamGrads, check_per_channel, check_shape};
use crate::tensor::TensorRef;

/// Checks the destinations of the gradients of a `weight` and of a bias with so many `channels`.
fn admit<'a, T: Element>(
    grads: ParamGrads<'a, T>,
    weight: &[usize],
    channels: usize,
) -> Result<RawGrads<'a>> {
    if let Some(dweight) = &grads.weight {
        check_shape("dweight", dweight.shape(), weight)?;
    }
    check_per_channel("dbias", grads.bias.as_deref().map(TensorRef::raw), channels)?;
    let [weight, bias] = [grads.weight, grads.bias].map(|grad| grad.map(TensorRef::raw_mut));
    Ok(RawGrads { weight, bias, update: grads.update })
}
