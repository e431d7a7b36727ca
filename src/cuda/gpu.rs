//! What the streams of one GPU share.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr;

use cust::sys::CUdevice_attribute::{self, *};
use cust::sys::{CUcontext, CUdevice};

use super::driver::{call, device_error};
use super::memory::Allocator;
use super::module::Modules;
use super::staging::Staging;
use super::tuning::Tuning;
use crate::error::{ErrorKind, Result};

/// The oldest compute capability that the kernels are written for.
const OLDEST: u32 = 52;

/// What the choice of kernels depends on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Properties {
    /// The compute capability, as 90 for `sm_90`.
    pub capability: u32,
    pub multiprocessors: u32,
    /// The most bytes of shared memory that a kernel can ask for.
    pub shared_per_block: u32,
    pub shared_per_multiprocessor: u32,
    pub tuning: Tuning,
}

/// A GPU that has been opened. It is never closed: the driver may be gone by the time that the
/// process runs its destructors, and reclaims everything anyway.
pub(super) struct Gpu {
    pub ordinal: usize,
    pub name: String,
    pub properties: Properties,
    pub context: Context,
    pub allocator: Allocator,
    pub staging: Staging,
    pub modules: Modules,
}

impl Gpu {
    /// `ordinal` must be less than the number of GPUs.
    pub fn open(ordinal: usize) -> Result<Self> {
        let mut device = 0;
        // SAFETY: the result has a place to go.
        unsafe { call!(cuDeviceGet(&raw mut device, ordinal as i32)) }?;
        let (name, properties) = (name(device)?, Properties::of(device)?);
        if properties.capability < OLDEST {
            let message = format_args!(
                "GPU {ordinal} ({name}) is sm_{}, and the kernels need sm_{OLDEST} or later",
                properties.capability
            );
            return Err(device_error(ErrorKind::NoDevice, message));
        }
        let context = Context::primary(device)?;
        let allocator = {
            let _current = context.enter()?;
            Allocator::new(device)?
        };
        let (staging, modules) = Default::default();
        Ok(Self { ordinal, name, properties, context, allocator, staging, modules })
    }
}

impl Properties {
    fn of(device: CUdevice) -> Result<Self> {
        let get = |which| attribute(device, which);
        Ok(Self {
            capability: 10 * get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            multiprocessors: get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            // A GPU that has nothing to opt into may report zero.
            shared_per_block: get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?
                .max(get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?),
            shared_per_multiprocessor: get(
                CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR,
            )?,
            tuning: Tuning::default(),
        })
    }
}

pub(super) fn attribute(device: CUdevice, which: CUdevice_attribute) -> Result<u32> {
    let mut value = 0;
    // SAFETY: the result has a place to go.
    unsafe { call!(cuDeviceGetAttribute(&raw mut value, which, device)) }?;
    Ok(value.cast_unsigned())
}

fn name(device: CUdevice) -> Result<String> {
    let mut name = [0u8; 256];
    // SAFETY: the buffer has the length given.
    unsafe { call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device)) }?;
    Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
}

/// A GPU's primary context: the one that the CUDA runtime, and so most other libraries, use.
pub(super) struct Context(pub CUcontext);

// SAFETY: a context may be current on any number of threads.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    fn primary(device: CUdevice) -> Result<Self> {
        let mut context = ptr::null_mut();
        // SAFETY: the result has a place to go.
        unsafe { call!(cuDevicePrimaryCtxRetain(&raw mut context, device)) }?;
        Ok(Self(context))
    }

    /// Makes the context current until the guard is dropped, which restores the caller's.
    pub fn enter(&self) -> Result<Current> {
        // SAFETY: the context is never released.
        unsafe { call!(cuCtxPushCurrent_v2(self.0)) }?;
        Ok(Current(PhantomData))
    }
}

/// Keeps a [`Context`] current on this thread.
#[must_use]
pub(super) struct Current(PhantomData<CUcontext>);

impl Drop for Current {
    fn drop(&mut self) {
        let mut popped = ptr::null_mut();
        // SAFETY: this undoes the push that made the guard, on the same thread.
        _ = unsafe { call!(cuCtxPopCurrent_v2(&raw mut popped)) };
    }
}
