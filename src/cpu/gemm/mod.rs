//! The matrix product (GEMM) under convolution, linear layers and `MatMul`.
//!
//! A [`Microkernel`](super::kernel::Microkernel) multiplies matrices that are in the cache. This
//! layer says what that costs, packs B for it, tabulates the addresses of small products, and
//! divides the scratch. Its words are BLIS's:
//! `C (M × N) = A (M × K) · B (K × N)`, in register tiles of MR × NR, with K in blocks of KC.

mod batched;
mod cost;
mod indirect;
mod pack;
mod scratch;

pub(super) use batched::matmul;
pub(super) use cost::{CALL, Model, cheapest, fetched_len};
pub(super) use indirect::{GemmLoops, IndirectGemm};
pub(super) use pack::{pack_b, packing_spare};
pub(super) use scratch::{LINE, ScratchLen, aligned, carve, carved_len, odd_lines, try_collect};
