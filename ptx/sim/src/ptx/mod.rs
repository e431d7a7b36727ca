//! Reads PTX text, and decodes each instruction into what the machine runs.
//!
//! Whatever is not modelled is refused when the module loads.

mod arithmetic;
mod control;
mod convert;
mod decoder;
mod lexer;
mod logic;
mod memory;
mod parser;
mod scope;
mod syntax;
mod types;

pub use parser::parse;

/// Compute capabilities and a PTX version, each as ten times the major number plus the minor.
#[derive(Clone, Copy)]
struct Level {
    device: u32,
    target: u32,
    version: u32,
}
