//! Turns errors and panics into a status code and a message.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::fmt::Display;

use crate::foreign::catch;
use crate::{Error, ErrorKind, Result};

/// The header's status codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub(super) enum Status {
    Ok = 0,
    InvalidArgument = 1,
    Unsupported = 2,
    OutOfMemory = 3,
    DeviceError = 4,
    InternalError = 5,
}

impl From<ErrorKind> for Status {
    fn from(kind: ErrorKind) -> Self {
        use ErrorKind::*;
        match kind {
            Unsupported => Self::Unsupported,
            OutOfMemory => Self::OutOfMemory,
            NoDriver | NoDevice | Jit | Driver => Self::DeviceError,
            // Only a panic has this kind here.
            Other => Self::InternalError,
            _ => Self::InvalidArgument,
        }
    }
}

pub(super) fn unsupported(name: &'static str, expected: impl Display, got: impl Display) -> Error {
    Error::new(ErrorKind::Unsupported, name, expected, got)
}

thread_local! {
    static LAST_ERROR: RefCell<Option<CString>> = const { RefCell::new(None) };
}

/// Runs the body of an exported function, and records its outcome for `monokern_last_error`.
pub(super) fn guard(body: impl FnOnce() -> Result<()>) -> Status {
    let error = catch(body).err();
    let status = error.as_ref().map_or(Status::Ok, |error| error.kind().into());
    let message = error.and_then(|error| CString::new(error.to_string().replace('\0', " ")).ok());
    // A call made while the thread exits has nowhere to leave its message.
    _ = LAST_ERROR.try_with(|last| last.replace(message));
    status
}

#[unsafe(no_mangle)]
extern "C" fn monokern_last_error() -> *const c_char {
    let message = LAST_ERROR.try_with(|last| last.borrow().as_ref().map(|text| text.as_ptr()));
    message.ok().flatten().unwrap_or(c"".as_ptr())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_internal_error() {
        assert_eq!(guard(|| panic!("tile\0{}", std::hint::black_box(7))), Status::InternalError);
        assert_eq!(LAST_ERROR.take().as_deref(), Some(c"internal error: tile 7"));
    }
}
