//! Calls the C interface as C would, through declarations of its own.
#![expect(unsafe_code, reason = "the C interface")]
#![expect(clippy::undocumented_unsafe_blocks, reason = "each is a call with live arguments")]

mod binding;
mod by_name;
mod header;
mod quantized;
mod refusals;
mod results;
