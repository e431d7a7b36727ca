//! The training loop.

use std::io::Write;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use monokern::nn::{
    Activation, AdamW, BatchNorm2d, Context, CrossEntropyLoss, Layer, Module, Optimizer, Sgd,
};
use monokern::{ArgMax, Backend, Element};

use crate::Result;
use crate::cnn::cnn;
use crate::data::{self, BATCH, BATCHES, Batch};
use crate::transformer::Transformer;
use crate::unet::UNet;

/// Ten epochs.
pub const STEPS: usize = 10 * BATCHES;

#[derive(Clone, Copy, ValueEnum)]
pub enum Model {
    /// Reads each digit
    Cnn,
    /// Fills in its lower half
    Unet,
    /// Predicts its pixels one by one
    Transformer,
}

pub struct Outcome {
    /// The loss of each step.
    pub losses: Vec<f64>,
    pub training_time: Duration,
    /// How many digits were held out, their loss, and how many a classifier got right.
    pub tested: usize,
    pub test_loss: f64,
    pub right: Option<usize>,
}

/// Trains in `T` with a line of `progress` for each epoch, then tests on the held-out digits.
pub fn train<T: Element, D: Backend>(
    model: Model,
    device: &D,
    steps: usize,
    progress: &mut dyn Write,
) -> Result<Outcome> {
    let digits = data::load()?;
    let (seen, held_out) = digits.view().split_at(0, BATCHES * BATCH)?;
    let mut run = Run {
        seen: Batch(seen),
        held_out: Batch(held_out),
        steps,
        progress,
        cx: Context::<T, D>::new(device),
    };
    let adamw = Optimizer::new(AdamW::new(0.01).weight_decay(0.1)).clip_norm(0.5);
    match model {
        Model::Unet => run.fit(&mut UNet::new(), adamw, UNet::loss),
        Model::Transformer => run.fit(&mut Transformer::new(), adamw, Transformer::loss),
        Model::Cnn => {
            let (mut net, sgd) =
                (cnn(BatchNorm2d::new), Optimizer::new(Sgd::new(0.02).momentum(0.9)));
            let outcome = run.fit(&mut net, sgd, |net, batch, cx| {
                CrossEntropyLoss::new()
                    .forward(net.forward(batch.images(cx)?, cx)?, &*batch.labels()?)
            })?;
            let logits = net.forward(run.held_out.images(&run.cx)?, &mut run.cx)?;
            let guesses = ArgMax::new(1).forward(&logits)?.to_vec()?;
            let right = run
                .held_out
                .labels()?
                .iter()
                .zip(guesses)
                .filter(|(label, guess)| label == guess)
                .count();
            Ok(Outcome { right: Some(right), ..outcome })
        }
    }
}

struct Run<'a, T: Element, D: Backend> {
    seen: Batch<'a>,
    held_out: Batch<'a>,
    steps: usize,
    progress: &'a mut dyn Write,
    cx: Context<T, D>,
}

impl<T: Element, D: Backend> Run<'_, T, D> {
    fn fit<M: Module<T, D>>(
        &mut self,
        net: &mut M,
        mut optimizer: Optimizer<T, D>,
        loss: impl Fn(&M, &Batch, &mut Context<T, D>) -> monokern::Result<Activation<T, D>>,
    ) -> Result<Outcome> {
        let Self { seen, held_out, steps, progress, cx } = self;
        net.initialize(cx.device(), 0)?;
        writeln!(progress, "training in {} on {} digits", T::DTYPE, BATCHES * BATCH)?;
        let (mut losses, start, epochs) = (Vec::new(), Instant::now(), steps.div_ceil(BATCHES));
        for epoch in 1..=epochs {
            let done = losses.len();
            for index in 0..BATCHES.min(*steps - done) {
                let batch = Batch(seen.0.view().slice(0, index * BATCH..(index + 1) * BATCH)?);
                losses.push(cx.record(|cx| {
                    let loss = loss(net, &batch, cx)?;
                    cx.backward(&optimizer.scaled(&loss)?, net)?;
                    loss.item()
                })?);
                optimizer.step(net)?;
            }
            let step = losses.len();
            let mean = losses[done..].iter().sum::<f64>() / (step - done) as f64;
            writeln!(
                progress,
                "epoch {epoch:2}/{epochs}  step {step:3}/{steps}  mean loss {mean:.4}"
            )?;
        }
        let training_time = start.elapsed();

        net.eval();
        let (tested, test_loss) = (held_out.0.shape()[0], loss(net, held_out, cx)?.item()?);
        Ok(Outcome { losses, training_time, tested, test_loss, right: None })
    }
}

#[cfg(test)]
mod tests {
    use std::io::sink;

    use monokern::{Cpu, bf16, f16};

    use super::*;

    /// Trains for so many `steps` in `T`, and compares the `first` losses with PyTorch's in float64.
    fn follows_pytorch<T: Element>(
        model: Model,
        [first, steps]: [usize; 2],
        tolerance: f64,
    ) -> Outcome {
        let outcome = train::<T, _>(model, &Cpu, steps, &mut sink()).unwrap();
        let expected = match model {
            Model::Cnn => include_str!("data/digits-losses.txt"),
            Model::Unet => include_str!("data/unet-losses.txt"),
            Model::Transformer => include_str!("data/transformer-losses.txt"),
        };
        let expected: Vec<f64> = expected.lines().map(|line| line.parse().unwrap()).collect();
        assert_eq!((outcome.losses.len(), outcome.tested), (steps, 261));
        for (step, (got, expected)) in outcome.losses.iter().zip(&expected[..first]).enumerate() {
            assert!((got - expected).abs() <= tolerance, "step {step}: {got}, not {expected}");
        }
        outcome
    }

    fn learns<T: Element>(tolerance: f64) {
        let right = follows_pytorch::<T>(Model::Cnn, [8, STEPS], tolerance).right;
        assert!(right >= Some(238), "only {right:?} are right");
        follows_pytorch::<T>(Model::Unet, [8, 8], tolerance);
        follows_pytorch::<T>(Model::Transformer, [8, 8], tolerance);
    }

    #[test]
    fn f64_matches_pytorch() {
        assert_eq!(follows_pytorch::<f64>(Model::Cnn, [24, STEPS], 1e-8).right, Some(243));
        follows_pytorch::<f64>(Model::Unet, [24, 24], 1e-6);
        follows_pytorch::<f64>(Model::Transformer, [24, 24], 1e-6);
    }

    #[test]
    #[cfg(feature = "cuda")]
    fn a_gpu_takes_the_same_first_steps() {
        fn agree<T: Element>(model: Model, steps: usize, tolerance: f64) {
            let on_cpu = train::<T, _>(model, &Cpu, steps, &mut sink()).unwrap().losses;
            let on_gpu =
                train::<T, _>(model, &crate::gpu::gpu(), steps, &mut sink()).unwrap().losses;
            let is_close = |i: usize| (on_cpu[i] - on_gpu[i]).abs() <= tolerance;
            assert!((0..steps).all(is_close), "{on_gpu:?}, not {on_cpu:?}");
        }
        agree::<f64>(Model::Cnn, 3, 1e-10);
        agree::<f16>(Model::Cnn, 3, 5e-3);
        agree::<f32>(Model::Unet, 2, 1e-4);
    }

    #[test]
    fn f32_learns() {
        learns::<f32>(1e-3);
    }

    #[test]
    fn f16_learns() {
        learns::<f16>(0.02);
    }

    #[test]
    fn bf16_learns() {
        learns::<bf16>(0.05);
    }
}
