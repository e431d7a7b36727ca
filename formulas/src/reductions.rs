//! Sums along axes, and the functions of rows that are made of them.

use crate::row::row_table;

table! {
    /// The terms of one or two sums that are taken together. The parameters are tensors of the
    /// accumulator type, which vary only along the axes that are summed.
    pub enum Terms {
        /// The elements themselves.
        Plain(x) = [x],
        /// The gradient of PReLU's slope.
        Slope(dy, x) = [x.if_positive(x.constant(0.0), dy * x)],
    }
}

/// What a kernel sums over each channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sum {
    /// Any of the [`Terms`].
    Of(Terms),
    /// `dy` and `dy × (x - mean)`, for batch norm's backward pass.
    Correlation,
    /// The mean and the squared distances from it. Each backend has its own way to keep those from
    /// cancelling.
    Moments,
}

impl Sum {
    /// The plain sum.
    pub const PLAIN: Self = Self::Of(Terms::Plain);
}

row_table! {
    /// A function of each row. Its inputs have the element type, and its other operands that of the
    /// accumulator.
    pub enum RowFormula {
    }
}
