//! The algorithms among which a plan chooses.

use Path::*;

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
    /// A whole small pass from tables of addresses.
    Tabulated,
    /// There are no terms to sum.
    Fill,
}

impl Path {
    /// The paths that compete.
    pub const ALL: [Self; 8] =
        [Direct, Planar, Scatter, Depthwise, Winograd, Dot, Stream, Tabulated];

    pub fn name(self) -> &'static str {
        match self {
            Direct => "direct",
            Planar => "planar",
            Scatter => "scatter",
            Depthwise => "depthwise",
            Winograd => "winograd",
            Dot => "dot",
            Stream => "stream",
            Tabulated => "tabulated",
            Fill => "fill",
        }
    }
}
