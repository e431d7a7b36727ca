//! The passes of pooling and unfolding.

use crate::testing::case::{PoolCase, UnfoldCase};
use crate::testing::harness::{Case, Judge};
use crate::testing::setup::Source;
use crate::testing::tolerance::{Expected, Sums, Tolerance};
use crate::{Backend, Element};

impl Case for PoolCase {
    fn calls<T: Element, D: Backend>(&self, source: &mut Source<D>, judge: &mut Judge) {
        let (pool, shapes) = (self.descriptor(), [self.x_shape(), self.y_shape()]);
        let [x, dy] = shapes.each_ref().map(|shape| source.input::<T>(shape));
        let [dx, y] = shapes.each_ref().map(|shape| source.output::<T>(shape));

        let averages = Sums::through([&x.read()], |[x]| self.forward(x));
        judge.call("forward", [averages.expect::<T>("y", Tolerance::Direct)], || {
            Ok([y.after(|y| pool.forward_into(&x.view(), y))?])
        });
        let shares = Sums::through([&dy.read()], |[dy]| self.backward(dy));
        judge.call("backward", [shares.expect::<T>("dx", Tolerance::Direct)], || {
            Ok([dx.after(|dx| pool.backward_into(&dy.view(), dx))?])
        });
    }
}

impl Case for UnfoldCase {
    fn calls<T: Element, D: Backend>(&self, source: &mut Source<D>, judge: &mut Judge) {
        let (unfold, shapes) =
            (self.descriptor(), [&self.image_shape()[..], &self.columns_shape()]);
        let [image, columns] = shapes.map(|shape| source.input::<T>(shape));
        let [folded, unfolded] = shapes.map(|shape| source.output::<T>(shape));

        judge.call(
            "im2col",
            [Expected::exactly::<T>("columns", self.im2col(&image.read()))],
            || Ok([unfolded.after(|columns| unfold.im2col_into(&image.view(), columns))?]),
        );
        let sums = Sums::through([&columns.read()], |[columns]| self.col2im(columns));
        judge.call("col2im", [sums.expect::<T>("image", Tolerance::Direct)], || {
            Ok([folded.after(|image| unfold.col2im_into(&columns.view(), image))?])
        });
    }
}
