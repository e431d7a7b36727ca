//! Plans for convolution and linear, their scratch and packed weights, and the calls made of them.
#![expect(unsafe_code, reason = "results start uninitialized")]

mod layer;
mod packed;
mod passes;
mod scratch;

pub use packed::{PackedLayer, PackedPlan};
pub(crate) use passes::without_weight;
pub use passes::{BackwardInputPlan, BackwardParamsPlan, ForwardPlan};
pub use scratch::Scratch;
