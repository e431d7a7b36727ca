//! The shapes of a pooling's tasks. They follow from the layouts alone, and so do the results' bits.

use super::separable::{LANES, LINES, Separable, TILE_BYTES};
use crate::cpu::kernel::{Real, Reduction};
use crate::tensor::Layout;

/// A run of memory of this length costs about twice as much as its elements alone.
const SHORT_RUN: f32 = 12.0;
/// A block grows past the pixels that it should have only to save more than this share of its work.
const WORTHWHILE: f32 = 0.1;

impl Separable<'_> {
    /// A block of `outputs` that fits a tile. It doubles along whichever axis saves the most.
    /// `image` is the layout of `x` or of its gradient.
    pub fn block<A: Real>(&self, outputs: &[usize], image: &Layout) -> [usize; 5] {
        let tile = TILE_BYTES / size_of::<A>();
        let most = if self.reduction == Reduction::Winner { tile / 2 } else { tile };
        // Pixels that have to be transposed should fit one tile.
        let most_pixels = (if image.is_channels_last() { 4 * tile } else { tile }) as f32;
        let (order, innermost) = (image.memory_order().rev(), 2 + self.last_level());
        let mut block = [1; 5];
        loop {
            let pixels: [f32; 5] =
                std::array::from_fn(|i| self.inputs(i, block[i]).max(block[i] as f32));
            let (len, volume) = (block.iter().product::<usize>(), pixels.iter().product::<f32>());
            // Each of these savings goes to the first axis in memory that can make it.
            let mut by_lines = Some(match (volume / pixels[innermost]) as usize {
                ..LANES => 1.0,
                LANES..LINES => 2.0 * WORTHWHILE,
                _ => 0.0,
            });
            let (mut run, mut best) = (Some(1.0), None::<(f32, usize, usize)>);
            for axis in order.clone() {
                let (now, grown) = (block[axis], outputs[axis].min(2 * block[axis]));
                run = run.map(|run| run * pixels[axis]);
                if grown <= now {
                    continue;
                }
                let work = |len: usize| 1.0 + self.inputs(axis, len) / len as f32;
                let saving = 1.0 - work(grown) / work(now)
                    + run.take().map_or(0.0, |run| SHORT_RUN / (SHORT_RUN + run))
                    + by_lines.take_if(|_| axis != innermost).unwrap_or(0.0);
                let is_wanted =
                    volume * grown as f32 <= most_pixels * now as f32 || saving > WORTHWHILE;
                if len / now * grown <= most
                    && is_wanted
                    && best.is_none_or(|(most, ..)| saving > most)
                {
                    best = Some((saving, axis, grown));
                }
            }
            let Some((_, axis, grown)) = best else { return block };
            block[axis] = grown;
        }
    }

    /// The inputs of a block that is `len` long on one of its five axes.
    fn inputs(&self, axis: usize, len: usize) -> f32 {
        axis.checked_sub(2).map_or(len as f32, |level| self.reaches[level].extent(len))
    }
}
