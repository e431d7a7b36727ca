//! The ways in which a valid problem is made invalid.

use super::case::{Case, Shapes};

use crate::tensor::MAX_RANK;

/// One thing wrong with a call. Each of these is given to the forward pass.
///
/// A wrong option is in the call's case. A wrong shape is only in its tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// The output's last axis is one too long.
    OutputLength,
    /// The output has an axis too many.
    OutputRank,
    /// `x` has a channel, or a feature, too many.
    InputChannels,
    /// The bias is one too long.
    BiasLength,
    /// A stride is zero.
    ZeroStride,
    /// A dilation is zero.
    ZeroDilation,
    /// The number of groups does not divide the channels.
    Groups,
    /// The window is larger than the padded input.
    WindowTooLarge,
    /// Batch norm's `eps` is negative.
    NegativeEps,
}

impl Fault {
    pub(super) const ALL: [Self; 9] = [
        Self::OutputLength,
        Self::OutputRank,
        Self::InputChannels,
        Self::BiasLength,
        Self::ZeroStride,
        Self::ZeroDilation,
        Self::Groups,
        Self::WindowTooLarge,
        Self::NegativeEps,
    ];

    /// The options and the shapes of the faulty call, unless `case` cannot have this fault.
    pub(super) fn spoil<C: Case>(self, case: &C) -> Option<(C, Shapes)> {
        let (mut case, mut shapes, channel_axis) =
            (case.clone(), case.tensors(), case.channel_axis());
        match self {
            Self::OutputLength => *shapes.y.last_mut()? += 1,
            Self::OutputRank if shapes.y.len() == MAX_RANK => return None,
            Self::OutputRank => shapes.y.push(1),
            Self::InputChannels => *shapes.input_mut("x")?.get_mut(channel_axis)? += 1,
            Self::BiasLength => shapes.input_mut("bias")?[0] += 1,
            _ => case.spoil_option(self)?,
        }

        Some((case, shapes))
    }
}
