//! How far a result may be from the reference.

use num_traits::Float;

use super::array::{Array, unravel};
use super::failure::Failure;
use crate::element::with_element;
use crate::{DType, Element, Result, Tensor, TensorRef};

/// The error that a transform method may add, in epsilons of the tensor's largest magnitude.
const TRANSFORM_EPSILONS: f64 = 128.0;
/// The same, in epsilons of the element's own scale. It must keep to both.
const LOCAL_EPSILONS: f64 = 1024.0;
/// The scale that a rounding outside the transform counts for, as a share of what it rounds.
pub(crate) const ROUNDING: f64 = 4.0 / LOCAL_EPSILONS;

/// The error allowed in a sum of `terms` products of type `dtype` before it is rounded to that type,
/// as a fraction of the sum of their magnitudes: `min(n, 4√n)` epsilons of the accumulator.
///
/// A rounding errs by half an epsilon at most, so up to 64 terms no order of summation can exceed
/// this. Beyond, it assumes that the errors partly cancel, as they do on random values.
/// Sums of integers are exact, so for those it is zero.
pub fn error_bound(dtype: DType, terms: usize) -> f64 {
    let terms = terms as f64;
    if dtype.is_float() { terms.min(4.0 * terms.sqrt()) * precision(dtype).0 } else { 0.0 }
}

/// The accumulator's epsilon, and its least normal number.
fn precision(dtype: DType) -> (f64, f64) {
    with_element!(dtype.accumulator(), |A| (A::epsilon().widen(), A::min_positive_value().widen()))
}

/// The error allowed before a result is rounded to its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tolerance {
    Exact,
    /// The [`error_bound`] of the element's own magnitude.
    Direct,
    /// Relative to the element's scale, because a transform mixes a tile's elements.
    Transform,
    /// As `Direct` on no more than 16 terms, however many there are. Our own kernels are held to it.
    #[allow(dead_code, reason = "only this crate's tests ask for it")]
    Tight,
}

/// The reference's values, each with the magnitude that rounding errors are relative to: for a
/// sum, that of its terms' magnitudes.
#[derive(Clone)]
pub(crate) struct Sums {
    pub values: Array,
    pub magnitudes: Array,
    /// What a transform's errors are relative to: the magnitudes, with each factor that it mixes
    /// raised to the largest in the element's window.
    pub scales: Array,
    /// The most roundings that a term may pass through.
    pub terms: usize,
}

impl Sums {
    /// Sums that no transform computes.
    pub fn new(values: Array, magnitudes: Array, terms: usize) -> Self {
        Self { values, scales: magnitudes.clone(), magnitudes, terms }
    }

    /// Values that are each a single term.
    pub fn of(values: Array) -> Self {
        Self::new(values.clone(), values.magnitudes(), 1)
    }

    /// Values that are copied, not computed.
    pub fn copied(values: Array) -> Self {
        Self { terms: 0, ..Self::of(values) }
    }

    /// The result of a function that only multiplies its inputs, and adds up to `terms` products.
    pub fn through<const N: usize>(
        terms: usize,
        inputs: [&Array; N],
        f: impl Fn([&Array; N]) -> Array,
    ) -> Self {
        Self::new(f(inputs), f(inputs.map(Array::magnitudes).each_ref()), terms)
    }

    /// The sum of the values at each index of `axis`.
    pub fn along(terms: &Array, axis: usize) -> Self {
        let count = terms.values.len() / terms.shape[axis].max(1);
        Self::through(count, [terms], |[terms]| terms.sums_along(axis))
    }

    pub fn plus(&self, addends: &Array) -> Self {
        let scales = Array::from_fn(&addends.shape, |i| {
            let [scale, magnitude] = [&self.scales, &self.magnitudes].map(|it| it.values[i]);
            // Adding to zero rounds nothing.
            let is_rounded = scale + magnitude > 0.0 && addends.values[i].is_finite();
            scale + if is_rounded { ROUNDING * (magnitude + addends.values[i].abs()) } else { 0.0 }
        });
        Self {
            scales,
            values: self.values.zip(addends, |a, b| a + b),
            magnitudes: self.magnitudes.zip(&addends.magnitudes(), |a, b| a + b),
            terms: self.terms + 1,
        }
    }

    /// What a tensor of `T` called `name` must hold.
    pub fn expect<T: Element>(&self, name: &'static str, tolerance: Tolerance) -> Expected {
        let ((epsilon, least_normal), largest) = (precision(T::DTYPE), self.magnitudes.largest());
        // What is subnormal in the accumulator may be flushed to zero, in any term.
        let flushed = self.terms as f64 * least_normal;
        let errors = self.magnitudes.zip(&self.scales, |magnitude, scale| match tolerance {
            Tolerance::Exact => 0.0,
            _ if self.terms == 0 => 0.0,
            Tolerance::Direct => error_bound(T::DTYPE, self.terms) * magnitude + flushed,
            Tolerance::Transform if scale == 0.0 => 0.0,
            Tolerance::Transform => {
                epsilon * (TRANSFORM_EPSILONS * largest).min(LOCAL_EPSILONS * scale) + flushed
            }
            Tolerance::Tight => error_bound(T::DTYPE, self.terms.min(16)) * magnitude,
        });
        // Rounding is monotonic, so rounding the interval's ends allows one rounding and no more.
        let end = |sign: f64| {
            self.values.zip(&errors, |value, error| T::narrow(value + sign * error).widen())
        };
        Expected { name, values: self.values.clone(), least: end(-1.0), most: end(1.0) }
    }
}

/// The reference's result, and the interval in which each element of a kernel's must lie.
#[derive(Clone, Debug)]
pub struct Expected {
    pub(crate) name: &'static str,
    values: Array,
    /// Both ends are NaN where that is due.
    least: Array,
    most: Array,
}

impl Expected {
    /// The reference's result, which is not rounded to the inputs' type.
    pub fn values(&self) -> Result<Tensor<f64>> {
        Tensor::from_fn(&self.values.shape, |flat| self.values.values[flat])
    }

    /// Checks that each element of `result` lies in its interval, rounded to `T`.
    pub fn check<T: Element>(&self, result: &TensorRef<T>) -> Result<(), Failure> {
        let [least, most] =
            [&self.least, &self.most].map(|end| end.map(|it| T::narrow(it).widen()));
        Self { least, most, ..self.clone() }.admit(&Array::of(result)).map_err(Failure::new)
    }

    pub(crate) fn admit(&self, got: &Array) -> Result<(), String> {
        if got.shape != self.values.shape {
            return Err(format!(
                "{} has shape {:?}, not {:?}",
                self.name, got.shape, self.values.shape
            ));
        }
        let describe = |flat: usize| match (self.least.values[flat], self.most.values[flat]) {
            (least, most) if least < most => {
                format!("{:?}, not within {:?}", got.values[flat], least..=most)
            }
            (exact, _) => format!("{:?}, not {exact:?}", got.values[flat]),
        };
        self.require(|flat| self.admits(flat, got.values[flat]), describe)
    }

    /// Two kernels' results may differ by the interval's width, and so not at all if it has none.
    pub(crate) fn admit_pair(&self, pair: [&Array; 2]) -> Result<(), String> {
        let both = |flat: usize| pair.map(|result| result.values[flat]);
        let agree = |flat: usize| {
            let ([a, b], width) = (both(flat), self.most.values[flat] - self.least.values[flat]);
            a == b || (a - b).abs() <= width || (a.is_nan() && b.is_nan())
        };
        self.require(agree, |flat| {
            format!("{:?}, and the other's {:?}", both(flat)[0], both(flat)[1])
        })
    }

    fn require(
        &self,
        is_right: impl Fn(usize) -> bool,
        describe: impl Fn(usize) -> String,
    ) -> Result<(), String> {
        let (name, Array { shape, values }) = (self.name, &self.values);
        let mut misses = (0..values.len()).filter(|&flat| !is_right(flat));
        misses.next().map_or(Ok(()), |first| {
            let (index, count) = (unravel(shape, first), 1 + misses.count());
            Err(format!(
                "{name}{index:?} is {} ({count} wrong in shape {shape:?})",
                describe(first)
            ))
        })
    }

    fn admits(&self, flat: usize, value: f64) -> bool {
        let (least, most) = (self.least.values[flat], self.most.values[flat]);
        (least..=most).contains(&value) || (least.is_nan() && value.is_nan())
    }
}

#[test]
fn a_tolerance_admits_one_rounding_and_the_accumulators_error() {
    let sums =
        |terms| Sums { terms, ..Sums::of(Array::new(&[4], [257.5, 1.0, f64::NAN, f64::INFINITY])) };
    let narrow = sums(16).expect::<crate::bf16>("y", Tolerance::Direct);
    assert!(narrow.admits(0, 258.0) && !narrow.admits(0, 256.0) && !narrow.admits(0, f64::NAN));
    assert!(narrow.admits(2, f64::NAN) && !narrow.admits(2, 0.0));
    assert!(narrow.admits(3, f64::INFINITY) && !narrow.admits(3, f64::NAN));

    for (tolerance, terms, admitted, refused) in [
        (Tolerance::Exact, 16, 0.0, 2e-7),
        (Tolerance::Direct, 0, 0.0, 2e-7),
        (Tolerance::Direct, 2, 2e-7, 4e-7),
        (Tolerance::Direct, 10_000, 4e-5, 6e-5),
        (Tolerance::Tight, 10_000, 1e-6, 1e-5),
        (Tolerance::Transform, 16, 1e-4, 2e-4),
    ] {
        let expected = sums(terms).expect::<f32>("y", tolerance);
        assert!(expected.admits(1, 1.0 + admitted) && !expected.admits(1, 1.0 + refused));
    }
}
