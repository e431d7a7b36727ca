//! Finds the maxima of a strip of windows at a time, with the channels in the vectors' lanes.

use std::ops::Range;

use crate::backend::Windows;
use crate::cpu::arena::with_buffer;
use crate::cpu::grid::{Block, pieces};
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::{Real, Sweep, Winners};
use crate::lower::axis::Axis;
use crate::tensor::RawMut;
use crate::tensor::{Raw, Strided};

/// The most elements in a strip, or in the piece of a row of `x` that is searched at a time.
pub(super) const STRIP: usize = 4096;
/// The label of a window that has no winner among the pixels of interest.
pub(super) const ELSEWHERE: f64 = -1.0;
const CYCLES_PER_TAP: f32 = 0.25;

/// Windows side by side, on some channels of one image.
pub(super) struct Strip {
    image: usize,
    channels: Range<usize>,
    pub depth: usize,
    pub height: usize,
    pub width: Range<usize>,
}

impl Strip {
    /// The strips of the windows at `positions`, on the image and channels of `block`.
    pub fn all(block: &Block, positions: [Range<usize>; 3]) -> impl Iterator<Item = Self> {
        let [depths, heights, widths] = positions;
        let (image, channels) = (block.start[0], block.range(1));
        let rows = depths.flat_map(move |depth| heights.clone().map(move |height| (depth, height)));
        rows.flat_map(move |(depth, height)| {
            let channels = channels.clone();
            pieces(widths.clone(), STRIP / channels.len()).map(move |width| Self {
                image,
                channels: channels.clone(),
                depth,
                height,
                width,
            })
        })
    }

    pub fn shape(&self) -> [usize; 2] {
        [self.width.len(), self.channels.len()]
    }

    pub fn len(&self) -> usize {
        self.width.len() * self.channels.len()
    }

    /// The strip's part of a tensor like `y`, as pixels by channels.
    pub fn of<B>(&self, y: Strided<B>) -> Strided<B> {
        let start = [self.image, self.channels.start, self.depth, self.height, self.width.start];
        row(y, start, self.shape())
    }
}

/// A matrix of pixels by channels, which runs along the width of `images` from `start`.
pub(super) fn row<B>(
    images: Strided<B>,
    start: [usize; 5],
    [pixels, channels]: [usize; 2],
) -> Strided<B> {
    let row = images.block(&start, &[1, channels, 1, 1, pixels]);
    row.index(3, 0).index(2, 0).index(0, 0).permute([1, 0])
}

/// The pixels from a window's first tap to its last.
pub(super) fn span(axis: Axis) -> usize {
    (axis.kernel - 1) * axis.dilation + 1
}

/// The windows over `x`.
pub(super) struct Search<'a> {
    pub cpu: &'a CpuInfo,
    pub axes: [Axis; 3],
    pub x: Raw<'a>,
}

impl<'a> Search<'a> {
    pub fn new(cpu: &'a CpuInfo, windows: &Windows, x: Raw<'a>) -> Self {
        Self { cpu, axes: windows.axes.map(Axis::from), x: x.with_three_spatial_axes() }
    }

    pub fn cycles(&self) -> f32 {
        let taps: f32 =
            self.axes.iter().map(|axis| axis.output as f32 * axis.kernel as f32).product();
        CYCLES_PER_TAP * (self.x.shape()[0] * self.x.shape()[1]) as f32 * taps
    }

    /// The pixels that the window at `position` has on an axis.
    fn pixels(&self, axis: usize, position: usize) -> impl Iterator<Item = usize> + use<> {
        let axis = self.axes[axis];
        axis.live_taps(position..position + 1).map(move |tap| axis.position(position, tap) as usize)
    }

    /// Visits the pieces of `x` that the strip's windows cover, in row-major order, each with its
    /// first pixel.
    fn for_each_piece<A: Real>(&self, strip: &Strip, mut visit: impl FnMut(Raw, [usize; 3])) {
        let (covered, channels) = (self.axes[2].inputs(strip.width.clone()), &strip.channels);
        with_buffer::<A, _>(STRIP, |staged| {
            for depth in self.pixels(0, strip.depth) {
                for height in self.pixels(1, strip.height) {
                    for width in pieces(covered.clone(), STRIP / channels.len()) {
                        let start = [strip.image, channels.start, depth, height, width.start];
                        let piece = row(self.x, start, [width.len(), channels.len()]);
                        let corner = [depth, height, width.start];
                        if piece.is_contiguous(1, A::DTYPE) {
                            visit(piece, corner);
                        } else {
                            let mut copy = RawMut::dense(staged, piece.shape());
                            self.cpu.kernels.copy(piece, copy.reborrow());
                            visit(copy.as_raw(), corner);
                        }
                    }
                }
            }
        });
    }

    /// The sweeps of the strip's windows over a piece of a row, each with its place in the strip.
    fn sweeps(&self, strip: &Strip, width: Range<usize>) -> impl Iterator<Item = (Sweep, usize)> {
        let axis = self.axes[2].within(width);
        let (Axis { stride, dilation, .. }, live) = (axis, axis.live_outputs());
        let windows = live.start.max(strip.width.start)..live.end.min(strip.width.end);
        axis.runs(windows).filter(|run| !run.taps.is_empty()).map(move |run| {
            let first = axis.position(run.outputs.start, run.taps.start) as usize;
            let (windows, taps) = (run.outputs.len(), run.taps.len());
            let place = (run.outputs.start - strip.width.start) * strip.channels.len();
            (Sweep { first, windows, stride, taps, dilation }, place)
        })
    }

    pub fn find_maxima<A: Real>(&self, strip: &Strip, maxima: &mut [A]) {
        maxima[..strip.len()].fill(A::neg_infinity());
        self.for_each_piece::<A>(strip, |piece, [.., start]| {
            for (sweep, place) in self.sweeps(strip, start..start + piece.shape()[0]) {
                self.cpu.table().raise(piece, sweep, &mut maxima[place..], None);
            }
        });
    }

    /// Notes the `label` of each window's winner.
    pub fn find_winners<A: Real>(
        &self,
        strip: &Strip,
        label: impl Fn([usize; 3]) -> A,
        noted: &mut [A],
    ) {
        // Negative infinity beats nothing, so a window's first pixel wins until it is beaten.
        for (width, noted) in strip.width.clone().zip(noted.chunks_mut(strip.channels.len())) {
            let window = [strip.depth, strip.height, width];
            noted.fill(match [0, 1, 2].map(|axis| self.pixels(axis, window[axis]).next()) {
                [Some(depth), Some(height), Some(width)] => label([depth, height, width]),
                _ => A::narrow(ELSEWHERE),
            });
        }
        with_buffer::<A, _>(2 * STRIP, |buffer| {
            let (maxima, labels) = buffer.split_at_mut(STRIP);
            maxima[..strip.len()].fill(A::neg_infinity());
            self.for_each_piece::<A>(strip, |piece, [depth, height, start]| {
                let widths = start..start + piece.shape()[0];
                for (slot, width) in labels.iter_mut().zip(widths.clone()) {
                    *slot = label([depth, height, width]);
                }
                for (sweep, place) in self.sweeps(strip, widths) {
                    let winners = Some(Winners { labels, noted: &mut noted[place..] });
                    self.cpu.table().raise(piece, sweep, &mut maxima[place..], winners);
                }
            });
        });
    }

    /// The most pixels of the image that a window spans on each axis.
    pub fn extents(&self) -> [usize; 3] {
        self.axes.map(|axis| span(axis).min(axis.input))
    }

    /// The windows that touch a block of `dx`.
    pub fn touching(&self, block: &Block) -> impl Iterator<Item = Strip> {
        let positions =
            [0, 1, 2].map(|axis| self.axes[axis].within(block.range(2 + axis)).live_outputs());
        Strip::all(block, positions)
    }
}
