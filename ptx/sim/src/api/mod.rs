//! The exported C functions. Each does what the CUDA driver API documents under its name.
//!
//! Callers owe what they owe the real driver: pointers that are null or valid for their purpose.
#![allow(unsafe_code, non_snake_case)]

use std::ffi::c_char;
use std::io::Write;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{LazyLock, Mutex, PoisonError};

use crate::driver::Driver;
use crate::fault::{Fault, Result, Status, fail};

/// Exports functions that run under the driver's lock and return a status.
macro_rules! exports {
    ($(fn $name:ident($driver:pat $(, $argument:ident: $type:ty)* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $crate::fault::Status {
            super::call(stringify!($name), |$driver| $body)
        }
    )*};
}

mod device;
mod graph;
mod inspect;
mod memory;
mod module;
mod stream;

/// Runs `body` with the driver to itself. A panic, which is a bug here, becomes a fault.
fn with_driver<T>(name: &str, body: impl FnOnce(&mut Driver) -> Result<T>) -> Result<T> {
    static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(Mutex::default);
    let mut driver = DRIVER.lock().unwrap_or_else(PoisonError::into_inner);
    let outcome = catch_unwind(AssertUnwindSafe(|| body(&mut driver)))
        .unwrap_or_else(|_| fail!(UNKNOWN, "the simulator panicked"));
    if let Err(Fault { message: Some(message), .. }) = &outcome {
        driver.last_fault = format!("{name}: {message}");
        _ = writeln!(std::io::stderr(), "monokern-ptx-sim: {}", driver.last_fault);
    }
    outcome
}

fn call(name: &str, body: impl FnOnce(&mut Driver) -> Result) -> Status {
    with_driver(name, body).map_or_else(|fault| fault.status, |()| Status::SUCCESS)
}

/// A pointer through which a function returns a value.
#[repr(transparent)]
struct Out<'a, T>(Option<&'a mut MaybeUninit<T>>);

impl<T> Out<'_, T> {
    /// Stores what `value` gives, which is not called if the pointer is null.
    fn set(self, value: impl FnOnce() -> Result<T>) -> Result {
        let Some(place) = self.0 else { fail!(INVALID_VALUE, "a null pointer for a result") };
        place.write(value()?);
        Ok(())
    }
}

fn check_flags(flags: u32, known: u32) -> Result {
    if flags & !known != 0 {
        fail!(INVALID_VALUE, "unknown flags {flags:#x}");
    }
    Ok(())
}

/// Writes as much of `text` as fits before a final NUL, and returns how much that was.
///
/// # Safety
///
/// `buffer` must be null or have room for `capacity` bytes.
unsafe fn write_text(text: &str, buffer: *mut c_char, capacity: usize) -> usize {
    if buffer.is_null() || capacity == 0 {
        return 0;
    }
    let len = text.len().min(capacity - 1);
    // SAFETY: `len + 1` bytes fit in the buffer, which the caller owns and `text` is not part of.
    unsafe {
        buffer.copy_from_nonoverlapping(text.as_ptr().cast(), len);
        buffer.add(len).write(0);
    }
    len
}
