//! The passes of the activations.

use super::gradients::Update;
use crate::op::{self, operators};
use crate::testing::array::Array;
use crate::testing::guarded::Guarded;
use crate::testing::reference::activation::{self, Reference};
use crate::testing::setup::{Source, Values};
use crate::testing::tolerance::{Expected, Tolerance};
use crate::testing::{self, PReluCase};
use crate::tests::judge::{Calls, Judge, Large};
use crate::{Backend, Element, PRelu, ParamGrads};

pub const SPECIAL: [f64; 4] = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0];

/// An activation on numbers of every magnitude in `f32`, and on a fine grid of moderate ones.
#[derive(Debug)]
pub struct Sweep<A>(pub A);

pub fn sweep() -> Array {
    let every_magnitude = (0..=u32::MAX).step_by(65_521).map(|bits| f32::from_bits(bits).into());
    let moderate = (-20_000..20_000).map(|i| f64::from(i) / 499.0);
    let values = Vec::from_iter(every_magnitude.chain(moderate).chain(SPECIAL));
    Array::new(&[values.len()], values)
}

/// An activation that has a row in the table of operators.
trait Activation {
    fn calls_on<T: Element, D: Backend>(
        &self,
        x: &Guarded<T, D>,
        dy: &Guarded<T, D>,
        source: &mut Source<D>,
        judge: &mut Judge,
    );
}

macro_rules! calls {
    ($($_name:ident: $Type:ident $({ $(#[$_doc:meta])* gradient: $_gradient:ident, needs_input: $_needs:literal, case: $Case:ident $($_rest:tt)* })?,)*) => {$($(
        impl Activation for op::$Type {
            fn calls_on<T: Element, D: Backend>(&self, x: &Guarded<T, D>, dy: &Guarded<T, D>, source: &mut Source<D>, judge: &mut Judge) {
                let y = self.forward_of(&x.read()).expect::<T>("y", Tolerance::Direct);
                let dx = self.backward_of(&x.read(), &dy.read()).expect::<T>("dx", Tolerance::Direct);
                let [x_copy, dy_copy] = [x, dy].map(|tensor| source.holding::<T>(&tensor.read()));
                let (op, x, dy) = (self, x.view(), dy.view());
                let output = source.output(x.shape());

                judge.call("forward", [y.clone()], || Ok([output.after(|y| op.forward_into(&x, y))?]));
                judge.call("forward in place", [y], || Ok([x_copy.after(|x| op.forward_in_place(x))?]));
                judge.call("backward", [dx.clone()], || {
                    Ok([output.after(|dx| op.backward_into(&x, &dy, dx))?])
                });
                judge.call("backward in place", [dx], || {
                    Ok([dy_copy.after(|dy| op.backward_in_place(&x, dy))?])
                });
            }
        }

        impl Calls for Sweep<op::$Type> {
            fn calls<T: Element, D: Backend>(&self, source: &mut Source<D>, judge: &mut Judge) {
                let x = source.holding::<T>(&sweep());
                self.0.calls_on(&x, &source.input(x.layout().shape()), source, judge);
            }
        }

        impl Calls for testing::$Case {
            fn calls<T: Element, D: Backend>(&self, source: &mut Source<D>, judge: &mut Judge) {
                let [mut x, mut dy] = [(); 2].map(|()| source.input::<T>(&self.shape));
                for special in SPECIAL {
                    source.plant(&mut x, special);
                    source.plant(&mut dy, special);
                }
                self.descriptor().calls_on(&x, &dy, source, judge);
            }
        }

        impl Large for testing::$Case {
            fn large() -> Vec<Self> {
                vec![Self::of(&[3, 19, 41, 43], op::$Type::examples()[0])]
            }
        }
    )?)*};
}

operators!(calls);

impl Large for PReluCase {
    fn large() -> Vec<Self> {
        [1, 19].map(|slopes| Self::new(&[3, 19, 41, 43], &[slopes])).into()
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
        let expected = [want_dx, stored.expect::<T>("dweight", tolerance)];
        judge.call("backward in place", expected, || {
            let mut dy = in_place.clone();
            let dweight = dweight.after(|dweight| {
                let grads = ParamGrads::new().weight(dweight);
                prelu.backward_in_place(&x, &mut dy.view_mut(), &slopes, grads)
            })?;
            Ok([dy.read(), dweight])
        });
        let (dweight, added) = Update::DESCEND.prepare(source, &sums);
        judge.call("backward_params", [added.expect::<T>("dweight", tolerance)], || {
            Ok([dweight.after(|dweight| {
                let grads = Update::DESCEND.grads().weight(dweight);
                prelu.backward_params_into(&x, &dy, &slopes, grads)
            })?])
        });
    }
}
