//! The passes of ReLU and PReLU.

use super::gradients::Update;
use crate::testing::reference::activation;
use crate::testing::setup::{Source, Values};
use crate::testing::tolerance::{Expected, Tolerance};
use crate::testing::{PReluCase, ReluCase};
use crate::tests::judge::{Calls, Judge};
use crate::{Backend, Element, PRelu, ParamGrads, Relu};

impl Calls for ReluCase {
    fn calls<T: Element, D: Backend>(&self, source: &mut Source<D>, judge: &mut Judge) {
        let [mut x, mut dy] = [(); 2].map(|()| source.input::<T>(&self.shape));
        for special in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0] {
            source.plant(&mut x, special);
            source.plant(&mut dy, special);
        }
        let y = Expected::exactly::<T>("y", activation::relu(&x.read()));
        let dx = Expected::exactly::<T>("dx", activation::relu_gradient(&x.read(), &dy.read()));
        let [x_copy, dy_copy] = [&x, &dy].map(|tensor| source.holding::<T>(&tensor.read()));
        let (relu, x, dy, output) = (Relu::new(), x.view(), dy.view(), source.output(&self.shape));

        judge.call("forward", [y.clone()], || Ok([output.after(|y| relu.forward_into(&x, y))?]));
        judge.call("forward in place", [y], || Ok([x_copy.after(|x| relu.forward_in_place(x))?]));
        judge.call("backward", [dx.clone()], || {
            Ok([output.after(|dx| relu.backward_into(&x, &dy, dx))?])
        });
        judge.call("backward in place", [dx], || {
            Ok([dy_copy.after(|dy| relu.backward_in_place(&x, dy))?])
        });
    }
}

impl Calls for PReluCase {
    fn calls<T: Element, D: Backend>(&self, source: &mut Source<D>, judge: &mut Judge) {
        self.forward::<T, D>(source, judge);
        self.backward::<T, D>(source, judge);
    }
}

impl PReluCase {
    fn forward<T: Element, D: Backend>(&self, source: &mut Source<D>, judge: &mut Judge) {
        let [mut x, slopes] = [&self.shape, &self.slopes].map(|shape| source.input::<T>(shape));
        for special in [f64::NAN, f64::INFINITY] {
            source.plant(&mut x, special);
        }
        let expected = Expected::exactly::<T>("y", activation::prelu(&x.read(), &slopes.read(), 1));
        let (y, in_place) = (source.output(&self.shape), source.holding(&x.read()));
        let (prelu, x, slopes) = (PRelu::new(), x.view(), slopes.view());

        judge.call("forward", [expected.clone()], || {
            Ok([y.after(|y| prelu.forward_into(&x, &slopes, y))?])
        });
        judge.call("forward in place", [expected], || {
            Ok([in_place.after(|x| prelu.forward_in_place(x, &slopes))?])
        });
    }

    fn backward<T: Element, D: Backend>(&self, source: &mut Source<D>, judge: &mut Judge) {
        let [x, dy, slopes] =
            [&self.shape, &self.shape, &self.slopes].map(|shape| source.input::<T>(shape));
        let gradient = activation::prelu_gradient(&x.read(), &dy.read(), &slopes.read());
        let want_dx = Expected::exactly::<T>("dx", gradient);
        let sums = activation::slope_gradient(&x.read(), &dy.read(), &self.slopes);
        let (dx, in_place) = (source.output(&self.shape), source.holding(&dy.read()));
        let (prelu, x, dy, slopes) = (PRelu::new(), x.view(), dy.view(), slopes.view());
        let exact = source.setup.values == Values::Integers;
        let tolerance = if exact { Tolerance::Exact } else { Tolerance::Tight };

        judge.call("backward", [want_dx.clone()], || {
            Ok([dx.after(|dx| prelu.backward_into(&x, &dy, &slopes, ParamGrads::new(), dx))?])
        });
        let (dweight, stored) = Update::STORE.prepare(source, &sums);
        judge.call(
            "backward in place",
            [want_dx, stored.expect::<T>("dweight", tolerance)],
            || {
                let mut dy = in_place.clone();
                let dweight = dweight.after(|dweight| {
                    let grads = ParamGrads::new().weight(dweight);
                    prelu.backward_in_place(&x, &mut dy.view_mut(), &slopes, grads)
                })?;
                Ok([dy.read(), dweight])
            },
        );
        let (dweight, added) = Update::DESCEND.prepare(source, &sums);
        judge.call("backward_params", [added.expect::<T>("dweight", tolerance)], || {
            Ok([dweight.after(|dweight| {
                prelu.backward_params_into(
                    &x,
                    &dy,
                    &slopes,
                    Update::DESCEND.grads().weight(dweight),
                )
            })?])
        });
    }
}
