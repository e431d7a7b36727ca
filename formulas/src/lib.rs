//! The formulas of monokern's operators, each written once over [`Arithmetic`].
//!
//! The CPU's vectors implement that trait by computing, and the PTX builder's registers by writing
//! instructions. So a new line in one of these tables is a new kernel on both backends.
//!
//! This crate has no stable API: monokern depends on one exact version of it.

/// Defines an enum with a variant for each row, `Name(inputs; parameters) = [results]`.
///
/// The inputs are tensors of the element type. The parameters follow them among the operands, and
/// the enum's docs say what they are.
macro_rules! table {
    ($(#[$doc:meta])* pub enum $name:ident {$(
        $(#[$note:meta])*
        $variant:ident($($input:ident),* $(; $($parameter:ident),+)?) = $($long:ident)? [$($result:expr),+],
    )*}) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name {
            $($(#[$note])* $variant,)*
        }

        impl $name {
            /// Every variant.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// How many inputs it takes.
            pub const fn inputs(self) -> usize {
                match self {
                    $(Self::$variant => count!($($input),*),)*
                }
            }

            /// How many parameters it takes.
            pub const fn parameters(self) -> usize {
                match self {
                    $(Self::$variant => count!($($($parameter),+)?),)*
                }
            }

            /// How many results it gives.
            pub const fn results(self) -> usize {
                match self {
                    $(Self::$variant => count!($($result),+),)*
                }
            }

            /// Hands the formula to a loop, which is thus compiled once for each variant.
            #[inline(always)]
            pub fn sweep<V: $crate::Arithmetic, S: $crate::Sweep<V>>(self, sweep: S) {
                match self {$(
                    Self::$variant => if const { S::TAKES[count!($($long)?)] } {
                        sweep.run::<{ count!($($input),*) }, _, _>(
                            #[inline(always)]
                            |[$($input,)* $($($parameter,)+)?]| [$($result),+],
                        )
                    },
                )*}
            }

            /// The results for one set of operands.
            pub fn apply<V: $crate::Arithmetic>(self, operands: &[V]) -> Vec<V> {
                let mut results = Vec::new();
                self.sweep($crate::Once(operands, &mut results));
                results
            }
        }
    };
}

macro_rules! count {
    ($($item:expr),*) => { <[&str]>::len(&[$(stringify!($item)),*]) };
}

mod activations;
mod arithmetic;
pub mod attention;
mod elementwise;
pub mod math;
mod normal;
mod norms;
mod power;
pub mod random;
mod reductions;
mod row;
mod trigonometry;

pub use arithmetic::Arithmetic;
pub use elementwise::Formula;
pub use reductions::{RowFormula, Sum, Terms};
pub use row::{ROW_OPERANDS, Row, RowSweep, write_shares_in_two_passes};

/// A backend's loop over elements.
pub trait Sweep<V> {
    /// Whether it takes the short formulas, and those that their table calls `long`. It does nothing
    /// for the others.
    const TAKES: [bool; 2] = [true; 2];

    /// Runs the loop with a formula of `N` operands, of which the first are its `INPUTS`, and `K` results.
    fn run<const INPUTS: usize, const N: usize, const K: usize>(
        self,
        formula: impl Fn([V; N]) -> [V; K],
    );
}

/// A loop of one turn.
struct Once<'a, V>(&'a [V], &'a mut Vec<V>);

impl<V: Copy> Sweep<V> for Once<'_, V> {
    fn run<const INPUTS: usize, const N: usize, const K: usize>(
        self,
        formula: impl Fn([V; N]) -> [V; K],
    ) {
        self.1.extend(formula(self.0.try_into().expect("there is a value for each operand")));
    }
}
