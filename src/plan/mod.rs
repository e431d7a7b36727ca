//! What a backend provides, and the plans and one-call functions built on it.
#![expect(unsafe_code, reason = "results start uninitialized")]

mod activation;
mod add;
mod backend;
mod call;
mod copy;
mod display;
mod layer;
mod norm;
mod packed;
mod passes;
mod scratch;
mod sliding;

pub use backend::Backend;
pub(crate) use backend::{InOut, Kernels, Pass, Weights};
pub use packed::{PackedLayer, PackedPlan};
pub use passes::{BackwardInputPlan, BackwardParamsPlan, ForwardPlan};
pub use scratch::Scratch;
