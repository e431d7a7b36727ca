//! The passes of max pooling.

use crate::testing::setup::Source;
use crate::testing::tolerance::Tolerance;
use crate::testing::{Axis, MaxPoolCase};
use crate::tests::judge::{Calls, Judge, Large};
use crate::{Backend, Element};

impl Large for MaxPoolCase {
    fn large() -> Vec<Self> {
        vec![Self::new(3, 19, &[Axis::new(41, 3).strided(2).padded(1); 2])]
    }
}

impl Calls for MaxPoolCase {
    fn calls<T: Element, D: Backend>(&self, source: &mut Source<D>, judge: &mut Judge) {
        let (pool, shapes) = (self.descriptor(), [self.x_shape(), self.y_shape()]);
        // Some cases have whole windows of negative infinity, or several NaNs in one.
        let special = source.random.pick(&[0.0, f64::NEG_INFINITY, f64::NAN]);
        let mut x = source
            .mapped_input::<T>(&shapes[0], |x| x.map(|x| if x < -0.25 { special } else { x }));
        source.plant(&mut x, f64::NAN);
        let dy = source.input::<T>(&shapes[1]);
        let [dx, y] = shapes.each_ref().map(|shape| source.output::<T>(shape));

        judge.call("forward", [self.forward(&x.read()).expect::<T>("y", Tolerance::Exact)], || {
            Ok([y.after(|y| pool.forward_into(&x.view(), y))?])
        });
        let shares = self.backward(&x.read(), &dy.read());
        judge.call("backward", [shares.expect::<T>("dx", Tolerance::Tight)], || {
            Ok([dx.after(|dx| pool.backward_into(&x.view(), &dy.view(), dx))?])
        });
    }
}
