//! Initialization, error names, devices and contexts.

use std::ffi::{CStr, c_char};

use super::{Out, check_flags, write_text};
use crate::driver::{Handle, with_stack};
use crate::fault::{Result, Status};

/// CUDA 12.9.
const DRIVER_VERSION: i32 = 12_090;

/// An unknown status gives both a null pointer and an error.
fn return_text(out: Out<*const c_char>, text: Option<&'static CStr>) -> Result {
    out.set(|| Ok(text.map_or(std::ptr::null(), CStr::as_ptr)))?;
    text.map(drop).ok_or(Status::INVALID_VALUE.into())
}

exports! {
    fn cuInit(driver, flags: u32) {
        check_flags(flags, 0)?;
        driver.init()
    }

    fn cuDriverGetVersion(_, version: Out<i32>) {
        version.set(|| Ok(DRIVER_VERSION))
    }

    fn cuGetErrorName(_, status: Status, name: Out<*const c_char>) {
        return_text(name, status.texts().map(|(name, _)| name))
    }

    fn cuGetErrorString(_, status: Status, text: Out<*const c_char>) {
        return_text(text, status.texts().map(|(_, text)| text))
    }

    fn cuDeviceGetCount(driver, count: Out<i32>) {
        count.set(|| Ok(driver.config()?.devices.len() as i32))
    }

    fn cuDeviceGet(driver, device: Out<i32>, ordinal: i32) {
        device.set(|| driver.device(ordinal).map(|_| ordinal))
    }

    fn cuDeviceGetName(driver, name: *mut c_char, capacity: i32, device: i32) {
        let capability = driver.config()?.devices[driver.device(device)?].capability;
        if name.is_null() || capacity <= 0 {
            return Err(Status::INVALID_VALUE.into());
        }
        let text = format!("monokern PTX simulator (sm_{capability})");
        // SAFETY: the caller gives `capacity` bytes at `name`.
        unsafe { write_text(&text, name, capacity as usize) };
        Ok(())
    }

    fn cuDeviceGetAttribute(driver, value: Out<i32>, attribute: i32, device: i32) {
        value.set(|| driver.config()?.devices[driver.device(device)?].attribute(attribute))
    }

    fn cuDeviceTotalMem_v2(driver, bytes: Out<usize>, device: i32) {
        driver.device(device)?;
        bytes.set(|| Ok(driver.config()?.memory))
    }

    fn cuDevicePrimaryCtxRetain(driver, context: Out<Handle>, device: i32) {
        context.set(|| Ok(driver.retain(driver.device(device)?)))
    }

    fn cuDevicePrimaryCtxRelease_v2(driver, device: i32) {
        driver.release(driver.device(device)?)
    }

    fn cuDevicePrimaryCtxReset_v2(driver, device: i32) {
        driver.reset(driver.device(device)?);
        Ok(())
    }

    fn cuCtxSetCurrent(driver, context: Handle) {
        driver.config()?;
        if context != 0 {
            driver.device_of(context)?;
        }
        with_stack(|stack| {
            stack.pop();
            if context == 0 { Ok(()) } else { stack.push(context) }
        })
    }

    fn cuCtxGetCurrent(driver, context: Out<Handle>) {
        driver.config()?;
        context.set(|| Ok(with_stack(|stack| stack.top()).unwrap_or(0)))
    }

    fn cuCtxPushCurrent_v2(driver, context: Handle) {
        driver.device_of(context)?;
        with_stack(|stack| stack.push(context))
    }

    fn cuCtxPopCurrent_v2(driver, context: Out<Handle>) {
        driver.config()?;
        let popped = with_stack(|stack| stack.pop()).ok_or(Status::INVALID_CONTEXT)?;
        if context.0.is_some() { context.set(|| Ok(popped)) } else { Ok(()) }
    }

    fn cuCtxGetDevice(driver, device: Out<i32>) {
        device.set(|| Ok(driver.current_device()? as i32))
    }

    fn cuCtxSynchronize(driver) {
        driver.synchronize_context()
    }
}
