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
    // The mean and the mean magnitude, shrunk so that their sums cannot overflow.
    const SHRINK: f64 = two_to(-32);
    let (eps, one) = (row.given(0), row.given(0).constant(1.0));
    let shrink = one.constant(SHRINK);
    let [rough, size] = row.mean(
        #[inline(always)]
        |[x, ..]| [x * shrink, (x * shrink).abs()],
    );
    let grow = one.constant(1.0 / SHRINK);
    let scale = scale_for_squares(size * grow);
    // Distances from a rough mean are exact where the mean is large, so nothing cancels.
    let shift = rough * (grow * scale) * one.constant(-1.0);
    let [offset, square] = row.mean(
        #[inline(always)]
        |[x, ..]| [x.mul_add(scale, shift), x.mul_add(scale, shift) * x.mul_add(scale, shift)],
    );
    let variance = (square - offset * offset).clamp(one.constant(0.0), square);
    // A constant row has only `eps`, which the scale could turn into zero.
    let unit = variance.if_positive(scale, one);
    let factor = one / (variance + eps * unit * unit).sqrt();
    row.save(0, (offset - shift) / scale);
    row.save(1, factor * unit);
    row.write(
        #[inline(always)]
        |[x, weight, bias]| ((x.mul_add(scale, shift) - offset) * factor).mul_add(weight, bias),
    );
}

/// A power of two under which values of that mean magnitude have a finite sum of squares. It is one
/// for all but huge values.
#[inline(always)]
fn scale_for_squares<V: Arithmetic>(size: V) -> V {
    let [large, smaller, huge, smallest] = if V::IS_DOUBLE {
        const { [two_to(240), two_to(-320), two_to(560), two_to(-720)] }
    } else {
        const { [two_to(30), two_to(-40), two_to(70), two_to(-90)] }
    };
    let scale =
        V::select(size.lt(size.constant(huge)), size.constant(smaller), size.constant(smallest));
    V::select(size.lt(size.constant(large)), size.constant(1.0), scale)
}

const fn two_to(exponent: i64) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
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
