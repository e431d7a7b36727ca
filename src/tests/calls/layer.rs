//! The passes of convolution and linear.

use super::gradients::Update;
use crate::testing::case::{LayerCase, with_descriptor};
use crate::testing::guarded::Guarded;
use crate::testing::setup::{Source, Values};
use crate::testing::tolerance::{Expected, Sums, Tolerance};
use crate::tests::judge::{Calls, Judge};
use crate::{Algorithm, Backend, Element, Layout, PackedLayer, ParamGrads, Result};

impl Calls for LayerCase {
    fn calls<T: Element, D: Backend>(&self, source: &mut Source<D>, judge: &mut Judge) {
        let layer = Operands::<T, D>::new(self, source);
        layer.forward(source, judge);
        layer.backward_input(source, judge);
        layer.backward_params(source, judge);
    }
}

/// A layer with the tensors that its passes read.
#[derive(Clone)]
pub struct Operands<'a, T: Element, D: Backend> {
    pub case: &'a LayerCase,
    pub x: Guarded<T, D>,
    pub weight: Guarded<T, D>,
    pub bias: Option<Guarded<T, D>>,
    pub dy: Guarded<T, D>,
    pub tolerance: Tolerance,
}

impl<'a, T: Element, D: Backend> Operands<'a, T, D> {
    pub fn new(case: &'a LayerCase, source: &mut Source<D>) -> Self {
        let (bias, algorithm) = match case {
            LayerCase::Conv(conv) => (conv.bias, conv.algorithm),
            LayerCase::Linear(linear) => (linear.bias, Algorithm::Direct),
        };
        let tolerance = match (algorithm, source.setup.values) {
            (Algorithm::Auto, _) => Tolerance::Transform,
            (Algorithm::Direct, Values::Integers) => Tolerance::Exact,
            // The roundings of terms that have one sign, or follow a far larger one, cancel less.
            (Algorithm::Direct, Values::OneSign | Values::Outliers | Values::Masks) => {
                Tolerance::Direct
            }
            (Algorithm::Direct, _) => Tolerance::Tight,
        };
        let shapes = case.shapes();
        let mut input = |name, shape: &[usize]| match case {
            LayerCase::Conv(conv) => source.input_of(conv, name, shape),
            LayerCase::Linear(linear) => source.input_of(linear, name, shape),
        };
        Self {
            case,
            x: input("x", &shapes.x),
            weight: input("weight", &shapes.weight),
            bias: bias.then(|| input("bias", &shapes.bias())),
            dy: input("dy", &shapes.y),
            tolerance,
        }
    }

    pub fn expect(&self, name: &'static str, sums: &Sums) -> Expected {
        sums.expect::<T>(name, self.tolerance)
    }

    pub fn y(&self) -> Sums {
        let bias = self.bias.as_ref().map(Guarded::read);
        self.case.forward(&self.x.read(), &self.weight.read(), bias.as_ref())
    }

    pub fn dx(&self) -> Sums {
        self.case.input_gradient(&self.dy.read(), &self.weight.read())
    }

    pub fn dweight(&self) -> Sums {
        self.case.weight_gradient(&self.x.read(), &self.dy.read())
    }

    pub fn dbias(&self) -> Sums {
        self.case.bias_gradient(&self.dy.read())
    }

    /// Packs copies of the parameters and then spoils them: the layer must have kept its own.
    pub fn pack(&self, example: &Layout) -> Result<PackedLayer<T, D>> {
        let (mut weight, mut bias) = (self.weight.clone(), self.bias.clone());
        let packed = with_descriptor!(self.case, |layer| {
            layer.pack(example, &weight.view(), bias.as_ref().map(Guarded::view).as_deref())
        });
        bias.iter_mut().chain([&mut weight]).for_each(|tensor| tensor.fill(|_| f64::NAN));
        packed
    }

    pub fn forward(&self, source: &mut Source<D>, judge: &mut Judge) {
        let (x, weight) = (self.x.view(), self.weight.view());
        let bias = self.bias.as_ref().map(Guarded::view);
        let (y, expected) = (source.output(&self.case.shapes().y), self.expect("y", &self.y()));
        judge.call("forward", [expected.clone()], || {
            Ok([y.after(|y| {
                with_descriptor!(self.case, |l| l.forward_into(&x, &weight, bias.as_deref(), y))
            })?])
        });
        judge.call("packed forward", [expected], || {
            Ok([y.after(|y| self.pack(x.layout())?.forward_into(&x, y))?])
        });
    }

    pub fn backward_input(&self, source: &mut Source<D>, judge: &mut Judge) {
        let (dy, weight) = (self.dy.view(), self.weight.view());
        let dx = source.output(&self.case.shapes().x);
        judge.call("backward_input", [self.expect("dx", &self.dx())], || {
            Ok([dx.after(|dx| {
                with_descriptor!(self.case, |layer| layer.backward_input_into(&dy, &weight, dx))
            })?])
        });
    }

    pub fn backward_params(&self, source: &mut Source<D>, judge: &mut Judge) {
        let (x, dy) = (self.x.view(), self.dy.view());
        let backward = |grads: ParamGrads<T, D>| {
            with_descriptor!(self.case, |layer| layer.backward_params_into(&x, &dy, grads))
        };
        let (weight_gradient, bias_gradient) = (self.dweight(), self.dbias());
        // One update goes to both gradients in one call, and the other to each alone.
        let together = source.random.coin();
        let stores = source.random.pick(&[Update::STORE, Update::STORE, Update::SCALE]);
        let adds = source.random.pick(&[Update::DESCEND, Update::DESCEND, Update::ADD]);
        for (update, together) in [(stores, together), (adds, !together)] {
            let (dweight, weight_sums) = update.prepare(source, &weight_gradient);
            let (dbias, bias_sums) = update.prepare(source, &bias_gradient);
            let want_weight = self.expect("dweight", &weight_sums);
            let want_bias = self.expect("dbias", &bias_sums);
            if together {
                judge.call(
                    &format!("both gradients, {update:?}"),
                    [want_weight, want_bias],
                    || update.apply([&dweight, &dbias], backward),
                );
            } else {
                judge.call(&format!("the weight's gradient, {update:?}"), [want_weight], || {
                    Ok([dweight.after(|dweight| backward(update.grads().weight(dweight)))?])
                });
                judge.call(&format!("the bias's gradient, {update:?}"), [want_bias], || {
                    Ok([dbias.after(|dbias| backward(update.grads().bias(dbias)))?])
                });
            }
        }
    }
}
