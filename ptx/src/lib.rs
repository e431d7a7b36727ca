//! A typed PTX builder, and the GPU kernels of monokern written with it.
//!
//! monokern's macros generate every [`Kernel`] at build time, and its host code fills in the
//! [`arguments`]. This crate has no stable API: monokern depends on one exact version of it.

pub mod arguments;
pub mod builder;
mod catalog;
mod kernels;

pub use catalog::{Attending, Engine, Gemm, Kernel, Major, Sliding, Type, Width, slot_fields};
pub use kernels::{
    ATTENDED_COLUMNS, CAST_BLOCK, COMBINED_TILE, STRIP_PIXELS, STRIP_TAPS, Storable, TEAM_THREADS,
    TRANSPOSED_TILE, UNROLLED_DIGITS,
};
