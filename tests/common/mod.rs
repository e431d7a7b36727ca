//! Helpers that several test programs share.

use std::fmt::Debug;

use monokern::{ErrorKind, Result};

#[track_caller]
pub fn assert_refused(outcome: Result<impl Debug>, kind: ErrorKind, argument: &str) {
    let error = outcome.expect_err("the call must be refused");
    assert_eq!((error.kind(), error.argument()), (kind, argument), "{error}");
    assert!(error.to_string().starts_with(argument), "\"{error}\" does not name {argument}");
}
