//! What is asked of the dynamic loader.

use std::ffi::{CStr, CString, c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::Once;

use libc::{RTLD_LAZY, RTLD_NODELETE, RTLD_NOLOAD, dl_phdr_info};

/// Finds a symbol in any object of the process, which then stays loaded.
///
/// Lua loads libTH with local symbols, so the global scope lacks them and each object is asked.
pub(super) fn find(symbol: &str) -> Option<NonNull<c_void>> {
    let symbol = CString::new(symbol).ok()?;
    loaded_objects().iter().find_map(|path| {
        // SAFETY: both strings are terminated, `RTLD_NOLOAD` runs no initializer, and only the
        // reference taken here is given back.
        unsafe {
            let object = NonNull::new(libc::dlopen(path.as_ptr(), RTLD_LAZY | RTLD_NOLOAD))?;
            let address = NonNull::new(libc::dlsym(object.as_ptr(), symbol.as_ptr()));
            if address.is_none() {
                libc::dlclose(object.as_ptr());
            }
            address
        }
    })
}

fn loaded_objects() -> Vec<CString> {
    unsafe extern "C" fn note(object: *mut dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        // SAFETY: the loader describes a live object, and passes on the vector that it was given.
        unsafe { (*paths.cast::<Vec<CString>>()).push(CStr::from_ptr((*object).dlpi_name).into()) };
        0
    }

    let mut paths = Vec::<CString>::new();
    // SAFETY: the data is what `note` takes it for.
    unsafe { libc::dl_iterate_phdr(Some(note), ptr::from_mut(&mut paths).cast()) };
    paths
}

/// Keeps this library loaded for good. Closing a Lua state would unmap it under its own threads.
pub(super) fn stay_loaded() {
    static PINNED: Once = Once::new();
    PINNED.call_once(|| {
        let mut own = MaybeUninit::uninit();
        // SAFETY: `dladdr` fills `own` if it succeeds, and `RTLD_NOLOAD` runs no initializer.
        unsafe {
            if libc::dladdr(ptr::from_ref(&PINNED).cast(), own.as_mut_ptr()) != 0 {
                libc::dlopen(own.assume_init().dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
            }
        }
    });
}
