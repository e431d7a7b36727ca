//! What tests can ask of the simulator beyond the driver API.
//!
//! Each text goes into `buffer` as far as it fits, with a final NUL, and its full length returns.

use std::ffi::c_char;

use super::{with_driver, write_text};
use crate::driver::Driver;
use crate::machine::Profile;

/// # Safety
///
/// `buffer` must be null or have room for `capacity` bytes.
unsafe fn report(
    buffer: *mut c_char,
    capacity: usize,
    text: impl FnOnce(&mut Driver) -> String,
) -> usize {
    let text = with_driver("a report", |driver| Ok(text(driver))).unwrap_or_default();
    // SAFETY: the caller's promise.
    unsafe { write_text(&text, buffer, capacity) };
    text.len()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn monokern_sim_last_fault(buffer: *mut c_char, capacity: usize) -> usize {
    // SAFETY: the caller gives `capacity` bytes.
    unsafe { report(buffer, capacity, |driver| driver.last_fault.clone()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn monokern_sim_counters(buffer: *mut c_char, capacity: usize) -> usize {
    // SAFETY: the caller gives `capacity` bytes.
    unsafe { report(buffer, capacity, |driver| driver.counters()) }
}

#[unsafe(no_mangle)]
extern "C" fn monokern_sim_start_profile() {
    super::call("monokern_sim_start_profile", |driver| {
        driver.machine.profile = Some(Profile::default());
        Ok(())
    });
}

/// Clears the profile and stops taking it, but only if all of it fits: a caller may ask first
/// for the length.
#[unsafe(no_mangle)]
unsafe extern "C" fn monokern_sim_profile(buffer: *mut c_char, capacity: usize) -> usize {
    let take = |driver: &mut Driver| {
        let text = driver.machine.profile.as_ref().map(Profile::to_string).unwrap_or_default();
        if !buffer.is_null() && text.len() < capacity {
            driver.machine.profile = None;
        }
        text
    };
    // SAFETY: the caller gives `capacity` bytes.
    unsafe { report(buffer, capacity, take) }
}
