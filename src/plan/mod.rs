//! Plans for convolution and linear, their scratch and packed weights, and the calls made of them.
#![expect(unsafe_code, reason = "results start uninitialized")]

mod layer;
mod packed;
mod passes;
mod scratch;

pub use packed::{PackedLayer, PackedPlan};
pub use passes::{BackwardInputPlan, BackwardParamsPlan, ForwardPlan};
pub(crate) use passes::{bias_gradient_of, without_weight};
pub use scratch::Scratch;
pub(crate) use scratch::SharedScratch;
