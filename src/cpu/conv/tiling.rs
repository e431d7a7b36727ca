//! How Winograd's method covers a correlation of up to three dimensions with tiles.
//!
//! A transform is separable, so it is a pass of a one-dimensional kernel along each axis.
//! Dilation interleaves that many tiles. A stride, or a kernel longer than the variant's, is split
//! into *folds*: correlations with fewer taps whose products are summed like more input channels.

use super::winograd_transform::CHANNELS;
use crate::cpu::gemm::{CALL, Model};
use crate::cpu::grid::fill_block;
use crate::cpu::kernel::{Loop, Stage, VARIANTS, Variant};
use crate::cpu::path::Path;
use crate::element::DType;
use crate::lower::axis::Axis;
use crate::lower::{CHANNEL, Correlation, volume};
use crate::tensor::TensorDesc;

/// An axis that is not transformed.
const IDENTITY: Variant = Variant { outputs: 1, taps: 1 };
/// A variant with more points than this has about the error of a smaller one on two axes. So it
/// serves one axis only, or two in `f64`, which has precision to spare.
const FEW_POINTS: usize = 6;
pub(super) const MOST_FOLDS: usize = 16;
/// Folds that have at most so many channels in all are transformed together, to fill the vectors.
const MOST_TOGETHER: usize = 48;
const MOST_INTERLEAVED: usize = 1024;
/// The cycles for each vector that goes into or comes out of a pass of a transform.
const PER_VECTOR: f32 = 1.15;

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
        Self { variant: IDENTITY, folds: 1, fold_step: 1, tap_step: 1, interleaved: 1 };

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

/// A buffer of transformed values: for each point, for each tile, a run of channels.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pitches {
    pub point: usize,
    pub tile: usize,
}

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

impl Folding {
    /// The most lanes that are transformed at a time.
    pub fn lanes(&self) -> usize {
        if self.together > 1 { self.len } else { self.len.min(CHANNELS) }
    }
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

    /// The loops of the pass along `axis`, from its pixels to its points, and the spacing of each.
    /// Axes before it are in points already. Only the last pass has `pitches` of its own.
    pub fn pass(
        &self,
        stage: Stage,
        sets: Sets,
        axis: usize,
        channels: usize,
        pitches: Option<Pitches>,
    ) -> ([Loop; 4], [usize; 2]) {
        let (pixels, TiledAxis { variant, interleaved, .. }) =
            (self.pixels(stage, sets), self.0[axis]);
        let points_before = volume(self.0[..axis].iter().map(|each| each.variant.points()));
        let tiles_before = sets[0] * volume((0..axis).map(|i| sets[1 + i] * self.0[i].interleaved));
        let (count, after) = (sets[1 + axis], volume(pixels[2 + axis..].iter().copied()));
        let (line, run) = (pixels[1 + axis] * after * channels, interleaved * after);
        let Pitches { point, tile } = pitches
            .unwrap_or(Pitches { point: tiles_before * count * run * channels, tile: channels });
        let loops = [
            Loop::new(points_before, tiles_before * line, variant.points() * point),
            Loop::new(tiles_before, line, count * run * tile),
            Loop::new(count, variant.outputs * run * channels, run * tile),
            Loop::new(run, channels, tile),
        ];
        (loops, [run * channels, point])
    }

    /// Each axis that is transformed, with its variant.
    pub fn transformed_axes(&self) -> impl DoubleEndedIterator<Item = (usize, Variant)> + use<> {
        let variants = self.0.map(|axis| axis.variant).into_iter().enumerate();
        variants.filter(|&(_, variant)| variant != IDENTITY)
    }

    /// The cycles of staging `channels` channels of `sets` from `view`, `together` folds at a time,
    /// and of their `stage`, for each fold.
    pub fn staged_cycles(
        &self,
        model: &Model,
        stage: Stage,
        sets: Sets,
        view: &TensorDesc,
        channels: usize,
        together: usize,
    ) -> f32 {
        let run = channels.min(CHANNELS);
        let copy =
            volume(self.pixels(stage, sets)) as f32 * run as f32 * model.copy(view, CHANNEL, run);
        let transform = self.cycles(model, stage, sets, together * run) / together as f32;
        channels as f32 / run as f32 * (copy + 4.0 * CALL + transform)
    }

    /// The cycles of `stage` for `channels` channels of `sets`.
    pub fn cycles(&self, model: &Model, stage: Stage, sets: Sets, channels: usize) -> f32 {
        let pixels = self.pixels(stage, sets);
        let mut values = volume(pixels) as f32 * model.padded(channels) as f32;
        let passes = self.transformed_axes().map(|(axis, _)| {
            let TiledAxis { variant, interleaved, .. } = self.0[axis];
            let transforms =
                values / pixels[1 + axis] as f32 * (sets[1 + axis] * interleaved) as f32;
            values = transforms * variant.points() as f32;
            let moved = transforms * (variant.points() + variant.pixels(stage)) as f32;
            moved * (PER_VECTOR / model.lanes as f32) + CALL
        });
        passes.sum()
    }
}
