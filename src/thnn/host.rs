//! Calls into libTH. Each may raise a Lua error, by unwinding or by `longjmp`, so none is made
//! inside [`guard`]'s body or while a destructor is pending.

use std::ffi::{c_char, c_int, c_long, c_void};
use std::io::{self, Write};
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::{mem, process};

use super::failure::{Message, catch};
use super::loader;
use super::tensor::Argument;
use crate::{Error, Layout, Result};

type Raise = unsafe extern "C-unwind" fn(file: *const c_char, line: c_int, *const c_char, ...);

/// Runs one step of a pass, and raises its error or panic in the host. Only a value without a
/// destructor can outlive the step.
pub(super) fn guard<R: Copy>(body: impl FnOnce() -> Result<R>) -> R {
    loader::stay_loaded();
    catch(body).unwrap_or_else(|message| raise(&message))
}

fn raise(message: &Message) -> ! {
    // SAFETY: this is the function's signature in THGeneral.h.
    if let Ok(raise) = unsafe { function::<Raise>("_THError") }.map_err(drop) {
        let (file, line) = (concat!(file!(), "\0").as_ptr().cast(), line!() as c_int);
        // SAFETY: the strings are terminated, and no frame between here and the host owns anything.
        unsafe { raise(file, line, c"%s".as_ptr(), message.text().as_ptr()) };
    }
    // To return would pass stale memory off as a result.
    let text = message.text().to_string_lossy();
    _ = writeln!(io::stderr(), "{text}\nmonokern: aborting, as no _THError raised this error");
    process::abort()
}

/// # Safety
/// `F` must be a pointer to a function with the signature of the one called `name`.
unsafe fn function<F>(name: &str) -> Result<F> {
    let missing = || Error::option("libTH", format_args!("a loaded library with {name}"), "none");
    let address = loader::find(name).ok_or_else(missing)?;
    // SAFETY: the caller vouches for the type, and the function's library stays loaded.
    Ok(unsafe { mem::transmute_copy::<NonNull<c_void>, F>(&address) })
}

/// The host's functions for one element type, found on first use.
pub(super) struct Host<T> {
    type_name: &'static str,
    resizer: OnceLock<Resizer<T>>,
}

impl<T: Copy> Host<T> {
    pub const fn new(type_name: &'static str) -> Self {
        Self { type_name, resizer: OnceLock::new() }
    }

    pub fn resizer(&self) -> Result<Resizer<T>> {
        if let Some(&resizer) = self.resizer.get() {
            return Ok(resizer);
        }
        let name = |rank| format!("TH{}Tensor_resize{rank}d", self.type_name);
        // SAFETY: the fields have the signatures in THTensor.h.
        let resizer = unsafe {
            Resizer {
                to_2d: function(&name(2))?,
                to_3d: function(&name(3))?,
                to_4d: function(&name(4))?,
            }
        };
        Ok(*self.resizer.get_or_init(|| resizer))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Resizer<T> {
    to_2d: unsafe extern "C-unwind" fn(Argument<T>, c_long, c_long),
    to_3d: unsafe extern "C-unwind" fn(Argument<T>, c_long, c_long, c_long),
    to_4d: unsafe extern "C-unwind" fn(Argument<T>, c_long, c_long, c_long, c_long),
}

impl<T> Resizer<T> {
    /// Gives `tensor` the shape of `layout`.
    ///
    /// # Safety
    /// `tensor` must not be null. Its storage may move, so no `Operand` or view may be alive.
    pub unsafe fn resize(&self, tensor: Argument<T>, layout: &Layout) {
        let len = |axis: usize| layout.shape()[axis] as c_long;
        // SAFETY: the tensor is TH's, and the caller vouches for the rest.
        unsafe {
            match layout.rank() {
                2 => (self.to_2d)(tensor, len(0), len(1)),
                3 => (self.to_3d)(tensor, len(0), len(1), len(2)),
                _ => (self.to_4d)(tensor, len(0), len(1), len(2), len(3)),
            }
        }
    }
}
