//! Reduces a block of windows one axis at a time, the last axis first, which keeps ties in order.
//!
//! A view here has the axes `(value or label, N, C, depth, height, width, segments...)`. A *line*
//! runs along the axis that is being reduced, and a vector holds one pixel of several lines.

use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::average::divide;
use super::reach::Reach;
use crate::backend::{Pooling, Windows};
use crate::cpu::arena::{with_buffer, with_tile};
use crate::cpu::grid::even_part;
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::{Real, Reduction, Slide, Span, side_by_side};
use crate::tensor::{Layout, MAX_RANK, Raw, RawMut};

/// The most bytes in a buffer. A call holds up to seven, and a table of spans that is no larger.
pub(super) const TILE_BYTES: usize = 32 << 10;
/// The first spatial axis of a view.
pub(super) const SPATIAL: usize = 3;
/// So many lines fill any vector.
pub(super) const LANES: usize = 16;
/// So many fill a strip of the kernel.
pub(super) const LINES: usize = 4 * LANES;
/// Fewer lines than this side by side are worth rearranging.
pub(super) const FEW_LINES: usize = 8;
/// Up to this many taps, it is faster to read each again than to transpose.
const FEW_TAPS: usize = 12;
/// Numbers of segments, the best first, and how many times each may read the inputs to be chosen.
const SEGMENTS: [(usize, f32); 2] = [(LINES, 1.25), (LANES, 8.0)];
/// The pixels of a row that are worth copying together.
const RUN: usize = 500;

/// Where a view starts on each spatial axis: among the inputs on those that are reduced later, and
/// among the outputs on the rest.
pub(super) type Corner = [usize; 3];

/// A pooling, or the gradient of an average.
pub(super) struct Separable<'a> {
    pub cpu: &'a CpuInfo,
    pub reduction: Reduction,
    pub reaches: [Reach; 3],
    /// For a gradient, the pooling whose divisors apply to the inputs.
    gradient_of: Option<&'a Pooling>,
}

impl<'a> Separable<'a> {
    pub fn new(cpu: &'a CpuInfo, windows: &Windows, reduction: Reduction) -> Self {
        Self { cpu, reduction, reaches: Reach::forward(windows), gradient_of: None }
    }

    pub fn gradient(cpu: &'a CpuInfo, pooling: &'a Pooling) -> Self {
        let reaches =
            Reach::forward(&pooling.windows).map(|it| Reach { is_transposed: true, ..it });
        Self { cpu, reduction: Reduction::Sum, reaches, gradient_of: Some(pooling) }
    }

    /// The spatial axes that have anything to reduce or to label, outermost first. There is one.
    pub fn levels(&self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        let is_labelled =
            |reach: Reach| self.reduction == Reduction::Winner && reach.axis.input > 1;
        let mut has_work = self.reaches.map(|reach| !reach.is_pointwise() || is_labelled(reach));
        has_work[2] |= has_work == [false; 3];
        (0..3).filter(move |&level| has_work[level])
    }

    /// The axis that is reduced first.
    pub fn last_level(&self) -> usize {
        self.levels().next_back().expect("there is one")
    }

    /// Fills `target`, which fits a tile and starts at `corner`, from its planes in `source`.
    pub fn run<A: Real>(&self, mut source: Raw, corner: Corner, target: RawMut) {
        if self.has_small_windows::<A>(&source, target.layout()) {
            return self.one_by_one::<A>(source, corner, target);
        }
        for level in (0..3).filter(|&level| self.levels().all(|other| other != level)) {
            let (axis, stride) = (SPATIAL + level, self.reaches[level].axis.stride);
            source =
                source.step(axis, corner[level] * stride, stride as isize, target.shape()[axis]);
        }
        self.reduce::<A>(self.levels().next().expect("there is one"), source, corner, target);
    }

    /// Reduces the axes from `level` on. The interior of this one may be cut into equal segments,
    /// which become further lines. That fills the vectors, or leaves out the gaps between windows.
    fn reduce<A: Real>(&self, level: usize, source: Raw, corner: Corner, target: RawMut) {
        let (axis, reach) = (SPATIAL + level, self.reaches[level]);
        if target.layout().is_empty() {
            return;
        }
        let Some((first, count)) =
            self.segments::<A>(level, &source, corner[level], target.layout())
        else {
            return self.reduce_in_lanes::<A>(level, source, corner, target);
        };
        let from = |start| std::array::from_fn(|i| if i == level { start } else { corner[i] });
        let (head, rest) = target.split_at(axis, first.start - corner[level]);
        let (body, tail) = rest.split_at(axis, count * first.len());
        self.reduce::<A>(level, source, corner, head);
        self.reduce::<A>(level, source, from(first.start + count * first.len()), tail);

        // Each segment sees the inputs shifted, so that it is computed as the first is.
        let ([outputs, inputs], rank) = (reach.repeat(), source.layout().rank());
        let shift = first.len() / outputs * inputs;
        let shifted = [(count, shift), (source.shape()[axis] - (count - 1) * shift, 1)];
        let order = (0..=rank).filter(|&other| other != axis).chain([axis]);
        let source = source.windows(axis, 0, shifted).permute(order.clone());
        let mut body = body.split(axis, count).permute(order);
        self.reduce_in_lanes::<A>(level, source, from(first.start), body.reborrow());
        if self.reduction == Reduction::Winner {
            with_buffer::<A, _>(count, |offsets| {
                let step = shift as f64 * self.pitch(level);
                (0..).zip(&mut *offsets).for_each(|(i, it)| *it = A::narrow(f64::from(i) * step));
                let labels = body.index(0, 1).into_sums();
                let others = labels.shape()[..rank - 1].iter().rev();
                let offsets = others.fold(Raw::flat(offsets), |view, &len| view.repeat(0, len));
                self.cpu.kernels.add(offsets, labels, 1.0);
            });
        }
    }

    /// The outputs of the first segment, and the number of segments, if those are worth having.
    fn segments<A: Real>(
        &self,
        level: usize,
        source: &Raw,
        start: usize,
        target: &Layout,
    ) -> Option<(Range<usize>, usize)> {
        let (axis, reach) = (SPATIAL + level, self.reaches[level]);
        let (interior, [unit, stride]) = (reach.interior(), reach.repeat());
        let interior = interior.start.max(start)..interior.end.min(start + target.shape()[axis]);
        let units = interior.len() / unit;
        // In a dense row of few channels, neighbouring windows are lines that lie side by side.
        let are_adjacent = || {
            let width = side_by_side(source.layout(), target, axis).0;
            width < FEW_LINES
                && [source.strides()[axis], target.strides()[axis]] == [width as isize; 2]
        };
        let is_short = stride == 1 && reach.axis.kernel <= FEW_TAPS && units >= 2 * LANES;
        let is_read = level == self.last_level() && self.is_usable::<A>(source);
        let count = if units < 2 || target.rank() == MAX_RANK {
            return None;
        } else if reach.is_sparse() || (is_short && is_read && are_adjacent()) {
            units
        } else if lines(target, axis) < FEW_LINES {
            // Each segment reads its overlap with the next again.
            let overlap = |count: usize| {
                count as f32 * reach.extent(units / count * unit) / reach.extent(units * unit)
            };
            let counts = SEGMENTS.map(|(count, most)| (count.min(units), most));
            counts.into_iter().find(|&(count, most)| overlap(count) < most)?.0
        } else {
            return None;
        };
        Some((interior.start..interior.start + units / count * unit, count))
    }

    /// Goes by way of a tile if the lines of `target` do not lie side by side.
    fn reduce_in_lanes<A: Real>(&self, level: usize, source: Raw, corner: Corner, target: RawMut) {
        let (axis, layout) = (SPATIAL + level, *target.layout());
        if fills_lanes(&layout, &layout, axis) {
            return self.reduce_in_pieces::<A>(level, source, corner, target);
        }
        // Planes in the lanes suit every axis, so they need no further transposing.
        let has_planes = layout.shape()[1] * layout.shape()[2] >= LANES;
        let is_outer = |other: &usize| if has_planes { *other >= SPATIAL } else { *other == axis };
        // A few channels that lie side by side are transposed along with their pixels.
        let planes = if layout.strides()[2] == 1 { [2, 1] } else { [1, 2] };
        let axes = planes.into_iter().chain(SPATIAL..layout.rank());
        let order = [0]
            .into_iter()
            .chain(axes.clone().filter(is_outer))
            .chain(axes.filter(|it| !is_outer(it)));
        with_tile::<A>(layout.shape(), order, |mut tile| {
            self.reduce_in_pieces::<A>(level, source, corner, tile.reborrow());
            self.cpu.kernels.copy(tile.as_raw(), target);
        });
    }

    /// Takes the inputs in pieces that fit a tile, so a window may be of any size.
    fn reduce_in_pieces<A: Real>(
        &self,
        level: usize,
        source: Raw,
        corner: Corner,
        mut target: RawMut,
    ) {
        let (axis, reach, layout) = (SPATIAL + level, self.reaches[level], *target.layout());
        let outputs = corner[level]..corner[level] + layout.shape()[axis];
        let (inner, mut rest) =
            (self.levels().find(|&it| it > level), reach.inputs(outputs.clone()));
        let is_in_place = self.is_usable::<A>(&source)
            && fills_lanes(source.layout(), &layout, SPATIAL + self.last_level());
        let room = self.room::<A>(level, &layout, is_in_place);
        // Whole vectors are the fastest to transpose.
        let most =
            even_part(rest.len(), room, if rest.len() > room && room >= LANES { LANES } else { 1 });
        let mut begun = outputs.start;
        loop {
            let piece = rest.start..rest.end.min(rest.start + most);
            rest.start = reach.first_needed(outputs.clone(), piece.end..rest.end);
            // Outputs that take no input must be written too.
            let live =
                if piece.is_empty() { outputs.clone() } else { reach.outputs(piece.clone()) };
            let end =
                if rest.is_empty() { outputs.end } else { live.end.clamp(begun, outputs.end) };
            let live = live.start.clamp(outputs.start, begun)..end;
            let part = live.start - outputs.start..live.end - outputs.start;
            let part = target.reborrow().narrow(axis, part);
            let slide = |input: Raw| self.slide::<A>(level, input, &piece, live, begun, part);

            let (source, mut corner) = (source.narrow(axis, piece.clone()), corner);
            corner[level] = piece.start;
            let like = resized(layout, axis, piece.len());
            match inner {
                None if is_in_place => slide(source),
                None => with_tile::<A>(source.shape(), like.memory_order(), |mut tile| {
                    self.cpu.kernels.fetch(source, tile.reborrow());
                    if let Some(pooling) = self.gradient_of {
                        divide(self.cpu, pooling, corner, tile.reborrow());
                    }
                    slide(tile.as_raw());
                }),
                Some(inner) => with_tile::<A>(like.shape(), like.memory_order(), |mut tile| {
                    self.reduce::<A>(inner, source, corner, tile.reborrow());
                    slide(tile.as_raw());
                }),
            }
            if rest.is_empty() {
                return;
            }
            begun = end;
        }
    }

    /// Whether the kernel can take the values of `source` as they are.
    pub fn is_usable<A: Real>(&self, source: &Raw) -> bool {
        source.dtype() == A::DTYPE && self.gradient_of.is_none()
    }

    /// The most inputs in a piece. It leaves room to copy long runs of the later axes.
    fn room<A: Real>(&self, level: usize, target: &Layout, is_in_place: bool) -> usize {
        let room = TILE_BYTES / size_of::<A>() / lines(target, SPATIAL + level);
        if level == self.last_level() {
            return if is_in_place { Span::MOST_ROWS } else { room };
        }
        let growth = self.levels().filter(|&inner| inner > level && !is_in_place).map(|inner| {
            let outputs = target.shape()[SPATIAL + inner];
            self.reaches[inner].extent(outputs).min((2 * outputs + RUN) as f32) / outputs as f32
        });
        (room as f32 / growth.product::<f32>().max(target.shape()[0] as f32)) as usize
    }

    /// Takes a `piece` of the inputs into some `outputs`, of which those before `begun` have had others.
    fn slide<A: Real>(
        &self,
        level: usize,
        source: Raw,
        piece: &Range<usize>,
        outputs: Range<usize>,
        begun: usize,
        target: RawMut,
    ) {
        let (reach, pitch) = (self.reaches[level], self.pitch(level));
        with_buffer::<f32, _>(outputs.len().max(1), |words| {
            let spans: &mut [Span] = cast_slice_mut(&mut words[..outputs.len()]);
            reach.tabulate(piece.clone(), outputs.clone(), spans);
            let slide = Slide {
                reduction: self.reduction,
                spans,
                dilation: reach.axis.dilation,
                period: reach.period(),
                resumed: begun - outputs.start,
                numbering: [piece.start as f64 * pitch, pitch],
                outer_pitches: None,
            };
            self.cpu.table::<A>().slide(slide, SPATIAL + level, source, target);
        });
    }

    /// The difference between the labels of neighbours along an axis.
    pub fn pitch(&self, level: usize) -> f64 {
        self.reaches[level + 1..].iter().map(|reach| reach.axis.input as f64).product()
    }
}

fn lines(view: &Layout, axis: usize) -> usize {
    view.len() / (view.shape()[0] * view.shape()[axis])
}

/// The shape of `view` with another `len` along `axis`, and strides that only give the axes' order.
fn resized(mut view: Layout, axis: usize, len: usize) -> Layout {
    // An axis of one element has no place yet. Just outside the channels, it can join its neighbour.
    let stride = match (view.shape()[axis], view.shape()[2], view.strides()[2]) {
        (2.., ..) => view.strides()[axis],
        (_, channels @ LANES.., 1) => channels as isize,
        _ => isize::MAX,
    };
    view.set_axis(axis, len, stride);
    view
}

/// Whether enough of the lines along `axis` lie side by side in both.
fn fills_lanes(source: &Layout, target: &Layout, axis: usize) -> bool {
    side_by_side(source, target, axis).0 >= lines(target, axis).min(FEW_LINES)
}
