//! The validated arguments of batch norm's passes.

use super::results::RawGrads;
use crate::tensor::{Raw, RawMut};

#[expect(clippy::large_enum_variant, reason = "boxing would allocate")]
pub(crate) enum RawStatistics<'a> {
    /// `running` is the mean and variance to update; `saved` the mean and inverse deviation to fill.
    Batch {
        /// The partial statistics to merge, in place of the batch's own.
        parts: Option<Raw<'a>>,
        running: [Option<RawMut<'a>>; 2],
        saved: [Option<RawMut<'a>>; 2],
    },
    Running {
        mean: Raw<'a>,
        var: Raw<'a>,
    },
}

/// The validated per-channel arguments of the forward pass.
pub(crate) struct NormForward<'a> {
    pub eps: f64,
    pub momentum: f64,
    pub weight: Option<Raw<'a>>,
    pub bias: Option<Raw<'a>>,
    pub statistics: RawStatistics<'a>,
}

/// What a tensor of deviations holds.
#[derive(Clone, Copy)]
pub(crate) enum Spread {
    Variance { eps: f64 },
    InverseDeviation,
}

/// The validated arguments of the backward pass, but for `dy` and `dx`.
pub(crate) struct NormBackward<'a> {
    pub x: Raw<'a>,
    pub weight: Option<Raw<'a>>,
    pub mean: Raw<'a>,
    pub deviation: Raw<'a>,
    pub spread: Spread,
    /// Whether the statistics came from `x`, so that the gradient flows through them.
    pub training: bool,
    /// The partial sums of the whole batch, for `dx` to use in place of those of `x` alone.
    pub parts: Option<Raw<'a>>,
    pub grads: RawGrads<'a>,
    /// Where to leave the sums of `x` alone.
    pub partial: Option<RawMut<'a>>,
}
