//! Sums and maxima of windows that slide down the rows of a matrix.
//!
//! Windows that share a row are split there. One sweep up from it gives every upper part, and one
//! sweep down every lower part, so no row is read more than twice however wide the windows are. This
//! is the method of van Herk, Gil and Werman. Unlike a running sum, it subtracts nothing.
//!
//! Small windows are quicker to take one by one, each with all its axes.

use std::convert::identity;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use monokern_macros::unroll;

use super::prefetch::prefetch;
use super::{Loop, Microkernels, Nest, Real};
use crate::cpu::simd::{Vector, load_some, store_some};
use crate::element::Element;
use crate::tensor::{Layout, MAX_LEN, Raw, RawMut};

/// The vectors that are swept together, to hide latency and to share the bookkeeping.
const STRIP: usize = 4;
/// A longer sum of like values would drift, unless its rounding errors are added up too.
const MOST_PLAIN_TERMS: usize = 96;

/// What a window is reduced to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reduction {
    Sum,
    /// Its last NaN, or else its first maximum.
    Maximum,
    /// The same, and the label of that pixel. A window with no pixels has the label −∞.
    Winner,
}

/// A window's first row, and the row after its last.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Span {
    start: u16,
    end: u16,
}

impl Span {
    /// The most rows that spans can tell apart.
    pub const MOST_ROWS: usize = u16::MAX as usize;

    #[inline]
    pub fn new(rows: Range<usize>) -> Self {
        // An empty one must overlap no other, on either side.
        let [start, end] =
            if rows.is_empty() { [Self::MOST_ROWS, 0] } else { [rows.start, rows.end] };
        Self { start: start as u16, end: end as u16 }
    }
}

/// Windows along one axis.
#[derive(Clone, Copy)]
pub(crate) struct Slide<'a> {
    pub reduction: Reduction,
    pub spans: &'a [Span],
    /// From one of a window's rows to the next.
    pub dilation: usize,
    /// Windows this far apart have their rows in step, and their spans in order.
    pub period: usize,
    /// So many windows go on from what the target holds. The rest overwrite it.
    pub resumed: usize,
    /// What the first row adds to its pixels' labels, and how much more each next row adds.
    pub numbering: [f64; 2],
    /// If the windows are taken one by one: what each step along the two axes before theirs adds to
    /// a label. Those axes are reduced too, and the target has one element on each.
    pub outer_pitches: Option<[f64; 2]>,
}

/// Each address that these imply must be valid. Steps are in the source, then in the target.
pub(super) struct Arguments<'a, A> {
    slide: Slide<'a>,
    has_long_windows: bool,
    source: *const A,
    target: *mut A,
    /// From one row or window to the next.
    pitches: [isize; 2],
    /// From a value to its label, or zero if it has none.
    labels: [isize; 2],
    columns: usize,
    matrices: Loop,
    /// The two axes before that of the windows, in the source.
    outer: [Loop<1>; 2],
    /// From an element to one that a later strip takes. Strips are too short for the processor to follow.
    leads: [isize; 2],
}

/// The longest run of lines along `axis` that lie side by side in both, and the loops around it.
pub(crate) fn side_by_side(source: &Layout, target: &Layout, axis: usize) -> (usize, Nest) {
    let across = (1..target.rank()).filter(|&other| other != axis);
    let steps = |other: usize| [source.strides()[other], target.strides()[other]];
    let mut nest = Nest::new(across.map(|i| Loop { len: target.shape()[i], steps: steps(i) }));
    nest.sort_by(|each| each.steps[1]);
    (nest.take(|each| each.steps == [1, 1]).unwrap_or(Loop::ONCE).len, nest)
}

impl<A: Real> Microkernels<A> {
    /// Reduces the windows of `source` along `axis` into `target`. On their first axis the values
    /// come before the labels. A source that has no labels counts them as zero.
    pub fn slide(&self, slide: Slide, axis: usize, source: Raw, target: RawMut) {
        let (from, to) = (source.shape(), target.shape());
        assert!(source.dtype() == A::DTYPE && target.dtype() == A::DTYPE && from.len() == to.len());
        let reduced = axis - if slide.outer_pitches.is_some() { 2 } else { 0 };
        assert!(slide.outer_pitches.is_none() || from[0] == 1);
        assert!(reduced > 0 && to[reduced..axis].iter().all(|&len| len == 1));
        assert!(from[1..reduced] == to[1..reduced] && from[axis + 1..] == to[axis + 1..]);
        assert!(from[0] > 0 && to[0] > usize::from(slide.reduction == Reduction::Winner));
        let end = slide.spans.iter().fold(0, |end, span| span.end.max(end));
        assert!(slide.spans.len() == to[axis] && usize::from(end) <= from[axis]);
        assert!((1..=MAX_LEN).contains(&slide.dilation) && slide.period > 0);
        let pitches = [source.strides()[axis], target.strides()[axis]];
        let labels = [if from[0] > 1 { source.strides()[0] } else { 0 }, target.strides()[0]];
        let (columns, mut nest) = side_by_side(source.layout(), target.layout(), axis);
        let (matrices, mut outer) = (nest.pop(), [Loop::ONCE; 2]);
        for (each, axis) in outer.iter_mut().zip(reduced..axis) {
            *each = Loop { len: from[axis], steps: [source.strides()[axis]] };
        }
        let longest = slide.spans.iter().map(|span| span.end.saturating_sub(span.start)).max();
        let has_long_windows =
            usize::from(longest.unwrap_or(0)) * outer[0].len * outer[1].len > MOST_PLAIN_TERMS;
        let leads =
            if matrices.len > 1 { matrices.steps } else { [(2 * STRIP * self.lanes) as isize; 2] };
        nest.for_each(|offsets| {
            let source = source.first().cast::<A>().wrapping_offset(offsets[0]);
            let target = target.first().cast::<A>().wrapping_offset(offsets[1]);
            let arguments = Arguments {
                slide,
                has_long_windows,
                source,
                target,
                pitches,
                labels,
                columns,
                matrices,
                outer,
                leads,
            };
            // SAFETY: the loops visit just the views' lines, and each span lies in a line.
            unsafe { (self.slide)(&arguments) }
        });
    }
}

#[inline(always)]
pub(super) unsafe fn slide<V: Vector>(args: &Arguments<V::Scalar>) {
    // SAFETY: the caller's contract is the same.
    unsafe {
        match args.slide.reduction {
            Reduction::Sum if args.has_long_windows => strips::<V>(args, Joining::CompensatedSum),
            Reduction::Sum => strips::<V>(args, Joining::Sum),
            Reduction::Maximum => strips::<V>(args, Joining::Maximum),
            Reduction::Winner => strips::<V>(args, Joining::Winner),
        }
    }
}

/// How a [`Reduction`] is computed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Joining {
    Sum,
    /// A label is what the roundings of its value have lost.
    CompensatedSum,
    Maximum,
    Winner,
}

/// Sweeps the whole vectors in strips, which may run on into the next matrix, and the rest singly.
#[inline(always)]
unsafe fn strips<V: Vector>(args: &Arguments<V::Scalar>, joining: Joining) {
    let &Arguments { columns, matrices, .. } = args;
    let (vectors, tail) = (columns / V::LANES, columns % V::LANES);
    let (mut matrix, mut vector) = (0, 0);
    let mut next_place = || {
        if vector == vectors {
            (matrix, vector) = (matrix + 1, 0);
        }
        vector += 1;
        place(matrices, matrix, (vector - 1) * V::LANES)
    };
    let whole = matrices.len * vectors;
    for _ in 0..whole / STRIP {
        let places: [_; STRIP] = [next_place(), next_place(), next_place(), next_place()];
        // SAFETY: each vector lies in the columns of a matrix.
        unsafe { Strip { args, joining, places, lanes: V::LANES }.reduce::<V>() };
    }
    for single in 0..whole % STRIP + if tail > 0 { matrices.len } else { 0 } {
        let (place, lanes) = match single.checked_sub(whole % STRIP) {
            None => (next_place(), V::LANES),
            Some(matrix) => (place(matrices, matrix, columns - tail), tail),
        };
        // SAFETY: so does each tail.
        unsafe { Strip { args, joining, places: [place], lanes }.reduce::<V>() };
    }
}

#[inline(always)]
fn place(matrices: Loop, matrix: usize, column: usize) -> [isize; 2] {
    let mut place = [column as isize; 2];
    matrices.advance(&mut place, matrix as isize);
    place
}

/// The reduction of some consecutive rows.
#[derive(Clone, Copy)]
struct Partial<V> {
    value: V,
    label: V,
}

impl<V: Vector> Partial<V> {
    #[inline(always)]
    fn followed_by(self, later: Self, joining: Joining) -> Self {
        let value = self.value + later.value;
        if joining == Joining::Sum {
            return Self { value, ..self };
        }
        if joining == Joining::CompensatedSum {
            // Knuth's two-sum.
            let taken = value - self.value;
            let lost = (self.value - (value - taken)) + (later.value - taken);
            return Self { value, label: (self.label + later.label) + lost };
        }
        Self {
            value: later.value.if_beats(self.value, later.value, self.value),
            label: later.value.if_beats(self.value, later.label, self.label),
        }
    }
}

/// `N` vectors of columns. Its methods require that those exist, and the row or window they name.
struct Strip<'a, A, const N: usize> {
    args: &'a Arguments<'a, A>,
    joining: Joining,
    places: [[isize; 2]; N],
    lanes: usize,
}

impl<A: Element, const N: usize> Strip<'_, A, N> {
    #[inline(always)]
    unsafe fn reduce<V: Vector<Scalar = A>>(&self) {
        let is_sum = matches!(self.joining, Joining::Sum | Joining::CompensatedSum);
        let lowest = if is_sum { A::zero() } else { A::neg_infinity() };
        // SAFETY: the caller's contract is the same.
        unsafe {
            let nothing = [Partial { value: V::splat(lowest), label: V::splat(lowest) }; N];
            match self.args.slide.outer_pitches {
                Some(pitches) => self.one_by_one(pitches, nothing),
                None => self.sweep(nothing),
            }
        }
    }

    #[inline(always)]
    unsafe fn one_by_one<V: Vector<Scalar = A>>(
        &self,
        pitches: [f64; 2],
        nothing: [Partial<V>; N],
    ) {
        let &Arguments {
            slide: Slide { spans, dilation, numbering, .. },
            outer: [planes, lines],
            ..
        } = self.args;
        // SAFETY: a row is read only if it lies in a span, and in a line that the source has.
        unsafe {
            let number = identity(
                #[inline(always)]
                |value: f64| V::zero().constant(value),
            );
            let (per_plane, per_line, per_row) =
                (number(pitches[0]), number(pitches[1]), number(numbering[1] * dilation as f64));
            let (row_step, has_lines) =
                (self.args.pitches[0].wrapping_mul(dilation as isize), planes.len * lines.len > 0);
            for (window, span) in spans.iter().enumerate() {
                let (rows, mut parts) = (usize::from(span.start)..usize::from(span.end), nothing);
                let mut plane_label = number(numbering[0] + numbering[1] * f64::from(span.start));
                if has_lines && !rows.is_empty() {
                    // The first pixel leaves these as it would be alone.
                    parts = match self.joining {
                        Joining::Sum | Joining::CompensatedSum => {
                            [Partial { value: number(-0.0), label: V::zero() }; N]
                        }
                        Joining::Maximum | Joining::Winner => {
                            [Partial { label: plane_label, ..nothing[0] }; N]
                        }
                    };
                }
                let corner = self
                    .args
                    .source
                    .wrapping_offset(self.args.pitches[0].wrapping_mul(rows.start as isize));
                for plane in 0..planes.len as isize {
                    let mut line_label = plane_label;
                    for line in 0..lines.len as isize {
                        let mut pixel =
                            corner.wrapping_offset(plane * planes.steps[0] + line * lines.steps[0]);
                        let (mut row, mut label) = (rows.start, line_label);
                        while row < rows.end {
                            parts = self.join(parts, self.load_at(pixel, label));
                            (row, pixel, label) =
                                (row + dilation, pixel.wrapping_offset(row_step), label + per_row);
                        }
                        line_label = line_label + per_line;
                    }
                    plane_label = plane_label + per_plane;
                }
                self.store(window, parts, false);
            }
        }
    }

    #[inline(always)]
    unsafe fn sweep<V: Vector<Scalar = A>>(&self, nothing: [Partial<V>; N]) {
        let Slide { spans, period, resumed, .. } = self.args.slide;
        let step = self.args.slide.dilation as isize;
        let start = |window: usize| spans[window].start as isize;
        // SAFETY: a row is read only if it lies between one span's start and another's end. A window
        // is read only once it has been written.
        unsafe {
            for mut window in 0..period.min(spans.len()) {
                while let Some(&span) = spans.get(window) {
                    if span.start >= span.end {
                        self.store(window, nothing, window < resumed);
                        window += period;
                        continue;
                    }
                    let mut last = window;
                    while spans.get(last + period).is_some_and(|next| next.start < span.end) {
                        last += period;
                    }
                    let split = start(last);
                    let has_upper_part = |window: usize| start(window) <= split - step;
                    if has_upper_part(window) {
                        let (mut row, mut earlier) = (split - step, last);
                        let mut upper = self.load::<V>(row);
                        while earlier > window {
                            earlier -= period;
                            while row - step >= start(earlier) {
                                row -= step;
                                upper = self.join(self.load(row), upper);
                            }
                            if has_upper_part(earlier) {
                                self.store(earlier, upper, earlier < resumed);
                            }
                        }
                    }
                    let (mut row, mut lower) = (split, self.load::<V>(split));
                    while window <= last {
                        while row + step < spans[window].end as isize {
                            row += step;
                            lower = self.join(lower, self.load(row));
                        }
                        self.store(window, lower, window < resumed || has_upper_part(window));
                        window += period;
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn join<V: Vector>(
        &self,
        mut upper: [Partial<V>; N],
        lower: [Partial<V>; N],
    ) -> [Partial<V>; N] {
        unroll!(i < N <= 4 {
            upper[i] = upper[i].followed_by(lower[i], self.joining);
        });
        upper
    }

    #[inline(always)]
    unsafe fn load<V: Vector<Scalar = A>>(&self, row: isize) -> [Partial<V>; N] {
        let Arguments { slide: Slide { numbering, .. }, source, pitches, labels, .. } = *self.args;
        // SAFETY: the caller vouches for the row, and the source has labels if it has a step to them.
        unsafe {
            let (number, first) = (
                V::splat(A::narrow((row as i32).into())),
                source.wrapping_offset(row * pitches[0]),
            );
            let label =
                number.mul_add(number.constant(numbering[1]), number.constant(numbering[0]));
            let mut pixels = self.load_at(first, label);
            if self.joining == Joining::Winner && labels[0] != 0 {
                unroll!(i < N <= 4 {
                    pixels[i].label = label + load_some(first.offset(self.places[i][0] + labels[0]), self.lanes);
                });
            }
            pixels
        }
    }

    /// The values of the row that starts at `first`, all with one label.
    #[inline(always)]
    unsafe fn load_at<V: Vector<Scalar = A>>(&self, first: *const A, label: V) -> [Partial<V>; N] {
        let label =
            if self.joining == Joining::CompensatedSum { label.constant(0.0) } else { label };
        let mut pixels = [Partial { value: label, label }; N];
        unroll!(i < N <= 4 {
            let pixel = first.wrapping_offset(self.places[i][0]);
            if size_of::<V>().wrapping_mul(i).is_multiple_of(64) {
                prefetch(pixel.wrapping_offset(self.args.leads[0]));
            }
            // SAFETY: the caller vouches for the row.
            pixels[i].value = unsafe { load_some(pixel, self.lanes) };
        });
        pixels
    }

    /// Stores a window's `parts`, joined to what it holds if it `is_begun`.
    #[inline(always)]
    unsafe fn store<V: Vector<Scalar = A>>(
        &self,
        window: usize,
        parts: [Partial<V>; N],
        is_begun: bool,
    ) {
        let Arguments { target, pitches, labels, .. } = *self.args;
        let has_labels = self.joining == Joining::Winner;
        // SAFETY: the caller vouches for the window, and winners have room for labels.
        unsafe {
            unroll!(i < N <= 4 {
                let (mut part, value) = (parts[i], target.offset(window as isize * pitches[1] + self.places[i][1]));
                let label = if has_labels { value.offset(labels[1]) } else { value };
                if self.joining == Joining::CompensatedSum {
                    // What an infinite sum has lost is NaN.
                    part.value = V::select(part.label.le(part.label), part.value + part.label, part.value);
                }
                if is_begun {
                    let mut held = Partial::<V> { value: load_some(value, self.lanes), label: load_some(label, self.lanes) };
                    // Negative infinity beats nothing, but it does win a window that had no pixel.
                    held.label = V::select(held.label.lt(V::zero()), part.label, held.label);
                    part = held.followed_by(part, self.joining);
                }
                prefetch(value.wrapping_offset(self.args.leads[1]));
                store_some(part.value, value, self.lanes);
                if has_labels {
                    store_some(part.label, label, self.lanes);
                }
            });
        }
    }
}
