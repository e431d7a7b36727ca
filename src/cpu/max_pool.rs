//! Max pooling.
//!
//! Both passes search a strip of windows at a time, with the channels in the vectors' lanes. The
//! backward pass owns a block of `dx`, and searches every window that touches it.

use std::ops::Range;

use super::channelwise::{block_of, native};
use super::grid::{Block, even_part, pieces};
use super::kernel::{Real, Sweep, Winners};
use super::machine::Machine;
use super::parallel::Dealer;
use crate::lower::axis::Axis;
use crate::op::Windows;
use crate::tensor::{Raw, RawMut, Strided, with_stack_buffer};

/// The most elements in a strip, or in the piece of a row of `x` that is searched at a time.
const STRIP: usize = 4096;
/// The most elements in a block of `dx`.
const BLOCK: usize = 16384;
/// The most channels that are searched together.
const CHANNELS: usize = 64;
/// What a pixel is labelled if it is not in the block of `dx`.
const ELSEWHERE: f64 = -1.0;
const CYCLES_PER_TAP: f32 = 0.25;

/// Windows side by side, on some channels of one image.
struct Strip {
    image: usize,
    channels: Range<usize>,
    depth: usize,
    height: usize,
    width: Range<usize>,
}

impl Strip {
    /// The strips of the windows at `positions`, on the image and channels of `block`.
    fn all(block: &Block, positions: [Range<usize>; 3]) -> impl Iterator<Item = Self> {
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

    fn shape(&self) -> [usize; 2] {
        [self.width.len(), self.channels.len()]
    }

    fn len(&self) -> usize {
        self.width.len() * self.channels.len()
    }

    /// The strip's part of a tensor like `y`, as pixels by channels.
    fn of<B>(&self, y: Strided<B>) -> Strided<B> {
        let start = [self.image, self.channels.start, self.depth, self.height, self.width.start];
        row(y, start, self.shape())
    }
}

/// A matrix of pixels by channels, which runs along the width of `images` from `start`.
fn row<B>(images: Strided<B>, start: [usize; 5], [pixels, channels]: [usize; 2]) -> Strided<B> {
    let row = images.block(&start, &[1, channels, 1, 1, pixels]);
    row.index(3, 0).index(2, 0).index(0, 0).permute([1, 0])
}

/// The windows over `x`.
struct Search<'a> {
    machine: &'a Machine,
    axes: [Axis; 3],
    x: Raw<'a>,
}

impl<'a> Search<'a> {
    fn new(machine: &'a Machine, windows: &Windows, x: Raw<'a>) -> Self {
        Self { machine, axes: windows.axes.map(Axis::from), x: x.with_three_spatial_axes() }
    }

    fn cycles(&self) -> f32 {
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
        with_stack_buffer::<A, STRIP, _>(|staged| {
            for depth in self.pixels(0, strip.depth) {
                for height in self.pixels(1, strip.height) {
                    for width in pieces(covered.clone(), STRIP / channels.len()) {
                        let start = [strip.image, channels.start, depth, height, width.start];
                        let piece = row(self.x, start, [width.len(), channels.len()]);
                        visit(
                            native(self.machine.family, piece, staged),
                            [depth, height, width.start],
                        );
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

    fn find_maxima<A: Real>(&self, strip: &Strip, maxima: &mut [A]) {
        maxima[..strip.len()].fill(A::neg_infinity());
        self.for_each_piece::<A>(strip, |piece, [.., start]| {
            for (sweep, place) in self.sweeps(strip, start..start + piece.shape()[0]) {
                self.machine.table().raise(piece, sweep, &mut maxima[place..], None);
            }
        });
    }

    /// Notes the `label` of each window's winner.
    fn find_winners<A: Real>(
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
        with_stack_buffer::<A, { 2 * STRIP }, _>(|buffer| {
            let (maxima, labels) = buffer.split_at_mut(STRIP);
            maxima[..strip.len()].fill(A::neg_infinity());
            self.for_each_piece::<A>(strip, |piece, [depth, height, start]| {
                let widths = start..start + piece.shape()[0];
                for (slot, width) in labels.iter_mut().zip(widths.clone()) {
                    *slot = label([depth, height, width]);
                }
                for (sweep, place) in self.sweeps(strip, widths) {
                    let winners = Some(Winners { labels, noted: &mut noted[place..] });
                    self.machine.table().raise(piece, sweep, &mut maxima[place..], winners);
                }
            });
        });
    }

    /// The shape of the blocks of `dx`. A window on the edge between two is searched for both, so
    /// they are as many windows long on one axis as on another.
    fn gradient_block(&self) -> [usize; 5] {
        let extents = self.axes.map(|axis| ((axis.kernel - 1) * axis.dilation + 1).min(axis.input));
        let roomy = BLOCK / extents.iter().product::<usize>();
        let channels = even_part(self.x.shape()[1], roomy.clamp(1, CHANNELS), 1);
        let mut pixels = [1; 3];
        loop {
            let room = BLOCK / channels / pixels.iter().product::<usize>();
            let windows = |axis: &usize| pixels[*axis] as f32 / extents[*axis] as f32;
            let growing = (0..3).rev().filter(|&axis| pixels[axis] < self.axes[axis].input);
            match growing.min_by(|a, b| windows(a).total_cmp(&windows(b))) {
                Some(axis) if room > 1 => {
                    pixels[axis] = self.axes[axis].input.min(2 * pixels[axis])
                }
                _ => return [1, channels, pixels[0], pixels[1], pixels[2]],
            }
        }
    }
}

pub(super) fn forward<A: Real>(machine: &Machine, windows: &Windows, x: Raw, y: RawMut) {
    let (search, y) = (Search::new(machine, windows, x), y.with_three_spatial_axes());
    let channels = even_part(y.shape()[1], CHANNELS, 1);
    let mut task = block_of(y.shape(), 2..5, BLOCK / channels);
    task[1] = channels;
    Dealer::new([(y, &task[..5])]).run(search.cycles(), |hand| {
        with_stack_buffer::<A, STRIP, _>(|maxima| {
            for (block, [mut y]) in hand {
                for strip in Strip::all(&block, [2, 3, 4].map(|axis| block.range(axis))) {
                    search.find_maxima(&strip, maxima);
                    let [depth, height, width] =
                        within(&block, [strip.depth, strip.height, strip.width.start]);
                    let y = row(y.reborrow(), [0, 0, depth, height, width], strip.shape());
                    machine.family.copy(RawMut::dense(maxima, &strip.shape()).as_raw(), y);
                }
            }
        });
    });
}

pub(super) fn backward<A: Real>(machine: &Machine, windows: &Windows, x: Raw, dy: Raw, dx: RawMut) {
    let (search, dy) = (Search::new(machine, windows, x), dy.with_three_spatial_axes());
    let dealer = Dealer::new([(dx.with_three_spatial_axes(), &search.gradient_block()[..])]);
    dealer.run(4.0 * search.cycles(), |hand| {
        with_stack_buffer::<A, BLOCK, _>(|sums| {
            for (block, [dx]) in hand {
                sums[..dx.layout().len()].fill(A::zero());
                let touching = [0, 1, 2]
                    .map(|axis| search.axes[axis].within(block.range(2 + axis)).live_outputs());
                for strip in Strip::all(&block, touching) {
                    add_to_winners(&search, &strip, dy, &block, sums);
                }
                let sums = RawMut::dense_in_order(sums, dx.shape(), &[0, 2, 3, 4, 1]);
                machine.family.copy(sums.as_raw(), dx);
            }
        });
    });
}

/// Adds the strip's part of `dy` to the channels-last `sums` of the winners that lie in `block`.
fn add_to_winners<A: Real>(search: &Search, strip: &Strip, dy: Raw, block: &Block, sums: &mut [A]) {
    let [_, channels, depths, heights, widths, ..] = block.len;
    let label = |pixel| {
        let [depth, height, width] = within(block, pixel);
        let is_inside = depth < depths && height < heights && width < widths;
        let place = || ((depth * heights + height) * widths + width) * channels;
        A::narrow(if is_inside { place() as f64 } else { ELSEWHERE })
    };
    with_stack_buffer::<A, { 2 * STRIP }, _>(|buffer| {
        let (winners, shares) = buffer.split_at_mut(STRIP);
        search.find_winners(strip, label, winners);
        search.machine.family.copy(strip.of(dy), RawMut::dense(shares, &strip.shape()));
        for (winners, shares) in
            winners[..strip.len()].chunks(channels).zip(shares.chunks(channels))
        {
            for (channel, (&winner, &share)) in winners.iter().zip(shares).enumerate() {
                if let Ok(place) = usize::try_from(winner.widen() as i32) {
                    sums[place + channel] = sums[place + channel] + share;
                }
            }
        }
    });
}

/// A pixel's place in `block`. One before the block wraps around, and so is past it.
fn within(block: &Block, pixel: [usize; 3]) -> [usize; 3] {
    [0, 1, 2].map(|axis| pixel[axis].wrapping_sub(block.start[2 + axis]))
}
