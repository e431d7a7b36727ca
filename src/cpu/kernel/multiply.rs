//! Checks a product's bounds, and covers it with tiles.

use std::ops::Range;
use std::ptr;

use super::depthwise::SLIDE;
use super::operand::{MatrixA, MatrixB, MatrixC, Segment, tabulate};
use super::prefetch::{Pacer, Stream};
use super::tile::{Arguments, Kernel};
use super::{Microkernel, Microkernels, Prefetch, Real};
use crate::backend::Activation;
use crate::cpu::grid::pieces;
use crate::element::{DType, Storable};
use crate::tensor::{Loop, Nest, Raw};

/// With so few terms the time goes on writing C, which is best done a row of tiles at a time.
pub(crate) const FEW_TERMS: usize = 32;
/// A shorter sliding tile has too few sums to hide the latency of a multiply-add.
const LEAST_SLIDING_ROWS: usize = 5;

/// The loop over K, the terms of a sum: `len` from the start of each segment.
#[derive(Clone, Copy)]
pub(crate) struct KLoop<'a> {
    pub(super) segments: &'a [Segment],
    pub(super) len: usize,
    pub(super) highest: Segment,
    ahead: [Prefetch; 2],
}

impl<'a> KLoop<'a> {
    #[inline]
    pub fn new(segments: &'a [Segment], len: usize) -> Self {
        let highest = segments.iter().fold(Segment { a: 0, b: 0 }, |highest, segment| Segment {
            a: highest.a.max(segment.a),
            b: highest.b.max(segment.b),
        });
        Self { segments, len, highest, ahead: [Prefetch::NOTHING; 2] }
    }

    /// A term for each turn of `nest`, and the distance between a segment's terms in each operand.
    #[inline]
    pub fn of(mut nest: Nest, list: &'a mut [Segment]) -> (Self, [usize; 2]) {
        let inner = nest.pop();
        (Self::around(inner, &nest, list), inner.steps.map(|step| step as usize))
    }

    /// The same, with a segment's terms side by side in both operands.
    pub fn contiguous(mut nest: Nest, list: &'a mut [Segment]) -> Self {
        Self::around(nest.take(|each| each.steps == [1, 1]).unwrap_or(Loop::ONCE), &nest, list)
    }

    #[inline]
    fn around(inner: Loop, outer: &Nest, list: &'a mut [Segment]) -> Self {
        let segment = |[a, b]: [isize; 2]| Some(Segment { a: a as usize, b: b as usize });
        Self::new(if inner.len == 0 { &[] } else { tabulate(list, outer, segment) }, inner.len)
    }

    /// The same segments with another length.
    #[inline]
    pub fn with_len(self, len: usize) -> Self {
        Self { len, ..self }
    }

    /// Prefetches while the terms are summed. If there is no time for both ranges, the first wins.
    #[inline]
    pub fn fetching(self, ahead: [Prefetch; 2]) -> Self {
        Self { ahead, ..self }
    }

    /// One run of `len` terms.
    #[inline]
    pub fn run(len: usize) -> Self {
        Self::new(&[Segment { a: 0, b: 0 }], len)
    }

    /// How far into an operand the terms reach, if each takes `width` elements.
    #[inline]
    pub(super) fn reach(&self, highest: usize, step: usize, width: usize) -> usize {
        if self.segments.is_empty() {
            return 0;
        }
        let last = self.len.saturating_sub(1).saturating_mul(step);
        last.saturating_add(highest).saturating_add(width)
    }
}

/// What is added to the sums.
#[derive(Clone, Copy)]
pub(crate) enum Addend<'a> {
    None,
    /// What C already holds.
    C,
    /// A view with the layout of the one that C was made from.
    Residual(&'a Raw<'a>),
}

/// A product's epilogue. The bias and the slopes start at C's first column, and run to a
/// whole number of vectors.
#[derive(Clone, Copy)]
pub(crate) struct TileEpilogue<'a, A> {
    pub addend: Addend<'a>,
    pub bias: Option<&'a [A]>,
    pub activation: Activation<&'a [A]>,
}

impl<A> TileEpilogue<'_, A> {
    /// Stores the sums, or adds them to C.
    #[inline]
    pub fn plain(accumulate: bool) -> Self {
        let addend = if accumulate { Addend::C } else { Addend::None };
        Self { addend, bias: None, activation: Activation::Identity }
    }
}

impl Microkernel {
    /// Computes `c = a · b` with tiles `nr` columns wide. The rows of `b` run to whole vectors.
    /// Integers have whole vectors of columns, evenly spaced rows of `c`, and no epilogue.
    #[inline]
    pub fn multiply<A: Storable>(
        &self,
        nr: usize,
        (a, b, k): (MatrixA, MatrixB, KLoop),
        c: MatrixC<A>,
        epilogue: TileEpilogue<A>,
    ) {
        let (rows, b_strip) = (c.rows.count(), b.strip.unwrap_or(nr));
        assert!(nr == self.padded(nr) && b_strip >= nr);
        let strips = if c.columns <= nr { usize::from(c.columns == nr) } else { c.columns / nr };
        let whole = strips * nr;
        let b_width = match c.columns - whole {
            0 => strips.saturating_sub(1).saturating_mul(b_strip).saturating_add(nr),
            rest => strips.saturating_mul(b_strip).saturating_add(self.padded(rest)),
        };
        let (turns, mr) = (k.segments.len() * (k.len / 2), self.mr(nr));
        let mut pacer = Pacer::new(k.ahead, || rows.div_ceil(mr) * c.columns.div_ceil(nr) * turns);
        let args = self.arguments([1, b_width], (a, b, k), &c, epilogue);
        let mut args = Arguments { b_strip, ..args };
        let is_by_rows = (k.segments.len() * k.len <= FEW_TERMS || rows <= mr) && strips > 1;
        let together = if is_by_rows || pacer.is_idle() { strips.max(1) } else { 1 };
        let rest = Some(whole..c.columns).filter(|rest| !rest.is_empty());
        for columns in pieces(0..whole, together * nr).chain(rest) {
            let kernels = self.tiles_of(columns.len().min(nr));
            let strips = if columns.start < whole { together } else { 1 };
            args.columns = columns;
            let deal = |args: &mut Arguments, left| {
                let most = if is_by_rows { 1 } else { left };
                (args.ahead[0], args.tiles) = pacer.deal(strips * turns, most);
            };
            // SAFETY: the bounds have been checked, and the tiles are as wide as the strips.
            unsafe { cover(kernels, 0..rows, &mut args, deal) };
            args.first_strip += strips;
        }
    }

    /// Checks the types and bounds of a product in which a term takes `widths` groups of `a` and of
    /// `b`.
    #[inline]
    fn arguments<'a, A: Storable>(
        &self,
        widths: [usize; 2],
        (a, b, k): (MatrixA<'a>, MatrixB, KLoop<'a>),
        c: &MatrixC<'a, A>,
        epilogue: TileEpilogue<A>,
    ) -> Arguments<'a> {
        assert!([a.data.group, b.data.group] == self.group_sizes.map(|size| (self.operand, size)));
        assert!(self.operand.accumulator() == DType::of::<A>());
        assert!(
            self.operand.is_float() || c.columns == self.padded(c.columns) && !c.rows.has_table()
        );
        assert!(a.rows.count() == c.rows.count());
        assert!(a.rows.fit(k.reach(k.highest.a, a.step, widths[0]), a.data.len));
        assert!(k.reach(k.highest.b, b.step, widths[1]) <= b.data.len);
        let per_column = |values: &[A]| values[..self.padded(c.columns)].as_ptr().cast();
        Arguments {
            a: a.data.first,
            a_rows: a.rows,
            a_step: a.step,
            b: b.data.first,
            b_step: b.step,
            b_strip: 0,
            segments: k.segments,
            len: k.len,
            c: c.first.cast(),
            c_rows: c.rows,
            first_row: 0,
            tiles: 0,
            columns: 0..c.columns,
            first_strip: 0,
            addend: match epilogue.addend {
                Addend::None => ptr::null(),
                Addend::C => c.first.cast(),
                Addend::Residual(residual) => c.counterpart(residual).cast(),
            },
            bias: epilogue.bias.map_or(ptr::null(), per_column),
            activation: epilogue.activation.map(per_column),
            ahead: [Stream::IDLE; 2],
        }
    }
}

impl<A: Real> Microkernels<A> {
    /// Computes sums of lane-by-lane products, in which `a` has the columns too.
    pub fn multiply_depthwise(
        &self,
        (a, b, k): (MatrixA, MatrixB, KLoop),
        c: MatrixC<A>,
        epilogue: TileEpilogue<A>,
    ) {
        let (rows, run, lanes) = (c.rows.count(), a.rows.run_with(a.step), self.lanes);
        let slides = run >= LEAST_SLIDING_ROWS && k.len > SLIDE && c.columns.is_multiple_of(lanes);
        let (kernels, run, nr, steps) = if slides {
            (self.sliding, run, lanes, k.len / SLIDE)
        } else {
            (self.depthwise, rows.max(1), 2 * lanes, k.len)
        };
        let turns = c.columns.div_ceil(nr) * k.segments.len() * steps;
        let all_turns = || rows / run * run.div_ceil(kernels.len()) * turns;
        let mut ahead = k.ahead.map(|ahead| ahead.spread(all_turns));
        let mut args = self.gemm.arguments([c.columns; 2], (a, b, k), &c, epilogue);
        for first in (0..rows).step_by(run) {
            let deal = |args: &mut Arguments, left| {
                (args.ahead, args.tiles) = (ahead, left);
                ahead.iter_mut().for_each(|stream| stream.advance(left * turns));
            };
            // SAFETY: the bounds have been checked, and sliding tiles stay in a run of whole vectors.
            unsafe { cover(kernels, first..first + run, &mut args, deal) };
        }
    }
}

/// Covers `rows` with the fewest tiles, whose heights differ by one at most: a short last tile
/// would have too few sums to hide the latency of a multiply-add. Before each call, `deal` chooses
/// how many of the tiles that are left it computes, and what it prefetches.
#[inline]
unsafe fn cover(
    kernels: &[Kernel],
    rows: Range<usize>,
    args: &mut Arguments,
    mut deal: impl FnMut(&mut Arguments, usize),
) {
    args.first_row = rows.start;
    let rows = rows.len();
    // One tile is the usual case in a small product, whose time the divisions would show in.
    let tiles = if rows <= kernels.len() { rows.min(1) } else { rows.div_ceil(kernels.len()) };
    let (height, taller) = if tiles > 1 { (rows / tiles, rows % tiles) } else { (rows, 0) };
    for (height, mut left) in [(height + 1, taller), (height, tiles - taller)] {
        while left > 0 {
            deal(args, left);
            left = left.strict_sub(args.tiles);
            // SAFETY: the caller vouches for the rows, and a table proves its instruction set.
            unsafe { kernels[height - 1](args) };
            args.first_row += args.tiles * height;
        }
    }
}
