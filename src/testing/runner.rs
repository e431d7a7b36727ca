//! Runs a check on many values, and shrinks the first that fails.

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner};

use super::failure::Failure;

/// How many unsupported problems may be drawn for each that is checked.
const PATIENCE: u32 = 2000;

/// Runs `check` until it has passed on `count` of `problems`, or shrinks the first that fails.
///
/// Those that the kernel does not support are not counted, and it is a failure if fewer than one in
/// 2000 are supported. Each run draws the same problems, unless `PROPTEST_RNG_SEED` asks for
/// others. `PROPTEST_CASES` overrules `count`.
pub fn for_all<S: Strategy>(
    count: u32,
    problems: S,
    check: impl Fn(S::Value) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let mut config = Config { failure_persistence: None, ..Config::default() };
    if std::env::var_os("PROPTEST_CASES").is_none() {
        config.cases = count;
    }
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(0);
    }
    let run = |cases: u32| {
        let max_global_rejects = cases.saturating_mul(PATIENCE);
        // The strategies' own filters reject values too, for each problem that is drawn.
        let max_local_rejects = max_global_rejects.saturating_mul(16).max(config.max_local_rejects);
        let config = Config { cases, max_global_rejects, max_local_rejects, ..config.clone() };
        TestRunner::new(config).run(&problems, |problem| match check(problem) {
            Ok(()) => Ok(()),
            Err(failure) if failure.is_unsupported() => Err(TestCaseError::reject("unsupported")),
            Err(failure) => Err(TestCaseError::fail(failure.to_string())),
        })
    };
    // A run of one tells soon that nothing is supported.
    let outcome = run(1).and_then(|()| run(config.cases));
    outcome.map_err(|error| match error {
        TestError::Fail(reason, _) => Failure::new(reason.to_string()),
        TestError::Abort(reason) => {
            Failure::unsupported(format!("the kernel supports too few of the problems: {reason}"))
        }
    })
}
