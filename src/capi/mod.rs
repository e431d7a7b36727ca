//! The C interface that `monokern.h` declares.
//!
//! Pointers arrive as types that Rust code cannot construct, such as [`borrow::Input`]. Holding one
//! is the caller's promise that it keeps the header's contract, so the functions here are safe code.
#![expect(unsafe_code, reason = "the C interface")]

mod borrow;
mod call;
mod device;
mod dispatch;
mod dlpack;
mod layer;
mod norm;
mod options;
mod params;
mod prelu;
mod quantized;
mod status;

use crate::{Cpu, Error};
use status::{Status, guard};

/// More threads than this are taken for a mistake, which could exhaust the process.
const MAX_THREADS: usize = 1024;

#[unsafe(no_mangle)]
extern "C" fn monokern_set_num_threads(count: i32) -> Status {
    guard(|| match usize::try_from(count) {
        Ok(count @ ..=MAX_THREADS) => {
            Cpu::set_num_threads(count);
            Ok(())
        }
        _ => Err(Error::option("count", format_args!("0 to {MAX_THREADS} threads"), count)),
    })
}
