//! Gives each test the simulator to itself, and wraps the calls that take pointers.

use std::ffi::{CString, c_void};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::cuda::*;

/// A failed call: its status, and what the simulator said.
#[derive(Debug)]
pub struct Failure {
    pub status: i32,
    pub message: String,
}

pub type Outcome<T = ()> = Result<T, Failure>;

pub fn check(status: i32) -> Outcome {
    if status == 0 {
        Ok(())
    } else {
        Err(Failure { status, message: text(monokern_sim_last_fault) })
    }
}

#[track_caller]
pub fn ok(status: i32) {
    check(status).unwrap();
}

/// The value that a call returns through its pointer.
#[track_caller]
pub fn get<T: Default>(call: impl FnOnce(&mut T) -> i32) -> T {
    let mut value = T::default();
    ok(call(&mut value));
    value
}

#[track_caller]
pub fn assert_fails<T>(outcome: Outcome<T>, status: i32, cause: &str) {
    let Err(failure) = outcome else { panic!("expected a fault that says `{cause}`") };
    assert!(failure.status == status && failure.message.contains(cause), "{failure:?}");
}

pub fn text(export: unsafe extern "C" fn(*mut u8, usize) -> usize) -> String {
    // SAFETY: a null buffer asks only for the length.
    let len = unsafe { export(std::ptr::null_mut(), 0) };
    let mut bytes = vec![0; len + 1];
    // SAFETY: the buffer has the stated size.
    unsafe { export(bytes.as_mut_ptr(), bytes.len()) };
    String::from_utf8_lossy(&bytes[..len]).into_owned()
}

pub fn counter(name: &str) -> u64 {
    let counters = text(monokern_sim_counters);
    let value = counters.lines().find_map(|line| line.strip_prefix(name));
    value.expect("a known counter").trim().parse().unwrap()
}

/// Fresh contexts on both default devices, with that of device 0 current.
pub struct Gpu {
    pub contexts: [Handle; 2],
    _turn: MutexGuard<'static, ()>,
}

impl Gpu {
    pub fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        ok(cuInit(0));
        let contexts = [0, 1].map(|device| get(|it| cuDevicePrimaryCtxRetain(it, device)));
        ok(cuCtxSetCurrent(contexts[0]));
        Self { contexts, _turn: turn }
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        for device in 0..2 {
            cuDevicePrimaryCtxRelease_v2(device);
        }
    }
}

pub fn allocate(len: usize) -> u64 {
    get(|address| cuMemAlloc_v2(address, len))
}

pub fn upload(bytes: &[u8]) -> u64 {
    let address = allocate(bytes.len());
    // SAFETY: the slice has this length.
    ok(unsafe { cuMemcpyHtoD_v2(address, bytes.as_ptr(), bytes.len()) });
    address
}

pub fn download(address: u64, len: usize) -> Outcome<Vec<u8>> {
    let mut bytes = vec![0; len];
    // SAFETY: the vector has this length.
    check(unsafe { cuMemcpyDtoH_v2(bytes.as_mut_ptr(), address, len) })?;
    Ok(bytes)
}

/// Loads a module. The message of a failure is the JIT's log.
pub fn load(ptx: &str) -> Outcome<Handle> {
    let (ptx, mut module, mut log) = (CString::new(ptx).unwrap(), 0, [0_u8; 512]);
    let mut values = [log.as_mut_ptr().cast(), std::ptr::without_provenance_mut(log.len())];
    // SAFETY: the two options are the error log and its size.
    let status = unsafe {
        cuModuleLoadDataEx(&mut module, ptx.as_ptr(), 2, [5, 6].as_ptr(), values.as_mut_ptr())
    };
    let message = String::from_utf8_lossy(&log[..values[1].addr()]).into_owned();
    if status == 0 { Ok(module) } else { Err(Failure { status, message }) }
}

pub fn function(module: Handle, name: &str) -> Outcome<Handle> {
    let (name, mut function) = (CString::new(name).unwrap(), 0);
    // SAFETY: the name is a C string.
    check(unsafe { cuModuleGetFunction(&mut function, module, name.as_ptr()) })?;
    Ok(function)
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
}

/// Queues a kernel. Each parameter takes the low bytes of one of `values`, or several of them.
pub fn launch(function: Handle, shape: Shape, stream: Handle, values: &[u64]) -> Outcome {
    let Shape { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes } = shape;
    let pointers: Vec<*const c_void> =
        (0..values.len()).map(|index| values[index..].as_ptr().cast()).collect();
    let (list, extra) = (pointers.as_ptr(), std::ptr::null());
    // SAFETY: the tests give each kernel the values that it declares.
    check(unsafe {
        cuLaunchKernel(function, gx, gy, gz, bx, by, bz, shared_bytes, stream, list, extra)
    })
}
