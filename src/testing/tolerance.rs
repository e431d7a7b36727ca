//! How far a result may be from the reference.

use super::array::{Array, unravel};
use crate::Element;

/// The error allowed before a result is rounded to its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tolerance {
    Exact,
    /// 16 of the accumulator's epsilons, times the element's own magnitude.
    Direct,
    /// 128 of them, times the tensor's largest magnitude: a transform mixes a tile's elements.
    Transform,
}

/// The reference's values, each with the magnitude that rounding errors are relative to: for a
/// sum, that of its terms' magnitudes.
#[derive(Clone)]
pub struct Sums {
    pub values: Array,
    pub magnitudes: Array,
}

impl Sums {
    /// Values that are each a single term.
    pub fn of(values: Array) -> Self {
        Self { magnitudes: values.magnitudes(), values }
    }

    /// The result of a function that only multiplies and adds its inputs.
    pub fn through<const N: usize>(inputs: [&Array; N], f: impl Fn([&Array; N]) -> Array) -> Self {
        Self { values: f(inputs), magnitudes: f(inputs.map(Array::magnitudes).each_ref()) }
    }

    pub fn plus(&self, terms: &Array) -> Self {
        Self {
            values: self.values.zip(terms, |a, b| a + b),
            magnitudes: self.magnitudes.zip(&terms.magnitudes(), |a, b| a + b),
        }
    }

    pub fn times(&self, scale: f64) -> Self {
        Self {
            values: self.values.map(|value| value * scale),
            magnitudes: self.magnitudes.map(|magnitude| magnitude * scale.abs()),
        }
    }

    /// What a tensor of `T` called `name` must hold.
    pub fn expect<T: Element>(&self, name: &'static str, tolerance: Tolerance) -> Expected {
        let epsilon = <T::Acc as num_traits::Float>::epsilon().widen();
        let largest = self.magnitudes.largest();
        let errors = self.magnitudes.map(|magnitude| match tolerance {
            Tolerance::Exact => 0.0,
            Tolerance::Direct => 16.0 * epsilon * magnitude,
            Tolerance::Transform => 128.0 * epsilon * largest,
        });
        // Rounding is monotonic, so rounding the interval's ends allows one rounding and no more.
        let end = |sign: f64| {
            self.values.zip(&errors, |value, error| T::narrow(value + sign * error).widen())
        };
        Expected { name, least: end(-1.0), most: end(1.0) }
    }
}

/// The interval in which each element of a result must lie. Its ends are NaN where that is due.
#[derive(Clone)]
pub struct Expected {
    name: &'static str,
    least: Array,
    most: Array,
}

impl Expected {
    /// The values, rounded once.
    pub fn exactly<T: Element>(name: &'static str, values: Array) -> Self {
        Sums::of(values).expect::<T>(name, Tolerance::Exact)
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn assert_met_by(&self, got: &Array) {
        assert_eq!(got.shape, self.least.shape, "the shape of {}", self.name);
        let mut misses = (0..got.values.len()).filter(|&i| !self.admits(i, got.values[i]));
        if let Some(first) = misses.next() {
            panic!(
                "{}{:?} is {:?}, not within {:?} ({} of shape {:?} are wrong)",
                self.name,
                unravel(&got.shape, first),
                got.values[first],
                self.least.values[first]..=self.most.values[first],
                1 + misses.count(),
                got.shape,
            );
        }
    }

    /// Two backends' results may differ by the interval's width, and so not at all if it has none.
    #[cfg(feature = "cuda")]
    pub fn assert_agreed_by(&self, [cpu, gpu]: [&Array; 2]) {
        for (i, (a, b)) in cpu.values.iter().zip(&gpu.values).enumerate() {
            let width = self.most.values[i] - self.least.values[i];
            let agree = a == b || (a - b).abs() <= width || (a.is_nan() && b.is_nan());
            let (name, index) = (self.name, || unravel(&cpu.shape, i));
            assert!(agree, "{name}{:?} is {a:?} on the CPU and {b:?} on the GPU", index());
        }
    }

    fn admits(&self, flat: usize, value: f64) -> bool {
        let (least, most) = (self.least.values[flat], self.most.values[flat]);
        (least..=most).contains(&value) || (least.is_nan() && value.is_nan())
    }
}

#[test]
fn a_tolerance_admits_one_rounding_and_the_accumulators_error() {
    let sums = Sums::of(Array::new(&[4], [257.5, 1.0, f64::NAN, f64::INFINITY]));
    let narrow = sums.expect::<crate::bf16>("y", Tolerance::Direct);
    assert!(narrow.admits(0, 258.0) && !narrow.admits(0, 256.0) && !narrow.admits(0, f64::NAN));
    assert!(narrow.admits(2, f64::NAN) && !narrow.admits(2, 0.0));
    assert!(narrow.admits(3, f64::INFINITY) && !narrow.admits(3, f64::NAN));

    let admits = |tolerance, error: f64| sums.expect::<f32>("y", tolerance).admits(1, 1.0 + error);
    assert!(admits(Tolerance::Exact, 0.0) && !admits(Tolerance::Exact, 2e-7));
    assert!(admits(Tolerance::Direct, 1e-6) && !admits(Tolerance::Direct, 1e-5));
    assert!(admits(Tolerance::Transform, 1e-3) && !admits(Tolerance::Transform, 1e-2));
}
