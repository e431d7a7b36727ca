//! What any tensor can do with its elements, on any device: copy them, cast them and print them.

mod copy;
mod display;

pub(crate) use copy::{copy, copy_to_new};
