//! Turns errors and panics into a status code and a message.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::{Error, ErrorKind};

pub(super) type Result<T> = std::result::Result<T, Failure>;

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

/// Why a call failed. Its message is `argument: reason`.
pub(super) struct Failure {
    status: Status,
    argument: String,
    reason: String,
}

impl Failure {
    #[cold]
    pub fn invalid(argument: &str, expected: impl Display, got: impl Display) -> Self {
        let reason = format!("expected {expected}, got {got}");
        Self { status: Status::InvalidArgument, argument: argument.into(), reason }
    }

    #[cold]
    pub fn unsupported(argument: &str, expected: impl Display, got: impl Display) -> Self {
        Self { status: Status::Unsupported, ..Self::invalid(argument, expected, got) }
    }

    /// The same failure, attributed to another argument.
    pub fn blaming(self, argument: &str) -> Self {
        Self { argument: argument.into(), ..self }
    }

    /// Uses C's name for the argument, given pairs of Rust's name and C's.
    pub fn renamed(self, names: &[(&str, &str)]) -> Self {
        match names.iter().find(|(rust, _)| *rust == self.argument) {
            Some((_, c)) => self.blaming(c),
            None => self,
        }
    }

    fn from_panic(payload: Box<dyn Any + Send>) -> Self {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let reason = formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Self {
            status: Status::InternalError,
            argument: "internal error".into(),
            reason: reason.into(),
        }
    }
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::OutOfMemory => Status::OutOfMemory,
            ErrorKind::NoDriver | ErrorKind::NoDevice | ErrorKind::Jit | ErrorKind::Driver => {
                Status::DeviceError
            }
            _ => Status::InvalidArgument,
        };
        let (argument, message) = (error.argument(), error.to_string());
        let reason = message.strip_prefix(&format!("{argument}: ")).unwrap_or(&message);
        Self { status, argument: argument.into(), reason: reason.into() }
    }
}

thread_local! {
    static LAST_ERROR: RefCell<Option<CString>> = const { RefCell::new(None) };
}

/// Runs the body of an exported function, and records its outcome for `monokern_last_error`.
pub(super) fn guard(body: impl FnOnce() -> Result<()>) -> Status {
    let outcome = catch_unwind(AssertUnwindSafe(body));
    record(outcome.unwrap_or_else(|payload| Err(Failure::from_panic(payload))))
}

fn record(outcome: Result<()>) -> Status {
    let (status, message) = match outcome {
        Ok(()) => (Status::Ok, None),
        Err(Failure { status, argument, reason }) => {
            (status, CString::new(format!("{argument}: {reason}").replace('\0', " ")).ok())
        }
    };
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
