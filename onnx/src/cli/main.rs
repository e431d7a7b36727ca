//! The command `monokern-onnx`.

mod npy;

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::{Args, Parser};
use monokern::{Cpu, Tensor};
use monokern_onnx::{Array, Dim, Info, Model, Port, Source};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Inspects, runs and times ONNX models.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Prints a model's inputs, outputs and operators, and all that monokern lacks for it
    Info { model: PathBuf },
    /// Runs a model, and writes each output as NAME.npy
    Run {
        #[command(flatten)]
        job: Job,
        /// The folder for the outputs
        #[arg(short, long, default_value = ".")]
        out: PathBuf,
    },
    /// Times a model, and each of its fused steps. An input that is not given is made up
    Bench {
        #[command(flatten)]
        job: Job,
        /// The length of a named axis of made-up inputs, which is otherwise 1
        #[arg(short, long = "dim", value_name = "NAME=LENGTH")]
        dims: Vec<String>,
        /// How many runs to take the median of
        #[arg(short, long, default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..))]
        runs: u16,
    },
}

#[derive(Args)]
struct Job {
    model: PathBuf,
    /// The inputs. If the model has only one, its name may be left out
    #[arg(value_name = "NAME=FILE.npy")]
    inputs: Vec<String>,
    /// The most threads to use [default: all]
    #[arg(short, long)]
    threads: Option<usize>,
}

fn main() -> ExitCode {
    let out = &mut io::stdout().lock();
    let outcome = match Command::parse() {
        Command::Info { model } => info(&model, out),
        Command::Run { job, out: folder } => run(&job, &folder, out),
        Command::Bench { job, dims, runs } => bench(&job, &dims, runs.into(), out),
    };
    match outcome {
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_none_or(|it| it.kind() != io::ErrorKind::BrokenPipe) =>
        {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn info(model: &Path, out: &mut impl Write) -> Result<()> {
    let info = Info::read(Source::Path(model))?;
    for (kind, ports) in [("inputs", &info.inputs), ("outputs", &info.outputs)] {
        writeln!(out, "{kind}:")?;
        ports.iter().try_for_each(|port| writeln!(out, "  {}: {port}", port.name))?;
    }
    let operators =
        Vec::from_iter(info.operators.iter().map(|(name, count)| format!("{count} {name}")));
    writeln!(out, "operators, of opset {}:\n  {}", info.opset, operators.join(", "))?;
    if info.lacks.is_empty() {
        return Ok(writeln!(out, "monokern has all that it needs")?);
    }
    writeln!(out, "monokern lacks:")?;
    info.lacks.iter().try_for_each(|lack| writeln!(out, "  {lack}"))?;
    Err("monokern cannot run this model".into())
}

impl Job {
    fn load(&self) -> Result<(Model, Vec<(String, Array)>)> {
        Cpu::set_num_threads(self.threads.unwrap_or(0));
        let model = Model::load(&self.model)?;
        let input = |argument: &String| -> Result<_> {
            let (name, path) = match (argument.split_once('='), &model.info().inputs[..]) {
                (Some(pair), _) => pair,
                (None, [only]) => (only.name.as_str(), argument.as_str()),
                _ => return Err(format!("expected NAME=FILE.npy, got {argument:?}").into()),
            };
            Ok((
                name.to_owned(),
                npy::read(path.as_ref())
                    .map_err(|error| format!("cannot read {path} as .npy: {error}"))?,
            ))
        };
        let inputs = self.inputs.iter().map(input).collect::<Result<_>>()?;
        Ok((model, inputs))
    }
}

fn run(job: &Job, folder: &Path, out: &mut impl Write) -> Result<()> {
    let (model, inputs) = job.load()?;
    let (outputs, mut taken) =
        (model.run(inputs.iter().map(|(name, array)| (name, array)))?, BTreeSet::new());
    std::fs::create_dir_all(folder)
        .map_err(|error| format!("cannot make {}: {error}", folder.display()))?;
    for (name, array) in outputs.iter() {
        // A name must not lead out of the folder, or to another output's file.
        let mut stem = name.replace(|it: char| !it.is_alphanumeric() && !"._-".contains(it), "_");
        while stem.is_empty() || !taken.insert(stem.to_lowercase()) {
            stem.push('_');
        }
        let path = folder.join(stem + ".npy");
        npy::write(&path, array)
            .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        writeln!(out, "{}: {} {:?}", path.display(), array.dtype(), array.shape())?;
    }
    Ok(())
}

fn bench(job: &Job, dims: &[String], runs: usize, out: &mut impl Write) -> Result<()> {
    let start = Instant::now();
    let (model, mut inputs) = job.load()?;
    let ports = &model.info().inputs;
    let length = |dim: &String| -> Result<_> {
        let has_axis = |name: &str| {
            ports
                .iter()
                .flat_map(|it| it.shape.iter().flatten())
                .any(|it| *it == Dim::Named(name.into()))
        };
        let parsed = dim
            .rsplit_once('=')
            .and_then(|(name, len)| has_axis(name).then_some((name.to_owned(), len.parse().ok()?)));
        Ok(parsed.ok_or_else(|| {
            format!("expected NAME=LENGTH for an axis that `info` shows, got {dim:?}")
        })?)
    };
    let lengths = dims.iter().map(length).collect::<Result<_>>()?;
    let given = inputs.len();
    for port in ports {
        if inputs.iter().all(|(name, _)| *name != port.name) {
            inputs.push((port.name.clone(), made_up(port, &lengths)?));
        }
    }
    let hint = if given < inputs.len() {
        "\nThe inputs were made up. Give files, or lengths with --dim"
    } else {
        ""
    };
    let inputs = || inputs.iter().map(|(name, array)| (name, array));
    model.run(inputs()).map_err(|error| format!("{error}{hint}"))?;
    let first = start.elapsed();

    let (mut totals, mut profiles) = (Vec::new(), Vec::new());
    for _ in 0..runs {
        let start = Instant::now();
        model.run(inputs())?;
        totals.push(start.elapsed());
        profiles.push(model.profile(inputs())?);
    }
    let mut by_operation = BTreeMap::<&str, (f64, usize)>::new();
    for (index, step) in profiles[0].iter().enumerate() {
        let time =
            median_ms(profiles.iter().filter_map(|it| it.get(index)).map(|it| it.time).collect());
        let (sum, count) = by_operation.entry(&step.operation).or_default();
        (*sum, *count) = (*sum + time, *count + 1);
        let (operation, shape) = (
            format!("{} {}", step.operation, step.path.unwrap_or("")),
            format!("{:?}", step.shape),
        );
        writeln!(out, "{time:9.3} ms  {operation:28} {shape:22} {}", step.label)?;
    }
    let mut by_operation = Vec::from_iter(by_operation);
    by_operation.sort_by(|a, b| b.1.0.total_cmp(&a.1.0));
    writeln!(out)?;
    by_operation
        .iter()
        .try_for_each(|(name, (time, count))| writeln!(out, "{time:9.3} ms  {count} × {name}"))?;
    let (total, threads, first) = (median_ms(totals), Cpu::num_threads(), first.as_secs_f64());
    Ok(writeln!(
        out,
        "\n{total:9.3} ms  for a run on {threads} threads; the first result took {first:.2} s with loading"
    )?)
}

fn median_ms(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1e3
}

/// Random floats between -1 and 1, or else ones, which do as tokens, masks and lengths.
fn made_up(port: &Port, lengths: &BTreeMap<String, usize>) -> Result<Array> {
    let (Some(dtype), Some(dims)) = (port.dtype, &port.shape) else {
        return Err(format!(
            "{:?} must be given, because the model does not declare its type and rank",
            port.name
        )
        .into());
    };
    let shape = Vec::from_iter(dims.iter().map(|dim| match dim {
        Dim::Fixed(len) => *len,
        Dim::Named(name) => lengths.get(name).map_or(1, |&len| len),
        Dim::Unknown => 1,
    }));
    let mut rng = fastrand::Rng::with_seed(0);
    let values =
        Tensor::from_fn(&shape, |_| if dtype.is_float() { 2.0 * rng.f32() - 1.0 } else { 1.0 })?;
    Ok(Array::from(values).cast(dtype)?)
}
