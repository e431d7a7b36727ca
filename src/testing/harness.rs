//! Runs a case's calls and compares their results with the reference's.

use std::fmt::{self, Debug};
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::array::Array;
use super::setup::{Setup, Source};
use super::tolerance::Expected;
use crate::cpu;
use crate::{Backend, Cpu, DType, Element, Result, bf16, f16};

/// An operation with its shapes and options.
pub trait Case: Debug {
    /// Draws tensors from `source`, and hands each call that tests the operation to `judge`.
    fn calls<T: Element, D: Backend>(&self, source: &mut Source<D>, judge: &mut Judge);
}

/// A configuration of a backend, which overrules its own choices.
pub trait Trial: Debug {
    fn run<R>(&self, test: impl FnOnce() -> R) -> R;
}

impl Trial for cpu::Trial {
    fn run<R>(&self, test: impl FnOnce() -> R) -> R {
        cpu::Trial::run(self, test)
    }
}

/// A call into the library, which can be made any number of times.
pub struct Call<'a> {
    pub expected: &'a [Expected],
    run: &'a (dyn Fn() -> Result<Vec<Array>> + Sync),
}

impl Call<'_> {
    /// Makes the call, and returns its results if they are as expected.
    pub fn checked_results(&self, trial: impl Trial) -> Vec<Array> {
        in_context(format_args!("under {trial:?}"), || {
            let results = trial.run(self.run).unwrap_or_else(|error| panic!("refused: {error}"));
            self.expected.iter().zip(&results).for_each(|(want, got)| want.assert_met_by(got));
            results
        })
    }
}

/// Decides how often, and how, each call is made.
pub struct Judge<'a>(&'a mut dyn FnMut(&Call));

impl Judge<'_> {
    pub fn call<const N: usize>(
        &mut self,
        name: &str,
        expected: [Expected; N],
        run: impl Fn() -> Result<[Array; N]> + Sync,
    ) {
        let call = Call { expected: &expected, run: &|| run().map(Vec::from) };
        in_context(format_args!("in {name}"), || self.0(&call));
    }
}

/// Panics unless each call of `case` agrees with the reference under each of `trials`.
pub fn check(case: &impl Case, setup: Setup, trials: &[cpu::Trial]) {
    assert!(!trials.is_empty(), "no trial would run {case:?}");
    for_each_call(&Cpu, case, setup, &mut |call| {
        for &trial in trials {
            call.checked_results(trial);
        }
    });
}

pub fn for_each_call<D: Backend>(
    device: &D,
    case: &impl Case,
    setup: Setup,
    visit: &mut dyn FnMut(&Call),
) {
    let (source, judge) = (&mut Source::new(device, setup), &mut Judge(visit));
    in_context(format_args!("of {case:?}\n  with {setup:?}"), || match setup.dtype {
        DType::F16 => case.calls::<f16, D>(source, judge),
        DType::Bf16 => case.calls::<bf16, D>(source, judge),
        DType::F32 => case.calls::<f32, D>(source, judge),
        DType::F64 => case.calls::<f64, D>(source, judge),
    });
}

/// Adds a line to the message of any panic in `body`, whether a check's or a kernel's.
pub fn in_context<R>(context: fmt::Arguments, body: impl FnOnce() -> R) -> R {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or(payload.downcast_ref().copied()).unwrap_or("a panic");
        panic!("{message}\n  {context}")
    })
}
