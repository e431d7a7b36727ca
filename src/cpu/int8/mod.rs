//! Operators on 8-bit integers.
//!
//! A product multiplies the bytes as they are, and corrects its sums for the zero points afterwards:
//!
//! ```text
//! Σ (x − zx)(w − zw)  =  Σ x·w  −  zw · Σ x  −  zx · Σ (w − zw)
//! ```
//!
//! The last sum is known once the weights are packed. The one before is a further column of the
//! product, and only weights with a zero point need it. Every step wraps around, so the result is
//! exact whenever it fits `i32`, which packing makes sure of.

mod convert;
mod depthwise;
mod direct;
mod epilogue;
mod matmul;
mod pack;
mod plan;
mod pool;
mod run;
mod window;
mod winograd;

pub(crate) use convert::{convert, extremes, look_up};
pub(crate) use matmul::matmul;
pub(crate) use pack::{Packed, Role};
pub(crate) use plan::Plan;
pub(crate) use pool::max_pool;

use crate::element::DType;

/// The bits to invert in a byte of one type to have one of the other, and what that adds to its value.
fn conversion(from: DType, to: DType) -> (u8, i32) {
    match (from, to) {
        (DType::I8, DType::U8) => (0x80, 128),
        (DType::U8, DType::I8) => (0x80, -128),
        _ => (0, 0),
    }
}
