//! Copies between layouts and element types.

use crate::testing::guarded::Guarded;
use crate::testing::setup::Source;
use crate::testing::tolerance::Expected;
use crate::tests::cases::CopyCase;
use crate::tests::judge::{Calls, Judge, Large};
use crate::{Backend, Element, bf16, f16};

/// Values at which conversions go wrong.
const AWKWARD: [f64; 10] = [
    f64::NAN,
    f64::NEG_INFINITY,
    // Too large for `f32`, and just too large for `f16`.
    1e300,
    65520.0,
    // Subnormal in `f16`, and in `f32` and `bf16`.
    3e-7,
    1e-39,
    // Ties in `f16` and `bf16`, then values that become ties if they are rounded to `f32` first.
    1.0 + 1.0 / 2048.0,
    1.0 + 3.0 / 256.0,
    1.0 + 1.0 / 2048.0 + 1e-12,
    1.0 + 1.0 / 256.0 + 1e-12,
];

impl Large for CopyCase {
    fn large() -> Vec<Self> {
        vec![Self { shape: vec![3, 19, 41, 43] }]
    }
}

impl Calls for CopyCase {
    fn calls<T: Element, D: Backend>(&self, source: &mut Source<D>, judge: &mut Judge) {
        let mut original = source.input::<T>(&self.shape);
        for value in AWKWARD {
            source.plant(&mut original, value);
        }
        copy::<T, f16, D>(&original, source, judge);
        copy::<T, bf16, D>(&original, source, judge);
        copy::<T, f32, D>(&original, source, judge);
        copy::<T, f64, D>(&original, source, judge);
    }
}

fn copy<T: Element, U: Element, D: Backend>(
    original: &Guarded<T, D>,
    source: &mut Source<D>,
    judge: &mut Judge,
) {
    let copy = source.output::<U>(original.layout().shape());
    let expected = Expected::exactly::<U>("copy", original.read());
    judge.call(&format!("copy_from into {}", U::DTYPE), [expected], || {
        Ok([copy.after(|copy| copy.copy_from(&original.view()))?])
    });
}
