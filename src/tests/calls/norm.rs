//! The passes of batch norm and of layer norm.

use super::gradients::Update;
use crate::testing::array::Array;
use crate::testing::case::{BatchNormCase, LayerNormCase, Operation};
use crate::testing::guarded::Guarded;
use crate::testing::inputs::{Arrays, Pass};
use crate::testing::reference::norm::{self, Moments, Normalization};
use crate::testing::setup::Source;
use crate::testing::tolerance::{Expected, Sums, Tolerance};
use crate::tests::judge::{Calls, Judge, Large};
use crate::{
    Backend, BatchNorm, Element, ParamGrads, SavedStatistics, Statistics, Tensor, TensorRef,
};

impl Large for BatchNormCase {
    fn large() -> Vec<Self> {
        [&[3, 2, 130, 131][..], &[700, 150]].map(Self::new).into()
    }
}

impl Calls for BatchNormCase {
    fn calls<T: Element, D: Backend>(&self, source: &mut Source<D>, judge: &mut Judge) {
        let channels = [self.shape[1]];
        let [running_mean, running_var] = ["running_mean", "running_var"].map(|name| {
            let old = self.values(name, source.array(&channels), source.setup);
            source.holding(&old)
        });
        let operands = Operands::<T, D> {
            case: self,
            momentum: source.random.pick(&[0.1, 0.0, 0.75, 1.0]),
            x: source.input_of(self, "x", &self.shape),
            weight: self.weight.then(|| source.input(&channels)),
            bias: self.bias.then(|| source.input(&channels)),
            running_mean,
            running_var,
        };
        operands.forward(source, judge);
        if self.training {
            operands.recording(source, judge);
            operands.in_parts(source, judge);
        }
        operands.backward(source, judge);
    }
}

struct Operands<'a, T: Element, D: Backend> {
    case: &'a BatchNormCase,
    momentum: f64,
    x: Guarded<T, D>,
    weight: Option<Guarded<T::Acc, D>>,
    bias: Option<Guarded<T::Acc, D>>,
    running_mean: Guarded<T::Acc, D>,
    running_var: Guarded<T::Acc, D>,
}

impl<T: Element, D: Backend> Operands<'_, T, D> {
    fn descriptor(&self) -> BatchNorm {
        self.case.descriptor().momentum(self.momentum)
    }

    fn reference(&self) -> Normalization {
        let running = (!self.case.training).then(|| {
            Moments::running(&self.running_mean.read(), &self.running_var.read(), self.case.eps)
        });
        let weight = self.weight.as_ref().map(Guarded::read);
        Normalization::new(self.x.read(), weight.as_ref(), running, self.case.eps)
    }

    fn y(&self) -> Expected {
        let bias = self.bias.as_ref().map(Guarded::read);
        self.reference().forward(bias.as_ref()).expect::<T>("y", Tolerance::Tight)
    }

    fn forward(&self, source: &mut Source<D>, judge: &mut Judge) {
        let (norm, x, expected) = (self.descriptor(), self.x.view(), self.y());
        let [weight, bias] = [&self.weight, &self.bias].map(|t| t.as_ref().map(Guarded::view));
        let (weight, bias) = (weight.as_deref(), bias.as_deref());
        let (mean, var) = (self.running_mean.view(), self.running_var.view());
        let statistics = || {
            if self.case.training { Statistics::batch() } else { Statistics::running(&mean, &var) }
        };
        let (y, in_place) = (source.output(x.shape()), source.holding::<T>(&self.x.read()));
        judge.call("forward", [expected.clone()], || {
            Ok([y.after(|y| norm.forward_into(&x, weight, bias, statistics(), y))?])
        });
        judge.call("forward in place", [expected], || {
            Ok([in_place.after(|x| norm.forward_in_place(x, weight, bias, statistics()))?])
        });
    }

    /// The running mean and variance after training, then the saved mean and inverse deviation.
    fn records(&self) -> [Expected; 4] {
        let (old_mean, old_var) = (self.running_mean.read(), self.running_var.read());
        let count = norm::count(&self.case.shape) as f64;
        if count == 0.0 {
            let zeros = Array::zeros(&old_mean.shape);
            let unchanged = [("running_mean", old_mean), ("running_var", old_var)];
            let [mean, var] = unchanged.map(|(name, old)| Expected::exactly::<T::Acc>(name, old));
            let zeros = |name| Expected::exactly::<T::Acc>(name, zeros.clone());
            return [mean, var, zeros("save_mean"), zeros("save_invstd")];
        }
        let (x, reference) = (self.x.read(), self.reference());
        let Normalization { moments: Moments { mean, invstd }, sensitivity, .. } = &reference;
        let blend = |old, new| old * (1.0 - self.momentum) + new * self.momentum;
        let unbiased = norm::variances(&x).map(|variance| variance * count / (count - 1.0));
        let mean_size = norm::means(&x.magnitudes());
        let running_mean_size = old_mean.zip(&mean_size, |old, new| old.abs() + new);
        let var_size = old_var.zip(&unbiased, |old, new| old + new).times(sensitivity);
        [
            ("running_mean", old_mean.zip(mean, blend), running_mean_size),
            ("running_var", old_var.zip(&unbiased, blend), var_size),
            ("save_mean", mean.clone(), mean_size),
            ("save_invstd", invstd.clone(), invstd.times(sensitivity)),
        ]
        .map(|(name, values, sizes)| {
            reference.sums(values, sizes).expect::<T::Acc>(name, Tolerance::Tight)
        })
    }

    fn recording(&self, source: &mut Source<D>, judge: &mut Judge) {
        let (norm, x) = (self.descriptor(), self.x.view());
        let [mean, invstd] = [(); 2].map(|()| source.output(&[x.shape()[1]]));
        let y = source.output(x.shape());
        judge.call("forward, recording statistics", self.records(), || {
            let mut records =
                [&self.running_mean, &self.running_var, &mean, &invstd].map(Guarded::clone);
            let mut views = records.each_mut().map(Guarded::view_mut);
            let [running_mean, running_var, mean, invstd] = &mut views;
            let statistics = Statistics::batch()
                .update_mean(running_mean)
                .update_var(running_var)
                .save_mean(mean)
                .save_invstd(invstd);
            y.after(|y| norm.forward_into(&x, None, None, statistics, y))?;
            Ok(records.each_ref().map(Guarded::read))
        });
    }

    /// Both passes on three parts of the batch, of which some may be empty.
    fn in_parts(&self, source: &mut Source<D>, judge: &mut Judge) {
        let (norm, x, channels) = (self.descriptor(), self.x.view(), self.case.shape[1]);
        let [weight, bias] = [&self.weight, &self.bias].map(|t| t.as_ref().map(Guarded::view));
        let (weight, bias, batch) = (weight.as_deref(), bias.as_deref(), x.shape()[0]);
        let mut cuts = [0, source.random.below(batch + 1), source.random.below(batch + 1), batch];
        cuts.sort_unstable();
        let (dy, gathered) =
            (source.input::<T>(x.shape()), source.output::<f64>(&[3, 3, channels]));
        let [y, dx] = [(); 2].map(|()| source.output::<T>(x.shape()));
        let saved = [(); 2].map(|()| source.output(&[channels]));
        let zeros = source.holding(&Array::zeros(&[channels]));

        let ([running_mean, running_var, ..], (want_dx, [dweight, dbias])) =
            (self.records(), self.gradients(&dy.read()));
        let [dweight, dbias] = [("dweight", dweight), ("dbias", dbias)]
            .map(|(name, sums)| sums.expect::<T::Acc>(name, Tolerance::Tight));
        let expected = [self.y(), want_dx, running_mean, running_var, dweight, dbias];
        let outputs = [&self.running_mean, &self.running_var, &zeros, &zeros];
        judge.call("in parts", expected, || {
            let [mut y, mut dx] = [&y, &dx].map(Guarded::clone);
            let (mut outputs, mut saved) = (outputs.map(Guarded::clone), saved.clone());
            let mut gathered = gathered.clone();
            let mut parts = gathered.view_mut();
            let [running_mean, running_var, dweight, dbias] =
                &mut outputs.each_mut().map(Guarded::view_mut);
            let [mean, invstd] = &mut saved.each_mut().map(Guarded::view_mut);
            let rows = |part: usize| cuts[part]..cuts[part + 1];
            let x = |part| x.view().slice(0, rows(part));
            let dy = |part| dy.view().slice(0, rows(part));
            let place = |parts: &mut TensorRef<f64, D>, part: usize, partial: Tensor<f64, D>| {
                let partial = partial.view().reshape(&[1, 3, channels])?;
                parts.view_mut().slice(0, part..=part)?.copy_from(&partial)
            };
            for part in 0..3 {
                place(&mut parts, part, norm.partial_statistics(&*x(part)?)?)?;
            }
            for part in 0..3 {
                let mut statistics = Statistics::merged(&parts).save_mean(mean).save_invstd(invstd);
                if part == 0 {
                    statistics = statistics.update_mean(running_mean).update_var(running_var);
                }
                let mut y = y.view_mut().slice(0, rows(part))?;
                norm.forward_into(&*x(part)?, weight, bias, statistics, &mut y)?;
            }
            for part in 0..3 {
                let saved = SavedStatistics::batch(mean, invstd);
                let grads = Update::ADD.grads().weight(dweight).bias(dbias);
                let partial = norm.partial_gradient(&*x(part)?, &*dy(part)?, saved, grads)?;
                place(&mut parts, part, partial)?;
            }
            for part in 0..3 {
                let saved = SavedStatistics::merged(mean, invstd, &parts);
                let (x, dy, mut dx) = (x(part)?, dy(part)?, dx.view_mut().slice(0, rows(part))?);
                norm.backward_into(&x, &dy, weight, saved, ParamGrads::new(), &mut dx)?;
            }
            let [running_mean, running_var, dweight, dbias] = outputs.each_ref().map(Guarded::read);
            Ok([y.read(), dx.read(), running_mean, running_var, dweight, dbias])
        });
    }

    /// The gradients of `x`, the weight and the bias.
    fn gradients(&self, dy: &Array) -> (Expected, [Sums; 2]) {
        let reference = self.reference();
        let dx = reference.input_gradient(dy).expect::<T>("dx", Tolerance::Tight);
        (dx, [reference.weight_gradient(dy), reference.bias_gradient(dy)])
    }

    fn backward(&self, source: &mut Source<D>, judge: &mut Judge) {
        let (norm, x, moments) = (self.descriptor(), self.x.view(), self.reference().moments);
        let weight = self.weight.as_ref().map(Guarded::view);
        let weight = weight.as_deref();
        let [mean, invstd] = [&moments.mean, &moments.invstd].map(|array| source.holding(array));
        let (mean, invstd, var) = (mean.view(), invstd.view(), self.running_var.view());
        let saved = match (self.case.training, source.random.coin()) {
            (true, _) => SavedStatistics::batch(&mean, &invstd),
            (false, true) => SavedStatistics::running(&mean, &var),
            (false, false) => SavedStatistics::fixed(&mean, &invstd),
        };
        let dy = source.input::<T>(x.shape());
        let (want_dx, params) = self.gradients(&dy.read());
        let (dx, in_place, dy) = (source.output(x.shape()), source.holding(&dy.read()), dy.view());
        let mut prepare = |update: Update| {
            let [(dweight, weight), (dbias, bias)] =
                params.each_ref().map(|sums| update.prepare::<T::Acc, D>(source, sums));
            let expected = [("dweight", weight), ("dbias", bias)]
                .map(|(name, sums)| sums.expect::<T::Acc>(name, Tolerance::Tight));
            (dweight, dbias, expected)
        };

        let (dweight, dbias, [want_weight, want_bias]) = prepare(Update::STORE);
        judge.call("backward", [want_dx.clone(), want_weight, want_bias], || {
            let mut dx = dx.clone();
            let [dweight, dbias] = Update::STORE.apply([&dweight, &dbias], |grads| {
                norm.backward_into(&x, &dy, weight, saved.clone(), grads, &mut dx.view_mut())
            })?;
            Ok([dx.read(), dweight, dbias])
        });
        judge.call("backward in place", [want_dx], || {
            Ok([in_place.after(|dy| {
                norm.backward_in_place(&x, dy, weight, saved.clone(), ParamGrads::new())
            })?])
        });

        let (dweight, dbias, expected) = prepare(Update::DESCEND);
        judge.call("each parameter's gradient alone, accumulated", expected, || {
            let backward = |grads: ParamGrads<T::Acc, D>| {
                norm.backward_params_into(&x, &dy, saved.clone(), grads)
            };
            Ok([
                dweight.after(|dweight| backward(Update::DESCEND.grads().weight(dweight)))?,
                dbias.after(|dbias| backward(Update::DESCEND.grads().bias(dbias)))?,
            ])
        });
    }
}

impl Large for LayerNormCase {
    fn large() -> Vec<Self> {
        let long = Self { axes: 2, center: 3.0, ..Self::new(&[5, 3, 4111]) };
        vec![Self { center: 1000.0, ..Self::new(&[7, 150, 130]) }, long]
    }
}

impl Calls for LayerNormCase {
    fn calls<T: Element, D: Backend>(&self, source: &mut Source<D>, judge: &mut Judge) {
        let (norm, (rows, row)) = (self.descriptor(), self.split());
        let (x, dy) =
            (source.input_of::<T>(self, "x", &self.shape), source.input::<T>(&self.shape));
        let [weight, bias] =
            [self.weight, self.bias].map(|has| has.then(|| source.input::<T::Acc>(row)));
        let read = |tensor: &Option<Guarded<_, D>>| tensor.as_ref().map(Guarded::read);
        let named = [
            ("x", Some(x.read())),
            ("dy", Some(dy.read())),
            ("weight", read(&weight)),
            ("bias", read(&bias)),
        ];
        let arrays = Arrays(named.into_iter().filter_map(|(name, it)| Some((name, it?))).collect());
        let [y, dx, dweight, dbias] = Pass::ALL.map(|pass| self.sums(pass, &arrays));

        let Normalization { moments, sensitivity, .. } = self.normalization(&x.read());
        let per_row = |values: &Array| {
            Array::new(
                rows,
                values.values.iter().map(|&it| if row.contains(&0) { 0.0 } else { it }),
            )
        };
        let statistic = |name, values: &Array, sizes: Array| {
            Sums::new(per_row(values), per_row(&sizes), y.terms)
                .expect::<T::Acc>(name, Tolerance::Tight)
        };
        let saved = [
            statistic("mean", &moments.mean, moments.mean.map(|_| arrays["x"].largest())),
            statistic("invstd", &moments.invstd, moments.invstd.times(&sensitivity)),
        ];
        let (y, dx) =
            (y.expect::<T>("y", Tolerance::Tight), dx.expect::<T>("dx", Tolerance::Tight));
        let [x_copy, dy_copy] = [&x, &dy].map(|tensor| source.holding::<T>(&tensor.read()));
        let [weight, bias] = [&weight, &bias].map(|it| it.as_ref().map(Guarded::view));
        let (x, dy, weight, bias) = (x.view(), dy.view(), weight.as_deref(), bias.as_deref());
        let (output, blanks) = (source.output(x.shape()), [(); 2].map(|()| source.output(rows)));

        judge.call("forward", [y.clone(), saved[0].clone(), saved[1].clone()], || {
            let [mut mean, mut invstd] = blanks.clone();
            let y = output.after(|y| {
                norm.forward_into(
                    &x,
                    weight,
                    bias,
                    Some(&mut mean.view_mut()),
                    Some(&mut invstd.view_mut()),
                    y,
                )
            })?;
            Ok([y, mean.read(), invstd.read()])
        });
        judge.call("forward in place", [y], || {
            Ok([x_copy.after(|x| norm.forward_in_place(x, weight, bias, None, None))?])
        });

        let [mean, invstd] =
            [&moments.mean, &moments.invstd].map(|it| source.holding(&per_row(it)));
        let (mean, invstd) = (mean.view(), invstd.view());
        judge.call("backward", [dx.clone()], || {
            Ok([output.after(|dx| {
                norm.backward_into(&x, &dy, weight, &mean, &invstd, ParamGrads::new(), dx)
            })?])
        });
        let update = source.random.pick(&[Update::STORE, Update::DESCEND]);
        let [(dweight, want_weight), (dbias, want_bias)] =
            [dweight, dbias].map(|it| update.prepare::<T::Acc, D>(source, &it));
        let expected = [
            dx,
            want_weight.expect::<T::Acc>("dweight", Tolerance::Tight),
            want_bias.expect::<T::Acc>("dbias", Tolerance::Tight),
        ];
        judge.call("backward in place", expected, || {
            let mut dy = dy_copy.clone();
            let [dweight, dbias] = update.apply([&dweight, &dbias], |grads| {
                norm.backward_in_place(&x, &mut dy.view_mut(), weight, &mean, &invstd, grads)
            })?;
            Ok([dy.read(), dweight, dbias])
        });
    }
}
