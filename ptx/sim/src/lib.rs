//! A stand-in for `libcuda.so.1` that interprets PTX, and is stricter than any GPU.
//!
//! The interface is the C one of the CUDA driver: see the package's README. From the outside in,
//! `api` holds the exported functions, `driver` the contexts, streams and queued work, `ptx` the
//! parser and the meaning of each instruction, `machine` the warps that run them, and `heap` the
//! device memory.

mod api;
mod driver;
mod fault;
mod footprint;
mod heap;
mod machine;
mod ptx;
