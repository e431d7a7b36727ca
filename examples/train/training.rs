//! The training loop.

use std::io::Write;
use std::time::{Duration, Instant};

use monokern::nn::{BatchNorm2d, Context, Layer, Module};
use monokern::{Backend, Element};

use crate::Result;
use crate::data::{BATCH, BATCHES, CLASSES, Digits};
use crate::loss::cross_entropy;
use crate::network::network;
use crate::sgd::Sgd;

/// Ten epochs.
pub const STEPS: usize = 10 * BATCHES;

pub struct Outcome {
    /// The loss of each step.
    pub losses: Vec<f64>,
    pub training_time: Duration,
    pub right: usize,
    pub tested: usize,
}

/// Trains in `T` with a line of `progress` for each epoch, then tests on the held-out digits.
pub fn train<T: Element, D: Backend>(
    device: &D,
    steps: usize,
    progress: &mut dyn Write,
) -> Result<Outcome> {
    let Digits { images, labels } = Digits::<T>::load()?;
    let images = images.to_device(device)?;
    let (seen, held_out) = images.view().split_at(0, BATCHES * BATCH)?;
    let (seen_labels, held_out_labels) = labels.split_at(BATCHES * BATCH);
    let (mut network, mut cx) = (network::<T, D>(BatchNorm2d::new), Context::new(device));
    network.initialize(device, 0)?;
    let mut sgd = Sgd::new(0.02, 0.9);

    writeln!(progress, "training in {} on {} digits", T::DTYPE, seen_labels.len())?;
    let (mut losses, start) = (Vec::new(), Instant::now());
    let epochs = steps.div_ceil(BATCHES);
    for epoch in 1..=epochs {
        let done = losses.len();
        for (index, labels) in seen_labels.chunks(BATCH).take(steps - done).enumerate() {
            let images = seen.view().slice(0, index * BATCH..(index + 1) * BATCH)?;
            cx.record(|cx| {
                let logits = network.forward(cx.input(&images)?, cx)?;
                let (loss, gradient) = cross_entropy(&logits, labels, Sgd::<T, D>::LOSS_SCALE)?;
                losses.push(loss);
                network.backward_params(cx.input(&gradient)?, cx)
            })?;
            sgd.step(&mut network)?;
        }
        let step = losses.len();
        let mean = losses[done..].iter().sum::<f64>() / (step - done) as f64;
        writeln!(progress, "epoch {epoch:2}/{epochs}  step {step:3}/{steps}  mean loss {mean:.4}")?;
    }
    let training_time = start.elapsed();

    network.eval();
    let logits = network.forward(cx.input(&held_out)?, &mut cx)?.to_vec()?;
    let guesses = logits.chunks(CLASSES).map(likeliest);
    let right = guesses.zip(held_out_labels).filter(|(guess, label)| guess == *label).count();
    Ok(Outcome { losses, training_time, right, tested: held_out_labels.len() })
}

fn likeliest<T: Element>(logits: &[T]) -> usize {
    (1..CLASSES).fold(0, |best, class| if logits[class] > logits[best] { class } else { best })
}

#[cfg(test)]
mod tests {
    use std::io::sink;

    use monokern::{Cpu, bf16, f16};

    use super::*;

    /// Trains in `T`, and compares the first `steps` losses with PyTorch's in float64.
    fn follows_pytorch<T: Element>(steps: usize, tolerance: f64) -> Outcome {
        let outcome = train::<T, _>(&Cpu, STEPS, &mut sink()).unwrap();
        let expected: Vec<f64> = include_str!("data/digits-losses.txt")
            .lines()
            .map(|line| line.parse().unwrap())
            .collect();
        assert_eq!((outcome.losses.len(), outcome.tested), (STEPS, 261));
        for (step, (got, expected)) in outcome.losses.iter().zip(&expected[..steps]).enumerate() {
            assert!((got - expected).abs() <= tolerance, "step {step}: {got}, not {expected}");
        }
        assert!(outcome.right >= 238, "only {} are right", outcome.right);
        outcome
    }

    #[test]
    fn f64_matches_pytorch() {
        assert_eq!(follows_pytorch::<f64>(24, 1e-8).right, 243);
    }

    #[test]
    #[cfg(feature = "cuda")]
    fn a_gpu_takes_the_same_first_steps() {
        fn agree<T: Element>(tolerance: f64) {
            let on_cpu = train::<T, _>(&Cpu, 3, &mut sink()).unwrap().losses;
            let on_gpu = train::<T, _>(&crate::gpu::gpu(), 3, &mut sink()).unwrap().losses;
            let is_close = |i: usize| (on_cpu[i] - on_gpu[i]).abs() <= tolerance;
            assert!((0..3).all(is_close), "{on_gpu:?}, not {on_cpu:?}");
        }
        agree::<f64>(1e-10);
        agree::<f32>(1e-4);
        agree::<f16>(5e-3);
    }

    #[test]
    fn f32_learns() {
        follows_pytorch::<f32>(8, 1e-3);
    }

    #[test]
    fn f16_learns() {
        follows_pytorch::<f16>(8, 0.02);
    }

    #[test]
    fn bf16_learns() {
        follows_pytorch::<bf16>(8, 0.05);
    }
}
