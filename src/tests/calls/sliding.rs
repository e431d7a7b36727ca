//! The passes of pooling and unfolding.

use crate::testing::setup::Source;
use crate::testing::tolerance::Tolerance;
use crate::testing::{AvgPoolCase, Axis, MaxPoolCase, UnfoldCase};
use crate::tests::judge::{Calls, Judge, Large};
use crate::{Backend, Element};

impl Large for AvgPoolCase {
    fn large() -> Vec<Self> {
        vec![Self::new(3, 19, &[Axis::new(41, 3).strided(2).padded(1); 2])]
    }
}

impl Calls for AvgPoolCase {
    fn calls<T: Element, D: Backend>(&self, source: &mut Source<D>, judge: &mut Judge) {
        let (pool, shapes) = (self.descriptor(), [self.x_shape(), self.y_shape()]);
        let [x, dy] = shapes.each_ref().map(|shape| source.input::<T>(shape));
        let [dx, y] = shapes.each_ref().map(|shape| source.output::<T>(shape));

        let averages = self.forward(&x.read());
        judge.call("forward", [averages.expect::<T>("y", Tolerance::Tight)], || {
            Ok([y.after(|y| pool.forward_into(&x.view(), y))?])
        });
        let shares = self.backward(&dy.read());
        judge.call("backward", [shares.expect::<T>("dx", Tolerance::Tight)], || {
            Ok([dx.after(|dx| pool.backward_into(&dy.view(), dx))?])
        });
    }
}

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

impl Large for UnfoldCase {
    fn large() -> Vec<Self> {
        vec![Self::new(2, 11, &[Axis::new(41, 3).strided(2).padded(1); 2])]
    }
}

impl Calls for UnfoldCase {
    fn calls<T: Element, D: Backend>(&self, source: &mut Source<D>, judge: &mut Judge) {
        let (unfold, shapes) = (self.descriptor(), [&self.x_shape()[..], &self.y_shape()]);
        let [image, columns] = shapes.map(|shape| source.input::<T>(shape));
        let [folded, unfolded] = shapes.map(|shape| source.output::<T>(shape));

        judge.call(
            "im2col",
            [self.im2col(&image.read()).expect::<T>("columns", Tolerance::Exact)],
            || Ok([unfolded.after(|columns| unfold.im2col_into(&image.view(), columns))?]),
        );
        let sums = self.col2im(&columns.read());
        judge.call("col2im", [sums.expect::<T>("image", Tolerance::Tight)], || {
            Ok([folded.after(|image| unfold.col2im_into(&columns.view(), image))?])
        });
    }
}
