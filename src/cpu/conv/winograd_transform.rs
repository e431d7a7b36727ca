//! Runs Winograd's transforms on a block of tiles, with a pass along each axis.

use super::patches::gather;
use super::tiling::{Folding, Pitches, Sets, Tiling};
use crate::cpu::grid::{Block, pieces};
use crate::cpu::kernel::{KernelTable, Loop, Real, Stage};
use crate::lower::axis::Axis;
use crate::tensor::{Layout, Raw, RawMut};

/// The channels that are transformed together, few enough for the passes to stay in the cache.
pub(super) const CHANNELS: usize = 32;

pub(super) struct WinogradTransform<'a, A> {
    kernels: &'a KernelTable,
    tiling: Tiling,
    sets: Sets,
    /// The passes go back and forth between these, and each has room for every point.
    buffers: [&'a mut [A]; 2],
    /// The pixels, and the pitch of their channels, that were last staged.
    staged: [usize; 5],
}

impl<'a, A: Real> WinogradTransform<'a, A> {
    pub fn new(
        kernels: &'a KernelTable,
        tiling: Tiling,
        sets: Sets,
        buffers: [&'a mut [A]; 2],
    ) -> Self {
        Self { kernels, tiling, sets, buffers, staged: [0; 5] }
    }

    /// A transform of weights or of their gradient, which are one tile.
    pub fn of_taps(kernels: &'a KernelTable, tiling: Tiling, buffers: [&'a mut [A]; 2]) -> Self {
        Self::new(kernels, tiling.single(), [1; 4], buffers)
    }

    /// Transforms what `block` reads of `source`, which is `(batch, depth, height, width, channel)`
    /// with at most [`CHANNELS`].
    pub fn expand_inputs(
        &mut self,
        source: Raw,
        block: &Block,
        axes: &[Axis; 3],
        points: &mut [A],
        (pitches, folding): (Pitches, Folding),
    ) {
        let (kernels, tiling, source) =
            (self.kernels, self.tiling, source.narrow(0, block.range(0)));
        let channels = source.shape()[4];
        for folds in pieces(0..tiling.folds(), folding.together) {
            let mut staged =
                self.prepare(Stage::Input, (folds.len() - 1) * folding.pitch + channels);
            if folds.len() > 1 && channels < folding.pitch {
                kernels.zero(staged.reborrow());
            }
            for (index, fold) in folds.clone().enumerate() {
                let taps = tiling.taps_of(fold);
                let start = |i: usize| axes[i].position(block.start[1 + i], taps[i].0 as usize);
                let (walks, first) =
                    ([0, 1, 2].map(|i| (start(i), axes[i].stride)), index * folding.pitch);
                let part = staged.reborrow().narrow(4, first..first + channels);
                gather(kernels, source, 1, walks, part);
            }
            self.expand(Stage::Input, &mut points[folds.start * folding.pitch..], pitches);
        }
    }

    /// Stages `block` of `target`, which has the same axes. Returns the copy, and a spare buffer.
    pub fn stage_outputs(&mut self, target: Raw, block: &Block) -> (Raw<'_>, &mut [A]) {
        let (kernels, channels) = (self.kernels, target.shape()[4]);
        let walks = [1, 2, 3].map(|i| (block.start[i] as isize, 1));
        let room = self.prepare(Stage::OutputAdjoint, channels);
        gather(kernels, target.narrow(0, block.range(0)), 1, walks, room);
        let [staged, spare] = &mut self.buffers;
        (Raw::of(staged, Layout::dense(&self.staged)).narrow(4, 0..channels), spare)
    }

    /// Stages one fold of `weights`, which is `(depth, height, width, input, output)`, with room
    /// for `width` outputs.
    pub fn stage_weights(&mut self, weights: Raw, fold: usize, width: usize) {
        let ([_, d, h, w], &[.., inputs, outputs]) =
            (self.tiling.pixels(Stage::Weight, self.sets), weights.shape())
        else {
            unreachable!("there are five axes");
        };
        let buffer = &mut self.buffers[0][..d * h * w * inputs * width];
        if outputs < width {
            buffer.fill(A::zero());
        }
        self.staged = [1, d, h, w, inputs * width];
        let staged = RawMut::dense(buffer, &[d, h, w, inputs, width]).narrow(4, 0..outputs);
        gather(self.kernels, weights, 0, self.tiling.taps_of(fold), staged);
    }

    /// Room for the pixels of `stage` with `channels`, followed by zeros to a whole vector.
    fn prepare(&mut self, stage: Stage, channels: usize) -> RawMut<'_> {
        let ([n, d, h, w], pitch) =
            (self.tiling.pixels(stage, self.sets), A::table(self.kernels).gemm.padded(channels));
        let buffer = &mut self.buffers[0][..n * d * h * w * pitch];
        if channels < pitch {
            buffer.fill(A::zero());
        }
        self.staged = [n, d, h, w, pitch];
        RawMut::dense(buffer, &self.staged).narrow(4, 0..channels)
    }

    /// Transforms what was last staged into `points`.
    pub fn expand(&mut self, stage: Stage, points: &mut [A], pitches: Pitches) {
        let ([.., channels], mut buffers) = (self.staged, self.buffers.each_mut());
        let (table, mut passes) =
            (A::table(self.kernels), self.tiling.transformed_axes().peekable());
        while let Some((axis, variant)) = passes.next() {
            let is_last = passes.peek().is_none();
            let (loops, [from, to]) =
                self.tiling.pass(stage, self.sets, axis, channels, is_last.then_some(pitches));
            let [source, spare] = &mut buffers;
            let target: &mut [A] = if is_last { points } else { spare };
            table.transform((variant, stage), &loops, channels, (source, from), (target, to));
            buffers.reverse();
        }
    }

    /// Transforms `points` into dense pixels of `channels`, a whole number of vectors. Returns
    /// them, and whether all are finite.
    pub fn contract(
        &mut self,
        stage: Stage,
        points: &[A],
        pitches: Pitches,
        channels: usize,
    ) -> (&mut [A], bool) {
        let (mut buffers, mut is_finite) = (self.buffers.each_mut(), true);
        for (turn, (axis, variant)) in self.tiling.transformed_axes().rev().enumerate() {
            let (loops, [to, from]) =
                self.tiling.pass(stage, self.sets, axis, channels, (turn == 0).then_some(pitches));
            let [previous, target] = &mut buffers;
            let source: &[A] = if turn == 0 { points } else { previous };
            let (table, loops) = (A::table(self.kernels), loops.map(Loop::swapped));
            is_finite &=
                table.transform((variant, stage), &loops, channels, (source, from), (target, to));
            buffers.reverse();
        }
        let [pixels, _] = buffers;
        (pixels, is_finite)
    }
}
