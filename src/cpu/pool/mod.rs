//! Average pooling and max pooling.

pub(super) mod average;
mod blocks;
pub(super) mod gradient;
pub(super) mod maximum;
mod reach;
mod separable;
mod small;
mod spread;

use separable::Separable;

use super::arena::with_tile;
use super::grid::{Block, planes};
use super::kernel::Real;
use super::parallel::WorkQueue;
use crate::tensor::{Raw, RawMut};

/// For each element that is read or written.
const CYCLES_PER_ELEMENT: f32 = 0.7;

impl Separable<'_> {
    /// Computes `output` block by block, lets `finish` change each, and then rounds it.
    fn fill<A: Real>(
        &self,
        input: Raw,
        output: RawMut,
        finish: impl Fn([usize; 3], RawMut) + Sync,
    ) {
        let (input, output) = (input.with_three_spatial_axes(), output.with_three_spatial_axes());
        let image = if self.reaches[0].is_transposed { output.layout() } else { input.layout() };
        let (shape, cycles) =
            (self.block::<A>(output.shape(), image), cycles(input, output.as_raw()));
        WorkQueue::new([(output, &shape[..])]).run(cycles, |worker| {
            for (block, [output]) in worker {
                let (output, corner) = (output.insert(0), corner(&block));
                let compute = |mut target: RawMut| {
                    self.run::<A>(planes(input, &block).insert(0), corner, target.reborrow());
                    finish(corner, target);
                };
                if output.dtype() == A::DTYPE {
                    compute(output);
                    continue;
                }
                let layout = *output.layout();
                with_tile::<A>(layout.shape(), layout.memory_order(), |mut tile| {
                    compute(tile.reborrow());
                    self.cpu.kernels.copy(tile.as_raw(), output);
                });
            }
        });
    }
}

fn cycles(input: Raw, output: Raw) -> f32 {
    CYCLES_PER_ELEMENT * (input.layout().len() + output.layout().len()) as f32
}

/// The first pixel of `block`.
fn corner(block: &Block) -> [usize; 3] {
    [2, 3, 4].map(|axis| block.start[axis])
}
