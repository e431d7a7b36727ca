//! Formulas that pass over each row several times.

use std::cell::RefCell;
use std::convert::identity;
use std::ops::Range;

use monokern_formulas::{ROW_OPERANDS, Row, RowFormula, RowSweep, write_shares_in_two_passes};
use monokern_macros::unroll;
use num_traits::Zero;

use super::fold::{Add, Fold, Max, first_lanes, fold, fold_row};
use super::map::write_row;
use super::matrices::{Along, Matrices};
use super::prefetch::prefetch;
use super::{Microkernels, Real};
use crate::cpu::simd::{Vector, load_some, store_some};

/// After the output and the operands come the two values that a row is given, then those that it
/// saves. One that is not wanted is null.
const GIVEN: usize = 1 + ROW_OPERANDS;
pub(crate) const SAVED: usize = GIVEN + 2;

/// Each pass of each formula is compiled once for each part of its sum, so there are few.
const PARTS: usize = 2;

/// Some rows in one piece, or a vector's worth of them in several.
pub(crate) trait Pieces {
    /// The result is valid until the next call.
    fn load(&mut self, piece: usize) -> Matrices;
    /// Completes the output of the last piece that was loaded.
    fn store(&mut self);
}

/// How rows lie in their pieces.
#[derive(Clone, Copy)]
pub(crate) struct RowShape {
    /// Whether each is a row of the matrices, or a column and so a lane of the vectors.
    pub along: Along,
    /// The elements of a whole row, and its pieces.
    pub len: usize,
    pub pieces: usize,
    /// Whether what is written to the output stays there, unrounded, until the row is done.
    pub keeps_output: bool,
}

pub(super) struct Arguments<'a> {
    formula: RowFormula,
    shape: RowShape,
    pieces: RefCell<&'a mut dyn Pieces>,
}

impl<A: Real> Microkernels<A> {
    /// Applies `formula` to each row.
    ///
    /// # Safety
    /// Each piece must hold `A`, and be valid for what the formula does with it.
    pub unsafe fn rows(&self, formula: RowFormula, shape: RowShape, pieces: &mut dyn Pieces) {
        // SAFETY: the caller's contract is the same.
        unsafe { (self.rows)(&Arguments { formula, shape, pieces: RefCell::new(pieces) }) }
    }
}

#[inline(always)]
pub(super) unsafe fn rows<V: Vector>(args: &Arguments) {
    let (shape, pieces) = (args.shape, &mut **args.pieces.borrow_mut());
    let piece = pieces.load(0);
    match shape.along {
        Along::Rows => args.formula.sweep::<V>(Cursor::<false> { piece, at: 0..0, shape, pieces }),
        Along::Columns => {
            args.formula.sweep::<V>(Cursor::<true> { piece, at: 0..0, shape, pieces })
        }
    }
    if shape.pieces == 1 {
        pieces.store();
    }
}

/// One row, or one in each lane if they lie `ACROSS` the vectors. Only [`rows`] makes one, so its
/// contract holds for the pieces.
pub(super) struct Cursor<'a, const ACROSS: bool> {
    piece: Matrices,
    /// Which rows of the piece these are.
    at: Range<usize>,
    shape: RowShape,
    pieces: &'a mut dyn Pieces,
}

impl<V: Vector, const ACROSS: bool> RowSweep<V> for Cursor<'_, ACROSS> {
    type Row = Self;

    #[inline(always)]
    fn run(self, formula: impl Fn(&mut Self)) {
        let all = identity(
            #[inline(always)]
            || {
                let mut cursor = self;
                let (rows, step) = if ACROSS {
                    (cursor.piece.columns.len, V::LANES)
                } else {
                    (cursor.piece.rows.len, 1)
                };
                while cursor.at.end < rows {
                    cursor.at = cursor.at.end..rows.min(cursor.at.end + step);
                    formula(&mut cursor);
                }
            },
        );
        // SAFETY: the kernel has the instruction set.
        unsafe { V::outlined(all) };
    }
}

impl<const ACROSS: bool> Cursor<'_, ACROSS> {
    #[inline(always)]
    fn seek(&mut self, piece: usize) {
        if self.shape.pieces > 1 {
            self.piece = self.pieces.load(piece);
        }
    }

    /// How many vectors the rows have in this piece.
    #[inline(always)]
    fn vectors<V: Vector>(&self) -> usize {
        if ACROSS { self.piece.rows.len } else { self.piece.columns.len.div_ceil(V::LANES) }
    }

    /// The row and the column of the piece where one of those starts, and how many lanes it fills.
    #[inline(always)]
    fn place<V: Vector>(&self, vector: usize) -> [usize; 3] {
        let column = vector * V::LANES;
        if ACROSS {
            [vector, self.at.start, self.at.end - self.at.start]
        } else {
            [self.at.start, column, V::LANES.min(self.piece.columns.len - column)]
        }
    }

    /// The operands of one of the piece's vectors.
    #[inline(always)]
    unsafe fn load<V: Vector>(&self, vector: usize) -> [V; ROW_OPERANDS] {
        let [row, column, count] = self.place::<V>(vector);
        // SAFETY: the caller vouches for the vector.
        unsafe { self.piece.row(1, row).load(column, count) }
    }

    /// Where one of the piece's vectors lies in the output, and its lanes.
    #[inline(always)]
    fn output<V: Vector>(&self, vector: usize) -> (*mut V::Scalar, usize) {
        let [row, column, count] = self.place::<V>(vector);
        (self.piece.start::<V::Scalar>(0, row).wrapping_add(column), count)
    }

    /// Where one of the rows keeps its value of `operand`.
    #[inline(always)]
    fn value<T>(&self, operand: usize, row: usize) -> *mut T {
        let step = if ACROSS { &self.piece.columns } else { &self.piece.rows }.steps[operand];
        self.piece.first[operand].wrapping_offset(row as isize * step).cast()
    }

    #[inline(always)]
    fn fold_piece<V: Vector, F: Fold, const K: usize>(
        &self,
        terms: &impl Fn([V; ROW_OPERANDS]) -> [V; K],
    ) -> [V; K] {
        // SAFETY: the rows lie in the piece, and the kernel has the instruction set.
        unsafe {
            if !ACROSS {
                return fold_row::<V, F, PARTS, _, K>(
                    self.piece.row(1, self.at.start),
                    self.piece.columns.len,
                    terms,
                );
            }
            fold::<V, F, PARTS, K>(
                self.vectors::<V>(),
                #[inline(always)]
                |vector| {
                    // There are too many streams for the processor to follow.
                    prefetch(
                        self.piece.start::<V::Scalar>(1, vector).wrapping_add(self.at.start + 32),
                    );
                    terms(self.load(vector))
                },
            )
        }
    }

    /// Adds up what `sums` gives for each piece, with Kahan's compensation.
    #[inline(always)]
    fn total<V: Vector, const K: usize>(&mut self, sums: impl Fn(&Self) -> [V; K]) -> [V; K] {
        // SAFETY: the kernel has the instruction set.
        let zero = unsafe { V::zero() };
        let (mut totals, mut excess) = ([zero; K], [zero; K]);
        for piece in 0..self.shape.pieces {
            self.seek(piece);
            let sums = sums(self);
            if self.shape.pieces == 1 {
                totals = sums;
                break;
            }
            unroll!(k < K <= 2 {
                let (term, before) = (sums[k] - excess[k], totals[k]);
                totals[k] = before + term;
                let is_finite = totals[k].abs().lt(zero.constant(f64::INFINITY));
                excess[k] = V::select(is_finite, (totals[k] - before) - term, zero);
            });
        }
        unroll!(k < K <= 2 {
            totals[k] = if ACROSS { totals[k] } else { Add::across(totals[k]) };
        });
        totals
    }
}

impl<V: Vector, const ACROSS: bool> Row<V> for Cursor<'_, ACROSS> {
    #[inline(always)]
    fn count(&self) -> V {
        // SAFETY: the kernel has the instruction set.
        unsafe { V::zero() }.constant(self.shape.len as f64)
    }

    #[inline(always)]
    fn sum<const K: usize>(&mut self, terms: impl Fn([V; ROW_OPERANDS]) -> [V; K]) -> [V; K] {
        self.total(
            #[inline(always)]
            |cursor| cursor.fold_piece::<V, Add, K>(&terms),
        )
    }

    #[inline(always)]
    fn max(&mut self, term: impl Fn([V; ROW_OPERANDS]) -> V) -> V {
        let terms = identity(
            #[inline(always)]
            |operands| [term(operands)],
        );
        let mut max = Row::<V>::count(self).constant(Max::NEUTRAL);
        for piece in 0..self.shape.pieces {
            self.seek(piece);
            max = Max::combine(max, self.fold_piece::<V, Max, 1>(&terms)[0]);
        }
        if ACROSS { max } else { Max::across(max) }
    }

    #[inline(always)]
    fn write(&mut self, element: impl Fn([V; ROW_OPERANDS]) -> V) {
        for piece in 0..self.shape.pieces {
            self.seek(piece);
            // SAFETY: the rows lie in each piece.
            unsafe {
                if ACROSS {
                    for vector in 0..self.vectors::<V>() {
                        let (output, count) = self.output::<V>(vector);
                        prefetch(output.wrapping_add(32));
                        store_some(element(self.load(vector)), output, count);
                    }
                } else {
                    write_row(&self.piece, self.at.start, &element);
                }
            }
            if self.shape.pieces > 1 {
                self.pieces.store();
            }
        }
    }

    /// The terms wait in the output, so that each is computed once.
    #[inline(always)]
    fn write_shares(&mut self, term: impl Fn([V; ROW_OPERANDS]) -> V) {
        if !self.shape.keeps_output {
            return write_shares_in_two_passes(self, term);
        }
        let [sum] = self.total(
            #[inline(always)]
            |cursor| {
                let kept = identity(
                    #[inline(always)]
                    |vector| {
                        let (output, count) = cursor.output::<V>(vector);
                        // SAFETY: the vector lies in the piece.
                        unsafe {
                            let term = term(cursor.load(vector));
                            store_some(term, output, count);
                            [if ACROSS || count == V::LANES {
                                term
                            } else {
                                first_lanes(term, count, 0.0)
                            }]
                        }
                    },
                );
                // SAFETY: the kernel has the instruction set.
                unsafe { fold::<V, Add, PARTS, 1>(cursor.vectors::<V>(), kept) }
            },
        );
        let inverse = sum.constant(1.0) / sum;
        for piece in 0..self.shape.pieces {
            self.seek(piece);
            for vector in 0..self.vectors::<V>() {
                let (output, count) = self.output::<V>(vector);
                // SAFETY: the vector lies in the piece, and has just been written.
                unsafe { store_some(load_some::<V>(output, count) * inverse, output, count) };
            }
        }
    }

    #[inline(always)]
    fn save_first(&mut self, term: impl Fn([V; ROW_OPERANDS]) -> V) {
        // A bit for each row that is still sought, and the elements before this piece.
        let (mut sought, mut before) = ((1u32 << self.at.len()) - 1, 0);
        for piece in 0..self.shape.pieces {
            self.seek(piece);
            for vector in 0..self.vectors::<V>() {
                // SAFETY: the vector lies in the piece.
                let (terms, [_, column, count]) =
                    (term(unsafe { self.load(vector) }), self.place::<V>(vector));
                let (zero, mut has_any) = (terms.constant(0.0), false);
                zero.unless(zero.lt(terms), || {
                    has_any = true;
                    zero
                });
                for lane in 0..if has_any { count } else { 0 } {
                    let (row, index) = if ACROSS { (lane, vector) } else { (0, column + lane) };
                    if sought >> row & 1 == 1 && terms.to_array()[lane] > V::Scalar::zero() {
                        sought ^= 1 << row;
                        // SAFETY: the row has that value.
                        unsafe {
                            self.value::<i64>(SAVED, self.at.start + row)
                                .write((before + index) as i64)
                        };
                    }
                }
                if sought == 0 {
                    return;
                }
            }
            before += if ACROSS { self.piece.rows.len } else { self.piece.columns.len };
        }
    }

    #[inline(always)]
    fn given(&self, index: usize) -> V {
        // SAFETY: the rows have that value, and the kernel the instruction set.
        unsafe {
            if ACROSS {
                return self.piece.row::<_, 1>(GIVEN + index, 0).load(self.at.start, self.at.len())
                    [0];
            }
            V::splat(*self.value(GIVEN + index, self.at.start))
        }
    }

    #[inline(always)]
    fn save(&mut self, index: usize, value: V) {
        if !self.piece.first[SAVED + index].is_null() {
            for (lane, row) in self.at.clone().enumerate() {
                // SAFETY: the row has that value.
                unsafe {
                    self.value::<V::Scalar>(SAVED + index, row).write(value.to_array()[lane])
                };
            }
        }
    }
}
