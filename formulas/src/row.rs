//! What a formula on rows may do.

/// The operands that have an element for each index of a row.
pub const ROW_OPERANDS: usize = 3;

/// One row of some tensors, which a formula may pass over several times. Whatever belongs to the
/// row as a whole is in every lane.
pub trait Row<V> {
    /// The mean of each of one or two terms.
    fn mean<const K: usize>(&mut self, terms: impl Fn([V; ROW_OPERANDS]) -> [V; K]) -> [V; K];

    /// Writes the output. It must be the last pass, for the output may be an input.
    fn write(&mut self, element: impl Fn([V; ROW_OPERANDS]) -> V);

    /// One of the two numbers that the row is given.
    fn given(&self, index: usize) -> V;

    /// Stores one of two numbers for the row, if the caller wants it.
    fn save(&mut self, index: usize, value: V);
}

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

            /// Computes one row.
            #[inline(always)]
            pub fn run<V: $crate::Arithmetic>(self, row: &mut impl $crate::Row<V>) {
                match self {
                    $(Self::$variant => $function(row),)*
                }
            }
        }
    };
}
pub(crate) use row_table;
