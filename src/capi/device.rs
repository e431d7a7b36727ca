//! Turns a tensor's device and the thread's stream into a backend.

use std::ffi::c_void;
use std::fmt;

use super::status::{Status, guard};
use crate::{Backend, Cpu, DType, Element, Result, Tensor, TensorRef};

/// A device that this build supports.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Location {
    Cpu,
    #[cfg(feature = "cuda")]
    Cuda(usize),
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => write!(f, "kDLCPU"),
            #[cfg(feature = "cuda")]
            Self::Cuda(ordinal) => write!(f, "kDLCUDA {ordinal}"),
        }
    }
}

/// What a call is instantiated for: the device and the element type of its first tensor.
#[derive(Clone, Copy)]
pub(super) struct Signature {
    pub location: Location,
    pub dtype: DType,
}

/// A packed layer lives where its weight does, and for longer than the caller's stream may.
pub(super) trait Keep: Backend {
    /// A copy of `weight` to pack in its place, if one is needed for that.
    fn keep<T: Element>(&self, weight: &TensorRef<T, Self>) -> Result<Option<Tensor<T, Self>>>;
}

impl Keep for Cpu {
    fn keep<T: Element>(&self, _: &TensorRef<T>) -> Result<Option<Tensor<T>>> {
        Ok(None)
    }
}

/// A stream for each layer also lets the caller's streams read it at the same time.
#[cfg(feature = "cuda")]
impl Keep for crate::Cuda {
    fn keep<T: Element>(&self, weight: &TensorRef<T, Self>) -> Result<Option<Tensor<T, Self>>> {
        self.check_not_capturing("to pack weights")?;
        Ok(Some(weight.to_device(&self.new_stream()?)?))
    }
}

#[cfg(feature = "cuda")]
thread_local! {
    static STREAM: std::cell::Cell<*mut c_void> = const { std::cell::Cell::new(std::ptr::null_mut()) };
}

/// A GPU with this thread's stream. It must not outlive the call, for the stream may not.
#[cfg(feature = "cuda")]
pub(super) fn cuda(ordinal: usize) -> Result<crate::Cuda> {
    // SAFETY: the header asks that the thread's stream be alive during each call.
    unsafe { crate::Cuda::new(ordinal)?.with_raw_stream(STREAM.get()) }
}

#[cfg(feature = "cuda")]
fn set_stream(stream: *mut c_void) -> Result<()> {
    STREAM.set(stream);
    Ok(())
}

#[cfg(not(feature = "cuda"))]
fn set_stream(stream: *mut c_void) -> Result<()> {
    if stream.is_null() {
        return Ok(());
    }
    let expected = "null, because there is no CUDA backend";
    Err(super::status::unsupported("stream", expected, format_args!("{stream:p}")))
}

#[unsafe(no_mangle)]
extern "C" fn monokern_set_stream(stream: *mut c_void) -> Status {
    guard(|| set_stream(stream))
}
