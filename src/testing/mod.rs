//! The harness that tests this crate's kernels, for kernels of your own.
//!
#![doc = include_str!("../../docs/testing.md")]

pub(crate) mod arrangement;
pub(crate) mod array;
pub(crate) mod case;
mod coverage;
pub(crate) mod failure;
mod fault;
mod gradient;
pub(crate) mod guarded;
pub(crate) mod inputs;
mod kernel;
mod operands;
mod problem;
pub(crate) mod quantized;
pub(crate) mod random;
pub(crate) mod reference;
mod runner;
pub(crate) mod setup;
pub mod strategies;
pub(crate) mod tolerance;
mod uneven;

/// The version of proptest that the strategies belong to.
pub use proptest;

pub use arrangement::Arrangement;
pub use case::*;
pub use coverage::Coverage;
pub use failure::Failure;
pub use fault::Fault;
pub use inputs::{Inputs, Pass};
pub use kernel::{Call, Kernel, Refusal};
pub use problem::{Problem, Special};
pub use quantized::{QuantizedCase, QuantizedInputs, QuantizedProblem};
pub use reference::reference;
pub use runner::for_all;
pub use setup::{Setup, Values};
pub use tolerance::{Expected, error_bound};

/// Runs `work`, whose convolutions and linear layers take the CPU's path with this name wherever it
/// applies, whatever it costs. It holds for what this thread plans or packs meanwhile.
///
/// The names are those that a plan's `path()` gives, but for `fill`. Any other is an error.
pub fn with_cpu_path<R>(path: &str, work: impl FnOnce() -> R) -> crate::Result<R> {
    crate::cpu::prefer(path, work)
}
