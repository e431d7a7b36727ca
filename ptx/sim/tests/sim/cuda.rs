//! The simulator's exports, declared as a C caller would.

use std::ffi::{c_char, c_void};

use monokern_ptx_sim as _;

pub type Handle = usize;

pub const INVALID_VALUE: i32 = 1;
pub const OUT_OF_MEMORY: i32 = 2;
pub const NOT_INITIALIZED: i32 = 3;
pub const NO_DEVICE: i32 = 100;
pub const INVALID_DEVICE: i32 = 101;
pub const INVALID_CONTEXT: i32 = 201;
pub const INVALID_PTX: i32 = 218;
pub const UNSUPPORTED_PTX_VERSION: i32 = 222;
pub const INVALID_HANDLE: i32 = 400;
pub const NOT_FOUND: i32 = 500;
pub const NOT_READY: i32 = 600;
pub const ILLEGAL_ADDRESS: i32 = 700;
pub const LAUNCH_TIMEOUT: i32 = 702;
pub const CONTEXT_IS_DESTROYED: i32 = 709;
pub const MISALIGNED_ADDRESS: i32 = 716;
pub const LAUNCH_FAILED: i32 = 719;
pub const NOT_SUPPORTED: i32 = 801;

unsafe extern "C" {
    pub safe fn cuInit(flags: u32) -> i32;
    pub safe fn cuDriverGetVersion(version: &mut i32) -> i32;
    pub safe fn cuGetErrorName(status: i32, name: &mut *const c_char) -> i32;
    pub safe fn cuGetErrorString(status: i32, text: &mut *const c_char) -> i32;
    pub safe fn cuDeviceGetCount(count: &mut i32) -> i32;
    pub safe fn cuDeviceGet(device: &mut i32, ordinal: i32) -> i32;
    pub fn cuDeviceGetName(name: *mut u8, capacity: i32, device: i32) -> i32;
    pub safe fn cuDeviceGetAttribute(value: &mut i32, attribute: i32, device: i32) -> i32;
    pub safe fn cuDeviceTotalMem_v2(bytes: &mut usize, device: i32) -> i32;
    pub safe fn cuDevicePrimaryCtxRetain(context: &mut Handle, device: i32) -> i32;
    pub safe fn cuDevicePrimaryCtxRelease_v2(device: i32) -> i32;
    pub safe fn cuDevicePrimaryCtxReset_v2(device: i32) -> i32;
    pub safe fn cuCtxSetCurrent(context: Handle) -> i32;
    pub safe fn cuCtxGetCurrent(context: &mut Handle) -> i32;
    pub safe fn cuCtxPushCurrent_v2(context: Handle) -> i32;
    pub safe fn cuCtxPopCurrent_v2(context: &mut Handle) -> i32;
    pub safe fn cuCtxGetDevice(device: &mut i32) -> i32;
    pub safe fn cuCtxSynchronize() -> i32;

    pub safe fn cuMemGetInfo_v2(free: &mut usize, total: &mut usize) -> i32;
    pub safe fn cuMemAlloc_v2(address: &mut u64, len: usize) -> i32;
    pub safe fn cuMemFree_v2(address: u64) -> i32;
    pub safe fn cuMemPoolCreate(pool: &mut Handle, properties: &[i32; 22]) -> i32;
    pub safe fn cuMemPoolDestroy(pool: Handle) -> i32;
    pub safe fn cuMemPoolSetAttribute(pool: Handle, attribute: i32, value: &u64) -> i32;
    pub safe fn cuMemPoolTrimTo(pool: Handle, kept: usize) -> i32;
    pub safe fn cuMemAllocFromPoolAsync(to: &mut u64, len: usize, pool: Handle, on: Handle) -> i32;
    pub safe fn cuMemAllocAsync(address: &mut u64, len: usize, stream: Handle) -> i32;
    pub safe fn cuMemFreeAsync(address: u64, stream: Handle) -> i32;
    pub safe fn cuMemAllocHost_v2(start: &mut *mut u8, len: usize) -> i32;
    pub safe fn cuMemHostAlloc(start: &mut *mut u8, len: usize, flags: u32) -> i32;
    pub safe fn cuMemFreeHost(start: *mut u8) -> i32;
    pub fn cuMemcpyHtoD_v2(to: u64, from: *const u8, len: usize) -> i32;
    pub fn cuMemcpyDtoH_v2(to: *mut u8, from: u64, len: usize) -> i32;
    pub fn cuMemcpyHtoDAsync_v2(to: u64, from: *const u8, len: usize, stream: Handle) -> i32;
    pub fn cuMemcpyDtoHAsync_v2(to: *mut u8, from: u64, len: usize, stream: Handle) -> i32;
    pub safe fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, len: usize, stream: Handle) -> i32;
    pub safe fn cuMemsetD8Async(to: u64, value: u8, len: usize, stream: Handle) -> i32;
    pub safe fn cuPointerGetAttribute(value: &mut u64, attribute: i32, address: u64) -> i32;

    pub safe fn cuStreamCreate(stream: &mut Handle, flags: u32) -> i32;
    pub safe fn cuStreamDestroy_v2(stream: Handle) -> i32;
    pub safe fn cuStreamSynchronize(stream: Handle) -> i32;
    pub safe fn cuStreamQuery(stream: Handle) -> i32;
    pub safe fn cuStreamGetCtx(stream: Handle, context: &mut Handle) -> i32;
    pub safe fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32) -> i32;
    pub safe fn cuEventCreate(event: &mut Handle, flags: u32) -> i32;
    pub safe fn cuEventRecord(event: Handle, stream: Handle) -> i32;
    pub safe fn cuEventQuery(event: Handle) -> i32;
    pub safe fn cuEventSynchronize(event: Handle) -> i32;
    pub safe fn cuEventDestroy_v2(event: Handle) -> i32;

    pub safe fn cuStreamBeginCapture_v2(stream: Handle, mode: u32) -> i32;
    pub safe fn cuStreamEndCapture(stream: Handle, graph: &mut Handle) -> i32;
    pub safe fn cuStreamIsCapturing(stream: Handle, status: &mut u32) -> i32;
    pub safe fn cuThreadExchangeStreamCaptureMode(mode: &mut u32) -> i32;
    pub safe fn cuGraphInstantiateWithFlags(
        executable: &mut Handle,
        graph: Handle,
        flags: u64,
    ) -> i32;
    pub safe fn cuGraphLaunch(executable: Handle, stream: Handle) -> i32;

    pub fn cuModuleLoadData(module: &mut Handle, image: *const c_char) -> i32;
    pub fn cuModuleLoadDataEx(
        module: &mut Handle,
        image: *const c_char,
        count: u32,
        options: *const u32,
        values: *mut *mut c_void,
    ) -> i32;
    pub safe fn cuModuleUnload(module: Handle) -> i32;
    pub fn cuModuleGetFunction(function: &mut Handle, module: Handle, name: *const c_char) -> i32;
    pub safe fn cuFuncSetAttribute(function: Handle, attribute: i32, value: i32) -> i32;
    pub fn cuLaunchKernel(
        function: Handle,
        grid_x: u32,
        grid_y: u32,
        grid_z: u32,
        block_x: u32,
        block_y: u32,
        block_z: u32,
        shared_bytes: u32,
        stream: Handle,
        parameters: *const *const c_void,
        extra: *const c_void,
    ) -> i32;

    pub fn monokern_sim_last_fault(buffer: *mut u8, capacity: usize) -> usize;
    pub fn monokern_sim_counters(buffer: *mut u8, capacity: usize) -> usize;
    pub safe fn monokern_sim_start_profile();
    pub fn monokern_sim_profile(buffer: *mut u8, capacity: usize) -> usize;
}
