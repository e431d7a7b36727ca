//! The functions of a row that take its moments. None cancels, or overflows on the way.

use crate::Arithmetic;
use crate::arithmetic::two_to;
use crate::row::{Row, each};

/// A factor under which a row's sum cannot overflow.
const SHRINK: f64 = two_to(-32);

/// A row's mean and biased variance, after it is multiplied by `scale` and moved by `shift`.
struct Moments<V> {
    scale: V,
    shift: V,
    mean: V,
    variance: V,
}

impl<V: Arithmetic> Moments<V> {
    #[inline(always)]
    fn of(row: &mut impl Row<V>) -> Self {
        let (shrink, grow) = (row.count().constant(SHRINK), row.count().constant(1.0 / SHRINK));
        let [rough, size] = row.mean(each!(|x| [x * shrink, (x * shrink).abs()]));
        let scale = scale_for_squares(size * grow);
        // Distances from a rough mean are exact where the mean is large, so nothing cancels.
        let shift = (rough * (grow * scale)).negated();
        let [mean, square] = row.mean(each!(|x| [
            x.mul_add(scale, shift),
            x.mul_add(scale, shift) * x.mul_add(scale, shift)
        ]));
        Self {
            scale,
            shift,
            mean,
            variance: (square - mean * mean).clamp(mean.constant(0.0), square),
        }
    }

    /// The distance of `x` from the mean, times the scale.
    #[inline(always)]
    fn centred(&self, x: V) -> V {
        x.mul_add(self.scale, self.shift) - self.mean
    }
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

#[inline(always)]
pub fn layer_norm<V: Arithmetic>(row: &mut impl Row<V>) {
    let (eps, one, moments) = (row.given(0), row.count().constant(1.0), Moments::of(row));
    // A constant row has only `eps`, which the scale could turn into zero.
    let unit = moments.variance.if_positive(moments.scale, one);
    let factor = one / (moments.variance + eps * unit * unit).sqrt();
    row.save(0, (moments.mean - moments.shift) / moments.scale);
    row.save(1, factor * unit);
    row.write(each!(|x, weight, bias| (moments.centred(x) * factor).mul_add(weight, bias)));
}

#[inline(always)]
pub fn layer_norm_gradient<V: Arithmetic>(row: &mut impl Row<V>) {
    let (mean, invstd) = (row.given(0), row.given(1));
    let [shift, along] =
        row.mean(each!(|dy, x, weight| [dy * weight, dy * weight * ((x - mean) * invstd)]));
    row.write(each!(|dy, x, weight| (dy * weight - shift - (x - mean) * invstd * along) * invstd));
}

#[inline(always)]
pub fn affine_sums<V: Arithmetic>(row: &mut impl Row<V>) {
    let (mean, invstd) = (row.given(0), row.given(1));
    let [weight, bias] = row.sum(each!(|dy, x| [dy * ((x - mean) * invstd), dy]));
    row.save(0, weight);
    row.save(1, bias);
}

#[inline(always)]
pub fn rms_norm<V: Arithmetic>(row: &mut impl Row<V>) {
    let (eps, shrink) = (row.given(0), row.count().constant(SHRINK));
    let [size] = row.mean(each!(|x| [(x * shrink).abs()]));
    let scale = scale_for_squares(size * size.constant(1.0 / SHRINK));
    let [square] = row.mean(each!(|x| [(x * scale) * (x * scale)]));
    let factor = size.constant(1.0) / (square + eps * scale * scale).sqrt();
    row.save(1, factor * scale);
    row.write(each!(|x, weight| x * scale * factor * weight));
}

#[inline(always)]
pub fn rms_norm_gradient<V: Arithmetic>(row: &mut impl Row<V>) {
    let invstd = row.given(1);
    let [along] = row.mean(each!(|dy, x, weight| [dy * weight * (x * invstd)]));
    row.write(each!(|dy, x, weight| (dy * weight - x * invstd * along) * invstd));
}

/// The row's length less the correction that it is given, and at least zero.
#[inline(always)]
fn freedom<V: Arithmetic>(row: &impl Row<V>) -> V {
    (row.count() - row.given(0)).maximum(row.count().constant(0.0))
}

#[inline(always)]
pub fn variance<V: Arithmetic>(row: &mut impl Row<V>) {
    let Moments { scale, variance, .. } = Moments::of(row);
    row.save(0, variance * (row.count() / freedom(row)) / scale / scale);
}

#[inline(always)]
pub fn variance_gradient<V: Arithmetic>(row: &mut impl Row<V>) {
    let moments = Moments::of(row);
    let factor = moments.scale.constant(2.0) / freedom(row) / moments.scale;
    row.write(each!(|x, dy| dy * (moments.centred(x) * factor)));
}
