//! The CUDA backend.
#![expect(unsafe_code, reason = "the driver's interface")]

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("monokern's feature `cuda` builds only for Linux on x86-64 or AArch64");

mod attention;
mod backend;
mod cast;
mod conv;
mod copy;
mod driver;
mod elementwise;
mod forwarders;
mod gather;
mod gpu;
mod matmul;
mod memory;
mod module;
mod nest;
mod norm;
mod order;
mod reduce;
mod rows;
mod sliding;
mod staging;
mod stream;
mod team;
mod transfer;
mod tuning;

use std::ffi::c_void;
use std::fmt;
use std::sync::{Arc, Mutex};

use crate::device::{Device, Queue};
use crate::error::{Error, ErrorKind, Result};
use crate::sync::lock;
use driver::{call, device_error};
use gpu::{Gpu, Properties};
use order::Readers;
use stream::Stream;
pub(crate) use tuning::Tuning;

/// `CU_STREAM_LEGACY`, the other name of the null stream.
const LEGACY_STREAM: usize = 1;

/// An NVIDIA GPU, and a stream on it. Clones are cheap, and two are equal if they are one stream.
///
/// A tensor belongs to the stream that it was made on. A call is queued on the stream of its first
/// tensor and returns without waiting. Its other tensors may belong to any stream of the same GPU:
/// results are as if the calls ran in the order they were made, and any argument may be dropped or
/// reused as soon as the call returns.
///
/// ```no_run
/// use monokern::{Cuda, Relu, Tensor};
///
/// let gpu = Cuda::new(0)?;
/// let x = Tensor::from_vec(vec![-1.0f32, 2.0], &[2])?.to_device(&gpu)?;
/// assert_eq!(Relu::new().forward(&x)?.to_vec()?, [0.0, 2.0]);
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone)]
pub struct Cuda(Arc<Shared>);

struct Shared {
    stream: Stream,
    readers: Mutex<Readers>,
    /// Those of the GPU, with this stream's tuning.
    properties: Properties,
}

impl Device for Cuda {}

impl Cuda {
    /// The number of GPUs that the driver offers, which may be zero. No driver is an error.
    pub fn count() -> Result<usize> {
        match driver::initialize() {
            Err(error) if error.kind() == ErrorKind::NoDevice => return Ok(0),
            outcome => outcome?,
        }
        let mut count = 0;
        // SAFETY: the result has a place to go.
        unsafe { call!(cuDeviceGetCount(&raw mut count)) }?;
        Ok(count as usize)
    }

    /// GPU number `ordinal`, counted from zero, with its legacy default stream.
    ///
    /// The first call loads the driver and opens the GPU's primary context, which stays open.
    /// After an error, such as [`ErrorKind::NoDriver`], a later call tries again.
    pub fn new(ordinal: usize) -> Result<Self> {
        static OPENED: Mutex<Vec<Cuda>> = Mutex::new(Vec::new());
        let mut opened = lock(&OPENED);
        if let Some(device) = opened.iter().find(|device| device.ordinal() == ordinal) {
            return Ok(device.clone());
        }
        let count = Self::count()?;
        if ordinal >= count {
            let message = format_args!("there is no GPU {ordinal}: the CUDA driver finds {count}");
            return Err(device_error(ErrorKind::NoDevice, message));
        }
        let gpu = Box::leak(Box::new(Gpu::open(ordinal)?));
        let device = Self::on(Stream::legacy(gpu), Tuning::default());
        opened.push(device.clone());
        Ok(device)
    }

    /// The same GPU with a new stream, whose work may overlap that of every other.
    ///
    /// The stream lives as long as any clone, or anything made on it.
    pub fn new_stream(&self) -> Result<Self> {
        self.tuned(self.properties().tuning)
    }

    /// The same, with other options for the calls on it.
    pub(crate) fn tuned(&self, tuning: Tuning) -> Result<Self> {
        Ok(Self::on(Stream::create(self.gpu())?, tuning))
    }

    /// The same GPU with another library's `CUstream` or `cudaStream_t`, which is not taken over.
    /// Null is the legacy default stream. A stream of another GPU or context is refused.
    ///
    /// # Safety
    /// `stream` must be one and the same live stream whenever, and on whichever thread, the result
    /// is used. Dropping anything that was made on it is a use.
    pub unsafe fn with_raw_stream(&self, stream: *mut c_void) -> Result<Self> {
        let device = if stream.is_null() || stream.addr() == LEGACY_STREAM {
            Self::new(self.ordinal())?
        } else {
            // SAFETY: the caller vouches for the stream.
            let stream =
                unsafe { Stream::borrow(self.gpu(), stream.cast()) }?.ok_or_else(|| {
                    let expected =
                        format_args!("a stream in GPU {}'s primary context", self.ordinal());
                    Error::new(
                        ErrorKind::DeviceMismatch,
                        "stream",
                        expected,
                        "one in another context",
                    )
                })?;
            Self::on(stream, self.properties().tuning)
        };
        device.expose();
        Ok(device)
    }

    /// The `CUstream`, which is null for the legacy default stream. Work that another library
    /// queues on it is ordered with every call on this stream's tensors, from whichever stream.
    ///
    /// That has a price: from now on, other streams that read those tensors take turns.
    pub fn raw_stream(&self) -> *mut c_void {
        self.expose();
        self.stream().raw.cast()
    }

    /// Waits for the work queued on the stream, and reports any failure of it.
    pub fn synchronize(&self) -> Result<()> {
        self.stream().synchronize()
    }

    /// The GPU's number.
    pub fn ordinal(&self) -> usize {
        self.gpu().ordinal
    }

    /// The GPU's name, as the driver gives it.
    pub fn name(&self) -> &str {
        &self.gpu().name
    }

    /// The GPU's major and minor version: `(9, 0)` for `sm_90`.
    pub fn compute_capability(&self) -> (u32, u32) {
        let capability = self.properties().capability;
        (capability / 10, capability % 10)
    }

    /// Refuses what cannot be part of a CUDA graph, before the driver would fail the whole capture.
    pub(crate) fn check_not_capturing(&self, purpose: &str) -> Result<()> {
        if self.stream().is_capturing()? {
            let expected = format_args!("one that is not capturing a CUDA graph, {purpose}");
            return Err(Error::new(ErrorKind::Unsupported, "stream", expected, "one that is"));
        }
        Ok(())
    }

    fn on(stream: Stream, tuning: Tuning) -> Self {
        let properties = Properties { tuning, ..stream.gpu.properties };
        Self(Arc::new(Shared { stream, readers: Mutex::default(), properties }))
    }

    fn stream(&self) -> &Stream {
        &self.0.stream
    }

    fn gpu(&self) -> &'static Gpu {
        self.stream().gpu
    }

    fn properties(&self) -> &Properties {
        &self.0.properties
    }
}

impl PartialEq for Cuda {
    fn eq(&self, other: &Self) -> bool {
        self.ordinal() == other.ordinal() && self.stream().raw == other.stream().raw
    }
}

impl Eq for Cuda {}

impl fmt::Debug for Cuda {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.ordinal(), self.stream().raw) {
            (ordinal, stream) if stream.is_null() => write!(f, "Cuda({ordinal})"),
            (ordinal, stream) => write!(f, "Cuda({ordinal}, stream {stream:p})"),
        }
    }
}
