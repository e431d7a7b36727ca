//! Formulas that pass over each row several times.

use std::cell::RefCell;

use monokern_formulas::{ROW_OPERANDS, Row, RowFormula};

use super::map::write_row;
use super::matrices::Matrices;
use super::reduce::sum_row;
use super::{Microkernels, Real};
use crate::cpu::simd::Vector;
use crate::element::Element;

/// After the output and the operands come the two values that a row is given, then those that it
/// saves. One that is not wanted is null.
const GIVEN: usize = 1 + ROW_OPERANDS;
const SAVED: usize = GIVEN + 2;

/// Some rows in one piece, or one row in several.
pub(crate) trait Pieces {
    /// The result is valid until the next call.
    fn load(&mut self, piece: usize) -> Matrices;
    /// Completes the output of the last piece that was loaded.
    fn store(&mut self);
}

pub(super) struct Arguments<'a> {
    formula: RowFormula,
    /// The elements of a whole row, and its pieces.
    len: usize,
    count: usize,
    pieces: RefCell<&'a mut dyn Pieces>,
}

impl<A: Real> Microkernels<A> {
    /// Applies `formula` to rows of `len` elements that come in `count` pieces.
    ///
    /// # Safety
    /// Each piece must hold `A`, and be valid for what the formula does with it.
    pub unsafe fn rows(
        &self,
        formula: RowFormula,
        [len, count]: [usize; 2],
        pieces: &mut dyn Pieces,
    ) {
        // SAFETY: the caller's contract is the same.
        unsafe { (self.rows)(&Arguments { formula, len, count, pieces: RefCell::new(pieces) }) }
    }
}

#[inline(always)]
pub(super) unsafe fn rows<V: Vector>(args: &Arguments) {
    let &Arguments { formula, len, count, .. } = args;
    let pieces = &mut **args.pieces.borrow_mut();
    let mut cursor = Cursor { piece: pieces.load(0), row: 0, len: len as f64, count, pieces };
    for row in 0..cursor.piece.rows.len {
        cursor.row = row;
        formula.run::<V>(&mut cursor);
    }
    if count == 1 {
        cursor.pieces.store();
    }
}

/// Only [`rows`] makes one, so its contract holds for the pieces.
struct Cursor<'a> {
    piece: Matrices,
    row: usize,
    len: f64,
    count: usize,
    pieces: &'a mut dyn Pieces,
}

impl Cursor<'_> {
    #[inline(always)]
    fn seek(&mut self, piece: usize) {
        if self.count > 1 {
            self.piece = self.pieces.load(piece);
        }
    }
}

impl<V: Vector> Row<V> for Cursor<'_> {
    #[inline(always)]
    fn mean<const K: usize>(&mut self, terms: impl Fn([V; ROW_OPERANDS]) -> [V; K]) -> [V; K] {
        // SAFETY: the row lies in each piece, and the kernel has the instruction set.
        unsafe {
            let (mut totals, mut means) = ([0.0; K], [V::zero(); K]);
            for piece in 0..self.count {
                self.seek(piece);
                let sums = sum_row(self.piece.row(1, self.row), self.piece.columns.len, &terms);
                for k in 0..K {
                    totals[k] += sums[k].widen();
                }
            }
            for k in 0..K {
                means[k] = means[k].constant(totals[k] / self.len);
            }
            means
        }
    }

    #[inline(always)]
    fn write(&mut self, element: impl Fn([V; ROW_OPERANDS]) -> V) {
        for piece in 0..self.count {
            self.seek(piece);
            // SAFETY: the row lies in each piece.
            unsafe { write_row(&self.piece, self.row, &element) };
            if self.count > 1 {
                self.pieces.store();
            }
        }
    }

    #[inline(always)]
    fn given(&self, index: usize) -> V {
        // SAFETY: the row has that value, and the kernel the instruction set.
        unsafe { V::splat(*self.piece.start(GIVEN + index, self.row)) }
    }

    #[inline(always)]
    fn save(&mut self, index: usize, value: V) {
        let target: *mut V::Scalar = self.piece.start(SAVED + index, self.row);
        if !target.is_null() {
            // SAFETY: the row has that value.
            unsafe { target.write(value.to_array()[0]) };
        }
    }
}
