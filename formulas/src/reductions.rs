//! Sums along axes, and the functions of rows that are made of them.

use crate::Arithmetic;
use crate::math::{decay, exp, log};
use crate::norms::*;
use crate::row::{Row, each, row_table};

table! {
    /// The terms of one or two sums that are taken together. The parameters are tensors of the
    /// accumulator type, which vary only along the axes that are summed.
    pub enum Terms {
        /// The elements themselves.
        Plain(x) = [x],
        /// The products of two.
        Product(a, b) = [a * b],
        /// The gradient of RMS norm's weight.
        Scaled(dy, x; invstd) = [dy * (x * invstd)],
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
        /// Given the same, it saves the row's parts of the gradients of a weight and a bias.
        AffineSums(dy, x) = affine_sums,
        /// RMS norm. It is given `eps`, and saves the inverse of the root as its second number.
        RmsNorm(x) = rms_norm,
        /// Its gradient, given that as the second number.
        RmsNormGradient(dy, x) = rms_norm_gradient,
        /// It saves the variance, given Bessel's correction.
        Variance(x) = variance,
        /// Its gradient, given the same.
        VarianceGradient(x, dy) = variance_gradient,
        /// Softmax.
        Softmax(x) = softmax,
        /// Its gradient.
        SoftmaxGradient(dy, y) = softmax_gradient,
        /// Its logarithm.
        LogSoftmax(x) = log_softmax,
        /// The gradient of that.
        LogSoftmaxGradient(dy, y) = log_softmax_gradient,
        /// It saves the maximum if it is given 1, and the minimum if it is given -1.
        Extreme(x) = extreme,
        /// Its gradient, which ties share evenly.
        ExtremeGradient(x, dy) = extreme_gradient,
        /// It saves the index of the first NaN, or else of the first maximum.
        ArgMax(x) = arg_max,
    }
}

impl RowFormula {
    /// Whether it is a norm, with which a sum and an activation can be fused.
    pub fn is_norm(self) -> bool {
        matches!(self, Self::LayerNorm | Self::RmsNorm)
    }
}

#[inline(always)]
fn softmax<V: Arithmetic>(row: &mut impl Row<V>) {
    let max = row.max(each!(|x| x));
    row.write_shares(each!(|x| decay(x - max)));
}

#[inline(always)]
fn softmax_gradient<V: Arithmetic>(row: &mut impl Row<V>) {
    let [along] = row.sum(each!(|dy, y| [dy * y]));
    row.write(each!(|dy, y| (dy - along) * y));
}

#[inline(always)]
fn log_softmax<V: Arithmetic>(row: &mut impl Row<V>) {
    let max = row.max(each!(|x| x));
    let [sum] = row.sum(each!(|x| [decay(x - max)]));
    // A large maximum would absorb the logarithm, so the two are subtracted in turn.
    let logarithm = log(sum);
    row.write(each!(|x| (x - max) - logarithm));
}

#[inline(always)]
fn log_softmax_gradient<V: Arithmetic>(row: &mut impl Row<V>) {
    let [sum] = row.sum(each!(|dy| [dy]));
    row.write(each!(|dy, y| dy - exp(y) * sum));
}

#[inline(always)]
fn extreme<V: Arithmetic>(row: &mut impl Row<V>) {
    let sign = row.given(0);
    let max = row.max(each!(|x| x * sign));
    row.save(0, max * sign);
}

#[inline(always)]
fn extreme_gradient<V: Arithmetic>(row: &mut impl Row<V>) {
    let sign = row.given(0);
    let (best, zero, one) = (row.max(each!(|x| x * sign)) * sign, sign.constant(0.0), sign.abs());
    let [ties] = row.sum(each!(|x| [x.if_equal(best, one, zero)]));
    row.write(each!(|x, dy| dy / ties * x.if_equal(best, one, zero)));
}

#[inline(always)]
fn arg_max<V: Arithmetic>(row: &mut impl Row<V>) {
    let max = row.max(each!(|x| x));
    let (zero, one) = (max.constant(0.0), max.constant(1.0));
    row.save_first(each!(|x| V::select(max.le(x), one, x.if_number(zero, one))));
}
