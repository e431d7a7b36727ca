//! monokern's side of `networks.py`: a ResNet that runs once for each line that it reads.

#[path = "../../examples/train/loss.rs"]
mod loss;
#[path = "../../examples/classify/src/resnet.rs"]
mod resnet;
#[path = "../../examples/train/sgd.rs"]
mod sgd;

use std::error::Error;
use std::io;
use std::path::PathBuf;

use clap::Parser;
use monokern::Cpu;
use monokern::nn::{Context, Layer, Module, State};

/// Answers the line `report` with the logits or the loss, and any other with an empty line.
#[derive(Parser)]
struct Options {
    /// The network's state
    #[arg(long)]
    weights: PathBuf,

    /// A safetensors file with the images, `x`. Image `i` is of class `i`
    #[arg(long)]
    batch: PathBuf,

    /// Take training steps at this rate, with a momentum of 0.9
    #[arg(long)]
    rate: Option<f64>,

    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<(), Box<dyn Error>> {
    let options = Options::parse();
    let (state, x) =
        (State::read(&options.weights)?, State::read(&options.batch)?.get::<f32>("x")?);
    let mut net = resnet::fitting::<f32>(&state).ok_or("the weights are not a ResNet's")?;
    net.load_state(&Cpu, &state)?;
    let mut cx = Context::new(&Cpu);

    let Some(rate) = options.rate else {
        net.eval();
        let net = net.to_packed(&x)?;
        return serve(|| net.forward(cx.input(&x)?, &mut cx)?.to_vec());
    };
    let (labels, mut sgd) = (Vec::from_iter(0..x.shape()[0]), sgd::Sgd::new(rate, 0.9));
    serve(|| {
        cx.record(|cx| {
            let logits = net.forward(cx.input(&x)?, cx)?;
            let (loss, gradient) = loss::cross_entropy(&logits, &labels, 1.0)?;
            net.backward_params(cx.input(&gradient)?, cx)?;
            sgd.step(&mut net)?;
            Ok(vec![loss as f32])
        })
    })
}

fn serve(mut run: impl FnMut() -> monokern::Result<Vec<f32>>) -> Result<(), Box<dyn Error>> {
    for order in io::stdin().lines() {
        let (order, results) = (order?, run()?);
        if order == "report" { println!("{results:?}") } else { println!() }
    }
    Ok(())
}
