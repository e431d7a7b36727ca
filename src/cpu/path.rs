//! The algorithms among which a plan chooses.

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
