//! The passes of pooling and unfolding.

use crate::testing::setup::Source;
use crate::testing::tolerance::{Expected, Tolerance};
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

        let (maxima, indices) = (self.forward(&x.read()), self.indices(&x.read()));
        let maxima = || maxima.expect::<T>("y", Tolerance::Exact);
        judge.call("forward", [maxima()], || Ok([y.after(|y| pool.forward_into(&x.view(), y))?]));
        let found = source.output::<f64>(&shapes[1]);
        let expected = [maxima(), Expected::exactly::<f64>("indices", indices.clone())];
        judge.call("forward_with_indices", expected, || {
            let mut found = found.clone();
            let y = y.after(|y| {
                pool.forward_with_indices_into(&x.view(), y, &mut found.indices_mut())
            })?;
            Ok([y, found.read().map(|bits| bits.to_bits().cast_signed() as f64)])
        });

        let shares = self.backward(&x.read(), &dy.read());
        let shares = || shares.expect::<T>("dx", Tolerance::Tight);
        judge.call("backward", [shares()], || {
            Ok([dx.after(|dx| pool.backward_into(&x.view(), &dy.view(), dx))?])
        });
        let bits = indices.map(|index| f64::from_bits((index as i64).cast_unsigned()));
        let given = source.holding::<f64>(&bits);
        judge.call("backward_with_indices", [shares()], || {
            Ok([dx.after(|dx| pool.backward_with_indices_into(&dy.view(), &given.indices(), dx))?])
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
