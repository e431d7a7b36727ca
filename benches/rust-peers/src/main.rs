//! Times monokern beside candle and rten in f32, and checks that their results agree.
//!
//! Run `cargo run --release` in this package's folder, so that its `.cargo/config.toml` applies.

mod candle;
mod layers;
mod onnx;
mod ours;
mod race;
mod rten;

use std::num::NonZero;
use std::process::ExitCode;

use clap::Parser;

use layers::{Case, LAYERS, Pass};
use race::{Contender, Library, check_agreement, race};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const PEERS: [Library; 2] = [Library::Candle, Library::Rten];

/// Times monokern beside candle and rten.
///
/// A ratio is peer time / monokern time: above 1, monokern is ahead. The peers take row-major
/// tensors only. "best" lets monokern use channels-last ones, and "nchw" does not.
#[derive(Parser)]
struct Options {
    /// Only the layers whose names contain this, such as conv.resnet
    #[arg(long)]
    only: Option<String>,

    /// The threads that each library may use [default: all]
    #[arg(long)]
    threads: Option<NonZero<usize>>,

    /// How many turns each library takes at each case
    #[arg(long, default_value = "4")]
    rounds: NonZero<usize>,
}

/// Seconds a call, for one pass of one layer.
struct Row {
    operation: &'static str,
    best: f64,
    row_major: f64,
    /// `None` for a peer that lacks the pass.
    peers: [Option<f64>; PEERS.len()],
}

impl Row {
    /// The "best" and "nchw" ratios against the fastest of some of the peers.
    fn ratios(&self, peers: &[usize]) -> Option<[f64; 2]> {
        let seconds = peers.iter().filter_map(|&peer| self.peers[peer]).reduce(f64::min)?;
        Some([seconds / self.best, seconds / self.row_major])
    }
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<()> {
    let only = options.only.as_deref().unwrap_or_default();
    let layers: Vec<_> = LAYERS.iter().filter(|layer| layer.full_name().contains(only)).collect();
    if layers.is_empty() {
        return Err(format!("no layer's name contains {only:?}").into());
    }
    let threads = options.threads.map_or_else(std::thread::available_parallelism, Ok)?;
    for variable in ["RAYON_NUM_THREADS", "CANDLE_NUM_THREADS", "RTEN_NUM_THREADS"] {
        // SAFETY: no other thread has started.
        unsafe { std::env::set_var(variable, threads.to_string()) };
    }
    monokern::Cpu::set_num_threads(threads.get());
    keep_freed_memory();

    println!("{threads} thread(s); monokern uses {}", monokern::Cpu::isa()?);
    let headings = PEERS.map(|peer| format!(" | {:>9}    best    nchw", format!("{peer} ms")));
    println!("{:32}{:>9} {:>8}{}", "", "ours ms", "GFLOP/s", headings.concat());
    let (mut rows, mut failures) = (Vec::new(), 0);
    for layer in layers {
        for pass in Pass::ALL {
            let (case, label) =
                (Case::new(layer, pass)?, format!("{:23} {pass:8}", layer.full_name()));
            match measure(&case, options.rounds.get()) {
                Ok(row) => {
                    print_row(&label, case.flops(), &row);
                    rows.push(row);
                }
                Err(error) => {
                    println!("{label} FAILED: {error}");
                    failures += 1;
                }
            }
        }
    }
    print_means(&rows);
    if failures == 0 { Ok(()) } else { Err(format!("{failures} case(s) failed").into()) }
}

fn measure(case: &Case, rounds: usize) -> Result<Row> {
    let mut contenders: Vec<Contender> = ours::contenders(case)?;
    contenders.extend(candle::contender(case)?);
    contenders.extend(rten::contenders(case)?);
    check_agreement(&contenders)?;
    let times = race(&mut contenders, rounds)?;
    let fastest = |library| {
        let own = contenders.iter().zip(&times).filter(|(entry, _)| entry.library == library);
        own.map(|(_, &seconds)| seconds).reduce(f64::min)
    };
    let row_major = fastest(Library::OursRowMajor).expect("monokern has every pass");
    Ok(Row {
        operation: case.layer.operation(),
        best: fastest(Library::OursChannelsLast).map_or(row_major, |other| other.min(row_major)),
        row_major,
        peers: PEERS.map(fastest),
    })
}

fn print_row(label: &str, flops: f64, row: &Row) {
    print!("{label}{:9.3} {:8.0}", row.best * 1e3, flops / row.best / 1e9);
    for (peer, seconds) in row.peers.iter().enumerate() {
        match seconds.zip(row.ratios(&[peer])) {
            Some((seconds, [best, nchw])) => {
                print!(" | {:9.3} {best:7.2} {nchw:7.2}", seconds * 1e3)
            }
            None => print!(" | {:>9} {:15}", "-", ""),
        }
    }
    println!();
}

fn print_means(rows: &[Row]) {
    println!("\ngeometric means, over the cases that the peer has:");
    for rows in rows.chunk_by(|a, b| a.operation == b.operation) {
        for (name, peers) in [("candle", &[0][..]), ("rten", &[1]), ("the faster", &[0, 1])] {
            let ratios: Vec<_> = rows.iter().filter_map(|row| row.ratios(peers)).collect();
            let Some(worst) = ratios.iter().map(|[best, _]| *best).reduce(f64::min) else {
                continue;
            };
            let (operation, count) = (rows[0].operation, ratios.len());
            let [best, nchw] = [0, 1].map(|i| {
                (ratios.iter().map(|pair| pair[i].ln()).sum::<f64>() / count as f64).exp()
            });
            println!(
                "{operation:7}{name:11} best {best:.2}, nchw {nchw:.2}, worst {worst:.2} ({count} cases)"
            );
        }
    }
}

/// The peers allocate their outputs. Keeping freed memory in the process spares them page faults.
fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        const M_TRIM_THRESHOLD: i32 = -1;
        const M_MMAP_MAX: i32 = -4;
        unsafe extern "C" {
            safe fn mallopt(parameter: i32, value: i32) -> i32;
        }
        mallopt(M_MMAP_MAX, 0);
        mallopt(M_TRIM_THRESHOLD, i32::MAX);
    }
}
