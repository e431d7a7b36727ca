//! How Winograd's method covers a correlation, and its transforms in up to three dimensions.
//!
//! A transform is separable, so it is a pass of a one-dimensional kernel along each axis.
//! Dilation interleaves that many tiles. A stride, or a kernel longer than the variant's, is split
//! into *folds*: correlations with fewer taps whose products are summed like more input channels.

use super::cost::{CALL, Model};
use super::lower::Correlation;
use super::patches::gather;
use super::{Path, volume};
use crate::cpu::axis::Axis;
use crate::cpu::grid::Block;
use crate::cpu::kernel::{Family, Loop, Real, Stage, Table, VARIANTS, Variant};
use crate::tensor::{Raw, RawMut};

/// An axis that is not transformed.
const IDENTITY: Variant = Variant { outputs: 1, taps: 1 };
/// With more points than this, one transformed axis has about the error of two.
const MOST_POINTS_IN_2D: usize = 6;
const MOST_FOLDS: usize = 16;
const MOST_INTERLEAVED: usize = 1024;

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
            Some(Self {
                variant,
                folds: kernel.div_ceil(variant.taps),
                fold_step: variant.taps,
                tap_step: 1,
                interleaved: dilation,
            })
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

impl Tiling {
    pub const NONE: Self = Self([TiledAxis::PLAIN; 3]);

    /// The tilings that save enough multiplications to be worth estimating.
    pub fn candidates(model: &Model, problem: &Correlation) -> impl Iterator<Item = Self> {
        let insists = model.insists_on(Path::Winograd);
        let transformed = problem.axes.iter().filter(|axis| axis.kernel > 1).count();
        let is_worthwhile =
            transformed > 0 && (insists || problem.inputs.min(problem.outputs) >= 3);
        let variants = VARIANTS.into_iter().filter(move |variant| {
            is_worthwhile && (transformed == 1 || variant.points() <= MOST_POINTS_IN_2D)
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

    /// The tiles in one set.
    pub fn interleaved(&self) -> usize {
        volume(self.0.map(|axis| axis.interleaved))
    }

    /// The outputs that one set covers along each axis.
    pub fn unit(&self) -> [usize; 4] {
        let [d, h, w] = self.0.map(|axis| axis.variant.outputs * axis.interleaved);
        [1, d, h, w]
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

    /// Copies the pixels that `stage` reads for `block` into `buffer`, with zeros past the edges of
    /// `source`, which is `(batch, depth, height, width, channel)`. Returns the channels' pitch.
    pub fn stage<A: Real>(
        &self,
        family: &Family,
        (stage, axes, fold): (Stage, &[Axis; 3], usize),
        source: Raw,
        block: &Block,
        buffer: &mut [A],
    ) -> usize {
        let ([n, d, h, w], channels) =
            (self.pixels(stage, self.sets(&block.len)), source.shape()[4]);
        let pitch = A::table(family).padded(channels);
        if pitch > channels {
            buffer[..n * d * h * w * pitch].fill(A::zero());
        }
        let taps = self.taps_of(fold);
        let walks = [0, 1, 2].map(|i| match stage {
            Stage::Input => {
                (axes[i].position(block.start[1 + i], taps[i].0 as usize), axes[i].stride)
            }
            _ => (block.start[1 + i] as isize, 1),
        });
        gather(
            family,
            source.narrow(0, block.range(0)),
            1,
            walks,
            RawMut::dense(buffer, &[n, d, h, w, pitch]).narrow(4, 0..channels),
        );
        pitch
    }

    /// The loops of the pass along `axis`, from its pixels to its points, and the spacing of each.
    /// Axes before it are in points already. Only the last pass has `pitches` of its own.
    fn pass(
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

    fn transformed_axes(&self) -> impl DoubleEndedIterator<Item = usize> {
        (0..3).filter(|&axis| self.0[axis].variant != IDENTITY)
    }

    /// Transforms the dense pixels in `buffers[0]` into `points`. Each buffer has room for the
    /// points of `channels`, a whole number of vectors.
    pub fn expand<A: Real>(
        &self,
        table: &Table<A>,
        stage: Stage,
        (sets, channels): (Sets, usize),
        mut buffers: [&mut [A]; 2],
        points: &mut [A],
        pitches: Pitches,
    ) {
        let last = self.transformed_axes().next_back();
        for axis in self.transformed_axes() {
            let is_last = Some(axis) == last;
            let (loops, [from, to]) =
                self.pass(stage, sets, axis, channels, is_last.then_some(pitches));
            let [source, spare] = &mut buffers;
            table.transform(
                (self.0[axis].variant, stage),
                &loops,
                channels,
                (source, from),
                (if is_last { points } else { spare }, to),
            );
            buffers.reverse();
        }
    }

    /// Transforms `points` into dense pixels in one of the buffers, unless some are not finite.
    pub fn contract<'a, A: Real>(
        &self,
        table: &Table<A>,
        stage: Stage,
        (sets, channels): (Sets, usize),
        points: &[A],
        pitches: Pitches,
        mut buffers: [&'a mut [A]; 2],
    ) -> Option<&'a mut [A]> {
        let first = self.transformed_axes().next_back();
        for axis in self.transformed_axes().rev() {
            let is_first = Some(axis) == first;
            let (loops, [to, from]) =
                self.pass(stage, sets, axis, channels, is_first.then_some(pitches));
            let loops = loops.map(|each| Loop { steps: [each.steps[1], each.steps[0]], ..each });
            let [source, spare] = &mut buffers;
            if !table.transform(
                (self.0[axis].variant, stage),
                &loops,
                channels,
                (if is_first { points } else { source }, from),
                (spare, to),
            ) {
                return None;
            }
            buffers.reverse();
        }
        let [result, _] = buffers;
        Some(result)
    }

    /// The cycles of `stage` for `channels` channels of `sets`.
    pub fn cycles(&self, model: &Model, stage: Stage, sets: Sets, channels: usize) -> f32 {
        let pixels = self.pixels(stage, sets);
        let mut values = volume(pixels) as f32 * model.padded(channels) as f32;
        let passes = self.transformed_axes().map(|axis| {
            let TiledAxis { variant, interleaved, .. } = self.0[axis];
            let transforms =
                values / pixels[1 + axis] as f32 * (sets[1 + axis] * interleaved) as f32;
            values = transforms * variant.points() as f32;
            transforms * (variant.points() + variant.pixels(stage)) as f32 * model.transform()
                + CALL
        });
        passes.sum()
    }
}
