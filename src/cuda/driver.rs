//! Calls into the driver, and what its failures become.

use std::error::Error as _;
use std::ffi::{CStr, c_char};
use std::{fmt, mem, ptr};

use cust::sys::{self, CUresult};

use super::forwarders::load_driver;
use crate::error::{Error, ErrorKind, Result};

/// Calls a function of `cust::sys`, which is `unsafe`, and gives its [`Status`].
macro_rules! status {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        let function: unsafe extern "C" fn($($crate::cuda::driver::status!(@infer $argument)),*) -> _ =
            cust::sys::$function;
        $crate::cuda::driver::DriverFunction::invoke(function, ($($argument,)*))
    }};
    (@infer $argument:expr) => { _ };
}

/// The same, with any status but success as an error.
macro_rules! call {
    ($function:ident $arguments:tt) => {
        $crate::cuda::driver::status!($function $arguments).check(stringify!($function))
    };
}
pub(super) use {call, status};

/// A function that `cust` declares to return a `CUresult`. Drivers return codes which that enum
/// lacks, so a plain call would be undefined behaviour.
pub(super) trait DriverFunction {
    type Arguments;

    /// # Safety
    /// The arguments must be as the driver's manual asks.
    unsafe fn invoke(self, arguments: Self::Arguments) -> Status;
}

/// Implements [`DriverFunction`] for every number of arguments up to that given.
macro_rules! driver_functions {
    () => {};
    ($first:ident $($rest:ident)*) => {
        driver_functions!(@one $first $($rest)*);
        driver_functions!($($rest)*);
    };
    (@one $($A:ident)*) => {
        impl<$($A),*> DriverFunction for unsafe extern "C" fn($($A),*) -> CUresult {
            type Arguments = ($($A,)*);

            #[expect(non_snake_case, reason = "each argument is named after its type")]
            unsafe fn invoke(self, ($($A,)*): Self::Arguments) -> Status {
                // SAFETY: this is the function's signature in C, and the caller vouches for the rest.
                unsafe { mem::transmute::<Self, unsafe extern "C" fn($($A),*) -> Status>(self)($($A),*) }
            }
        }
    };
}
driver_functions!(A B C D E F G H I J K);

/// A `CUresult` that may have any value.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Status(i32);

impl Status {
    pub fn is(self, known: CUresult) -> bool {
        self.0 == known as i32
    }

    /// The outcome of the `function` that returned this.
    pub fn check(self, function: &str) -> Result<()> {
        if self.is(CUresult::CUDA_SUCCESS) {
            return Ok(());
        }
        Err(device_error(self.kind(), format_args!("{function} returned {self}")))
    }

    fn kind(self) -> ErrorKind {
        use CUresult::*;
        const KINDS: &[(CUresult, ErrorKind)] = &[
            (CUDA_ERROR_OUT_OF_MEMORY, ErrorKind::OutOfMemory),
            (CUDA_ERROR_STUB_LIBRARY, ErrorKind::NoDriver),
            (CUDA_ERROR_NO_DEVICE, ErrorKind::NoDevice),
            (CUDA_ERROR_INVALID_IMAGE, ErrorKind::Jit),
            (CUDA_ERROR_NO_BINARY_FOR_GPU, ErrorKind::Jit),
            (CUDA_ERROR_INVALID_PTX, ErrorKind::Jit),
            (CUDA_ERROR_JIT_COMPILER_NOT_FOUND, ErrorKind::Jit),
            (CUDA_ERROR_UNSUPPORTED_PTX_VERSION, ErrorKind::Jit),
            (CUDA_ERROR_JIT_COMPILATION_DISABLED, ErrorKind::Jit),
        ];
        let known = KINDS.iter().find(|(status, _)| self.is(*status));
        known.map_or(ErrorKind::Driver, |(_, kind)| *kind)
    }

    /// What `cuGetErrorName` or `cuGetErrorString` says of the status.
    fn text(self, look_up: LookUp<CUresult>) -> Option<&'static str> {
        let mut text = ptr::null();
        // SAFETY: this is the function's signature in C. It stores a static string, or null.
        unsafe {
            mem::transmute::<LookUp<CUresult>, LookUp<Self>>(look_up)(self, &raw mut text);
            (!text.is_null()).then(|| CStr::from_ptr(text))?.to_str().ok()
        }
    }
}

type LookUp<S> = unsafe extern "C" fn(S, *mut *const c_char) -> S;

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.text(sys::cuGetErrorName).unwrap_or("an unknown error");
        write!(f, "{name} ({})", self.0)?;
        self.text(sys::cuGetErrorString).map_or(Ok(()), |meaning| write!(f, ": {meaning}"))
    }
}

#[cold]
pub(super) fn device_error(kind: ErrorKind, message: impl fmt::Display) -> Error {
    Error::with_message(kind, "device", message.to_string())
}

/// Loads and initializes the driver, if that has not been done.
pub(super) fn initialize() -> Result<()> {
    load_driver().map_err(|error| {
        let cause = error.source().unwrap_or(&error);
        device_error(ErrorKind::NoDriver, format_args!("cannot load the CUDA driver: {cause}"))
    })?;
    // SAFETY: it may be called at any time, and any number of times.
    unsafe { call!(cuInit(0)) }
}
