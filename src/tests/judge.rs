//! Runs a case's calls and compares their results with the reference's.

use std::fmt::{self, Debug};

use crate::element::with_element;
use crate::testing::array::Array;
use crate::testing::failure::caught;
use crate::testing::setup::Source;
use crate::testing::{Expected, Setup};
use crate::{Backend, Cpu, Element, Result, cpu};

/// An operation with its shapes and options.
pub trait Calls: Debug {
    /// Draws tensors from `source`, and hands each call that tests the operation to `judge`.
    fn calls<T: Element, D: Backend>(&self, source: &mut Source<D>, judge: &mut Judge);
}

/// The cases of an operator.
pub trait Large: Calls + Sized {
    /// Some that are large enough to be shared among threads.
    fn large() -> Vec<Self>;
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
            for (expected, got) in self.expected.iter().zip(&results) {
                expected.admit(got).unwrap_or_else(|wrong| panic!("{wrong}"));
            }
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
        self.call_with_any(name, &expected, &|| run().map(Vec::from));
    }

    /// The same with any number of results.
    pub fn call_with_any(
        &mut self,
        name: &str,
        expected: &[Expected],
        run: &(dyn Fn() -> Result<Vec<Array>> + Sync),
    ) {
        in_context(format_args!("in {name}"), || self.0(&Call { expected, run }));
    }
}

/// Panics unless each call of `case` agrees with the reference under each of `trials`.
pub fn check(case: &impl Calls, setup: Setup, trials: &[cpu::Trial]) {
    assert!(!trials.is_empty(), "no trial would run {case:?}");
    for_each_call(&Cpu, case, setup, &mut |call| {
        for &trial in trials {
            call.checked_results(trial);
        }
    });
}

pub fn for_each_call<D: Backend>(
    device: &D,
    case: &impl Calls,
    setup: Setup,
    visit: &mut dyn FnMut(&Call),
) {
    for_each_call_from(&mut Source::new(device, setup), case, visit);
}

pub fn for_each_call_from<D: Backend>(
    source: &mut Source<D>,
    case: &impl Calls,
    visit: &mut dyn FnMut(&Call),
) {
    let (setup, judge) = (source.setup, &mut Judge(visit));
    in_context(format_args!("of {case:?}\n  with {setup:?}"), || {
        with_element!(setup.dtype, |T| case.calls::<T, D>(source, judge))
    });
}

/// Adds a line to the message of any panic in `body`, whether a check's or a kernel's.
pub fn in_context<R>(context: fmt::Arguments, body: impl FnOnce() -> R) -> R {
    caught(body).unwrap_or_else(|message| panic!("{message}\n  {context}"))
}
