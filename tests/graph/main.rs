//! Graphs: what they compute, what they fuse, and what they keep.
#![expect(unsafe_code, reason = "a global allocator, and the simulator's library")]

#[path = "../common/mod.rs"]
mod common;
#[cfg(all(feature = "cuda", target_os = "linux"))]
#[path = "../common/gpu.rs"]
mod gpu;

mod builder;
mod fusion;
mod memory;
mod quantized;
mod random;
mod runs;

#[cfg(all(feature = "cuda", target_os = "linux"))]
use monokern::Cuda;
