//! Defines the driver's functions, so that a program starts where there is no driver.
//!
//! `cust` links against `libcuda`. Each function that it declares is defined here as an entry of
//! a procedure linkage table would be: it finds its namesake in the driver on first use, and jumps
//! there with the arguments untouched. So other code in the program, which the linker may bind to
//! these too, sees the driver and nothing else.
//!
//! The symbols are weak, so that another definition may stand beside them, and hidden, so that a
//! shared library does not put them between the driver and the rest of the process.

/// Defines a forwarder and its [`Slot`] for each name.
macro_rules! forwarders {
    ($($name:ident)*) => {
        std::arch::global_asm!(
            ".pushsection .text.monokern_forwarders, \"ax\", @progbits",
            ".balign 16",
            "2:",
            jump_through_slot!(),
            concat!(".irp name", $(", ", stringify!($name)),*),
            r#"
                .pushsection .rodata.monokern_forwarders, "a", @progbits
            3:  .asciz "\name"
                .popsection

                .pushsection .data.monokern_forwarders, "aw", @progbits
                .balign 8
            4:  .quad 0, 3b
                .popsection

                .weak \name
                .hidden \name
                .type \name, @function
            \name:
            "#,
            pass_slot!(slot = "4b", to = "2b"),
            r".size \name, . - \name",
            ".endr",
            ".popsection",
            resolve = sym super::resolve,
        );
    };
}

#[cfg(target_arch = "aarch64")]
#[macro_use]
mod aarch64;
#[cfg(target_arch = "x86_64")]
#[macro_use]
mod x86_64;
#[cfg(any(target_arch = "aarch64", target_arch = "x86_64"))]
mod functions;

use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};

use cust::sys::{self, CUresult};
use libloading::Library;

/// The driver's name for programs. `libcuda.so` is for linkers, and may be a stub.
const DRIVER: &str = "libcuda.so.1";

/// GNU ld reads each archive once, and meets `cust` after this crate. This makes it take the
/// forwarders even in a program that calls `cust` but not this backend.
#[used]
static ANCHOR: unsafe extern "C" fn(u32) -> CUresult = sys::cuInit;

/// What one forwarder knows.
#[repr(C)]
struct Slot {
    /// The driver's function, or null until it has been found.
    target: AtomicPtr<c_void>,
    name: *const c_char,
}

/// The driver, which stays loaded once it is. A failure is not remembered.
pub(super) fn load_driver() -> Result<&'static Library, libloading::Error> {
    static LOADED: OnceLock<Library> = OnceLock::new();
    if let Some(driver) = LOADED.get() {
        return Ok(driver);
    }
    // SAFETY: the driver's initializers ask nothing of the program that loads it.
    let driver = unsafe { Library::new(DRIVER) }?;
    Ok(LOADED.get_or_init(|| driver))
}

/// Where a forwarder whose slot is empty should jump.
extern "C" fn resolve(slot: &Slot) -> *const c_void {
    let Ok(driver) = load_driver() else {
        return no_driver as _;
    };
    // SAFETY: a slot's name is a static C string, and the symbol is taken only for its address.
    let Ok(target) = (unsafe { driver.get::<*mut c_void>(CStr::from_ptr(slot.name)) }) else {
        return no_such_function as _;
    };
    slot.target.store(*target, Ordering::Release);
    *target
}

/// What every function of the toolkit's stub library answers.
extern "C" fn no_driver() -> CUresult {
    CUresult::CUDA_ERROR_STUB_LIBRARY
}

extern "C" fn no_such_function() -> CUresult {
    CUresult::CUDA_ERROR_NOT_SUPPORTED
}
