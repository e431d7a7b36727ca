//! The properties that every operation must have.
//!
//! The cases are the same on each run. `PROPTEST_RNG_SEED` draws others, and `PROPTEST_CASES` more.

#[cfg(feature = "cuda")]
mod cuda;
mod determinism;
mod finite_differences;
mod layers;
mod operations;
mod overlap;
mod shapes;

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::random::Random;
use super::{Arrangement, Case, DTYPES, Setup, Values, check, strategies};
use crate::cpu::Trial;

/// Runs `test` on `count` values of `strategy`, and shrinks the first on which it panics.
fn for_all<S: Strategy>(count: u32, strategy: S, test: impl Fn(S::Value)) {
    let mut config = Config { failure_persistence: None, ..Config::default() };
    if std::env::var_os("PROPTEST_CASES").is_none() {
        config.cases = count;
    }
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(0);
    }
    let outcome = TestRunner::new(config).run(&strategy, |value| {
        test(value);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

/// Checks `count` cases, each with a setup of its own, under every trial.
fn check_drawn(count: u32, cases: impl Strategy<Value: Case>) {
    let trials = Trial::all();
    for_all(count, (cases, strategies::setup()), |(case, setup)| check(&case, setup, &trials));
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

fn check_large(values: Values, cases: &[impl Case]) {
    for (seed, case) in (0..).zip(cases) {
        for (setup, trials) in sampled_setups(values, seed) {
            check(case, setup, &trials);
        }
    }
}
