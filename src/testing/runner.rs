//! Runs a check on many values, and shrinks the first that fails.

use std::cell::RefCell;

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner};

use super::coverage::Coverage;
use super::failure::{Failure, caught};

/// How many unsupported problems may be drawn for each that is checked.
const PATIENCE: u32 = 2000;
const SHRINKING_STEPS: u32 = 4096;

/// Runs `check` until it has passed on `count` of `problems`, and at least one, or shrinks the first
/// that fails.
///
/// Those that the kernel does not support are not counted, and it is a failure if fewer than one in
/// 2000 are supported. Each run draws the same problems, unless `PROPTEST_RNG_SEED` asks for
/// others. `PROPTEST_CASES` overrules `count`.
pub fn for_all<S: Strategy, R: Into<Coverage>>(
    count: u32,
    problems: S,
    check: impl Fn(S::Value) -> Result<R, Failure>,
) -> Result<Coverage, Failure> {
    let config = config(count);
    let run = |cases: u32| {
        let max_global_rejects = cases.saturating_mul(PATIENCE);
        // The strategies' own filters reject values too, for each problem that is drawn.
        let max_local_rejects = max_global_rejects.saturating_mul(16).max(config.max_local_rejects);
        let config = Config { cases, max_global_rejects, max_local_rejects, ..config.clone() };
        let coverage = RefCell::<Coverage>::default();
        let outcome = TestRunner::new(config).run(&problems, |problem| {
            let shown = format!("{problem:?}");
            match caught(|| check(problem)) {
                Ok(Ok(checked)) => *coverage.borrow_mut() += checked.into(),
                Ok(Err(failure)) if failure.is_unsupported() => {
                    return Err(TestCaseError::reject(""));
                }
                Ok(Err(failure)) => return Err(TestCaseError::fail(failure.to_string())),
                Err(panic) => return Err(TestCaseError::fail(format!("{panic}\n\non {shown}"))),
            }
            Ok(())
        });
        outcome.map(|()| coverage.into_inner())
    };
    // A run of one tells soon that nothing is supported.
    run(1).and_then(|_| run(config.cases.max(1))).map_err(|error| match error {
        TestError::Fail(reason, _) => Failure::new(reason),
        TestError::Abort(reason) => Failure::unsupported(format_args!(
            "too few problems pass the filters and are supported by the kernel: {reason}"
        )),
    })
}

/// Our defaults, wherever the environment has left proptest's.
fn config(count: u32) -> Config {
    let mut config = Config { failure_persistence: None, ..Config::default() };
    let is_unset = |variable| std::env::var_os(variable).is_none();
    if is_unset("PROPTEST_CASES") {
        config.cases = count;
    }
    if is_unset("PROPTEST_MAX_SHRINK_ITERS") {
        config.max_shrink_iters = SHRINKING_STEPS;
    }
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(0);
    }
    config
}
