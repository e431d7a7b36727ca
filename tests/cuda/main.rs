//! The host side of the CUDA backend: memory, order, other libraries and failures.
//!
//! The simulator runs queued work only when something waits for it, and fails on a race or on a
//! free that comes too early. So on it a right answer also shows that the work was ordered.
#![expect(unsafe_code, reason = "plays another user of the driver")]
#![expect(clippy::undocumented_unsafe_blocks, reason = "the rest are calls with live arguments")]

#[cfg(feature = "capi")]
#[expect(dead_code, reason = "the C interface's own tests use the rest")]
#[path = "../capi/binding.rs"]
mod binding;
#[path = "../common/mod.rs"]
mod common;
#[path = "../common/gpu.rs"]
mod gpu;

#[cfg(feature = "capi")]
mod c_interface;
mod capture;
mod devices;
mod extremes;
mod failures;
mod fixtures;
mod foreign;
mod lifetimes;
mod neighbour;
mod plans;
mod streams;
mod transfers;

use monokern::Cuda;
