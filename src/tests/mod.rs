//! The properties that every operation must have.
//!
//! They take their cases, tensors, reference and bounds from [`crate::testing`], and go further than
//! its checks: to every form of each call, under configurations that overrule the backend's choices.

mod calls;
mod cases;
mod casts;
#[cfg(feature = "cuda")]
mod cuda;
mod determinism;
mod edge_cases;
mod fence;
mod fenced;
mod harness;
pub(crate) mod judge;
mod layers;
mod operators;
mod overlap;
mod paths;
mod quantized;
mod scripts;
mod shapes;
mod tensors;

use proptest::strategy::Strategy;

use crate::cpu::Trial;
use crate::testing::random::Random;
use crate::testing::setup::DTYPES;
use crate::testing::{self, Arrangement, Setup, Values, strategies};
use judge::{Calls, check};

/// Runs `test` on `count` values of `strategy`, and shrinks the first on which it panics.
fn for_all<S: Strategy>(count: u32, strategy: S, test: impl Fn(S::Value)) {
    let passes = |value| {
        test(value);
        Ok(())
    };
    testing::for_all(count, strategy, passes).unwrap();
}

/// Checks `count` cases, each with a setup of its own, under every trial.
fn check_drawn(count: u32, cases: impl Strategy<Value: Calls>) {
    check_drawn_under(&Trial::all(), count, cases);
}

fn check_drawn_under(trials: &[Trial], count: u32, cases: impl Strategy<Value: Calls>) {
    for_all(count, (cases, strategies::setup()), |(case, setup)| check(&case, setup, trials));
}

/// Each element type in the usual layouts and in others, with a few trials for each: for cases
/// too large to run under all of them.
fn sampled_setups(values: Values, seed: u64) -> Vec<(Setup, Vec<Trial>)> {
    let (mut trials, mut setups) = (Trial::all(), Vec::new());
    let mut random = Random::new(seed);
    for dtype in DTYPES {
        for arrangement in [Arrangement::RowMajor, Arrangement::ChannelsLast, Arrangement::Mixed] {
            random.shuffle(&mut trials);
            let setup = Setup::new(dtype, arrangement, values, random.below(1 << 30) as u64);
            setups.push((setup, trials.iter().copied().take(2).collect()));
        }
    }
    setups
}

fn check_large(values: Values, cases: &[impl Calls]) {
    for (seed, case) in (0..).zip(cases) {
        for (setup, trials) in sampled_setups(values, seed) {
            check(case, setup, &trials);
        }
    }
}
