//! Convolution and linear layers.
//!
//! A pass is one or more [`problem`]s. Each goes to the implicit [`gemm`] or to the [`depthwise`]
//! kernels, whichever [`cost`] expects to be faster. A [`plan`] makes those choices, and decides
//! whether it pays to copy an input into another layout first.

mod correlation;
mod cost;
mod depthwise;
mod gemm;
mod packed;
mod plan;

pub(crate) use packed::Packed;
pub(crate) use plan::Plan;
