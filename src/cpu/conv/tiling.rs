//! How Winograd's method covers a correlation of up to three dimensions with tiles.
//!
//! A transform is separable, so it is a pass of a one-dimensional kernel along each axis.
//! Dilation interleaves that many tiles. A stride, or a kernel longer than the variant's, is split
//! into *folds*: correlations with fewer taps whose products are summed like more input channels.

use super::winograd_transform::{CHANNELS, STAGED};
use crate::cpu::gemm::{CALL, Model};
use crate::cpu::grid::fill_block;
use crate::cpu::kernel::{Stage, TileAxis, Tiles, VARIANTS, Variant};
use crate::cpu::path::Path;
use crate::element::DType;
use crate::lower::axis::Axis;
use crate::lower::{CHANNEL, Correlation, volume};
use crate::tensor::TensorDesc;

/// A variant with more points than this has about the error of a smaller one on two axes. So it
/// serves one axis only, or two in `f64`, which has precision to spare.
const FEW_POINTS: usize = 6;
pub(super) const MOST_FOLDS: usize = 16;
/// Folds that have at most so many channels in all are transformed together, to fill the vectors.
const MOST_TOGETHER: usize = 48;
const MOST_INTERLEAVED: usize = 1024;
/// The cycles that it takes to start a pass on a tile.
const PER_PASS: f32 = 18.0;
/// The values of a tile that are transformed at a time, few enough for the first-level cache.
const TILE_VALUES: usize = 4096;

#[derive(Clone, Copy, Debug)]
struct TiledAxis {
    variant: Variant,
    folds: usize,
    /// Tap `u` of fold `f` is the kernel's `f × fold_step + u × tap_step`.
    fold_step: usize,
    tap_step: usize,
    interleaved: usize,
}

impl TiledAxis {
    const PLAIN: Self =
        Self { variant: Variant::IDENTITY, folds: 1, fold_step: 1, tap_step: 1, interleaved: 1 };

    fn new(axis: &Axis, variant: Variant) -> Option<Self> {
        let &Axis { kernel, stride, dilation, .. } = axis;
        if kernel == 1 {
            Some(Self::PLAIN)
        } else if stride == 1 {
            let (folds, fold_step) = (kernel.div_ceil(variant.taps), variant.taps);
            Some(Self { variant, folds, fold_step, tap_step: 1, interleaved: dilation })
        } else {
            (dilation == 1 && kernel > stride && kernel.div_ceil(stride) == variant.taps).then_some(
                Self { variant, folds: stride, fold_step: 1, tap_step: stride, interleaved: 1 },
            )
        }
    }
}

/// A variant on each axis.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tiling([TiledAxis; 3]);

/// Sets of interleaved tiles along batch, depth, height and width.
pub(super) type Sets = [usize; 4];

/// Where a tile's folds lie in a buffer of transformed values.
#[derive(Clone, Copy, Debug)]
pub(super) struct Folding {
    /// The folds that are transformed at a time.
    pub together: usize,
    /// The distance between two folds.
    pub pitch: usize,
    /// The room for all of them, in whole vectors.
    pub len: usize,
}

impl Tiling {
    pub const NONE: Self = Self([TiledAxis::PLAIN; 3]);

    /// The tilings that save enough multiplications to be worth estimating.
    pub fn candidates(model: &Model, problem: &Correlation) -> impl Iterator<Item = Self> {
        let insists = model.insists_on(Path::Winograd);
        let transformed = problem.axes.iter().filter(|axis| axis.kernel > 1).count();
        let is_worthwhile = transformed > 0
            && (insists || (problem.inputs * problem.spacing()).min(problem.outputs) >= 4);
        let spare_axes = if model.dtype == DType::F64 { 2 } else { 1 };
        let variants = VARIANTS.into_iter().filter(move |variant| {
            is_worthwhile && (transformed <= spare_axes || variant.points() <= FEW_POINTS)
        });
        variants.filter_map(move |variant| {
            let [d, h, w] = problem.axes.map(|axis| TiledAxis::new(&axis, variant));
            let tiling = Self([d?, h?, w?]);
            if tiling.folds() > MOST_FOLDS || tiling.interleaved() > MOST_INTERLEAVED {
                return None;
            }
            let products = tiling.tiles(tiling.sets(&problem.extents())) as f32
                * (tiling.points() * tiling.folds()) as f32;
            (insists || products < 0.8 * problem.pixels() as f32 * problem.taps() as f32)
                .then_some(tiling)
        })
    }

    pub fn points(&self) -> usize {
        volume(self.0.map(|axis| axis.variant.points()))
    }

    pub fn folds(&self) -> usize {
        volume(self.0.map(|axis| axis.folds))
    }

    /// How the folds of `channels` channels lie. If they are few, they are transformed together.
    pub fn folding(&self, model: &Model, channels: usize) -> Folding {
        let is_together = channels <= CHANNELS && self.folds() * channels <= MOST_TOGETHER;
        let (together, pitch) =
            if is_together { (self.folds(), channels) } else { (1, model.padded(channels)) };
        Folding { together, pitch, len: model.padded(self.folds() * pitch) }
    }

    /// The tiles in one set.
    pub fn interleaved(&self) -> usize {
        volume(self.0.map(|axis| axis.interleaved))
    }

    /// The outputs that one set covers along each axis.
    fn unit(&self) -> [usize; 4] {
        let [d, h, w] = self.0.map(|axis| axis.variant.outputs * axis.interleaved);
        [1, d, h, w]
    }

    /// The outputs that `sets` cover along each axis.
    pub fn outputs(&self, sets: Sets) -> [usize; 4] {
        let unit = self.unit();
        [0, 1, 2, 3].map(|i| sets[i] * unit[i])
    }

    /// A block of `all` with at most `tiles` tiles, or else one set.
    pub fn fill(&self, all: Sets, tiles: usize) -> Sets {
        fill_block(all, (tiles / self.interleaved()).max(1))
    }

    /// The sets that cover `outputs`.
    pub fn sets(&self, outputs: &[usize]) -> Sets {
        let unit = self.unit();
        [0, 1, 2, 3].map(|i| outputs[i].div_ceil(unit[i]).max(1))
    }

    pub fn tiles(&self, sets: Sets) -> usize {
        volume(sets).saturating_mul(self.interleaved())
    }

    /// The pixels, or taps, on the untransformed side of `stage`.
    pub fn pixels(&self, stage: Stage, sets: Sets) -> [usize; 4] {
        let len = |i: usize| {
            let TiledAxis { variant, interleaved, .. } = self.0[i];
            ((sets[1 + i] - 1) * variant.outputs + variant.pixels(stage)) * interleaved
        };
        [sets[0], len(0), len(1), len(2)]
    }

    /// Along `axis`: the pixels that a tile reads in all its folds, and the tiles in a set.
    pub fn reach(&self, axis: usize) -> (usize, usize) {
        let TiledAxis { variant, folds, fold_step, tap_step, interleaved } = self.0[axis];
        ((folds - 1) * fold_step + (variant.points() - 1) * tap_step + 1, interleaved)
    }

    /// The same variants for one tile, as weights need.
    pub fn single(&self) -> Self {
        Self(self.0.map(|axis| TiledAxis { interleaved: 1, ..axis }))
    }

    fn fold(&self, fold: usize) -> [usize; 3] {
        let [_, h, w] = self.0.map(|axis| axis.folds);
        [fold / w / h, fold / w % h, fold % w]
    }

    /// For each axis, the first of the kernel's taps in `fold`, and the step to the next.
    pub fn taps_of(&self, fold: usize) -> [(isize, usize); 3] {
        let fold = self.fold(fold);
        [0, 1, 2].map(|i| ((fold[i] * self.0[i].fold_step) as isize, self.0[i].tap_step))
    }

    /// The most pixels of the source that `sets` read, in all their folds.
    pub fn window(&self, axes: &[Axis; 3], sets: Sets) -> [usize; 4] {
        let pixels = self.pixels(Stage::Input, sets);
        let len = |i: usize| {
            let (Axis { kernel, stride, dilation, .. }, tiled) = (axes[i], self.0[i]);
            let last_fold = (tiled.folds - 1) * tiled.fold_step * dilation;
            if kernel == 1 { pixels[1 + i] } else { (pixels[1 + i] - 1) * stride + last_fold + 1 }
        };
        [sets[0], len(0), len(1), len(2)]
    }

    /// The staging buffer for the source of `sets`.
    pub fn staging_len(&self, axes: &[Axis; 3], sets: Sets, folding: Folding) -> usize {
        volume([volume(self.window(axes, sets)), folding.len.min(STAGED)])
    }

    /// `sets` on a view that lacks the pixels `before` it.
    pub fn over(&self, stage: Stage, sets: Sets, before: [usize; 3]) -> Tiles {
        let axis = |i: usize| {
            let TiledAxis { variant, interleaved, .. } = self.0[i];
            TileAxis { variant, sets: sets[1 + i], interleaved, before: before[i] }
        };
        Tiles(stage, [0, 1, 2].map(axis))
    }

    /// The channels of a tile that are transformed at a time.
    fn run(&self) -> usize {
        (1 << (TILE_VALUES / self.points()).ilog2()).max(CHANNELS)
    }

    /// The buffer that holds them between two passes.
    pub fn spare_len(&self) -> usize {
        self.points() * self.run()
    }

    /// The cycles of `stage` for `channels` channels of so many `tiles`.
    pub fn cycles(&self, model: &Model, stage: Stage, tiles: usize, channels: usize) -> f32 {
        let variants = self.0.map(|axis| axis.variant);
        let is_single = variants.iter().filter(|&&it| it != Variant::IDENTITY).count() == 1;
        let starts = if is_single { 0 } else { channels.div_ceil(self.run()) };
        let mut values = volume(variants.map(|it| it.pixels(stage)));
        let passes = variants.into_iter().filter(|&it| it != Variant::IDENTITY).map(|variant| {
            let before = values;
            values = values / variant.pixels(stage) * variant.points();
            ((before + values) * channels.div_ceil(model.lanes)) as f32
                * model.kernel.cost.transform
                + starts as f32 * PER_PASS
        });
        tiles as f32 * passes.sum::<f32>() + 3.0 * CALL
    }

    /// The cycles of transforming `channels` channels of the source of `sets`, in every fold.
    pub fn input_cycles(
        &self,
        model: &Model,
        problem: &Correlation,
        sets: Sets,
        channels: usize,
    ) -> f32 {
        let (Folding { together, len, .. }, tiles) =
            (self.folding(model, channels), self.tiles(sets));
        if together > 1 {
            let folds = (together * volume(self.pixels(Stage::Input, sets))) as f32;
            let copy = folds * channels as f32 * model.copy(&problem.source, CHANNEL, channels);
            return copy
                + 4.0 * CALL * together as f32
                + self.cycles(model, Stage::Input, tiles, len);
        }
        let pixels = volume(self.window(&problem.axes, sets));
        staging_cycles(model, &problem.source, pixels, channels)
            + self.folds() as f32 * self.cycles(model, Stage::Input, tiles, channels)
    }
}

/// The cycles of staging so many `pixels` and `channels` of `view`, if transforms cannot use it.
pub(super) fn staging_cycles(
    model: &Model,
    view: &TensorDesc,
    pixels: usize,
    channels: usize,
) -> f32 {
    if view.is_contiguous(CHANNEL, model.dtype) && channels.is_multiple_of(model.lanes) {
        return 0.0;
    }
    let each = model.copy(view, CHANNEL, channels.min(STAGED));
    pixels as f32 * channels as f32 * each + channels.div_ceil(STAGED) as f32 * 4.0 * CALL
}
