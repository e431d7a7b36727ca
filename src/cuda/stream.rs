//! The driver's streams and events.

use std::ptr;

use cust::sys::CUevent_flags::CU_EVENT_DISABLE_TIMING;
use cust::sys::CUstream_flags::CU_STREAM_NON_BLOCKING;
use cust::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
use cust::sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
use cust::sys::{CUevent, CUresult, CUstream};

use super::driver::{call, status};
use super::gpu::Gpu;
use crate::error::Result;

/// A queue of work on one GPU.
pub(super) struct Stream {
    pub gpu: &'static Gpu,
    pub raw: CUstream,
    owned: bool,
}

// SAFETY: any thread may use a stream, and several at once.
unsafe impl Send for Stream {}
// SAFETY: as above.
unsafe impl Sync for Stream {}

impl Stream {
    /// The legacy default stream, which always exists.
    pub fn legacy(gpu: &'static Gpu) -> Self {
        Self { gpu, raw: ptr::null_mut(), owned: false }
    }

    /// A stream that has no implicit order with the legacy one.
    pub fn create(gpu: &'static Gpu) -> Result<Self> {
        let (_current, mut raw) = (gpu.context.enter()?, ptr::null_mut());
        // SAFETY: the result has a place to go.
        unsafe { call!(cuStreamCreate(&raw mut raw, CU_STREAM_NON_BLOCKING as u32)) }?;
        Ok(Self { gpu, raw, owned: true })
    }

    /// Another library's stream, or `None` if it is not in the GPU's primary context.
    ///
    /// # Safety
    /// `raw` must be a stream whenever the result is used.
    pub unsafe fn borrow(gpu: &'static Gpu, raw: CUstream) -> Result<Option<Self>> {
        let (_current, mut context) = (gpu.context.enter()?, ptr::null_mut());
        // SAFETY: the caller vouches for the stream.
        unsafe { call!(cuStreamGetCtx(raw, &raw mut context)) }?;
        Ok((context == gpu.context.0).then(|| Self { gpu, raw, owned: false }))
    }

    /// Whether its work goes into a CUDA graph, and runs only when that is launched.
    pub fn is_capturing(&self) -> Result<bool> {
        let (_current, mut status) = (self.gpu.context.enter()?, CU_STREAM_CAPTURE_STATUS_NONE);
        // SAFETY: the stream is alive, and the result has a place to go.
        unsafe { call!(cuStreamIsCapturing(self.raw, &raw mut status)) }?;
        Ok(status != CU_STREAM_CAPTURE_STATUS_NONE)
    }

    /// An event that follows all the work queued so far.
    pub fn record(&self) -> Result<Event> {
        let is_captured = self.is_capturing()?;
        let (_current, mut raw) = (self.gpu.context.enter()?, ptr::null_mut());
        // SAFETY: the result has a place to go.
        unsafe { call!(cuEventCreate(&raw mut raw, CU_EVENT_DISABLE_TIMING as u32)) }?;
        let event = Event { gpu: self.gpu, raw, is_captured };
        // SAFETY: both are alive, and in one context.
        unsafe { call!(cuEventRecord(event.raw, self.raw)) }?;
        Ok(event)
    }

    /// Holds back the work queued from now on until `event`. The host waits only during a capture,
    /// as a graph cannot depend on work outside it.
    pub fn follow(&self, event: &Event) -> Result<()> {
        if !event.is_captured && self.is_capturing()? {
            return event.synchronize_beside_capture();
        }
        let _current = self.gpu.context.enter()?;
        // SAFETY: both are alive.
        unsafe { call!(cuStreamWaitEvent(self.raw, event.raw, 0)) }
    }

    pub fn synchronize(&self) -> Result<()> {
        let _current = self.gpu.context.enter()?;
        // SAFETY: the stream is alive.
        unsafe { call!(cuStreamSynchronize(self.raw)) }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.owned
            && let Ok(_current) = self.gpu.context.enter()
        {
            // SAFETY: this is the last use. The driver lets the queued work finish.
            _ = unsafe { call!(cuStreamDestroy_v2(self.raw)) };
        }
    }
}

/// A point in a stream's work. It stays valid when the stream is destroyed.
pub(super) struct Event {
    gpu: &'static Gpu,
    raw: CUevent,
    is_captured: bool,
}

// SAFETY: any thread may use an event.
unsafe impl Send for Event {}

impl Event {
    pub fn has_passed(&self) -> Result<bool> {
        let _current = self.gpu.context.enter()?;
        // SAFETY: the event is alive.
        match unsafe { status!(cuEventQuery(self.raw)) } {
            status if status.is(CUresult::CUDA_ERROR_NOT_READY) => Ok(false),
            status => status.check("cuEventQuery").map(|()| true),
        }
    }

    pub fn synchronize(&self) -> Result<()> {
        let _current = self.gpu.context.enter()?;
        // SAFETY: the event is alive.
        unsafe { call!(cuEventSynchronize(self.raw)) }
    }

    /// A capture forbids every wait unless the thread's mode is relaxed, lest the graph rely on one.
    fn synchronize_beside_capture(&self) -> Result<()> {
        let (_current, mut mode) = (self.gpu.context.enter()?, CU_STREAM_CAPTURE_MODE_RELAXED);
        // SAFETY: the pointer is to a mode, and the driver stores another there.
        let mut exchange = || unsafe { call!(cuThreadExchangeStreamCaptureMode(&raw mut mode)) };
        exchange()?;
        self.synchronize().and(exchange())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if let Ok(_current) = self.gpu.context.enter() {
            // SAFETY: this is the last use. Streams that follow the event still do.
            _ = unsafe { call!(cuEventDestroy_v2(self.raw)) };
        }
    }
}
