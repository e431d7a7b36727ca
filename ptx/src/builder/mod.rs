//! Writes PTX from typed registers, so that a wrong operand is a compile error.
//!
//! Inside [`Entry::build`], each operation on a [`Reg`] appends an instruction to the kernel.
//! Rust's own loops and conditions run while the kernel is written, and so unroll or specialize
//! it. Those of the kernel are functions, such as [`when`] and [`for_range`].
//!
//! ```
//! use monokern_ptx::builder::{Entry, Global, Param, Target, thread_index};
//!
//! let entry = Entry { name: "double", target: Target::Sm52, threads: 32, blocks: 1 };
//! let ptx = entry.build(|address: Param<u64>| {
//!     let element = Global::<f32>::new(address.get() + (thread_index() * 4).to_u64());
//!     element.store(element.load() * 2.0);
//! });
//! assert!(ptx.contains("mul.rn.f32"));
//! ```
//!
//! ```compile_fail
//! use monokern_ptx::builder::{Reg, thread_index};
//!
//! let _ = Reg::<f32>::new(1.0) + thread_index();
//! ```

/// Appends an instruction to the kernel.
macro_rules! emit {
    ($($format:tt)*) => { $crate::builder::entry::append(format_args!($($format)*)) };
}

/// Appends an instruction whose first operand is a new register, and returns that.
macro_rules! compute {
    ($opcode:expr $(, $operand:expr)*) => {{
        let result = $crate::builder::Reg::undefined();
        emit!("{} {}", format_args!($opcode), [result.to_string() $(, $operand.text())*].join(","));
        result
    }};
}

mod arithmetic;
mod control;
mod element;
mod entry;
mod memory;
mod param;
mod register;
mod signed;
mod warp;

pub use arithmetic::{Integer, Number, Real};
pub use control::{barrier, block_index, either, exit_if, for_range, repeat, thread_index, when};
pub use element::{Bf16, Element, F16};
pub use entry::{Entry, Target};
pub use memory::{Global, Shared, commit_copies, wait_for_copies};
pub use param::Param;
pub use register::{Operand, Reg, Value};
pub use signed::{load_byte, store_byte_if};
pub use warp::{MatrixInput, WARP, load_matrices, multiply_matrices};
