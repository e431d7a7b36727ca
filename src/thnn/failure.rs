//! Turns errors and panics into a message for the host.

use std::ffi::CStr;

use crate::{Error, Result, foreign};

/// Pairs of Rust's name for a tensor and Torch7's.
const NAMES: [(&str, &str); 6] = [
    ("x", "input"),
    ("y", "output"),
    ("dx", "gradInput"),
    ("dy", "gradOutput"),
    ("dweight", "gradWeight"),
    ("dbias", "gradBias"),
];

/// A C string with no destructor, because the host does not return once it is handed one.
#[derive(Clone, Copy)]
pub(super) struct Message([u8; Self::CAPACITY]);

impl Message {
    const CAPACITY: usize = 512;

    fn new(error: Error) -> Self {
        let error = NAMES.iter().fold(error, |error, (rust, torch)| error.renamed(rust, torch));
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
    foreign::catch(body).map_err(Message::new)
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
