//! Convolution and linear layers.
//!
//! [`crate::lower`] reduces every pass to correlations, or to the gradient of one correlation's
//! weights. [`forward`] and [`gradient`] each have several paths that turn such a problem into
//! matrix products, and the [cost model](super::gemm::Model) decides among them. They work in
//! cache-sized blocks, except for [`tabulated`], which takes a small pass whole.

mod choice;
mod depthwise;
mod forward;
mod gradient;
mod guard;
mod guarded;
mod packed;
#[cfg(test)]
mod parts;
mod patches;
mod plan;
mod serial;
mod tabulated;
mod tiling;
mod winograd_transform;

pub(crate) use packed::Packed;
pub(crate) use plan::Plan;
pub(crate) use serial::SerialLayer;
