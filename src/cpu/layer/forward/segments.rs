//! The list of taps that the direct and planar paths give the microkernel.

use super::Format;
use crate::cpu::grid::Block;
use crate::cpu::kernel::{Segment, Terms};
use crate::cpu::layer::patches::Patches;
use crate::cpu::layer::try_collect;
use crate::error::Result;
use crate::lower::Correlation;
use crate::lower::axis::Axis;

/// A segment for each tap, or for each row of taps.
pub(super) struct TapSegments {
    segments: Vec<Segment>,
    /// The outermost axis with more than one tap, unless segments span its taps.
    skippable: Option<(usize, Axis)>,
}

impl TapSegments {
    /// Each segment covers `merged` taps. `segment` is given the offsets of the first in the
    /// patches and in a slot of weights.
    pub fn new(
        problem: &Correlation,
        format: &Format,
        patches: &Patches,
        merged: usize,
        segment: fn(usize, usize) -> Segment,
    ) -> Result<Self> {
        let per_tap = format.chunk / format.unit * format.width;
        let taps = patches.tap_offsets().enumerate().step_by(merged);
        let segments = taps.map(|(tap, offset)| Ok(segment(offset / format.unit, tap * per_tap)));
        let segments = try_collect(problem.taps() / merged, segments)?;
        let outermost = problem.axes.into_iter().enumerate().find(|(_, axis)| axis.kernel > 1);
        Ok(Self { segments, skippable: outermost.filter(|&(i, _)| i < 2 || merged == 1) })
    }

    /// The terms of `block`, without the outermost taps that meet only padding there. Their length
    /// is for the caller to set.
    pub fn terms(&self, block: &Block) -> Terms<'_> {
        let live = self.skippable.map_or(0..self.segments.len(), |(i, axis)| {
            let (taps, each) =
                (axis.live_taps(block.range(1 + i)), self.segments.len() / axis.kernel);
            taps.start * each..taps.end * each
        });
        Terms::new(&self.segments[live], 0)
    }
}
