//! The weighted sum.

use crate::testing::setup::Source;
use crate::testing::tolerance::{Sums, Tolerance};
use crate::tests::cases::AddCase;
use crate::tests::judge::{Calls, Judge, Large};
use crate::{Add, Backend, Element};

impl Large for AddCase {
    fn large() -> Vec<Self> {
        vec![Self { shape: vec![3, 19, 41, 43], scales: [0.9, -0.02] }]
    }
}

impl Calls for AddCase {
    fn calls<T: Element, D: Backend>(&self, source: &mut Source<D>, judge: &mut Judge) {
        let [mut a, mut b] = [(); 2].map(|()| source.input::<T>(&self.shape));
        source.plant(&mut a, f64::NAN);
        source.plant(&mut b, f64::INFINITY);
        let [scale_a, scale_b] = self.scales;
        let sums = Sums::of(a.read()).times(scale_a).plus(&b.read().map(|value| scale_b * value));
        let expected = sums.expect::<T>("y", Tolerance::Tight);
        let (y, in_place) = (source.output(&self.shape), source.holding(&a.read()));
        let (add, a, b) = (Add::new().scales(scale_a, scale_b), a.view(), b.view());

        judge.call("forward", [expected.clone()], || {
            Ok([y.after(|y| add.forward_into(&a, &b, y))?])
        });
        judge.call("forward in place", [expected], || {
            Ok([in_place.after(|a| add.forward_in_place(a, &b))?])
        });
    }
}
