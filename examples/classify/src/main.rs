//! Names what a photograph shows, with a ResNet that was trained in PyTorch.

mod photo;
mod resnet;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, Result, ensure};
use clap::{Parser, ValueEnum};
use monokern::nn::{Context, Layer, Module, State};
use monokern::{Cpu, Element, TensorRef, bf16, f16};

/// Prints the five likeliest ImageNet classes of a photograph.
#[derive(Parser)]
struct Options {
    /// A PNG or JPEG file
    image: PathBuf,

    /// A ResNet of timm or torchvision: its name on the Hugging Face Hub, or a safetensors file
    #[arg(long, default_value = "timm/resnet18.a1_in1k")]
    model: String,

    /// The element type
    #[arg(long, default_value = "f32")]
    dtype: Precision,

    /// Write the logits to FILE, one a line
    #[arg(long, value_name = "FILE")]
    logits: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Precision {
    F64,
    F32,
    F16,
    Bf16,
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<()> {
    let image = (fs::read(&options.image).map_err(Into::into))
        .and_then(|file| photo::decode(&file))
        .with_context(|| format!("cannot read {}", options.image.display()))?;
    let (image, state) = (photo::normalize(&image)?, State::read(weights(&options.model)?)?);
    let logits = match options.dtype {
        Precision::F64 => classify::<f64>(&state, &image),
        Precision::F32 => classify::<f32>(&state, &image),
        Precision::F16 => classify::<f16>(&state, &image),
        Precision::Bf16 => classify::<bf16>(&state, &image),
    }?;
    ensure!(
        logits.iter().all(|logit| logit.is_finite()),
        "the logits are not finite: try --dtype f32"
    );
    if let Some(path) = &options.logits {
        let text: String = logits.iter().map(|logit| format!("{logit}\n")).collect();
        fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(print_likeliest(&logits)?)
}

fn classify<T: Element>(state: &State, image: &TensorRef<f32>) -> Result<Vec<f64>> {
    let mut net = resnet::fitting::<T>(state).context(
        "the model is not a ResNet with timm's or torchvision's names, such as layer1.0.conv1",
    )?;
    net.load_state(&Cpu, state)?;
    net.eval();

    let mut cx = Context::new(&Cpu);
    let image = cx.input(image)?;
    let logits = net.to_packed(&image)?.forward(image, &mut cx)?;
    Ok(logits.cast()?.to_vec()?)
}

/// The path of the weights that `model` names.
fn weights(model: &str) -> Result<PathBuf> {
    const FILE: &str = "model.safetensors";
    let path = Path::new(model);
    let is_name = path.is_relative()
        && !model.starts_with('.')
        && !model.ends_with(".safetensors")
        && model.matches('/').count() == 1;
    match (path.is_dir(), path.exists() || !is_name) {
        (true, _) => Ok(path.join(FILE)),
        (false, true) => Ok(path.to_owned()),
        (false, false) => hub::fetch(model, FILE),
    }
}

fn print_likeliest(logits: &[f64]) -> io::Result<()> {
    let names = class_names().unwrap_or_else(|error| {
        eprintln!("warning: the classes have no names: {error:#}");
        serde_json::Value::Null
    });
    let mut classes = Vec::from_iter(0..logits.len());
    classes.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
    let odds = |class: usize| (logits[class] - logits[classes[0]]).exp();
    let total: f64 = (0..logits.len()).map(odds).sum();
    let line = |&class: &usize| {
        let name = names[class.to_string()].as_str().unwrap_or_default();
        format!("{:5.1}%  {class:3}  {name}\n", 100.0 * odds(class) / total)
    };
    io::stdout().write_all(String::from_iter(classes[..5].iter().map(line)).as_bytes())
}

/// ImageNet's names by class. timm's models do not come with them.
fn class_names() -> Result<serde_json::Value> {
    let config = fs::read(hub::fetch("microsoft/resnet-50", "config.json")?)?;
    let config: serde_json::Value = serde_json::from_slice(&config)?;
    config.get("id2label").cloned().context("config.json has no id2label")
}
