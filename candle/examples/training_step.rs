//! Times a training step of one small network, on candle-nn's layers and on monokern's.
//!
//! The only argument is the number of rounds. In each, both sides start from the same weights and
//! take the same steps, and their losses must agree.

use std::time::Instant;

use candle_core::{DType, Device, Error, Result, Tensor, bail};
use candle_nn::{Conv2dConfig, FuncT, Optimizer, SGD, VarBuilder, VarMap};

const BATCH: usize = 32;
const IMAGE: usize = 32;
const CLASSES: usize = 10;
/// The input channels, output channels and stride of each 3×3 convolution.
const BLOCKS: [[usize; 3]; 4] = [[3, 16, 1], [16, 32, 2], [32, 32, 1], [32, 64, 2]];
const DEFAULT_ROUNDS: usize = 11;
const STEPS_PER_ROUND: usize = 3;
const LOSS_TOLERANCE: f32 = 1e-3;

/// The network, on the layers of the given crate.
macro_rules! network {
    ($nn:ident) => {
        |vb: VarBuilder| {
            let mut blocks = Vec::new();
            for (index, [inputs, outputs, stride]) in BLOCKS.into_iter().enumerate() {
                let vb = vb.pp(index);
                let config = Conv2dConfig { padding: 1, stride, ..Default::default() };
                let conv = $nn::conv2d_no_bias(inputs, outputs, 3, config, vb.pp("conv"))?;
                blocks.push((conv, $nn::batch_norm(outputs, 1e-5, vb.pp("norm"))?));
            }
            let head = $nn::linear(BLOCKS[BLOCKS.len() - 1][1], CLASSES, vb.pp("head"))?;
            Ok(candle_nn::func_t(move |images, train| {
                let mut x = images.clone();
                for (conv, norm) in &blocks {
                    x = x.apply(conv)?.apply_t(norm, train)?.relu()?;
                }
                x.flatten_from(2)?.mean(2)?.apply(&head)
            }))
        }
    };
}

struct Trainer {
    variables: VarMap,
    network: FuncT<'static>,
    optimizer: SGD,
}

/// What a round's steps lost, and how long one took on average.
struct Round {
    losses: Vec<f32>,
    milliseconds: f64,
}

impl Trainer {
    fn new(network: impl Fn(VarBuilder) -> Result<FuncT<'static>>) -> Result<Self> {
        let variables = VarMap::new();
        let network = network(VarBuilder::from_varmap(&variables, DType::F32, &Device::Cpu))?;
        let optimizer = SGD::new(variables.all_vars(), 0.05)?;
        Ok(Self { variables, network, optimizer })
    }

    fn copy_weights(&mut self, other: &Self) -> Result<()> {
        let weights = other.variables.data().lock().map_err(Error::msg)?;
        self.variables.set(weights.iter().map(|(name, weight)| (name, weight.as_tensor())))
    }

    fn step(&mut self, images: &Tensor, labels: &Tensor) -> Result<f32> {
        let loss = candle_nn::loss::cross_entropy(&images.apply_t(&self.network, true)?, labels)?;
        self.optimizer.backward_step(&loss)?;
        loss.to_scalar()
    }

    fn round(&mut self, images: &Tensor, labels: &Tensor) -> Result<Round> {
        let start = Instant::now();
        let losses =
            (0..STEPS_PER_ROUND).map(|_| self.step(images, labels)).collect::<Result<_>>()?;
        let milliseconds = start.elapsed().as_secs_f64() * 1e3 / STEPS_PER_ROUND as f64;
        Ok(Round { losses, milliseconds })
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() -> Result<()> {
    let rounds = match std::env::args().nth(1).map(|rounds| rounds.parse()) {
        None => DEFAULT_ROUNDS,
        Some(Ok(rounds @ 1..)) => rounds,
        Some(_) => bail!("usage: training_step [ROUNDS]"),
    };
    let images = Tensor::randn(0f32, 1.0, (BATCH, BLOCKS[0][0], IMAGE, IMAGE), &Device::Cpu)?;
    let labels = Tensor::from_iter((0..BATCH).map(|i| (i % CLASSES) as u32), &Device::Cpu)?;
    let mut candle = Trainer::new(network!(candle_nn))?;
    let mut monokern = Trainer::new(network!(monokern_candle))?;

    // Starts the threads and fills the allocator's pools.
    candle.step(&images, &labels)?;
    monokern.step(&images, &labels)?;

    let (mut candle_times, mut monokern_times) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        // Otherwise rounding would drive the two sides apart in a long run.
        monokern.copy_weights(&candle)?;
        let (theirs, ours) = (candle.round(&images, &labels)?, monokern.round(&images, &labels)?);
        let agree = |(a, b): (&f32, &f32)| (a - b).abs() <= LOSS_TOLERANCE * a.abs();
        if !theirs.losses.iter().zip(&ours.losses).all(agree) {
            bail!("the losses differ: candle {:?}, monokern {:?}", theirs.losses, ours.losses);
        }
        candle_times.push(theirs.milliseconds);
        monokern_times.push(ours.milliseconds);
    }

    let (candle, monokern) = (median(candle_times), median(monokern_times));
    println!("One step on {BATCH} images of {IMAGE}×{IMAGE} in f32, median of {rounds} round(s)");
    println!("candle    {candle:8.2} ms");
    println!("monokern  {monokern:8.2} ms");
    println!("ratio     {:8.2}", candle / monokern);
    Ok(())
}
