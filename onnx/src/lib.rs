#![doc = include_str!("../README.md")]
#![warn(missing_debug_implementations)]

mod error;
mod file;
mod import;
mod model;
mod node;
mod ops;
mod port;
mod table;
mod tensor;

pub use error::{Error, Result};
pub use model::{Info, Model, Outputs, Source};
pub use monokern;
pub use monokern::graph::{Array, ArrayRef, StepTime};
pub use port::{Dim, Port};
