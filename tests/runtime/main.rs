//! The runtime, as a framework meets it.
//!
//! Backends belong to the process. So `cpu.bf16` is left to the test of loading, and each test of
//! overrides has an operation of `cpu.f16` to itself.

mod borrows;
#[path = "../common/mod.rs"]
mod common;
#[cfg(feature = "cuda")]
#[path = "../common/gpu.rs"]
mod gpu;
#[cfg(feature = "cuda")]
mod gpus;
mod memory;
mod nets;
mod operations;
mod overrides;
mod registry;
mod workspaces;

#[cfg(feature = "cuda")]
use monokern::Cuda;
use monokern::runtime::{DynTensor, Value};
use monokern::{Element, Result, Tensor};

/// Small integers, which differ with the `seed`.
fn ramp<T: Element>(shape: &[usize], seed: usize) -> Tensor<T> {
    Tensor::from_fn(shape, |i| T::narrow(((i + seed) * 7 % 11) as f64 - 5.0)).unwrap()
}

fn tensor<T: Element>(values: &[f64]) -> DynTensor {
    Tensor::from_fn(&[values.len()], |i| T::narrow(values[i])).unwrap().into()
}

fn values(value: impl Into<Value>) -> Vec<f64> {
    value.into().as_tensor().unwrap().to_host().unwrap().to_vec().unwrap()
}

#[track_caller]
fn assert_mentions<R>(outcome: Result<R>, words: &[&str]) {
    let message = outcome.map(drop).expect_err("the call must be refused").to_string();
    for word in words {
        assert!(message.contains(word), "\"{message}\" does not mention {word}");
    }
}
