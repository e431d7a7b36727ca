//! Instructions that the threads of a warp execute together.

use super::arithmetic::Real;
use super::memory::Shared;
use super::register::{Reg, Value, list};

/// The threads of a warp.
pub const WARP: u32 = 32;

impl<A: Real> Reg<A> {
    /// The value in the lane whose index differs from this one's by the bits of `mask`.
    pub fn exchange(self, mask: Reg<u32>) -> Self {
        let words = || Vec::from_iter((0..size_of::<A>() / 4).map(|_| Reg::<u32>::undefined()));
        let (own, other, result, bits) = (words(), words(), Self::undefined(), 8 * size_of::<A>());
        emit!("mov.b{bits} {},{self}", list(&own));
        for (own, other) in own.iter().zip(&other) {
            emit!("shfl.sync.bfly.b32 {other},{own},{mask},31,-1");
        }
        emit!("mov.b{bits} {result},{}", list(&other));
        result
    }
}

/// Loads four matrices of 8 rows of 16 bytes. Lane `8 × i + j` points to row `j` of matrix `i`.
///
/// Lane `4 × j + w` receives word `w` of row `j` of each, after any transposition of 16-bit units.
pub fn load_matrices<T: Value>(row: Shared<T>, transposed: bool) -> [Reg<u32>; 4] {
    let matrices = [(); 4].map(|()| Reg::undefined());
    let modifier = if transposed { ".trans" } else { "" };
    emit!("ldmatrix.sync.aligned.m8n8.x4{modifier}.shared.b16 {},{row}", list(&matrices));
    matrices
}

/// A type that tensor cores multiply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatrixInput {
    /// Half precision.
    F16,
    /// The upper half of an `f32`.
    Bf16,
    /// An `f32` with 10 bits of fraction.
    Tf32,
}

/// Adds to 16 × 8 sums the product of 16 rows and 8 columns, each of 32 bytes.
///
/// Lane `4 × j + w` holds columns `2w` and `2w + 1` of rows `j` and `j + 8` of the sums.
pub fn multiply_matrices(
    input: MatrixInput,
    sums: &[Reg<f32>; 4],
    rows: &[Reg<u32>; 4],
    columns: &[Reg<u32>; 2],
) {
    let (depth, kind) = match input {
        MatrixInput::F16 => (16, "f16"),
        MatrixInput::Bf16 => (16, "bf16"),
        MatrixInput::Tf32 => (8, "tf32"),
    };
    let (sums, rows, columns) = (list(sums), list(rows), list(columns));
    emit!(
        "mma.sync.aligned.m16n8k{depth}.row.col.f32.{kind}.{kind}.f32 {sums},{rows},{columns},{sums}"
    );
}
