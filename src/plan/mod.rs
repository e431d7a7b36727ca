//! The plans and one-call functions, which validate a call and hand it to a backend.
#![expect(unsafe_code, reason = "results start uninitialized")]

mod activation;
mod add;
mod call;
mod layer;
mod norm;
mod packed;
mod passes;
mod scratch;
mod sliding;

pub(crate) use call::Call;
pub use packed::{PackedLayer, PackedPlan};
pub use passes::{BackwardInputPlan, BackwardParamsPlan, ForwardPlan};
pub use scratch::Scratch;
