//! Each backward pass is the derivative of its forward pass, in `f64`. The reference has no part
//! in this, and the calls are those that return new tensors.

use proptest::prelude::*;

use super::for_all;
use crate::testing::array::sum;
use crate::testing::case::with_descriptor;
use crate::testing::random::Random;
use crate::testing::{LayerCase, strategies};
use crate::{PRelu, ParamGrads, Relu, Result, SavedStatistics, Statistics, Tensor};

const STEP: f64 = 1e-6;

struct Probe(Random);

impl Probe {
    /// Values that stay clear of the kink which activations have at zero.
    fn tensor(&mut self, shape: &[usize]) -> Result<Tensor<f64>> {
        Tensor::from_fn(shape, |_| {
            let value = self.0.real();
            value + 0.1f64.copysign(value)
        })
    }

    /// Compares `gradient` with the slope of `forward · dy` at `point`, in a random direction.
    fn assert_gradient(
        &mut self,
        name: &str,
        [point, gradient, dy]: [&Tensor<f64>; 3],
        forward: impl Fn(&Tensor<f64>) -> Result<Tensor<f64>>,
    ) -> Result<()> {
        assert_eq!(gradient.shape(), point.shape(), "the shape of {name}");
        let (start, direction) = (point.to_vec()?, self.tensor(point.shape())?.to_vec()?);
        let output = |step: f64| {
            forward(&Tensor::from_fn(point.shape(), |i| start[i] + step * direction[i])?)?.to_vec()
        };
        let (ahead, behind, dy) = (output(STEP)?, output(-STEP)?, dy.to_vec()?);
        let terms = || (0..dy.len()).map(|k| dy[k] * (ahead[k] - behind[k]) / (2.0 * STEP));
        let measured = sum(terms());
        let claimed = sum(gradient.to_vec()?.iter().zip(&direction).map(|(a, b)| a * b));
        let bound = 1e-7 * (1.0 + sum(terms().map(f64::abs)));
        assert!((claimed - measured).abs() <= bound, "{name} gives {claimed}, not {measured}");
        Ok(())
    }
}

fn probe_all<S: Strategy>(cases: S, test: impl Fn(S::Value, &mut Probe) -> Result<()>) {
    for_all(64, (cases, any::<u64>().no_shrink()), |(case, seed)| {
        test(case, &mut Probe(Random::new(seed))).unwrap();
    });
}

#[test]
fn layers() {
    probe_all(strategies::layer(), |case, probe| {
        let shapes = case.shapes();
        let (x, dy) = (probe.tensor(&shapes.x)?, probe.tensor(&shapes.y)?);
        let (weight, bias) = (probe.tensor(&shapes.weight)?, probe.tensor(&shapes.bias())?);
        let forward = |x: &Tensor<f64>, weight: &Tensor<f64>, bias: &Tensor<f64>| {
            with_descriptor!(&case, |layer| layer.forward(x, weight, Some(bias)))
        };
        let dx = with_descriptor!(&case, |layer| layer.backward_input(&dy, &weight, &shapes.x))?;
        let (dweight, dbias) =
            with_descriptor!(&case, |layer| layer.backward_params(&x, &dy, &shapes.weight))?;
        probe.assert_gradient("dx", [&x, &dx, &dy], |x| forward(x, &weight, &bias))?;
        probe.assert_gradient("dweight", [&weight, &dweight, &dy], |w| forward(&x, w, &bias))?;
        probe.assert_gradient("dbias", [&bias, &dbias, &dy], |bias| forward(&x, &weight, bias))
    });
}

#[test]
fn batch_norm() {
    probe_all(strategies::norm(), |case, probe| {
        // A small `eps` bends the function too sharply where a channel's few values are close.
        let (norm, channels) = (case.descriptor().eps(0.01), [case.shape[1]]);
        let (x, dy) = (probe.tensor(&case.shape)?, probe.tensor(&case.shape)?);
        let (weight, bias) = (probe.tensor(&channels)?, probe.tensor(&channels)?);
        let (mut mean, var) = (probe.tensor(&channels)?, Tensor::full(&channels, 0.7)?);
        let mut invstd = Tensor::zeros(&channels)?;
        let saved = if case.training {
            let statistics = Statistics::batch().save_mean(&mut mean).save_invstd(&mut invstd);
            norm.forward(&x, None, None, statistics)?;
            SavedStatistics::batch(&mean, &invstd)
        } else {
            SavedStatistics::running(&mean, &var)
        };
        let forward = |x: &Tensor<f64>, weight: &Tensor<f64>, bias: &Tensor<f64>| {
            let statistics =
                if case.training { Statistics::batch() } else { Statistics::running(&mean, &var) };
            norm.forward(x, Some(weight), Some(bias), statistics)
        };
        let (mut dweight, mut dbias) = (Tensor::zeros(&channels)?, Tensor::zeros(&channels)?);
        let grads = ParamGrads::new().weight(&mut dweight).bias(&mut dbias);
        let dx = norm.backward(&x, &dy, Some(&weight), saved, grads)?;
        probe.assert_gradient("dx", [&x, &dx, &dy], |x| forward(x, &weight, &bias))?;
        probe.assert_gradient("dweight", [&weight, &dweight, &dy], |w| forward(&x, w, &bias))?;
        probe.assert_gradient("dbias", [&bias, &dbias, &dy], |bias| forward(&x, &weight, bias))
    });
}

#[test]
fn activations() {
    probe_all(strategies::prelu(), |case, probe| {
        let (relu, prelu) = (Relu::new(), PRelu::new());
        let (x, dy) = (probe.tensor(&case.shape)?, probe.tensor(&case.shape)?);
        probe.assert_gradient("relu", [&x, &relu.backward(&x, &dy)?, &dy], |x| relu.forward(x))?;

        let (slopes, mut dslopes) = (probe.tensor(&case.slopes)?, Tensor::zeros(&case.slopes)?);
        let dx = prelu.backward(&x, &dy, &slopes, ParamGrads::new().weight(&mut dslopes))?;
        probe.assert_gradient("dx", [&x, &dx, &dy], |x| prelu.forward(x, &slopes))?;
        probe.assert_gradient("dweight", [&slopes, &dslopes, &dy], |w| prelu.forward(&x, w))
    });
}

#[test]
fn pooling() {
    probe_all(strategies::pool(), |case, probe| {
        let pool = case.descriptor();
        let (x, dy) = (probe.tensor(&case.x_shape())?, probe.tensor(&case.y_shape())?);
        probe.assert_gradient("dx", [&x, &pool.backward(&dy, x.shape())?, &dy], |x| pool.forward(x))
    });
}

#[test]
fn unfolding() {
    probe_all(strategies::unfold(), |case, probe| {
        let unfold = case.descriptor();
        let (x, dy) = (probe.tensor(&case.image_shape())?, probe.tensor(&case.columns_shape())?);
        let dx = unfold.col2im(&dy, x.shape())?;
        probe.assert_gradient("col2im", [&x, &dx, &dy], |x| unfold.im2col(x))
    });
}
