//! Convolution and linear layers.
//!
//! [`crate::lower`] reduces every pass to correlations, or to the gradient of one correlation's weights.
//! [`forward`] and [`gradient`] each have several paths, among which [`cost`] decides.

mod cost;
mod forward;
mod gradient;
mod guard;
mod guarded;
mod lanes;
mod memory;
mod packed;
mod patches;
mod plan;
#[cfg(test)]
mod tests;
mod tiling;
mod winograd_transform;

use crate::lower::volume;
use memory::{LINE, Needs, aligned, carve, carved_len, try_collect};
pub(crate) use packed::Packed;
pub(crate) use plan::Plan;

/// A way to compute a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Path {
    Direct,
    Planar,
    Scatter,
    Depthwise,
    Winograd,
    Dot,
    Stream,
    /// There are no terms to sum.
    Fill,
}

impl Path {
    /// The paths that compete.
    #[cfg(test)]
    pub const CHOICES: [Self; 7] = [
        Self::Direct,
        Self::Planar,
        Self::Scatter,
        Self::Depthwise,
        Self::Winograd,
        Self::Dot,
        Self::Stream,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Planar => "planar",
            Self::Scatter => "scatter",
            Self::Depthwise => "depthwise",
            Self::Winograd => "winograd",
            Self::Dot => "dot",
            Self::Stream => "stream",
            Self::Fill => "fill",
        }
    }
}
