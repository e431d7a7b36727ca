//! Tests the simulator through its C functions.
#![allow(unsafe_code)]

mod cuda;
mod gpu;
mod kernel;

mod arithmetic;
mod capture;
mod contexts;
mod conversions;
mod environment;
mod fixtures;
mod loading;
mod memory;
mod poison;
mod profile;
mod races;
mod streams;
mod tensor_cores;
mod throughput;
mod warps;
