//! What a formula on rows may do.

use crate::Arithmetic;

/// The operands that have an element for each index of a row.
pub const ROW_OPERANDS: usize = 3;

/// One row of some tensors, which a formula may pass over several times. Whatever belongs to the
/// row as a whole is in every lane.
pub trait Row<V: Arithmetic>: Sized {
    /// The number of its elements.
    fn count(&self) -> V;

    /// The sum of each of one or two terms.
    fn sum<const K: usize>(&mut self, terms: impl Fn([V; ROW_OPERANDS]) -> [V; K]) -> [V; K];

    /// The largest term, or NaN if any is.
    fn max(&mut self, term: impl Fn([V; ROW_OPERANDS]) -> V) -> V;

    /// The mean of each of one or two terms.
    #[inline(always)]
    fn mean<const K: usize>(&mut self, terms: impl Fn([V; ROW_OPERANDS]) -> [V; K]) -> [V; K] {
        let mut means = self.sum(terms);
        for mean in &mut means {
            *mean = *mean / self.count();
        }
        means
    }

    /// Writes each term's share of their sum. It must be the last pass.
    #[inline(always)]
    fn write_shares(&mut self, term: impl Fn([V; ROW_OPERANDS]) -> V) {
        write_shares_in_two_passes(self, term);
    }

    /// Stores, as the first number for the row and as an `i64`, the first index at which `term` is
    /// positive. There must be one.
    fn save_first(&mut self, term: impl Fn([V; ROW_OPERANDS]) -> V);

    /// Writes the output. It must be the last pass, for the output may be an input.
    fn write(&mut self, element: impl Fn([V; ROW_OPERANDS]) -> V);

    /// One of the two numbers that the row is given.
    fn given(&self, index: usize) -> V;

    /// Stores one of two numbers for the row, if the caller wants it.
    fn save(&mut self, index: usize, value: V);
}

/// A backend's loop over rows.
pub trait RowSweep<V: Arithmetic> {
    /// What the formula is given.
    type Row: Row<V>;

    /// Runs the loop with a formula.
    fn run(self, formula: impl Fn(&mut Self::Row));
}

/// [`Row::write_shares`] for a backend that has nowhere to keep the terms.
#[inline(always)]
pub fn write_shares_in_two_passes<V: Arithmetic>(
    row: &mut impl Row<V>,
    term: impl Fn([V; ROW_OPERANDS]) -> V,
) {
    let [sum] = row.sum(
        #[inline(always)]
        |operands| [term(operands)],
    );
    let inverse = sum.constant(1.0) / sum;
    row.write(
        #[inline(always)]
        |operands| term(operands) * inverse,
    );
}

/// A closure over a row's first operands, which is inlined as a formula's closures must be.
macro_rules! each {
    (|$($operand:pat_param),+| $body:expr) => {
        std::convert::identity(
            #[inline(always)]
            |[$($operand,)+ ..]: [V; $crate::ROW_OPERANDS]| $body,
        )
    };
}
pub(crate) use each;

/// Defines an enum with a variant for each row, `Name(inputs) = function of a row`.
macro_rules! row_table {
    ($(#[$doc:meta])* pub enum $name:ident {
        $($(#[$note:meta])* $variant:ident($($input:ident),+) = $function:ident,)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name {
            $($(#[$note])* $variant,)*
        }

        impl $name {
            /// Every variant.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// How many of its operands are inputs. They come first.
            pub const fn inputs(self) -> usize {
                match self {
                    $(Self::$variant => count!($($input),+),)*
                }
            }

            /// Hands the formula to a loop, which is thus compiled once for each variant.
            #[inline(always)]
            pub fn sweep<V: $crate::Arithmetic>(self, sweep: impl $crate::RowSweep<V>) {
                match self {$(
                    Self::$variant => sweep.run(
                        #[inline(always)]
                        |row| $function(row),
                    ),
                )*}
            }
        }
    };
}
pub(crate) use row_table;
