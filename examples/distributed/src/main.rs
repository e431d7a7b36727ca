//! Trains the network of `examples/train` data-parallel over MPI, with synchronized batch norm.
//!
//! ```sh
//! cargo build --release --manifest-path examples/distributed/Cargo.toml
//! mpirun -n 2 examples/distributed/target/release/distributed --shards 40,24
//! ```
//!
//! Each process takes a shard of every batch. The losses are those of one process on the whole.

#[path = "../../train/cnn.rs"]
mod cnn;
#[path = "../../train/data.rs"]
mod data;

use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use monokern::nn::{
    BatchNorm2d, Context, CrossEntropyLoss, Layer, Module, Optimizer, Reduction, Sgd,
};
use monokern::{Cpu, Tensor, TensorRef, View};
use mpi::Threading;
use mpi::collective::SystemOperation;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};

use data::{BATCH, BATCHES, Batch};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Trains on handwritten digits in f64. Start it with mpirun.
#[derive(Parser)]
struct Options {
    /// How many of each batch's 64 images each process takes [default: equal shares]
    #[arg(long, value_delimiter = ',')]
    shards: Option<Vec<u8>>,

    /// How many batches to train on
    #[arg(long, default_value_t = 10 * BATCHES)]
    steps: usize,

    /// Write the loss of each step to FILE, one a line
    #[arg(long, value_name = "FILE")]
    losses: Option<PathBuf>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    // monokern has threads of its own, but they make no call to MPI.
    let (universe, _) =
        mpi::initialize_with_threading(Threading::Funneled).expect("it is the first");
    if let Err(error) = run(&options, &universe.world()) {
        eprintln!("error: {error}");
        // The others may be waiting for this process.
        universe.world().abort(1);
    }
    ExitCode::SUCCESS
}

fn run(options: &Options, world: &SimpleCommunicator) -> Result<()> {
    let (shard, is_first) = (shard(options, world)?, world.rank() == 0);
    let write = |text: &str| match options.losses.as_ref().filter(|_| is_first) {
        Some(path) => std::fs::write(path, text)
            .map_err(|error| format!("cannot write {}: {error}", path.display())),
        None => Ok(()),
    };
    // A file that cannot be written is refused before the training.
    write("")?;

    let digits = data::load()?;
    let mut network =
        cnn::cnn::<f64, Cpu>(|channels| BatchNorm2d::new(channels).synchronized(gather));
    // The seed gives every process the same weights, and the same gradients keep them so.
    network.initialize(&Cpu, 0)?;
    let (mut sgd, mut cx, mut losses) =
        (Optimizer::new(Sgd::new(0.02).momentum(0.9)), Context::new(&Cpu), String::new());
    for step in 0..options.steps {
        let start = step % BATCHES * BATCH;
        let own = Batch(digits.view().slice(0, start + shard.start..start + shard.end)?);
        // This process's share of the whole batch's mean.
        let share = cx.record(|cx| {
            let logits = network.forward(own.images(cx)?, cx)?;
            let total = CrossEntropyLoss::new()
                .reduction(Reduction::Sum)
                .forward(logits, &*own.labels()?)?;
            let share = (total / BATCH as f64)?;
            cx.backward(&share, &mut network)?;
            share.item()
        })?;
        for (_, parameter) in network.parameters_mut() {
            if let Some(gradient) = parameter.gradient_mut() {
                let total = sum(&gradient.to_vec()?);
                let total = View::new(&total, gradient.shape())?;
                gradient.make_mut()?.copy_from(&total)?;
            }
        }
        sgd.step(&mut network)?;

        let loss = sum(&[share])[0];
        losses += &format!("{loss}\n");
        if is_first && (step + 1) % BATCHES == 0 {
            println!("step {:3}/{}  loss {loss:.4}", step + 1, options.steps);
        }
    }
    Ok(write(&losses)?)
}

/// This process's images in each batch.
fn shard(options: &Options, world: &SimpleCommunicator) -> Result<Range<usize>> {
    let (rank, size) = (world.rank() as usize, world.size() as usize);
    let Some(shards) = &options.shards else {
        return Ok(rank * BATCH / size..(rank + 1) * BATCH / size);
    };
    let before = |rank: usize| shards[..rank].iter().copied().map(usize::from).sum::<usize>();
    if shards.len() != size || before(size) != BATCH {
        return Err(format!("--shards needs {size} numbers that add up to {BATCH}").into());
    }
    Ok(before(rank)..before(rank + 1))
}

/// Every process's tensor, along a new first axis.
fn gather(own: &TensorRef<f64>) -> monokern::Result<Tensor<f64>> {
    let (world, values) = (SimpleCommunicator::world(), own.to_vec()?);
    let mut all = vec![0.0; values.len() * world.size() as usize];
    world.all_gather_into(&values[..], &mut all[..]);
    Tensor::from_vec(all, &[&[world.size() as usize], own.shape()].concat())
}

/// The sum of every process's values.
fn sum(own: &[f64]) -> Vec<f64> {
    let mut total = vec![0.0; own.len()];
    SimpleCommunicator::world().all_reduce_into(own, &mut total[..], SystemOperation::sum());
    total
}
