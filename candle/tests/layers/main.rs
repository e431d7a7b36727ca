//! The layers against candle's own, and against finite differences where it has none.

mod common;
mod convolution;
mod errors;
mod network;
mod operands;
mod variables;
