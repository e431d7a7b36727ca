//! Runs kernels: one block after another, and in a block one warp at a time up to each barrier.
//!
//! That order hides races, so they are found from records of who touched each byte, and when.

mod access;
mod block;
mod copies;
mod global;
pub mod lanewise;
mod marks;
pub mod matrix;
mod profile;
pub mod program;
pub mod registers;
mod shared;
mod shuffle;
pub mod tensor_core;
mod vector;
mod warp;

pub use block::{Launch, Machine};
pub use profile::Profile;
pub use shared::SHARED_BASE;

/// What one lane stores: `N` cells of 16 bits. Single bytes take a path of their own.
#[derive(Clone, Copy, PartialEq)]
struct Piece<const N: usize> {
    cells: [u16; N],
    /// Bit `i` is set if cell `i` is poison.
    poison: u8,
}

/// The bytes in a cell.
const CELL: usize = 2;
