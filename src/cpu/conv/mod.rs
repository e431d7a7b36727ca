//! Convolution and linear layers.
//!
//! [`crate::lower`] reduces every pass to correlations, or to the gradient of one correlation's
//! weights. [`forward`] and [`gradient`] each have several paths that turn such a problem into
//! matrix products, and the [cost model](super::gemm::Model) decides among them.

mod depthwise;
mod forward;
mod gradient;
mod guard;
mod guarded;
mod packed;
mod patches;
mod plan;
mod tiling;
mod winograd_transform;

pub(crate) use packed::Packed;
pub(crate) use plan::Plan;
