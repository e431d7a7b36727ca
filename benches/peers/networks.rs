//! monokern's side of `networks.py`: a network that runs once for each line that it reads.

#[path = "../../examples/classify/src/resnet.rs"]
mod resnet;

use std::error::Error;
use std::io;
use std::path::PathBuf;

use clap::Parser;
use monokern::nn::*;
use monokern::{Cpu, Interpolate, Interpolation, Result, Tensor};

/// Answers the line `report` with the logits or the loss, `process` with its ID, and any other with an empty line.
#[derive(Parser)]
struct Options {
    /// unet, transformer, or else the ResNet that fits the weights
    #[arg(long)]
    model: String,

    /// The network's state
    #[arg(long)]
    weights: PathBuf,

    /// A safetensors file with the input, `x`. A ResNet's image `i` is of class `i`, and the others have a `target`
    #[arg(long)]
    batch: PathBuf,

    /// Take training steps at this rate: a ResNet with a momentum of 0.9, and the others with AdamW
    #[arg(long)]
    rate: Option<f64>,

    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Module)]
struct UNet {
    down: Vec<Sequential<f32>>,
    up: Vec<Sequential<f32>>,
    head: Conv2d<f32>,
}

impl UNet {
    fn new() -> Self {
        let block = |(inputs, outputs)| {
            [inputs, outputs].into_iter().fold(Sequential::new(), |block, inputs| {
                block
                    .then(Conv2d::new(inputs, outputs, 3).padding(1))
                    .then(GroupNorm::new(8, outputs))
                    .then(Silu::new())
            })
        };
        let (down, up) =
            ([(3, 32), (32, 64), (64, 128)].map(block), [(192, 64), (96, 32)].map(block));
        Self { down: down.into(), up: up.into(), head: Conv2d::new(32, 4, 1) }
    }
}

impl Layer<f32> for UNet {
    fn forward(&self, mut x: Activation<f32>, cx: &mut Context<f32>) -> Result<Activation<f32>> {
        let mut skips = Vec::new();
        for block in &self.down {
            x = block.forward(
                if skips.is_empty() { x } else { MaxPool2d::new(2).forward(x, cx)? },
                cx,
            )?;
            skips.push(x.clone());
        }
        for (block, skip) in self.up.iter().zip(skips.into_iter().rev().skip(1)) {
            let larger = x.apply(Interpolate::scale_factor(2.0).mode(Interpolation::Linear))?;
            let joined = cx.concat(&[&larger, &skip], 1)?;
            drop((larger, skip));
            x = block.forward(joined, cx)?;
        }
        self.head.forward(x, cx)
    }
}

fn main() -> std::result::Result<(), Box<dyn Error>> {
    let options = Options::parse();
    let (state, batch) = (State::read(&options.weights)?, State::read(&options.batch)?);
    let block = TransformerEncoderLayer::new(384, 6, 1536)
        .activation(Gelu::new())
        .norm_first(true)
        .dropout(0.0);
    let mut net = match options.model.as_str() {
        "unet" => Sequential::new().named("", UNet::new()),
        "transformer" => Sequential::from_iter(vec![block.causal(true); 6]),
        _ => resnet::fitting::<f32>(&state).ok_or("the weights are not a ResNet's")?,
    };
    net.load_state(&Cpu, &state)?;
    let (x, target, mut cx) =
        (batch.get::<f32>("x")?, batch.get::<f32>("target").ok(), Context::new(&Cpu));
    drop((state, batch));

    let Some(rate) = options.rate else {
        net.eval();
        let net = net.to_packed(&x)?;
        return serve(|| net.forward(cx.input(&x)?, &mut cx)?.to_vec());
    };
    let (x, labels) = (if options.model == "unet" { x.to_channels_last()? } else { x }, |count| {
        Tensor::from_fn(&[count], |i| i as i64)
    });
    let mut optimizer = if target.is_some() {
        Optimizer::new(AdamW::new(rate))
    } else {
        Optimizer::new(Sgd::new(rate).momentum(0.9))
    };
    serve(|| {
        let loss = cx.record(|cx| {
            let y = net.forward(cx.constant(&x)?, cx)?;
            let loss = match &target {
                Some(target) => MseLoss::new().forward(y, &cx.constant(target)?)?,
                None => CrossEntropyLoss::new().forward(y, &*labels(x.shape()[0])?)?,
            };
            cx.backward(&loss, &mut net)?;
            loss.item()
        })?;
        optimizer.step(&mut net).map(|_| vec![loss as f32])
    })
}

fn serve(mut run: impl FnMut() -> Result<Vec<f32>>) -> std::result::Result<(), Box<dyn Error>> {
    for order in io::stdin().lines() {
        match order?.as_str() {
            "process" => println!("{}", std::process::id()),
            "report" => println!("{:?}", run()?),
            _ => run().map(|_| println!())?,
        }
    }
    Ok(())
}
