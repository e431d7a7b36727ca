//! Trains a small network on handwritten digits.
//!
//! Each model has a file, and `training.rs` has the loop, for any element type and any device.

mod cnn;
mod data;
#[cfg(all(test, feature = "cuda"))]
#[path = "../../tests/common/gpu.rs"]
mod gpu;
mod training;
mod transformer;
mod unet;

use std::fs::File;
use std::io::{self, Write};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Parser, ValueEnum};
#[cfg(feature = "cuda")]
use monokern::Cuda;
use monokern::{Backend, Cpu, bf16, f16};

use data::BATCH;
use training::{Model, STEPS, train};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Trains a small network on 8x8 handwritten digits, and tests it on others.
#[derive(Parser)]
struct Options {
    /// The network and its task
    #[arg(long, default_value = "cnn")]
    model: Model,

    /// The element type. The 16-bit types keep f32 master weights
    #[arg(long, default_value = "f32")]
    dtype: Precision,

    /// Where to train. cuda is the first GPU, and needs `--features cuda`
    #[arg(long, default_value = "cpu")]
    device: Place,

    /// How many batches to train on
    #[arg(long, default_value_t = NonZero::new(STEPS).unwrap())]
    steps: NonZero<usize>,

    /// Write the loss of each step to FILE, one a line
    #[arg(long, value_name = "FILE")]
    losses: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Precision {
    F64,
    F32,
    F16,
    Bf16,
}

#[derive(Clone, Copy, ValueEnum)]
enum Place {
    Cpu,
    Cuda,
}

fn main() -> ExitCode {
    match run(&Options::parse(), &mut io::stdout()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options, out: &mut dyn Write) -> Result<()> {
    match options.device {
        Place::Cpu => {
            let name =
                format!("{} thread(s)\ninstruction set: {}", Cpu::num_threads(), Cpu::isa()?);
            run_on(&Cpu, &name, options, out)
        }
        #[cfg(feature = "cuda")]
        Place::Cuda => {
            let gpu = Cuda::new(0)?;
            run_on(&gpu, gpu.name(), options, out)
        }
        #[cfg(not(feature = "cuda"))]
        Place::Cuda => Err("this build has no CUDA backend: add `--features cuda` to cargo".into()),
    }
}

fn run_on(device: &impl Backend, name: &str, options: &Options, out: &mut dyn Write) -> Result<()> {
    // Whatever can be refused is tried before the training, not after it.
    let losses_file = options.losses.as_deref().map(LossesFile::create).transpose()?;

    let steps = options.steps.get();
    let outcome = match options.dtype {
        Precision::F64 => train::<f64, _>(options.model, device, steps, out),
        Precision::F32 => train::<f32, _>(options.model, device, steps, out),
        Precision::F16 => train::<f16, _>(options.model, device, steps, out),
        Precision::Bf16 => train::<bf16, _>(options.model, device, steps, out),
    }?;
    if let Some(file) = losses_file {
        file.write(&outcome.losses)?;
    }

    let (tested, speed) =
        (outcome.tested, (steps * BATCH) as f64 / outcome.training_time.as_secs_f64());
    writeln!(out, "loss: {:.4} on {tested} held-out digits", outcome.test_loss)?;
    if let Some(right) = outcome.right {
        let percent = 100.0 * right as f64 / tested as f64;
        writeln!(out, "accuracy: {right} of {tested} held-out digits ({percent:.1}%)")?;
    }
    writeln!(out, "speed: {speed:.0} images per second on {name}")?;
    Ok(())
}

struct LossesFile<'a> {
    path: &'a Path,
    file: File,
}

impl<'a> LossesFile<'a> {
    fn create(path: &'a Path) -> Result<Self> {
        Ok(Self { path, file: File::create(path).map_err(|error| unwritable(path, error))? })
    }

    fn write(mut self, losses: &[f64]) -> Result<()> {
        let text: String = losses.iter().map(|loss| format!("{loss}\n")).collect();
        Ok(self.file.write_all(text.as_bytes()).map_err(|error| unwritable(self.path, error))?)
    }
}

fn unwritable(path: &Path, error: io::Error) -> String {
    format!("cannot write the losses to {}: {error}", path.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_type_is_refused_with_the_choices() {
        let error = Options::try_parse_from(["train", "--dtype", "f8"]).err().unwrap();
        assert!(error.to_string().contains("f64, f32, f16, bf16"), "{error}");
    }

    #[test]
    fn an_unwritable_file_is_refused_before_training() {
        let (folder, mut out) = (env!("CARGO_MANIFEST_DIR"), Vec::new());
        let error = run(&Options::parse_from(["train", "--losses", folder]), &mut out).unwrap_err();
        assert!(error.to_string().starts_with(&format!("cannot write the losses to {folder}")));
        assert!(out.is_empty());
    }
}
