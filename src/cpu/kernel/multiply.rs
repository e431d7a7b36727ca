//! Checks a product's bounds, and covers it with tiles.

use std::ptr;

use super::operand::{Left, Right, Segment, Target};
use super::tile::{Arguments, Kernel};
use super::{Real, Table};
use crate::op::Activation;
use crate::tensor::Raw;

/// The terms of a sum: `len` from the start of each segment.
#[derive(Clone, Copy)]
pub(crate) struct Terms<'a> {
    segments: &'a [Segment],
    len: usize,
    highest: Segment,
}

impl<'a> Terms<'a> {
    #[inline]
    pub fn new(segments: &'a [Segment], len: usize) -> Self {
        let highest = segments.iter().fold(Segment { a: 0, b: 0 }, |highest, segment| Segment {
            a: highest.a.max(segment.a),
            b: highest.b.max(segment.b),
        });
        Self { segments, len, highest }
    }

    /// The same segments with another length.
    #[inline]
    pub fn with_len(self, len: usize) -> Self {
        Self { len, ..self }
    }

    /// One run of `len` terms.
    #[inline]
    pub fn run(len: usize) -> Self {
        Self::new(&[Segment { a: 0, b: 0 }], len)
    }

    /// How far into an operand the terms reach, if each takes `width` elements.
    #[inline]
    fn reach(&self, highest: usize, step: usize, width: usize) -> usize {
        if self.segments.is_empty() {
            return 0;
        }
        self.len
            .saturating_sub(1)
            .saturating_mul(step)
            .saturating_add(highest)
            .saturating_add(width)
    }
}

/// What is added to the sums.
#[derive(Clone, Copy)]
pub(crate) enum Addend<'a> {
    None,
    /// What the target already holds.
    Target,
    /// A view laid out as the one that the target was made of.
    Twin(&'a Raw<'a>),
}

impl<'a> Addend<'a> {
    /// No residual, one that is in the target already, or one in a twin.
    #[inline]
    pub fn of_residual(residual: &'a Option<Option<Raw<'a>>>) -> Self {
        match residual {
            None => Self::None,
            Some(None) => Self::Target,
            Some(Some(twin)) => Self::Twin(twin),
        }
    }
}

/// A product's epilogue. The bias and the slopes start at the target's first column, and run to a
/// whole number of vectors.
#[derive(Clone, Copy)]
pub(crate) struct Finish<'a, A> {
    pub addend: Addend<'a>,
    pub bias: Option<&'a [A]>,
    pub activation: Activation<&'a [A]>,
}

impl<A> Finish<'_, A> {
    /// Stores the sums, or adds them to the target.
    #[inline]
    pub fn plain(accumulate: bool) -> Self {
        let addend = if accumulate { Addend::Target } else { Addend::None };
        Self { addend, bias: None, activation: Activation::Identity }
    }
}

impl<A: Real> Table<A> {
    /// The height of the tallest tile that is `vectors` wide.
    #[inline]
    pub fn tile_rows(&self, vectors: usize) -> usize {
        self.tiles[vectors - 1].len()
    }

    /// The width of the widest tile, in vectors.
    pub fn tile_vectors(&self) -> usize {
        self.tiles.len()
    }

    /// `count` rounded up to whole vectors.
    #[inline]
    pub fn padded(&self, count: usize) -> usize {
        (count + self.lanes - 1) & !(self.lanes - 1)
    }

    /// Computes `c = a · b` with tiles `vectors` wide. The rows of `b` run to whole vectors.
    #[inline]
    pub fn multiply(
        &self,
        vectors: usize,
        a: Left<A>,
        b: Right<A>,
        terms: Terms,
        c: Target<A>,
        finish: Finish<A>,
    ) {
        let (mut args, mut left) =
            (self.arguments([1, self.padded(c.columns)], a, b, terms, &c, finish), c.columns);
        while left > 0 {
            args.columns = left.min(vectors * self.lanes);
            let kernels = self.tiles[(args.columns - 1) >> self.lanes.trailing_zeros()];
            // SAFETY: `arguments` has checked every column, and the tiles are as wide as these.
            unsafe { cover(kernels, c.rows.count(), &mut args) };
            left -= args.columns;
            args.advance_columns();
        }
    }

    /// Computes sums of lane-by-lane products, in which `a` has the columns too.
    pub fn multiply_lanewise(
        &self,
        a: Left<A>,
        b: Right<A>,
        terms: Terms,
        c: Target<A>,
        finish: Finish<A>,
    ) {
        let mut args = self.arguments([c.columns; 2], a, b, terms, &c, finish);
        // SAFETY: `arguments` has checked the bounds.
        unsafe { cover(self.lanewise, c.rows.count(), &mut args) };
    }

    /// Checks the bounds of a product in which a term takes `widths` elements of `a` and of `b`.
    #[inline]
    fn arguments<'a>(
        &self,
        widths: [usize; 2],
        a: Left<'a, A>,
        b: Right<A>,
        terms: Terms<'a>,
        c: &Target<'a, A>,
        finish: Finish<A>,
    ) -> Arguments<'a, A> {
        assert!(a.rows.count() == c.rows.count());
        assert!(a.rows.fit(terms.reach(terms.highest.a, a.step, widths[0]), a.data.len()));
        assert!(terms.reach(terms.highest.b, b.step, widths[1]) <= b.data.len());
        let per_column = |values: &[A]| values[..self.padded(c.columns)].as_ptr();
        Arguments {
            a: a.data.as_ptr(),
            a_rows: a.rows,
            a_step: a.step,
            b: b.data.as_ptr(),
            b_step: b.step,
            segments: terms.segments,
            len: terms.len,
            c: c.first,
            c_rows: c.rows,
            first_row: 0,
            tiles: 0,
            columns: c.columns,
            addend: match finish.addend {
                Addend::None => ptr::null(),
                Addend::Target => c.first,
                Addend::Twin(twin) => c.counterpart(twin),
            },
            bias: finish.bias.map_or(ptr::null(), per_column),
            activation: finish.activation.map(per_column),
        }
    }
}

impl<A> Arguments<'_, A> {
    #[inline]
    fn advance_columns(&mut self) {
        let columns = self.columns;
        let advance = |row: *const A| if row.is_null() { row } else { row.wrapping_add(columns) };
        (self.b, self.c) = (self.b.wrapping_add(columns), self.c.wrapping_add(columns));
        (self.addend, self.bias) = (advance(self.addend), advance(self.bias));
        self.activation = self.activation.map(advance);
    }
}

/// Covers `rows` with the fewest tiles, whose heights differ by one at most: a short last tile
/// would have too few sums to hide the latency of a multiply-add.
#[inline]
unsafe fn cover<A>(kernels: &[Kernel<A>], rows: usize, args: &mut Arguments<A>) {
    let tiles = rows.div_ceil(kernels.len());
    let Some(height) = rows.checked_div(tiles) else {
        return;
    };
    let taller = rows % tiles;
    args.first_row = 0;
    for (height, tiles) in [(height + 1, taller), (height, tiles - taller)] {
        if tiles > 0 {
            args.tiles = tiles;
            // SAFETY: the caller vouches for the rows, and a table proves its instruction set.
            unsafe { kernels[height - 1](args) };
            args.first_row += tiles * height;
        }
    }
}
