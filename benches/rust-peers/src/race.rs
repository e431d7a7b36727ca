//! Compares contenders, first by their results and then by the clock.

use std::fmt;
use std::hint::black_box;
use std::time::{Duration, Instant};

use crate::Result;

/// The largest difference between two results, relative to the largest of their values.
const TOLERANCE: f32 = 1e-3;
/// How long a contender's turn lasts, if three calls take less.
const TURN_SECONDS: f64 = 0.02;
/// A call that takes this long is not repeated.
const SLOW_SECONDS: f64 = 0.25;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Library {
    OursRowMajor,
    OursChannelsLast,
    Candle,
    Rten,
}

impl fmt::Display for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::OursRowMajor => "monokern",
            Self::OursChannelsLast => "monokern (channels-last)",
            Self::Candle => "candle",
            Self::Rten => "rten",
        })
    }
}

/// The values of each output of a pass, in row-major order.
pub type Outputs = Vec<Vec<f32>>;

/// One way to compute a case.
pub struct Contender {
    pub library: Library,
    outputs: Outputs,
    run: Box<dyn FnMut() -> Result<()> + Send>,
}

impl Contender {
    /// Only `run` is timed. It is called once now, and `read` finds the outputs in what it
    /// returned or in the state that it wrote.
    pub fn new<S: Send + 'static, R>(
        library: Library,
        mut state: S,
        run: impl Fn(&mut S) -> Result<R> + Send + 'static,
        read: impl FnOnce(&S, R) -> Result<Outputs>,
    ) -> Result<Self> {
        let returned = run(&mut state)?;
        let outputs = read(&state, returned)?;
        let run = Box::new(move || run(&mut state).map(|returned| drop(black_box(returned))));
        Ok(Self { library, outputs, run })
    }

    /// The median seconds a call, over one turn.
    fn take_turn(&mut self) -> Result<f64> {
        let mut samples = Vec::new();
        while samples.len() < 3 || samples.iter().sum::<f64>() < TURN_SECONDS {
            let start = Instant::now();
            (self.run)()?;
            samples.push(start.elapsed().as_secs_f64());
            if samples[0] > SLOW_SECONDS {
                return Ok(samples[0]);
            }
        }
        // The first call found the caches cold and the threads asleep.
        let warm = &mut samples[1..];
        warm.sort_by(f64::total_cmp);
        Ok(warm[(warm.len() - 1) / 2])
    }
}

/// Checks every contender's outputs against the first one's.
pub fn check_agreement(contenders: &[Contender]) -> Result<()> {
    let (first, others) = contenders.split_first().expect("monokern has every pass");
    let close = |(a, b): (&Vec<f32>, &Vec<f32>)| {
        let bound = TOLERANCE * a.iter().fold(0.0, |most, value| value.abs().max(most));
        a.len() == b.len() && a.iter().zip(b).all(|(a, b)| (a - b).abs() <= bound)
    };
    for Contender { library, outputs, .. } in others {
        if outputs.len() != first.outputs.len() || !first.outputs.iter().zip(outputs).all(close) {
            return Err(format!("{library} and {} disagree", first.library).into());
        }
    }
    Ok(())
}

/// Seconds a call for each contender: the best of its turns.
pub fn race(contenders: &mut [Contender], rounds: usize) -> Result<Vec<f64>> {
    let mut times = vec![f64::INFINITY; contenders.len()];
    for _ in 0..rounds {
        for (contender, best) in contenders.iter_mut().zip(&mut times) {
            // The libraries share the cores: the last one's idle workers must stop spinning.
            std::thread::sleep(Duration::from_millis(5));
            let seconds = match contender.library {
                // This keeps candle's workers warm from one operation to the next.
                Library::Candle => candle_core::Device::Cpu.with_context(|| contender.take_turn()),
                _ => contender.take_turn(),
            };
            *best = best.min(seconds?);
        }
    }
    Ok(times)
}
