//! The training loop.

use std::io::Write;
use std::time::{Duration, Instant};

use monokern::Element;

use crate::Result;
use crate::data::{Checkpoint, Digits};
use crate::loss::{count_right, cross_entropy};
use crate::network::Network;
use crate::parameter::{Sgd, loss_scale};

pub const BATCH: usize = 64;
pub const STEPS: usize = EPOCHS * BATCHES;
const EPOCHS: usize = 10;
/// The batches in an epoch. The images after them are held out.
const BATCHES: usize = 24;

pub struct Outcome {
    /// The loss of each step.
    pub losses: Vec<f64>,
    pub training_time: Duration,
    pub right: usize,
    pub tested: usize,
}

/// Trains in `T` with a line of `progress` for each epoch, then tests on the held-out digits.
pub fn train<T: Element>(progress: &mut dyn Write) -> Result<Outcome> {
    let Digits { images, labels } = Digits::<T>::load()?;
    let (seen, held_out) = images.view().split_at(0, BATCHES * BATCH)?;
    let (seen_labels, held_out_labels) = labels.split_at(BATCHES * BATCH);
    let mut network = Network::load(&Checkpoint::initial()?, BATCH)?;
    let sgd = Sgd { rate: 0.02, momentum: 0.9, loss_scale: loss_scale::<T>() };

    writeln!(progress, "training in {} on {} digits", T::DTYPE, seen_labels.len())?;
    let (mut losses, start) = (Vec::with_capacity(STEPS), Instant::now());
    for epoch in 1..=EPOCHS {
        for (index, labels) in seen_labels.chunks(BATCH).enumerate() {
            let images = seen.view().slice(0, index * BATCH..(index + 1) * BATCH)?;
            network.forward(&images)?;
            losses.push(cross_entropy(&mut network.logits, labels, sgd.loss_scale));
            network.learn(&images, sgd)?;
        }
        let (step, sum) = (losses.len(), losses.iter().rev().take(BATCHES).sum::<f64>());
        let mean = sum / BATCHES as f64;
        writeln!(progress, "epoch {epoch:2}/{EPOCHS}  step {step:3}/{STEPS}  mean loss {mean:.4}")?;
    }
    let training_time = start.elapsed();

    let logits = network.evaluate(&held_out)?;
    let right = count_right(&logits, held_out_labels);
    Ok(Outcome { losses, training_time, right, tested: held_out_labels.len() })
}

#[cfg(test)]
mod tests {
    use std::io::sink;

    use monokern::{bf16, f16};

    use super::*;

    /// Trains in `T`, and compares the first `steps` losses with PyTorch's in float64.
    fn follows_pytorch<T: Element>(steps: usize, tolerance: f64) -> Outcome {
        let outcome = train::<T>(&mut sink()).unwrap();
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
