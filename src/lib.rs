//! Neural-network kernels: convolution, attention, norms and the other operators of today's networks,
//! forward and backward, in `f64`, `f32`, [`f16`](struct@f16) and [`bf16`].
//!
//! Each operation is a small descriptor, such as [`Conv`], with a method for each pass. Shapes,
//! defaults and formulas are PyTorch's, and memory layout comes from strides alone.
//!
//! | level | for | start at |
//! | --- | --- | --- |
//! | one call | a first try, or a framework's operator | [`Conv::forward`], [`Conv::forward_into`] |
//! | plan | a hot loop that must not allocate | [`Conv::plan_forward`] |
//! | packed weights | inference | [`Conv::pack`] |
//! | 8-bit weights | quantized inference | [`Conv::pack_quantized`] |
//! | a layer fixed at compile time | small layers, and real-time code | [`specialize!`] |
//! | modules | a whole model, its training, or a PyTorch checkpoint | [`nn`] |
//! | a compiled graph | inference with fused steps and one arena, as for an ONNX file | [`graph`] |
//! | dynamic calls | an interpreter, which learns types and devices at run time | [`runtime`] |
//!
//! Arguments are [`Tensor`]s, or [`View`]s and [`ViewMut`]s of the caller's own memory. Bad input
//! is an [`Error`], returned before anything is written.
//!
//! Sums are kept in [`Element::Acc`] and rounded once. On one machine, the bits of a result do not
//! depend on the number of threads.

#![warn(missing_debug_implementations)]

// The derive macro's paths start with the crate's name.
extern crate self as monokern;

#[doc(hidden)]
#[path = "specialize/mod.rs"]
pub mod __specialize;
mod backend;
#[cfg(feature = "capi")]
mod capi;
mod const_error;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod device;
mod element;
mod error;
#[cfg(any(feature = "capi", all(feature = "thnn", target_os = "linux")))]
mod foreign;
pub mod graph;
#[cfg(feature = "ndarray-0_17")]
mod interop;
mod lower;
pub mod nn;
mod op;
mod plan;
mod quantized;
pub mod runtime;
mod sync;
mod tensor;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;
#[cfg(all(feature = "thnn", target_os = "linux"))]
mod thnn;
mod transfer;

pub use half::{bf16, f16};
/// Declares a convolution, a linear layer or a batch norm whose type and shape are constants.
///
#[doc = include_str!("../docs/specialize.md")]
///
pub use monokern_macros::specialize;

pub use backend::{Algorithm, Backend, Nonlinearity, Quantization};
pub use cpu::{Isa, ThreadPool};
#[cfg(feature = "cuda")]
pub use cuda::Cuda;
pub use device::{Cpu, Device};
pub use element::{DType, Element, Storable};
pub use error::{Error, ErrorKind, Result};
pub use op::*;
pub use plan::{
    BackwardInputPlan, BackwardParamsPlan, ForwardPlan, PackedLayer, PackedPlan, Scratch,
};
pub use quantized::{QuantizedEpilogue, QuantizedLayer, QuantizedPlan};
pub use tensor::{Layout, Tensor, TensorRef, View, ViewMut};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/api.md")]
#[doc = include_str!("../docs/operators.md")]
#[doc = include_str!("../docs/quantized.md")]
#[doc = include_str!("../docs/nn.md")]
#[doc = include_str!("../docs/training.md")]
#[doc = include_str!("../docs/runtime.md")]
struct Manual;
