//! Modules, functions and launches.

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_void};

use super::{Out, write_text};
use crate::driver::{Geometry, Handle};
use crate::fault::{Result, fail};

/// # Safety
///
/// `text` must be null or end in a NUL, and outlive the result.
unsafe fn read_text<'a>(text: *const c_char) -> Result<Cow<'a, str>> {
    if text.is_null() {
        fail!(INVALID_VALUE, "a null pointer for a text");
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { CStr::from_ptr(text) }.to_string_lossy())
}

// Each `CUjit_option` for a log's buffer is followed by the one for its size.
const INFO_LOG: u32 = 3;
const ERROR_LOG: u32 = 5;

/// Fills the log that `options` may ask for, and replaces its size by the bytes used.
///
/// # Safety
///
/// The value of the option `log` must be a buffer of the size that its fellow option gives.
unsafe fn write_log(options: &[u32], values: &mut [*mut c_void], log: u32, text: &str) {
    let position = |option| options.iter().position(|&it| it == option);
    if let (Some(buffer), Some(size)) = (position(log), position(log + 1)) {
        let capacity = values[size].addr() as u32 as usize;
        // SAFETY: the caller's promise.
        let used = unsafe { write_text(text, values[buffer].cast(), capacity) };
        values[size] = std::ptr::without_provenance_mut(used);
    }
}

exports! {
    fn cuModuleLoadData(driver, module: Out<Handle>, image: *const c_char) {
        // SAFETY: PTX is passed as a C string.
        let text = unsafe { read_text(image) }?;
        module.set(|| driver.load_module(&text))
    }

    fn cuModuleLoadDataEx(
        driver,
        module: Out<Handle>,
        image: *const c_char,
        count: u32,
        options: *const u32,
        values: *mut *mut c_void,
    ) {
        if count > 0 && (options.is_null() || values.is_null()) {
            fail!(INVALID_VALUE, "a null pointer for the options");
        }
        // SAFETY: PTX is passed as a C string.
        let text = unsafe { read_text(image) }?;
        let outcome = module.set(|| driver.load_module(&text));
        if count > 0 {
            let errors = outcome.as_ref().err().and_then(|fault| fault.message.as_deref());
            // SAFETY: the caller gives `count` options and values, and logs of the sizes stated.
            unsafe {
                let options = std::slice::from_raw_parts(options, count as usize);
                let values = std::slice::from_raw_parts_mut(values, count as usize);
                write_log(options, values, INFO_LOG, "");
                write_log(options, values, ERROR_LOG, errors.unwrap_or_default());
            }
        }
        outcome
    }

    fn cuModuleUnload(driver, module: Handle) {
        driver.unload_module(module)
    }

    fn cuModuleGetFunction(driver, function: Out<Handle>, module: Handle, name: *const c_char) {
        // SAFETY: the name is a C string.
        let name = unsafe { read_text(name) }?;
        function.set(|| driver.find_function(module, &name))
    }

    fn cuFuncSetAttribute(driver, function: Handle, attribute: i32, value: i32) {
        driver.set_function_attribute(function, attribute, value)
    }

    fn cuLaunchKernel(
        driver,
        function: Handle,
        grid_x: u32,
        grid_y: u32,
        grid_z: u32,
        block_x: u32,
        block_y: u32,
        block_z: u32,
        shared_bytes: u32,
        stream: Handle,
        parameters: *const *const u8,
        extra: *const c_void,
    ) {
        if !extra.is_null() {
            fail!(NOT_SUPPORTED, "parameters in `extra` are not modelled");
        }
        let geometry = Geometry {
            grid: [grid_x, grid_y, grid_z],
            block: [block_x, block_y, block_z],
            shared_bytes: shared_bytes as usize,
        };
        driver.launch(function, geometry, stream, |index, bytes| {
            // SAFETY: unless the list is null, it has a pointer for each parameter.
            let value = (!parameters.is_null()).then(|| unsafe { parameters.add(index).read() });
            let Some(value) = value.filter(|value| !value.is_null()) else {
                fail!(INVALID_VALUE, "a null pointer for parameter {index}");
            };
            // SAFETY: it points to a value of the size that the kernel declares.
            unsafe { value.copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
            Ok(())
        })
    }
}
