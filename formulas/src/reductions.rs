//! Sums along axes, and the functions of rows that are made of them.

use crate::Arithmetic;
use crate::row::{Row, row_table};

table! {
    /// The terms of one or two sums that are taken together. The parameters are tensors of the
    /// accumulator type, which vary only along the axes that are summed.
    pub enum Terms {
        /// The elements themselves.
        Plain(x) = [x],
        /// The gradient of PReLU's slope.
        Slope(dy, x) = [x.if_positive(x.constant(0.0), dy * x)],
        /// The gradients of a norm's weight and bias.
        Affine(dy, x; mean, invstd) = [dy * ((x - mean) * invstd), dy],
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
        /// Layer norm. It is given `eps`, and saves the mean and the inverse deviation.
        LayerNorm(x) = layer_norm,
        /// Its gradient, given those two.
        LayerNormGradient(dy, x) = layer_norm_gradient,
    }
}

#[inline(always)]
fn layer_norm<V: Arithmetic>(row: &mut impl Row<V>) {
    // Distances from a rough mean are exact where the mean is large, so nothing cancels.
    let [rough] = row.mean(
        #[inline(always)]
        |[x, ..]| [x],
    );
    let [offset, square] = row.mean(
        #[inline(always)]
        |[x, ..]| [x - rough, (x - rough) * (x - rough)],
    );
    let variance = (square - offset * offset).clamp(rough.constant(0.0), square);
    let invstd = rough.constant(1.0) / (variance + row.given(0)).sqrt();
    row.save(0, rough + offset);
    row.save(1, invstd);
    row.write(
        #[inline(always)]
        |[x, weight, bias]| ((x - rough - offset) * invstd).mul_add(weight, bias),
    );
}

#[inline(always)]
fn layer_norm_gradient<V: Arithmetic>(row: &mut impl Row<V>) {
    let (mean, invstd) = (row.given(0), row.given(1));
    let [shift, along] = row.mean(
        #[inline(always)]
        |[dy, x, weight]| [dy * weight, dy * weight * ((x - mean) * invstd)],
    );
    row.write(
        #[inline(always)]
        |[dy, x, weight]| (dy * weight - shift - (x - mean) * invstd * along) * invstd,
    );
}
