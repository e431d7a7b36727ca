//! Winograd's transforms of whole tiles, with a pass along each axis.
//!
//! One tile is taken at a time, so that it stays in the first-level cache between its passes. Its
//! pixels are read or written where they lie, and those outside the view count as zeros.

use std::ops::Range;

use super::winograd::{Arguments, Kernel, Stage, VARIANTS, Variant};
use super::{Microkernels, Real};
use crate::cpu::grid::pieces;
use crate::lower::axis::inside;
use crate::lower::volume;
use crate::tensor::{Loop, Nest, Raw, RawMut};

/// How tiles cover one axis of a view. They come in sets, whose tiles take turns with the pixels.
#[derive(Clone, Copy)]
pub(crate) struct TileAxis {
    pub variant: Variant,
    pub sets: usize,
    pub interleaved: usize,
    /// The pixels that the first set has before the view's first.
    pub before: usize,
}

/// A buffer of transformed values: for each point, for each tile, a run of channels.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pitches {
    pub point: usize,
    pub tile: usize,
}

/// A stage, and the tiles of depth, height and width that it is applied to in each image.
#[derive(Clone, Copy)]
pub(crate) struct Tiles(pub Stage, pub [TileAxis; 3]);

impl Tiles {
    /// Checks that a buffer of `len` holds the points of `pixels`.
    fn check<A: Real>(&self, pixels: &Raw, lanes: usize, (len, pitches): (usize, Pitches)) {
        let &[images, _, _, _, channels] = pixels.shape() else { panic!("it has five axes") };
        assert!(pixels.is_contiguous(4, A::DTYPE) && channels.is_multiple_of(lanes));
        let tiles = volume([images, volume(self.1.map(|it| volume([it.sets, it.interleaved])))]);
        let points = volume(self.1.map(|axis| axis.variant.points()));
        let last = [[points - 1, pitches.point], [tiles - 1, pitches.tile]].map(volume);
        assert!(last[0].saturating_add(last[1]).saturating_add(channels) <= len);
    }

    /// Divides the tiles along `axis`, which has `len` pixels, into runs.
    fn runs(&self, axis: usize, len: usize) -> impl Iterator<Item = Run> + use<> {
        let TileAxis { variant, sets, interleaved, before } = self.1[axis];
        let (pixels, unit) = (variant.pixels(self.0), variant.outputs * interleaved);
        let start = move |set: usize, turn: usize| (set * unit + turn) as isize - before as isize;
        let live = move |set, turn| inside(start(set, turn), interleaved, pixels, len);
        let (mut set, mut turn) = (0, 0);
        std::iter::from_fn(move || {
            (set < sets).then(|| {
                let (first, pixels) = ((set, turn), live(set, turn));
                let turns = (turn..interleaved).take_while(|&it| live(set, it) == pixels).count();
                let is_like =
                    |it: &usize| [0, interleaved - 1].iter().all(|&turn| live(*it, turn) == pixels);
                let sets =
                    if turns < interleaved { 1 } else { (set..sets).take_while(is_like).count() };
                (set, turn) =
                    if turn + turns < interleaved { (set, turn + turns) } else { (set + sets, 0) };
                let tile = first.0 * interleaved + first.1;
                Run { first: [start(first.0, first.1), tile as isize], sets, turns, live: pixels }
            })
        })
    }
}

/// Tiles along one axis that have the same pixels in the view.
#[derive(Clone)]
struct Run {
    /// The first one's position, and its number.
    first: [isize; 2],
    sets: usize,
    /// The tiles of each set.
    turns: usize,
    live: Range<usize>,
}

/// The transforms along one axis of a tile. Its sides are the source and the target.
struct Pass<A> {
    kernel: Kernel<A>,
    arguments: Arguments<A>,
    /// Where each side starts for the region's first tile, and how far it follows a tile's offset
    /// in the pixels and in the points. The spare buffer follows neither.
    first: [*mut A; 2],
    follows: [[isize; 2]; 2],
}

/// What all the tiles of one call share. Its pairs are for the pixels and for the points.
struct Transform<'a, A: 'static> {
    table: &'a Microkernels<A>,
    tiles: Tiles,
    /// Along each axis, the distance between a tile's values.
    spacing: [[isize; 2]; 3],
    channels: usize,
    spare: &'a mut [A],
}

impl<A: Real> Transform<'_, A> {
    /// Transforms a tile at each turn of `nest` from `first`. Its `live` pixels must be valid, and
    /// all its points.
    unsafe fn region(
        &mut self,
        first: [*mut A; 2],
        mut nest: Nest,
        live: [Range<usize>; 3],
    ) -> bool {
        let (lanes, points) =
            (self.table.lanes, volume(self.tiles.1.map(|it| it.variant.points())));
        let count = self.tiles.1.iter().filter(|axis| axis.variant != Variant::IDENTITY).count();
        // A single pass needs no spare buffer, and so takes all the channels of many tiles at once.
        let run =
            if count == 1 { self.channels } else { self.spare.len() / points / lanes * lanes };
        assert!(run > 0);
        let mut passes = self.passes(first, live, (count, run));
        if let [Some(only), None, None] = &mut passes {
            let tiles = nest.pop();
            only.arguments.loops[1] =
                if self.tiles.0.contracts() { tiles.swapped() } else { tiles };
        }
        let mut is_finite = true;
        nest.for_each(|[pixel, point]| {
            for run in pieces(0..self.channels, run) {
                let offsets = [pixel, point].map(|offset| offset + run.start as isize);
                for Pass { kernel, arguments, first, follows } in passes.iter_mut().flatten() {
                    let at = |side: usize| {
                        first[side].wrapping_offset(
                            follows[side][0] * offsets[0] + follows[side][1] * offsets[1],
                        )
                    };
                    (arguments.source, arguments.target) = (at(0), at(1));
                    arguments.vectors = run.len() >> lanes.trailing_zeros();
                    // SAFETY: the caller vouches for the tile, and the spare buffer holds a run of
                    // channels for each point.
                    is_finite &= unsafe { kernel(arguments) };
                }
            }
        });
        is_finite
    }

    /// The `count` passes in their order, for `run` channels at a time.
    fn passes(
        &mut self,
        tile: [*mut A; 2],
        mut live: [Range<usize>; 3],
        (count, run): (usize, usize),
    ) -> [Option<Pass<A>>; 3] {
        let (Tiles(stage, axes), mut passes) = (self.tiles, [None, None, None]);
        let is_transformed = |axis: &usize| axes[*axis].variant != Variant::IDENTITY;
        if live.iter().any(Range::is_empty) {
            live = [0, 1, 2].map(|axis| 0..usize::from(!is_transformed(&axis)));
        }
        let points = axes.map(|axis| axis.variant.points());
        let in_spare = [points[1] * points[2], points[2], 1].map(|index| (index * run) as isize);
        for (turn, axis) in (0..3).filter(is_transformed).enumerate() {
            // Only the first pass meets the pixels, and only the last the points.
            let is_own = [turn == 0, turn + 1 == count];
            let sides = if stage.contracts() { [1, 0] } else { [0, 1] };
            let steps = |axis: usize| {
                sides.map(
                    |side| if is_own[side] { self.spacing[axis][side] } else { in_spare[axis] },
                )
            };
            let mut first =
                sides.map(|side| if is_own[side] { tile[side] } else { self.spare.as_mut_ptr() });
            let loops = [[1, 2], [0, 2], [0, 1]][axis].map(|other: usize| {
                let lines = if other < axis { 0..points[other] } else { live[other].clone() };
                let skipped = steps(other).map(|step| step.wrapping_mul(lines.start as isize));
                first = [0, 1].map(|i| first[i].wrapping_offset(skipped[i]));
                Loop { len: lines.len(), steps: steps(other) }
            });
            let variant = VARIANTS.iter().position(|&known| known == axes[axis].variant);
            let (live, [source, target]) = ((1 << live[axis].end) - (1 << live[axis].start), first);
            passes[if stage.contracts() { count - 1 - turn } else { turn }] = Some(Pass {
                kernel: self.table.transforms[variant.expect("it is generated")][stage as usize],
                arguments: Arguments {
                    source,
                    target,
                    spacing: steps(axis),
                    live,
                    loops,
                    vectors: 0,
                },
                first,
                follows: sides.map(|side| [0, 1].map(|it| isize::from(it == side && is_own[side]))),
            });
        }
        passes
    }
}

impl<A: Real> Microkernels<A> {
    /// Transforms `pixels`, which is `(image, depth, height, width, channel)` with whole vectors of
    /// contiguous channels. `spare` must hold a vector for each point, and best holds a few.
    pub fn expand(
        &self,
        tiles: Tiles,
        pixels: Raw,
        (points, pitches): (&mut [A], Pitches),
        spare: &mut [A],
    ) {
        assert!(!tiles.0.contracts());
        tiles.check::<A>(&pixels, self.lanes, (points.len(), pitches));
        // SAFETY: the bounds have been checked, and this stage writes only the points.
        unsafe { self.transform(tiles, pixels, (points.as_mut_ptr(), pitches), spare) };
    }

    /// The same from the points to the pixels. Returns whether all of those are finite.
    pub fn contract(
        &self,
        tiles: Tiles,
        (points, pitches): (&[A], Pitches),
        pixels: RawMut,
        spare: &mut [A],
    ) -> bool {
        assert!(tiles.0.contracts());
        tiles.check::<A>(&pixels.as_raw(), self.lanes, (points.len(), pitches));
        // SAFETY: the bounds have been checked, and this stage writes only the pixels.
        unsafe {
            self.transform(tiles, pixels.as_raw(), (points.as_ptr().cast_mut(), pitches), spare)
        }
    }

    unsafe fn transform(
        &self,
        tiles: Tiles,
        pixels: Raw,
        (points, pitches): (*mut A, Pitches),
        spare: &mut [A],
    ) -> bool {
        let (axes, shape, strides) = (tiles.1, pixels.shape(), pixels.strides());
        let [_, h, w] = axes.map(|axis| axis.variant.points());
        let spacing = [0, 1, 2].map(|i| {
            let point = [h * w, w, 1][i] * pitches.point;
            [strides[1 + i].wrapping_mul(axes[i].interleaved as isize), point as isize]
        });
        let mut transform = Transform { table: self, tiles, spacing, channels: shape[4], spare };
        // From one tile to the next, along the images and each axis.
        let [d, h, w] = axes.map(|axis| axis.sets * axis.interleaved);
        let steps = [0, 1, 2, 3]
            .map(|i| [strides[i], ([d * h * w, h * w, w, 1][i] * pitches.tile) as isize]);
        let mut is_finite = true;
        for depth in tiles.runs(0, shape[1]) {
            for height in tiles.runs(1, shape[2]) {
                for width in tiles.runs(2, shape[3]) {
                    let (mut first, mut nest) = ([pixels.first().cast(), points], Nest::NONE);
                    for (i, run) in [&depth, &height, &width].into_iter().enumerate().rev() {
                        let (TileAxis { variant, interleaved, .. }, [pixel, tile]) =
                            (axes[i], steps[1 + i]);
                        let set = [
                            spacing[i][0].wrapping_mul(variant.outputs as isize),
                            tile * interleaved as isize,
                        ];
                        nest.wrap(Loop { len: run.turns, steps: [pixel, tile] });
                        nest.wrap(Loop { len: run.sets, steps: set });
                        first = [0, 1].map(|side| {
                            first[side]
                                .wrapping_offset(run.first[side].wrapping_mul(steps[1 + i][side]))
                        });
                    }
                    nest.wrap(Loop { len: shape[0], steps: steps[0] });
                    let live = [depth.live.clone(), height.live.clone(), width.live];
                    // SAFETY: the live pixels lie in the view, and the caller vouches for the points.
                    is_finite &= unsafe { transform.region(first, nest, live) };
                }
            }
        }
        is_finite
    }
}

#[test]
fn every_winograd_transform_is_a_correlation() {
    let tables = crate::Isa::FASTEST_FIRST.into_iter().filter_map(super::KernelTable::of);
    let tables = tables.chain([&super::emulated::KERNELS]).map(f64::table);
    for (table, variant) in tables.flat_map(|table| VARIANTS.map(|variant| (table, variant))) {
        let (lanes, points) = (table.lanes, variant.points());
        let axes = [Variant::IDENTITY, Variant::IDENTITY, variant].map(|variant| TileAxis {
            variant,
            sets: 1,
            interleaved: 1,
            before: 0,
        });
        let apply = |stage: Stage, values: &[f64]| {
            let source: Vec<f64> = values.iter().flat_map(|&value| vec![value; lanes]).collect();
            let (tiles, shape) = (Tiles(stage, axes), [1, 1, 1, variant.pixels(stage), lanes]);
            let mut target = vec![0.0; lanes * if stage.contracts() { shape[3] } else { points }];
            let pitches = Pitches { point: lanes, tile: 0 };
            if stage.contracts() {
                let pixels = RawMut::dense(&mut target, &shape);
                assert!(table.contract(tiles, (&source, pitches), pixels, &mut []));
            } else {
                let pixels = Raw::of(&source, crate::Layout::dense(&shape));
                table.expand(tiles, pixels, (&mut target, pitches), &mut []);
            }
            target.into_iter().skip(lanes - 1).step_by(lanes).collect::<Vec<f64>>()
        };
        let series =
            |len: usize| (0..len).map(|i| ((i * i + len) % 7) as f64 - 2.5).collect::<Vec<f64>>();
        let x = series(points);
        for (filter, there, back) in [
            (series(variant.taps), Stage::Weight, Stage::Output),
            (series(variant.outputs), Stage::OutputAdjoint, Stage::WeightAdjoint),
        ] {
            let products: Vec<f64> = apply(Stage::Input, &x)
                .iter()
                .zip(apply(there, &filter))
                .map(|(a, b)| a * b)
                .collect();
            for (got, window) in apply(back, &products).into_iter().zip(x.windows(filter.len())) {
                let want: f64 = window.iter().zip(&filter).map(|(a, b)| a * b).sum();
                assert!((got - want).abs() < 1e-11, "{variant:?} in {lanes} lanes");
            }
        }
    }
}
