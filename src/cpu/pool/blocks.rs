//! The shapes of a pooling's tasks. They follow from the layouts alone, and so do the results' bits.

use super::separable::{LINES, Separable, TILE_BYTES};
use crate::cpu::kernel::{Real, Reduction};
use crate::tensor::Layout;

/// A run of memory of this length costs about twice as much as its elements alone.
const SHORT_RUN: f32 = 12.0;
/// The least saving for which a block grows past the pixels that a task should have.
const WORTHWHILE: f32 = 0.1;

impl Separable<'_> {
    /// A block of `outputs` that fits a tile. It doubles along whichever axis saves the most.
    /// `image` is the layout of `x` or of its gradient.
    pub fn block<A: Real>(&self, outputs: &[usize], image: &Layout) -> [usize; 5] {
        let tile = TILE_BYTES / size_of::<A>();
        let most = if self.reduction == Reduction::Winner { tile / 2 } else { tile };
        // Pixels that have to be transposed should do so in one piece.
        let most_pixels = (if image.is_channels_last() { 4 * tile } else { tile }) as f32;
        let innermost = 2 + self.levels().next_back().expect("there is one");
        let inputs = |axis: usize, len: usize| match axis.checked_sub(2) {
            Some(level) => self.reaches[level].extent(len),
            None => len as f32,
        };
        let (order, mut block) = (image.memory_order().rev(), [1; 5]);
        loop {
            let grown = |axis: usize| outputs[axis].min(2 * block[axis]);
            let (len, extents) =
                (block.iter().product::<usize>(), [0, 1, 2, 3, 4].map(|i| inputs(i, block[i])));
            let pixels = |axis: usize| extents[axis].max(block[axis] as f32);
            let mut lacks_lines =
                extents.iter().product::<f32>() < LINES as f32 * extents[innermost];
            let (mut run, mut best) = (Some(1.0), None);
            for axis in order.clone() {
                run = run.map(|run| run * pixels(axis));
                if grown(axis) <= block[axis] {
                    continue;
                }
                let growth = grown(axis) as f32 / block[axis] as f32;
                let mut saving = 1.0 - inputs(axis, grown(axis)) / (growth * extents[axis]);
                saving += run.take().map_or(0.0, |run| SHORT_RUN / (SHORT_RUN + run));
                if axis != innermost && std::mem::take(&mut lacks_lines) {
                    saving += 1.0;
                }
                let is_full = (0..5).map(pixels).product::<f32>() * growth > most_pixels;
                let may_grow =
                    len / block[axis] * grown(axis) <= most && (!is_full || saving > WORTHWHILE);
                if may_grow && best.is_none_or(|(_, most)| saving > most) {
                    best = Some((axis, saving));
                }
            }
            let Some((axis, _)) = best else { return block };
            block[axis] = grown(axis);
        }
    }
}
