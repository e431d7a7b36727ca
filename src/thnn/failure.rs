//! Turns errors and panics into a message for the host.

use std::any::Any;
use std::ffi::CStr;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::{Error, Result};

/// Pairs of Rust's name for a tensor and Torch7's.
const NAMES: [(&str, &str); 6] = [
    ("x", "input"),
    ("y", "output"),
    ("dx", "gradInput"),
    ("dy", "gradOutput"),
    ("dweight", "gradWeight"),
    ("dbias", "gradBias"),
];

#[cold]
pub(super) fn invalid(argument: &'static str, expected: impl Display, got: impl Display) -> Error {
    Error::other(argument, format_args!("expected {expected}, got {got}"))
}

/// The same error, attributed to another argument.
#[cold]
pub(super) fn blaming(argument: &'static str, error: Error) -> Error {
    let message = error.to_string();
    let reason = message.strip_prefix(&format!("{}: ", error.argument())).unwrap_or(&message);
    Error::other(argument, reason)
}

/// A C string with no destructor, because the host does not return once it is handed one.
#[derive(Clone, Copy)]
pub(super) struct Message([u8; Self::CAPACITY]);

impl Message {
    const CAPACITY: usize = 512;

    fn new(error: Error) -> Self {
        let error = match NAMES.iter().find(|(rust, _)| *rust == error.argument()) {
            Some((_, torch)) => blaming(torch, error),
            None => error,
        };
        // Torch7's handler hands the finished text to `luaL_error` as a format.
        let text = format!("monokern: {error}").replace(['%', '\0'], "?");
        let len = text.floor_char_boundary(Self::CAPACITY - 1);
        let mut bytes = [0; Self::CAPACITY];
        bytes[..len].copy_from_slice(&text.as_bytes()[..len]);
        Self(bytes)
    }

    pub fn text(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).expect("the last byte is zero")
    }
}

/// Runs `body`, which must not call the host: catching Lua's unwinding would abort the process.
#[expect(clippy::result_large_err, reason = "a box has a destructor")]
pub(super) fn catch<R>(body: impl FnOnce() -> Result<R>) -> Result<R, Message> {
    let outcome = catch_unwind(AssertUnwindSafe(body));
    outcome.unwrap_or_else(|payload| Err(from_panic(payload))).map_err(Message::new)
}

fn from_panic(payload: Box<dyn Any + Send>) -> Error {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    let reason = formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or("a panic");
    Error::other("internal error", reason)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_message_that_is_safe_as_a_format() {
        let message = catch::<()>(|| panic!("tile\0{}%s", std::hint::black_box(7))).unwrap_err();
        assert_eq!(message.text(), c"monokern: internal error: tile?7?s");
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        let message = catch::<()>(|| Err(Error::other("dy", "é".repeat(999)))).unwrap_err();
        assert_eq!(message.text().to_str().map(str::len), Ok(Message::CAPACITY - 2));
    }
}
