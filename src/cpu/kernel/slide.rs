//! Sums and maxima of windows that slide down the rows of a matrix.
//!
//! Windows that share a row are split there. One sweep up from it gives every upper part, and one
//! sweep down every lower part, so no row is read more than twice however wide the windows are. This
//! is the method of van Herk, Gil and Werman. Unlike a running sum, it subtracts nothing.

use bytemuck::{Pod, Zeroable};
use monokern_macros::unroll;

use super::{Loop, Microkernels, Nest, Real};
use crate::cpu::simd::{Vector, load_some, store_some};
use crate::element::Element;
use crate::tensor::{Layout, MAX_LEN, Raw, RawMut};

/// The vectors that are swept together, to hide latency and to share the bookkeeping.
const STRIP: usize = 4;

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
    pub start: u16,
    pub end: u16,
}

impl Span {
    /// The most rows that spans can tell apart.
    pub const MOST_ROWS: usize = u16::MAX as usize;
    /// It overlaps no other, on either side.
    pub const EMPTY: Self = Self { start: u16::MAX, end: 0 };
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
}

/// Each address that these imply must be valid. Steps are in the source, then in the target.
pub(super) struct Arguments<'a, A> {
    slide: Slide<'a>,
    source: *const A,
    target: *mut A,
    /// From one row or window to the next.
    pitches: [isize; 2],
    /// From a value to its label, or zero if it has none.
    labels: [isize; 2],
    columns: usize,
    matrices: Loop,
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
        assert!(axis > 0 && (1..to.len()).all(|other| other == axis || from[other] == to[other]));
        assert!(from[0] > 0 && to[0] > usize::from(slide.reduction == Reduction::Winner));
        let end = slide.spans.iter().fold(0, |end, span| span.end.max(end));
        assert!(slide.spans.len() == to[axis] && usize::from(end) <= from[axis]);
        assert!((1..=MAX_LEN).contains(&slide.dilation) && slide.period > 0);
        let pitches = [source.strides()[axis], target.strides()[axis]];
        let labels = [if from[0] > 1 { source.strides()[0] } else { 0 }, target.strides()[0]];
        let (columns, mut nest) = side_by_side(source.layout(), target.layout(), axis);
        let matrices = nest.pop();
        nest.for_each(|offsets| {
            let source = source.first().cast::<A>().wrapping_offset(offsets[0]);
            let target = target.first().cast::<A>().wrapping_offset(offsets[1]);
            let arguments = Arguments { slide, source, target, pitches, labels, columns, matrices };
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
            Reduction::Sum => strips::<V>(args, Reduction::Sum),
            Reduction::Maximum => strips::<V>(args, Reduction::Maximum),
            Reduction::Winner => strips::<V>(args, Reduction::Winner),
        }
    }
}

/// Sweeps the whole vectors in strips, which may run on into the next matrix, and the rest singly.
#[inline(always)]
unsafe fn strips<V: Vector>(args: &Arguments<V::Scalar>, reduction: Reduction) {
    let &Arguments { columns, matrices, .. } = args;
    let (vectors, tail) = (columns / V::LANES, columns % V::LANES);
    let place = |matrix: usize, vector: usize| {
        matrices.steps.map(|step| matrix as isize * step + (vector * V::LANES) as isize)
    };
    let mut whole = (0..matrices.len).flat_map(|it| (0..vectors).map(move |at| place(it, at)));
    for _ in 0..matrices.len * vectors / STRIP {
        let places = [(); STRIP].map(|()| whole.next().expect("they were counted"));
        // SAFETY: each vector lies in the columns of a matrix.
        unsafe { Strip { args, reduction, places, lanes: V::LANES }.sweep::<V>() };
    }
    let tails = (0..matrices.len).filter(|_| tail > 0).map(|it| (place(it, vectors), tail));
    for (place, lanes) in whole.map(|place| (place, V::LANES)).chain(tails) {
        // SAFETY: so does each tail.
        unsafe { Strip { args, reduction, places: [place], lanes }.sweep::<V>() };
    }
}

/// The reduction of some consecutive rows.
#[derive(Clone, Copy)]
struct Partial<V> {
    value: V,
    label: V,
}

impl<V: Vector> Partial<V> {
    #[inline(always)]
    fn followed_by(self, later: Self, reduction: Reduction) -> Self {
        if reduction == Reduction::Sum {
            return Self { value: self.value + later.value, ..self };
        }
        // Negative infinity beats nothing, but it does win a window that had no pixel.
        let kept = V::select(self.label.lt(self.label.constant(0.0)), later.label, self.label);
        Self {
            value: later.value.if_beats(self.value, later.value, self.value),
            label: later.value.if_beats(self.value, later.label, kept),
        }
    }
}

/// `N` vectors of columns. Its methods require that those exist, and the row or window they name.
struct Strip<'a, A, const N: usize> {
    args: &'a Arguments<'a, A>,
    reduction: Reduction,
    places: [[isize; 2]; N],
    lanes: usize,
}

impl<A: Element, const N: usize> Strip<'_, A, N> {
    #[inline(always)]
    unsafe fn sweep<V: Vector<Scalar = A>>(&self) {
        let Slide { spans, dilation, period, resumed, .. } = self.args.slide;
        let start = |window: usize| spans[window].start as isize;
        let lowest = if self.reduction == Reduction::Sum { A::zero() } else { A::neg_infinity() };
        // SAFETY: a row is read only if it lies between one span's start and another's end. A window
        // is read only once it has been written.
        unsafe {
            let nothing = [Partial { value: V::splat(lowest), label: V::splat(lowest) }; N];
            for mut window in 0..period.min(spans.len()) {
                while let Some(&Span { end, .. }) = spans.get(window) {
                    let mut last = window;
                    while spans.get(last + period).is_some_and(|next| next.start < end) {
                        last += period;
                    }
                    let (split, mut earlier) = (start(last), last);
                    let (mut row, mut upper) = (split, nothing);
                    while earlier > window {
                        earlier -= period;
                        while row - dilation as isize >= start(earlier) {
                            row -= dilation as isize;
                            upper = self.join(self.load(row), upper);
                        }
                        if start(earlier) < split {
                            self.store(earlier, upper, earlier < resumed);
                        }
                    }
                    let (mut row, mut lower) = (split, nothing);
                    while window <= last {
                        while row < spans[window].end as isize {
                            lower = self.join(lower, self.load(row));
                            row += dilation as isize;
                        }
                        self.store(window, lower, window < resumed || start(window) < split);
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
            upper[i] = upper[i].followed_by(lower[i], self.reduction);
        });
        upper
    }

    #[inline(always)]
    unsafe fn load<V: Vector<Scalar = A>>(&self, row: isize) -> [Partial<V>; N] {
        let Arguments { slide: Slide { numbering, .. }, source, pitches, labels, .. } = *self.args;
        // SAFETY: the caller vouches for the row, and the source has labels if it has a step to them.
        unsafe {
            let number = V::splat(A::narrow((row as i32).into()));
            let label =
                number.mul_add(number.constant(numbering[1]), number.constant(numbering[0]));
            let mut pixels = [Partial { value: label, label }; N];
            unroll!(i < N <= 4 {
                let pixel = source.offset(row * pitches[0] + self.places[i][0]);
                pixels[i].value = load_some(pixel, self.lanes);
                if self.reduction == Reduction::Winner && labels[0] != 0 {
                    pixels[i].label = label + load_some(pixel.offset(labels[0]), self.lanes);
                }
            });
            pixels
        }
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
        let has_labels = self.reduction == Reduction::Winner;
        // SAFETY: the caller vouches for the window, and winners have room for labels.
        unsafe {
            unroll!(i < N <= 4 {
                let (mut part, value) = (parts[i], target.offset(window as isize * pitches[1] + self.places[i][1]));
                let label = if has_labels { value.offset(labels[1]) } else { value };
                if is_begun {
                    let held = Partial { value: load_some(value, self.lanes), label: load_some(label, self.lanes) };
                    part = held.followed_by(part, self.reduction);
                }
                store_some(part.value, value, self.lanes);
                if has_labels {
                    store_some(part.label, label, self.lanes);
                }
            });
        }
    }
}
