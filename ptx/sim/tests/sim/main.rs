//! Tests the simulator through its C functions.
#![allow(unsafe_code)]

mod cuda;
mod fixtures;
mod gpu;
