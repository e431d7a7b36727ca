//! The driver's status codes, and the failures that carry them.

use std::ffi::CStr;

/// A `CUresult`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Status(pub i32);

macro_rules! statuses {
    ($($name:ident = $code:literal, $text:literal;)*) => {
        #[allow(dead_code, reason = "some codes come only from MONOKERN_SIM_FAIL")]
        impl Status {
            pub const SUCCESS: Self = Self(0);
            $(pub const $name: Self = Self($code);)*

            /// The code's name and description, if it is a known one.
            pub fn texts(self) -> Option<(&'static CStr, &'static CStr)> {
                let (name, text) = match self {
                    Self::SUCCESS => ("CUDA_SUCCESS\0", c"no error"),
                    $(Self::$name => (concat!("CUDA_ERROR_", stringify!($name), "\0"), $text),)*
                    _ => return None,
                };
                Some((CStr::from_bytes_with_nul(name.as_bytes()).ok()?, text))
            }
        }
    };
}

statuses! {
    INVALID_VALUE = 1, c"invalid argument";
    OUT_OF_MEMORY = 2, c"out of memory";
    NOT_INITIALIZED = 3, c"the driver is not initialized";
    DEINITIALIZED = 4, c"the driver is shutting down";
    STUB_LIBRARY = 34, c"the driver is a stub library";
    DEVICE_UNAVAILABLE = 46, c"the device is busy or unavailable";
    NO_DEVICE = 100, c"no CUDA device was found";
    INVALID_DEVICE = 101, c"invalid device ordinal";
    INVALID_CONTEXT = 201, c"invalid device context";
    INVALID_PTX = 218, c"PTX compilation failed";
    UNSUPPORTED_PTX_VERSION = 222, c"the PTX is newer than the driver";
    INVALID_HANDLE = 400, c"invalid resource handle";
    ILLEGAL_STATE = 401, c"the object is not in a state for this call";
    NOT_FOUND = 500, c"named symbol not found";
    NOT_READY = 600, c"queued work has not finished";
    ILLEGAL_ADDRESS = 700, c"illegal memory access";
    LAUNCH_TIMEOUT = 702, c"the launch timed out";
    CONTEXT_IS_DESTROYED = 709, c"the context is destroyed";
    MISALIGNED_ADDRESS = 716, c"misaligned address";
    LAUNCH_FAILED = 719, c"the launch failed";
    NOT_SUPPORTED = 801, c"operation not supported";
    SYSTEM_DRIVER_MISMATCH = 803, c"the driver does not match the kernel module";
    COMPAT_NOT_SUPPORTED_ON_DEVICE = 804, c"the device has no forward compatibility";
    STREAM_CAPTURE_UNSUPPORTED = 900, c"not permitted while a stream is capturing";
    STREAM_CAPTURE_INVALIDATED = 901, c"an earlier error has invalidated the capture";
    STREAM_CAPTURE_MERGE = 902, c"two captures would be merged";
    STREAM_CAPTURE_UNMATCHED = 903, c"the capture did not begin on this stream";
    STREAM_CAPTURE_UNJOINED = 904, c"the capture has a fork that was not joined";
    STREAM_CAPTURE_ISOLATION = 905, c"a dependency would cross the capture's boundary";
    STREAM_CAPTURE_IMPLICIT = 906, c"the legacy stream would depend on a capturing one";
    CAPTURED_EVENT = 907, c"the event was last recorded in a capture";
    UNKNOWN = 999, c"unknown error";
}

/// A failed call. One with a message is a mistake of the caller's, and is reported.
#[derive(Debug)]
pub struct Fault {
    pub status: Status,
    pub message: Option<Box<str>>,
}

pub type Result<T = ()> = std::result::Result<T, Fault>;

impl From<Status> for Fault {
    fn from(status: Status) -> Self {
        Self { status, message: None }
    }
}

impl Fault {
    #[cold]
    pub fn new(status: Status, message: std::fmt::Arguments) -> Self {
        Self { status, message: Some(message.to_string().into()) }
    }

    /// Says where the fault happened, ahead of what it was.
    #[cold]
    pub fn at(self, place: std::fmt::Arguments) -> Self {
        Self::new(self.status, format_args!("{place}: {}", self.message.unwrap_or_default()))
    }
}

/// Returns from the function with a [`Fault`] of the named status and a formatted message.
macro_rules! fail {
    ($status:ident, $($message:tt)*) => {
        return Err($crate::fault::Fault::new(
            $crate::fault::Status::$status,
            format_args!($($message)*),
        ))
    };
}
pub(crate) use fail;
