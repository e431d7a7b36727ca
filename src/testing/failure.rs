//! What a failed check says.

use std::fmt::{self, Debug, Display};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// How a check of one pass went: whether there was anything to check, or what was wrong.
pub(super) type Verdict = Result<bool, String>;

/// A check that failed: what was wrong, then the code that repeats it.
///
/// `Debug` prints the same as `Display`, so a test may return it or unwrap it.
#[derive(Clone, PartialEq, Eq)]
pub struct Failure {
    message: String,
    is_unsupported: bool,
}

impl Failure {
    /// A failure of a check of your own.
    pub fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), is_unsupported: false }
    }

    /// Tells [`for_all`](super::for_all) to draw another problem in place of this one.
    pub fn unsupported(message: impl Display) -> Self {
        Self { is_unsupported: true, ..Self::new(message) }
    }

    /// Whether nothing was checked, because the kernel supports none of the calls.
    pub fn is_unsupported(&self) -> bool {
        self.is_unsupported
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}

/// The result of `body`, or the message that it panics with.
pub(crate) fn caught<R>(body: impl FnOnce() -> R) -> Result<R, String> {
    catch_unwind(AssertUnwindSafe(body)).map_err(|payload| {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        formatted.or(payload.downcast_ref().copied()).unwrap_or("a panic").to_owned()
    })
}
