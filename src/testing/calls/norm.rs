//! Batch norm's passes.

use super::gradients::Update;
use crate::testing::array::Array;
use crate::testing::case::NormCase;
use crate::testing::guarded::Guarded;
use crate::testing::harness::{Case, Judge};
use crate::testing::reference::norm::{self, Moments};
use crate::testing::setup::Source;
use crate::testing::tolerance::{Expected, Sums, Tolerance};
use crate::{Backend, Element, ParamGrads, SavedStatistics, Statistics, Tensor};

impl Case for NormCase {
    fn calls<T: Element, D: Backend>(&self, source: &mut Source<D>, judge: &mut Judge) {
        let channels = [self.shape[1]];
        let around_centre = |value| self.centre + self.spread * value;
        let [old_mean, old_var] = [(); 2].map(|()| source.array(&channels));
        let operands = Operands::<T, D> {
            case: self,
            x: source.mapped_input(&self.shape, around_centre),
            weight: self.weight.then(|| source.input(&channels)),
            bias: self.bias.then(|| source.input(&channels)),
            running_mean: source.holding(&old_mean.map(around_centre)),
            running_var: source.holding(&old_var.map(|v| (v.abs() + 0.5) * self.spread.powi(2))),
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
    case: &'a NormCase,
    x: Guarded<T, D>,
    weight: Option<Guarded<T::Acc, D>>,
    bias: Option<Guarded<T::Acc, D>>,
    running_mean: Guarded<T::Acc, D>,
    running_var: Guarded<T::Acc, D>,
}

impl<T: Element, D: Backend> Operands<'_, T, D> {
    fn moments(&self) -> Moments {
        if self.case.training {
            return Moments::of(&self.x.read(), self.case.eps);
        }
        let invstd = norm::inverse_deviations(&self.running_var.read(), self.case.eps);
        Moments { mean: self.running_mean.read(), invstd }
    }

    /// For each channel, how many epsilons rounding the mean can move a normalized value by.
    fn sensitivity(&self, moments: &Moments) -> Array {
        let largest = self.x.read().largest();
        let reach = moments.mean.map(|mean| largest + mean.abs());
        reach.zip(&moments.invstd, |reach, invstd| 1.0 + reach * invstd)
    }

    fn values_or(&self, tensor: &Option<Guarded<T::Acc, D>>, default: f64) -> Array {
        let filled = || Array::from_fn(&[self.case.shape[1]], |_| default);
        tensor.as_ref().map_or_else(filled, Guarded::read)
    }

    fn y(&self) -> Expected {
        let (weight, bias) = (self.values_or(&self.weight, 1.0), self.values_or(&self.bias, 0.0));
        let moments = self.moments();
        let magnitudes = product(&self.sensitivity(&moments), &weight.magnitudes())
            .zip(&bias, |scaled, bias| scaled + bias.abs())
            .spread(&self.case.shape, 1);
        close::<T>("y", moments.forward(&self.x.read(), &weight, &bias), magnitudes)
    }

    fn forward(&self, source: &mut Source<D>, judge: &mut Judge) {
        let (norm, x, expected) = (self.case.descriptor(), self.x.view(), self.y());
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
        let (x, moments) = (self.x.read(), self.moments());
        let blend = |old, new| old * (1.0 - self.case.momentum) + new * self.case.momentum;
        let unbiased = norm::variances(&x).map(|variance| variance * count / (count - 1.0));
        let (mean_size, sensitivity) = (norm::means(&x.magnitudes()), self.sensitivity(&moments));
        let running_mean_size = old_mean.zip(&mean_size, |old, new| old.abs() + new);
        let var_size = product(&old_var.zip(&unbiased, |old, new| old + new), &sensitivity);
        let invstd_size = product(&moments.invstd, &sensitivity);
        [
            close::<T::Acc>("running_mean", old_mean.zip(&moments.mean, blend), running_mean_size),
            close::<T::Acc>("running_var", old_var.zip(&unbiased, blend), var_size),
            close::<T::Acc>("save_mean", moments.mean, mean_size),
            close::<T::Acc>("save_invstd", moments.invstd, invstd_size),
        ]
    }

    fn recording(&self, source: &mut Source<D>, judge: &mut Judge) {
        let (norm, x) = (self.case.descriptor(), self.x.view());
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
        let (norm, x, channels) = (self.case.descriptor(), self.x.view(), self.case.shape[1]);
        let [weight, bias] = [&self.weight, &self.bias].map(|t| t.as_ref().map(Guarded::view));
        let (weight, bias, batch) = (weight.as_deref(), bias.as_deref(), x.shape()[0]);
        let mut cuts = [0, source.random.below(batch + 1), source.random.below(batch + 1), batch];
        cuts.sort_unstable();
        let shards = || (0..3).map(|part| (part, cuts[part]..cuts[part + 1]));
        let (dy, gathered) =
            (source.input::<T>(x.shape()), source.output::<f64>(&[3, 3, channels]));
        let [y, dx] = [(); 2].map(|()| source.output::<T>(x.shape()));
        let [mean, invstd] = [(); 2].map(|()| source.output(&[channels]));
        let zeros = source.holding(&Array::zeros(&[channels]));

        let ([running_mean, running_var, ..], (want_dx, [dweight, dbias])) =
            (self.records(), self.gradients(&dy.read()));
        let [dweight, dbias] = [("dweight", dweight), ("dbias", dbias)]
            .map(|(name, sums)| sums.expect::<T::Acc>(name, Tolerance::Direct));
        judge.call(
            "in parts",
            [self.y(), want_dx, running_mean, running_var, dweight, dbias],
            || {
                let (mut gathered, [mut y, mut dx]) =
                    (gathered.clone(), [&y, &dx].map(Guarded::clone));
                let [
                    mut running_mean,
                    mut running_var,
                    mut mean,
                    mut invstd,
                    mut dweight,
                    mut dbias,
                ] = [&self.running_mean, &self.running_var, &mean, &invstd, &zeros, &zeros]
                    .map(Guarded::clone);
                let place =
                    |gathered: &mut Guarded<f64, D>, part: usize, partial: Tensor<f64, D>| {
                        gathered
                            .view_mut()
                            .slice(0, part..part + 1)?
                            .copy_from(&partial.view().reshape(&[1, 3, channels])?)
                    };
                for (part, rows) in shards() {
                    place(
                        &mut gathered,
                        part,
                        norm.partial_statistics(&*x.view().slice(0, rows)?)?,
                    )?;
                }
                for (part, rows) in shards() {
                    let (parts, mut mean, mut invstd) =
                        (gathered.view(), mean.view_mut(), invstd.view_mut());
                    let (mut running_mean, mut running_var) =
                        (running_mean.view_mut(), running_var.view_mut());
                    let mut statistics =
                        Statistics::merged(&parts).save_mean(&mut mean).save_invstd(&mut invstd);
                    if part == 0 {
                        statistics =
                            statistics.update_mean(&mut running_mean).update_var(&mut running_var);
                    }
                    let (x, mut y) =
                        (x.view().slice(0, rows.clone())?, y.view_mut().slice(0, rows)?);
                    norm.forward_into(&x, weight, bias, statistics, &mut y)?;
                }
                let (mean, invstd) = (mean.view(), invstd.view());
                for (part, rows) in shards() {
                    let (mut dweight, mut dbias) = (dweight.view_mut(), dbias.view_mut());
                    let (x, dy) = (x.view().slice(0, rows.clone())?, dy.view().slice(0, rows)?);
                    let grads = Update::ADD.grads().weight(&mut dweight).bias(&mut dbias);
                    place(
                        &mut gathered,
                        part,
                        norm.partial_gradient(
                            &x,
                            &dy,
                            SavedStatistics::batch(&mean, &invstd),
                            grads,
                        )?,
                    )?;
                }
                for (_, rows) in shards() {
                    let (x, dy) =
                        (x.view().slice(0, rows.clone())?, dy.view().slice(0, rows.clone())?);
                    let (parts, mut dx) = (gathered.view(), dx.view_mut().slice(0, rows)?);
                    let saved = SavedStatistics::merged(&mean, &invstd, &parts);
                    norm.backward_into(&x, &dy, weight, saved, ParamGrads::new(), &mut dx)?;
                }
                Ok([
                    y.read(),
                    dx.read(),
                    running_mean.read(),
                    running_var.read(),
                    dweight.read(),
                    dbias.read(),
                ])
            },
        );
    }

    /// The gradients of `x`, the weight and the bias.
    fn gradients(&self, dy: &Array) -> (Expected, [Sums; 2]) {
        let (x, weight, moments) =
            (self.x.read(), self.values_or(&self.weight, 1.0), self.moments());
        let sensitivity = self.sensitivity(&moments);
        let dbias = Sums::through([dy], |[dy]| dy.sums_along(1));
        let dweight = Sums {
            values: moments.weight_gradient(&x, dy),
            magnitudes: product(&dbias.magnitudes, &sensitivity),
        };
        let (gain, flow) = (product(&weight.magnitudes(), &moments.invstd), 4.0 * dy.largest());
        let dx_size = product(&gain, &sensitivity).map(|size| size * flow).spread(&x.shape, 1);
        let dx = moments.input_gradient(&x, dy, &weight, self.case.training);
        (close::<T>("dx", dx, dx_size), [dweight, dbias])
    }

    fn backward(&self, source: &mut Source<D>, judge: &mut Judge) {
        let (norm, x, moments) = (self.case.descriptor(), self.x.view(), self.moments());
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
                .map(|(name, sums)| sums.expect::<T::Acc>(name, Tolerance::Direct));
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

fn close<T: Element>(name: &'static str, values: Array, magnitudes: Array) -> Expected {
    Sums { values, magnitudes }.expect::<T>(name, Tolerance::Direct)
}

fn product(a: &Array, b: &Array) -> Array {
    a.zip(b, |a, b| a * b)
}
