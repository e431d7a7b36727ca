//! Graphs of operators, compiled for inference.
//!
#![doc = include_str!("../../docs/graph.md")]

// The way of a graph through this module:
//
//   builder     a `Graph`, which knows no shapes; what is constant is folded as it is built
//   weights     once: layers take on the constants after them, and are packed when first run
//   tracer      for each new set of input shapes: a `Trace`, in which shape arithmetic is folded
//   fuse        patterns, which see exact shapes
//   placement   layouts, and which values are views of which buffers
//   arena       the buffers' offsets
//   stage       the steps, bound to a device
//   executable  the cache of stages, and the loop that runs them

mod arena;
mod array;
mod builder;
mod executable;
mod function;
mod fuse;
mod host;
mod infer;
mod kernel;
mod op;
mod placement;
mod quantized;
mod shorthand;
mod stage;
mod trace;
mod tracer;
mod view;
mod weights;

pub use array::{Array, ArrayRef};
pub use builder::{Graph, Value};
pub(crate) use executable::Workspace;
pub use executable::{Executable, StepTime};
pub use op::Op;
pub use trace::{Trace, Traced};
pub use tracer::Subgraph;
