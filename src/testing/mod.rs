//! A plain `f64` reference for every operation, and the means to hold the kernels to it.
//!
//! A [`Case`] gives an operation's shapes and options, and a [`Setup`] its element type, layouts
//! and values. Together they make a series of calls, each with the results that the reference
//! expects. [`check`] runs those under several configurations of the backend.

mod arrangement;
mod array;
mod calls;
mod case;
mod guarded;
mod harness;
mod properties;
mod random;
mod reference;
mod setup;
mod strategies;
mod tolerance;

pub(crate) use arrangement::Arrangement;
pub(crate) use case::{Axis, ConvCase, LayerCase, LinearCase};
pub(crate) use harness::{Case, check};
pub(crate) use setup::{DTYPES, Setup, Values};
