//! Applies Winograd's transforms to a block of a tensor, and stages it if they cannot read it.

use super::patches::gather;
use super::tiling::{Folding, Sets, Tiling};
use crate::cpu::grid::{Block, pieces};
use crate::cpu::kernel::{KernelTable, Pitches, Real, Stage};
use crate::lower::axis::{Axis, walked};
use crate::tensor::{Raw, RawMut};

/// The channels of narrow groups that are transformed side by side.
pub(super) const CHANNELS: usize = 32;
/// The most channels that are staged at a time.
pub(super) const STAGED: usize = 64;

/// Along each spatial axis, where the pixels of some tiles start in a view, and the step between them.
type Walks = [(isize, usize); 3];

/// Views are `(image, depth, height, width, channel)`.
pub(super) struct WinogradTransform<'a, A> {
    kernels: &'a KernelTable,
    tiling: Tiling,
    sets: Sets,
    /// Room for [`STAGED`] channels of a block.
    pub staged: &'a mut [A],
    /// As long as [`Tiling::spare_len`].
    spare: &'a mut [A],
}

impl<'a, A: Real> WinogradTransform<'a, A> {
    pub fn new(
        kernels: &'a KernelTable,
        tiling: Tiling,
        sets: Sets,
        [staged, spare]: [&'a mut [A]; 2],
    ) -> Self {
        Self { kernels, tiling, sets, staged, spare: &mut spare[..tiling.spare_len()] }
    }

    /// A transform of weights or of their gradient, in which each image is one tile.
    pub fn of_taps(kernels: &'a KernelTable, tiling: Tiling, buffers: [&'a mut [A]; 2]) -> Self {
        Self::new(kernels, tiling.single(), [1; 4], buffers)
    }

    /// Transforms what `block` reads of `source`.
    pub fn expand_inputs(
        &mut self,
        source: Raw,
        (block, axes): (&Block, &[Axis; 3]),
        folding: Folding,
        (points, pitches): (&mut [A], Pitches),
    ) {
        let (tiling, channels) = (self.tiling, source.shape()[4]);
        // An axis with one tap skips the pixels that it does not read.
        let steps = axes.map(|axis| if axis.kernel == 1 { axis.stride } else { 1 });
        let window = [0, 1, 2].map(|i| (axes[i].position(block.start[1 + i], 0), steps[i]));
        let source = source.narrow(0, block.range(0));
        let (source, before) = clip(source, window, tiling.window(axes, self.sets));
        let walks = |fold| {
            let taps = tiling.taps_of(fold);
            let start = |i: usize| taps[i].0 * axes[i].dilation as isize - before[i] as isize;
            [0, 1, 2].map(|i| (start(i), axes[i].stride / steps[i]))
        };
        let table = A::table(self.kernels);
        if folding.together == 1 {
            let folds = (0..tiling.folds()).map(|fold| (walks(fold), fold * folding.pitch));
            let lanes = table.gemm.padded(channels);
            return self.expand(Stage::Input, (source, lanes), folds, (points, pitches));
        }
        let [n, d, h, w] = tiling.pixels(Stage::Input, self.sets);
        self.staged[..n * d * h * w * folding.len].fill(A::zero());
        let mut staged = RawMut::dense(self.staged, &[n, d, h, w, folding.len]);
        for fold in 0..tiling.folds() {
            let first = fold * folding.pitch;
            let part = staged.reborrow().narrow(4, first..first + channels);
            gather(self.kernels, source, 1, walks(fold), part);
        }
        let tiles = tiling.over(Stage::Input, self.sets, [0; 3]);
        table.expand(tiles, staged.as_raw(), (points, pitches), self.spare);
    }

    /// Transforms a block of the target, for the weight gradient.
    pub fn expand_outputs(&mut self, target: Raw, points: (&mut [A], Pitches)) {
        let lanes = A::table(self.kernels).gemm.padded(target.shape()[4]);
        self.expand(Stage::OutputAdjoint, (target, lanes), [([(0, 1); 3], 0)].into_iter(), points);
    }

    /// Transforms `weights`, whose images are inputs, into rows of `width` outputs. The folds lie
    /// `fold_pitch` apart.
    pub fn expand_weights(
        &mut self,
        (weights, width): (Raw, usize),
        fold_pitch: usize,
        points: (&mut [A], Pitches),
    ) {
        let tiling = self.tiling;
        let folds = (0..tiling.folds()).map(|fold| (tiling.taps_of(fold), fold * fold_pitch));
        self.expand(Stage::Weight, (weights, width), folds, points);
    }

    /// Transforms the channels of `source`, followed by zeros to so many `lanes`. Each of `folds`
    /// has its pixels, and its offset in the points.
    fn expand(
        &mut self,
        stage: Stage,
        (source, lanes): (Raw, usize),
        folds: impl Iterator<Item = (Walks, usize)> + Clone,
        (points, pitches): (&mut [A], Pitches),
    ) {
        let Self { kernels, tiling, sets, .. } = *self;
        let &[n, d, h, w, channels] = source.shape() else { unreachable!("it has five axes") };
        let mut transform = |pixels: Raw, first: usize| {
            for (walks, offset) in folds.clone() {
                let (pixels, before) = clip(pixels, walks, tiling.pixels(stage, sets));
                let (tiles, points) =
                    (tiling.over(stage, sets, before), &mut points[offset + first..]);
                A::table(kernels).expand(tiles, pixels, (points, pitches), self.spare);
            }
        };
        if channels == lanes && source.is_contiguous(4, A::DTYPE) {
            return transform(source, 0);
        }
        for piece in pieces(0..lanes, STAGED) {
            let part = source.narrow(4, piece.start.min(channels)..piece.end.min(channels));
            if piece.end > channels {
                self.staged[..n * d * h * w * piece.len()].fill(A::zero());
            }
            let mut staged = RawMut::dense(self.staged, &[n, d, h, w, piece.len()]);
            kernels.fetch(part, staged.reborrow().narrow(4, 0..part.shape()[4]));
            transform(staged.as_raw(), piece.start);
        }
    }

    /// Transforms `points` into `pixels`, whose channels are whole vectors. Returns whether all of
    /// them are finite.
    pub fn contract(&mut self, stage: Stage, points: (&[A], Pitches), pixels: RawMut) -> bool {
        let tiles = self.tiling.over(stage, self.sets, [0; 3]);
        A::table(self.kernels).contract(tiles, points, pixels, self.spare)
    }

    /// The same into the start of the staging buffer, as a dense tensor of this `shape`.
    pub fn contract_staged(
        &mut self,
        stage: Stage,
        points: (&[A], Pitches),
        shape: [usize; 5],
    ) -> bool {
        let tiles = self.tiling.over(stage, self.sets, [0; 3]);
        let pixels = RawMut::dense(self.staged, &shape);
        A::table(self.kernels).contract(tiles, points, pixels, self.spare)
    }
}

/// The pixels of `view` that walks of these `lens` reach, and how many steps each takes before that.
fn clip<'a>(mut view: Raw<'a>, walks: Walks, lens: [usize; 4]) -> (Raw<'a>, [usize; 3]) {
    let before = [1, 2, 3].map(|axis| {
        let real;
        (view, real) = walked(view, axis, walks[axis - 1], lens[axis]);
        real.start
    });
    (view, before)
}
