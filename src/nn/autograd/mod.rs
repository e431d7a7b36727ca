//! Reverse-mode differentiation.
//!
//! Within [`Context::record`](super::Context::record), each operator adds a node to the context's
//! [`Graph`], and its result carries that node's number as its [`Trace`]. Numbers rise with time, so
//! a backward pass visits the nodes from the highest down, with no recursion.

mod backward;
mod by_hand;
mod check;
mod graph;
mod operation;
mod reads;
mod stacks;

pub(super) use backward::Flow;
pub(super) use by_hand::{ByHand, no_backward};
pub use check::check_gradients;
pub(super) use graph::{Graph, Trace};
pub(super) use operation::Operation;
