//! Other ways to use a layer: with an epilogue, through plans, packed for another input, and on
//! values that are not finite.

use super::gradients::Update;
use super::layer::Operands;
use crate::device::Access;
use crate::testing::Arrangement;
use crate::testing::array::Array;
use crate::testing::case::{LayerCase, with_descriptor};
use crate::testing::guarded::Guarded;
use crate::testing::reference::activation::{self, Reference};
use crate::testing::setup::Source;
use crate::testing::tolerance::{Sums, Tolerance};
use crate::tests::judge::{Calls, Judge};
use crate::{Backend, Element, Epilogue, Scratch, op};

/// A layer followed by each activation, with a residual or without.
#[derive(Clone, Debug)]
pub struct Fused(pub LayerCase);

impl Calls for Fused {
    fn calls<T: Element, D: Backend>(&self, source: &mut Source<D>, judge: &mut Judge) {
        Operands::<T, D>::new(&self.0, source).epilogues(source, judge);
    }
}

type Activate<'a> = &'a dyn Fn(&Array) -> Array;

impl<T: Element, D: Backend> Operands<'_, T, D> {
    fn epilogues(&self, source: &mut Source<D>, judge: &mut Judge) {
        let (shapes, sums) = (self.case.shapes(), self.y());
        let (x, weight) = (self.x.view(), self.weight.view());
        let bias = self.bias.as_ref().map(Guarded::view);
        let mut residual = source.input::<T>(&shapes.y);
        source.plant(&mut residual, f64::NAN);
        let with_residual = sums.plus(&residual.read());
        let slopes_shape = source.random.pick(&[&[][..], &[1], &shapes.bias()]).to_vec();
        let slopes = source.input::<T>(&slopes_shape);
        let (residual, slopes_view) = (residual.view(), slopes.view());
        let prelu = |y: &Array| activation::prelu(y, &slopes.read(), shapes.channel_axis);
        let steepest = slopes.read().largest().max(1.0);

        let plain = Epilogue::new;
        // The figures are the most by which it can magnify an error, and its own roundings.
        let clamp = |y: &Array| y.map(|y| y.clamp(-1.5, 2.25));
        let mut activations: Vec<(_, _, Activate, _, _)> = vec![
            ("no activation", plain(), &Array::clone, 1.0, 0),
            ("clamp", plain().clamp(-1.5, 2.25), &clamp, 1.0, 0),
            ("prelu", plain().prelu(&slopes_view), &prelu, steepest, 0),
        ];
        macro_rules! from_the_table {
            ($($name:ident: $Type:ident $({ $($row:tt)* })?,)*) => { $($(from_the_table!($name $Type $($row)*);)?)* };
            ($name:ident $Type:ident $($_row:tt)*) => {
                let (gain, epsilons, function) = (op::$Type::STEEPEST, op::$Type::EPSILONS, op::$Type::examples()[0]);
                let activate = |y: &Array| y.map(|y| function.value(y));
                activations.push((stringify!($name), plain().activation(function), &activate, gain, epsilons));
            };
        }
        op::operators!(from_the_table);
        // Those after ReLU share their way through the kernels, so each case takes two of them.
        source.random.shuffle(&mut activations[4..]);
        for (name, epilogue, activate, gain, epsilons) in activations.drain(..6) {
            let (adds, packs) = (source.random.below(3) > 0, source.random.coin());
            let (epilogue, sums) = if adds {
                (epilogue.residual(&residual), &with_residual)
            } else {
                (epilogue, &sums)
            };
            let mut activated = Sums { values: activate(&sums.values), ..sums.times(gain) };
            if epsilons > 0 {
                // Its own roundings are relative to its result, which may be the larger.
                activated.magnitudes =
                    activated.magnitudes.zip(&activated.values.magnitudes(), f64::max);
                activated.scales = activated.scales.zip(&activated.values.magnitudes(), f64::max);
                activated.terms += epsilons;
            }
            let is_inexact = epsilons > 0 && self.tolerance == Tolerance::Exact;
            let tolerance = if is_inexact { Tolerance::Tight } else { self.tolerance };
            let name = format!("{name} (residual: {adds}, packed: {packs})");
            let y = source.output(&shapes.y);
            judge.call(&name, [activated.expect::<T>("y", tolerance)], || {
                Ok([y.after(|y| {
                    if packs {
                        return self.pack(x.layout())?.forward_fused(&x, &epilogue, y);
                    }
                    with_descriptor!(self.case, |layer| {
                        layer.forward_fused(&x, &weight, bias.as_deref(), &epilogue, y)
                    })
                })?])
            });
        }
    }
}

/// A layer whose plans take turns with one scratch of the least size, each running twice.
#[derive(Clone, Debug)]
pub struct Planned(pub LayerCase);

impl Calls for Planned {
    fn calls<T: Element, D: Backend>(&self, source: &mut Source<D>, judge: &mut Judge) {
        let (layer, shapes) = (Operands::<T, D>::new(&self.0, source), self.0.shapes());
        let [y, dx, dweight, dbias] = [&shapes.y[..], &shapes.x, &shapes.weight, &shapes.bias()]
            .map(|shape| source.output::<T>(shape));
        let sums = layer.y();
        let expected = [
            layer.expect("y", &sums),
            layer.expect("packed y", &sums),
            layer.expect("dx", &layer.dx()),
            layer.expect("dweight", &layer.dweight()),
            layer.expect("dbias", &layer.dbias()),
        ];
        // A plan must keep nothing of the values that it last ran on.
        let mut spoiled = layer.clone();
        for tensor in [&mut spoiled.x, &mut spoiled.weight, &mut spoiled.dy] {
            tensor.fill(|_| f64::NAN);
        }
        let device = &source.device;
        judge.call("plans", expected, || {
            let (x, weight, dy) = (layer.x.layout(), layer.weight.layout(), layer.dy.layout());
            let (forward, backward_input, backward_params) = with_descriptor!(&self.0, |layer| (
                layer.plan_forward(device, x, weight, y.layout())?,
                layer.plan_backward_input(device, dy, weight, dx.layout())?,
                layer.plan_backward_params(device, x, dy, dweight.layout())?,
            ));
            let packed = layer.pack(x)?.plan(x, y.layout())?;
            let forward_size = forward.scratch_size(1).max(packed.scratch_size(1));
            let backward_size = backward_input.scratch_size(1).max(backward_params.scratch_size(1));
            let scratch = &mut Scratch::new_on(device, forward_size.max(backward_size))?;
            let mut run = |layer: &Operands<T, D>| {
                let (x, weight, dy) = (layer.x.view(), layer.weight.view(), layer.dy.view());
                let (bias, plain) = (layer.bias.as_ref().map(Guarded::view), Epilogue::new());
                let [dweight, dbias] = Update::STORE.apply([&dweight, &dbias], |grads| {
                    backward_params.run(&x, &dy, grads, scratch)
                })?;
                Ok([
                    y.after(|y| forward.run(&x, &weight, bias.as_deref(), &plain, y, scratch))?,
                    y.after(|y| packed.run(&x, &plain, y, scratch))?,
                    dx.after(|dx| backward_input.run(&dy, &weight, dx, scratch))?,
                    dweight,
                    dbias,
                ])
            };
            run(&spoiled)?;
            run(&layer)
        });
    }
}

/// A layer packed for an input of another shape and layout than it gets.
#[derive(Clone, Debug)]
pub struct Repurposed(pub LayerCase);

impl Calls for Repurposed {
    fn calls<T: Element, D: Backend>(&self, source: &mut Source<D>, judge: &mut Judge) {
        let layer = Operands::<T, D>::new(&self.0, source);
        let (y, expected) = (source.output(&self.0.shapes().y), layer.expect("y", &layer.y()));
        let random = &mut source.random;
        let mut example = self.0.clone();
        match &mut example {
            LayerCase::Conv(conv) => {
                conv.batch = random.pick(&[0, 1, 8]);
                conv.axes.iter_mut().for_each(|axis| axis.len += random.pick(&[0, 1, 10, 60]));
            }
            LayerCase::Linear(linear) => linear.leading = vec![random.pick(&[0, 1, 5, 1000])],
        }
        let example = Arrangement::Mixed.layout(&example.shapes().x, Access::Read, random);
        judge.call(&format!("a layer packed for {example:?}"), [expected], || {
            Ok([y.after(|y| layer.pack(&example)?.forward_into(&layer.x.view(), y))?])
        });
    }
}

/// A layer with one activation replaced by a NaN or an infinity.
#[derive(Clone, Debug)]
pub struct Poisoned(pub LayerCase, pub f64);

impl Calls for Poisoned {
    fn calls<T: Element, D: Backend>(&self, source: &mut Source<D>, judge: &mut Judge) {
        let mut bad_x = Operands::<T, D>::new(&self.0, source);
        let mut bad_dy = bad_x.clone();
        source.plant(&mut bad_x.x, self.1);
        source.plant(&mut bad_dy.dy, self.1);
        bad_x.forward(source, judge);
        bad_x.epilogues(source, judge);
        bad_dy.backward_input(source, judge);
        // Only the tensor that the windows slide over has a specified effect on the weight's
        // gradient. The other one meets the padding, as a weight does in the forward pass.
        let transposed = matches!(&self.0, LayerCase::Conv(conv) if conv.transposed);
        (if transposed { bad_dy } else { bad_x }).backward_params(source, judge);
    }
}

/// A layer with no padding, and one weight replaced by a NaN or an infinity.
#[derive(Clone, Debug)]
pub struct PoisonedWeight(pub LayerCase, pub f64);

impl Calls for PoisonedWeight {
    fn calls<T: Element, D: Backend>(&self, source: &mut Source<D>, judge: &mut Judge) {
        let mut layer = Operands::<T, D>::new(&self.0, source);
        source.plant(&mut layer.weight, self.1);
        layer.forward(source, judge);
    }
}
