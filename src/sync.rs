//! Shared state that outlives a panic: locks on data that is valid at every step, and the settings
//! that a test gives its thread.

use std::sync::{Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn read<T>(lock: &RwLock<T>) -> RwLockReadGuard<'_, T> {
    lock.read().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn write<T>(lock: &RwLock<T>) -> RwLockWriteGuard<'_, T> {
    lock.write().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `test` with `value` in a thread's variable, and then restores it, even after a panic.
#[cfg(test)]
pub(crate) fn with_local<T: Copy, R>(
    variable: &'static std::thread::LocalKey<std::cell::Cell<T>>,
    value: T,
    test: impl FnOnce() -> R,
) -> R {
    use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
    let before = variable.replace(value);
    let outcome = catch_unwind(AssertUnwindSafe(test));
    variable.set(before);
    outcome.unwrap_or_else(|payload| resume_unwind(payload))
}
