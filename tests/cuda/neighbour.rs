//! Another library, which uses the driver for itself.

use std::ffi::c_void;
use std::ptr::null_mut;

use cust::sys::*;
use monokern::{Cuda, Layout, View, ViewMut};

#[track_caller]
pub fn check(status: CUresult) {
    assert_eq!(status, CUresult::CUDA_SUCCESS);
}

pub fn current_context() -> CUcontext {
    let mut context = null_mut();
    check(unsafe { cuCtxGetCurrent(&mut context) });
    context
}

/// Makes a GPU's primary context current on this thread, as the CUDA runtime would.
pub fn set_device(ordinal: i32) {
    let mut context = null_mut();
    unsafe {
        check(cuInit(0));
        check(cuDevicePrimaryCtxRetain(&mut context, ordinal));
        check(cuCtxSetCurrent(context));
    }
}

pub struct Stream(CUstream);

impl Stream {
    pub fn new(ordinal: i32) -> Self {
        set_device(ordinal);
        let mut stream = null_mut();
        check(unsafe {
            cuStreamCreate(&mut stream, CUstream_flags::CU_STREAM_NON_BLOCKING as u32)
        });
        Self(stream)
    }

    pub fn raw(&self) -> *mut c_void {
        self.0.cast()
    }

    /// Memory with these values, which are ready for any stream.
    pub fn upload(&self, values: &[f32]) -> Buffer {
        let (mut address, bytes) = (0, size_of_val(values));
        unsafe {
            check(cuMemAlloc_v2(&mut address, bytes));
            check(cuMemcpyHtoDAsync_v2(address, values.as_ptr().cast(), bytes, self.0));
            check(cuStreamSynchronize(self.0));
        }
        Buffer { address, len: values.len() }
    }

    /// Reads the buffer after the work of this stream, and of no other.
    pub fn download(&self, buffer: &Buffer) -> Vec<f32> {
        let mut values = vec![0.0; buffer.len];
        let (host, bytes) = (values.as_mut_ptr().cast(), 4 * buffer.len);
        unsafe {
            check(cuMemcpyDtoHAsync_v2(host, buffer.address, bytes, self.0));
            check(cuStreamSynchronize(self.0));
        }
        values
    }

    /// The graph of what `work` queues here. The mode is the strictest: the whole process is bound.
    pub fn capture(&self, work: impl FnOnce()) -> CUgraphExec {
        let (mut graph, mut executable) = (null_mut(), null_mut());
        unsafe {
            check(cuStreamBeginCapture_v2(
                self.0,
                CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL,
            ));
            work();
            check(cuStreamEndCapture(self.0, &mut graph));
            check(cuGraphInstantiateWithFlags(&mut executable, graph, 0));
            check(cuGraphDestroy(graph));
        }
        executable
    }

    pub fn launch(&self, graph: CUgraphExec) {
        check(unsafe { cuGraphLaunch(graph, self.0) });
    }

    /// Clears the buffer and frees it, after the work of this stream and of no other.
    pub fn free(&self, buffer: Buffer) {
        unsafe {
            check(cuMemsetD8Async(buffer.address, 0, 4 * buffer.len, self.0));
            check(cuStreamSynchronize(self.0));
            check(cuMemFree_v2(buffer.address));
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        unsafe { cuStreamDestroy_v2(self.0) };
    }
}

pub struct Buffer {
    address: CUdeviceptr,
    len: usize,
}

impl Buffer {
    pub fn first(&self) -> *mut f32 {
        self.address as _
    }

    pub fn view(&self, device: &Cuda, shape: &[usize]) -> View<'_, f32, Cuda> {
        unsafe { View::from_raw_parts_on(device, self.first(), Layout::row_major(shape).unwrap()) }
            .unwrap()
    }

    pub fn view_mut(&mut self, device: &Cuda, shape: &[usize]) -> ViewMut<'_, f32, Cuda> {
        unsafe {
            ViewMut::from_raw_parts_on(device, self.first(), Layout::row_major(shape).unwrap())
        }
        .unwrap()
    }
}
