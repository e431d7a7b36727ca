//! Random graphs have the gradients that finite differences give, on both backends.

use monokern::nn::*;
use monokern::{
    Attention, Backend, Binary, Cpu, Interpolate, Interpolation, Reduce, Result, Tensor, TensorRef,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::noise;

/// An operator, and which earlier values it takes.
type Step = (usize, usize, usize);
const OPERATORS: usize = 27;
/// The shape of every value. Its equal sides let a view take the place of any.
const SHAPE: [usize; 3] = [2, 4, 4];

#[derive(Clone, Module)]
struct Graph<D: Backend> {
    linear: Linear<f64, D>,
    frozen: Conv1d<f64, D>,
    norm: LayerNorm<f64, D>,
    attention: MultiheadAttention<f64, D>,
    #[module(skip)]
    steps: Vec<Step>,
}

impl<D: Backend> Graph<D> {
    fn new(device: &D, steps: Vec<Step>) -> Result<Self> {
        let (linear, frozen, norm) =
            (Linear::new(4, 4), Conv1d::new(4, 4, 3).padding(1), LayerNorm::new(&[4]).eps(0.1));
        let mut graph = Self {
            linear,
            frozen,
            norm,
            attention: MultiheadAttention::new(4, 2).dropout(0.25).causal(true),
            steps,
        };
        graph.initialize(device, 0)?;
        graph.frozen.parameters_mut()[0].1.set_trainable(false);
        Ok(graph)
    }

    fn step(
        &self,
        operator: usize,
        a: Activation<f64, D>,
        b: &Activation<f64, D>,
        cx: &mut Context<f64, D>,
    ) -> Result<Activation<f64, D>> {
        match operator {
            0 => a + b,
            1 => b - a.slice(1, 1..2)?,
            2 => a.tanh()? * b,
            3 => a / ((b * b)? + 1.0)?,
            4 => (2.0 - a)?.sigmoid()?.binary(Binary::Pow, b.clone().sin()?),
            5 => (3.0 / (a.powf(2.0)? + 1.0)?)?.log(),
            6 => a.gelu().and_then(|it| -it),
            7 => a.transpose(1, 2),
            8 => a.permute(&[2, 0, 1])?.reshape(&SHAPE),
            9 => cx.concat(&[&a, b], 2)?.slice(2, 3..7),
            10 => a.split(1, &[1, 3]).and_then(|parts| cx.concat(&[&parts[1], &parts[0]], 1)),
            11 => a.softmax(1),
            12 => a.log_softmax(-1),
            13 => a.apply(Reduce::mean().axes(&[0]))? * b.clone().silu()?,
            14 => a.apply(Reduce::var().axes(&[1]).keepdim(true))?.tanh()? + b,
            15 => a.tanh()?.matmul(&b.slice(0, ..1)?),
            16 => a.attend(Attention::new().causal(true), b, &a, None, None),
            17 => a.linear(
                &self.linear.weight().rounded(cx)?.transpose(0, 1)?,
                Some(&b.flatten(0)?.slice(0, ..4)?),
            ),
            18 => a.conv(
                monokern::Conv::new().groups(2).same_padding(),
                &b.transpose(0, 1)?.tanh()?,
                None,
            ),
            19 => self.linear.forward(a, cx),
            20 => self.frozen.forward(a, cx),
            21 => self.norm.forward(a, cx),
            22 => self.attention.forward_cross([&a, b, b], None, cx),
            23 => a
                .apply(monokern::AvgPool::new(2))?
                .apply(Interpolate::size(4).mode(Interpolation::Linear)),
            24 => a.gather(
                2,
                &*Tensor::from_fn(&SHAPE, |i| (i * i % 7 % 4) as i64)?.to_device(cx.device())?,
            ),
            25 => a.select(&*Tensor::from_fn(&[4, 1], |i| i % 3 == 0)?.to_device(cx.device())?, b),
            _ => HuberLoss::new().reduction(Reduction::None).delta(0.3).forward(a, b),
        }
    }
}

impl<D: Backend> Layer<f64, D> for Graph<D> {
    fn forward(
        &self,
        x: Activation<f64, D>,
        cx: &mut Context<f64, D>,
    ) -> Result<Activation<f64, D>> {
        let mut values = vec![cx.constant(&noise::<f64>(&SHAPE, 1))?, x];
        for &(operator, a, b) in &self.steps {
            // A value that is taken for the last time may be overwritten.
            let (b, index) = (values[b % values.len()].clone(), a % values.len());
            let a =
                if a % 3 == 0 && index > 1 { values.remove(index) } else { values[index].clone() };
            values.push(self.step(operator, a, &b, cx)?);
        }
        &values[values.len() - 1] + &values[1.max(values.len() / 2)]
    }
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    prop::collection::vec((0..OPERATORS, 0..60usize, 0..60usize), 1..12)
}

/// The gradients of `x` and of the parameters, end to end.
#[cfg(feature = "cuda")]
fn gradients<D: Backend>(device: &D, steps: Vec<Step>, x: &TensorRef<f64>) -> Result<Tensor<f64>> {
    let (mut graph, mut cx) = (Graph::new(device, steps)?, Context::new(device));
    cx.set_random_state([0; 2]);
    let mut all = cx.record(|cx| {
        let x = cx.input(x)?;
        let loss = (graph.forward(x.clone(), cx)?.sin()?.sum()? + x.clone().mean()?)?;
        cx.gradients(&loss, &mut graph, [&x])?[0].to_vec()
    })?;
    for gradient in graph.parameters().into_iter().filter_map(|(_, it)| it.gradient()) {
        all.extend(gradient.to_vec()?);
    }
    Tensor::from_fn(&[all.len()], |i| all[i])
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

#[test]
fn they_match_finite_differences() {
    proptest!(seeded(400), |(steps in steps(), seed in 2..100usize)| {
        let x: &TensorRef<f64> = &noise(&SHAPE, seed);
        // With `x` in it, the result is always recorded.
        check_gradients(&Residual::new(Sequential::new().then(Graph::new(&Cpu, steps)?)), x)?;
    });
}

#[test]
#[cfg(feature = "cuda")]
fn a_gpu_agrees() {
    let (gpu, x) = (crate::gpu::gpu(), noise(&SHAPE, 2));
    proptest!(seeded(40), |(steps in steps())| {
        crate::support::assert_close(&*gradients(&gpu, steps.clone(), &x)?, &*gradients(&Cpu, steps, &x)?, 1e-10, "gradients");
    });
}
