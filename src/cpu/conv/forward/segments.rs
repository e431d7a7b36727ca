//! The list of taps that the direct and planar paths give the microkernel.

use std::ops::Range;

use super::Format;
use crate::cpu::conv::patches::Patches;
use crate::cpu::gemm::try_collect;
use crate::cpu::grid::Block;
use crate::cpu::kernel::{KLoop, Segment};
use crate::error::Result;
use crate::lower::Correlation;
use crate::lower::axis::Axis;

/// Bands of outputs along the outermost axis with more than one tap. Each leaves out the taps that
/// meet only padding in it.
///
/// Leaving out a weight that is not finite changes the result, so the bands must not depend on the
/// number of threads.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bands {
    index: usize,
    axis: Axis,
    len: usize,
}

impl Bands {
    /// The bands that blocks of this size make, if one at an end has taps to leave out.
    pub fn new(problem: &Correlation, block: &[usize; 6]) -> Option<Self> {
        let index = problem.axes.iter().position(|axis| axis.kernel > 1)?;
        let bands = Self { index, axis: problem.axes[index], len: block[1 + index] };
        let ends = [0, bands.axis.output.checked_sub(1)?];
        ends.iter().any(|&end| bands.live_taps(end).len() < bands.axis.kernel).then_some(bands)
    }

    /// Whether each block of this size lies in one band.
    pub fn hold(&self, block: &[usize; 6]) -> bool {
        self.len >= self.axis.output || self.len.is_multiple_of(block[1 + self.index])
    }

    /// The taps that meet the input in the band of `output`.
    fn live_taps(&self, output: usize) -> Range<usize> {
        let start = output - output % self.len;
        self.axis.live_taps(start..self.axis.output.min(start + self.len))
    }
}

/// A segment for each tap, or for each row of taps.
pub(super) struct TapSegments {
    segments: Vec<Segment>,
    /// Absent if segments span the taps of its axis.
    bands: Option<Bands>,
}

impl TapSegments {
    /// Each segment covers `merged` taps. `segment` is given the offsets of the first in the
    /// patches and in a slot of weights.
    pub fn new(
        problem: &Correlation,
        format: &Format,
        bands: Option<Bands>,
        patches: &Patches,
        merged: usize,
        segment: fn(usize, usize) -> Segment,
    ) -> Result<Self> {
        let per_tap = format.kc / format.kernel.kr * format.width;
        // A packed layer keeps the taps that meet only padding. The bands see to the outermost axis.
        let ([_, h, w], outermost) = (problem.kernel(), bands.map(|bands| bands.index));
        let live = problem.axes.map(|axis| axis.trimmed().0);
        let is_live = |&(tap, _): &(usize, usize)| {
            let tap = [tap / w / h, tap / w % h, tap % w];
            (0..3).all(|i| outermost == Some(i) || live[i].contains(&tap[i]))
        };
        let taps = patches.tap_offsets().enumerate().step_by(merged).filter(is_live);
        let segments =
            taps.map(|(tap, offset)| Ok(segment(offset / format.kernel.kr, tap * per_tap)));
        let segments = try_collect(problem.taps() / merged, segments)?;
        Ok(Self { segments, bands: bands.filter(|bands| bands.index < 2 || merged == 1) })
    }

    /// The terms of `block`, whose length is for the caller to set.
    pub fn terms(&self, block: &Block) -> KLoop<'_> {
        let live = self.bands.map_or(0..self.segments.len(), |bands| {
            let taps = bands.live_taps(block.start[1 + bands.index]);
            let each = self.segments.len() / bands.axis.kernel;
            taps.start * each..taps.end * each
        });
        KLoop::new(&self.segments[live], 0)
    }
}
