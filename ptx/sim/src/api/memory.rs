//! Allocation, pools, copies and the attributes of pointers.

use std::ffi::c_void;

use super::{Out, check_flags};
use crate::driver::{Handle, HostMemory, PointerInfo, Work};
use crate::fault::fail;

/// Portable, mapped and write-combined.
const HOST_FLAGS: u32 = 0b111;

/// The leading fields of `CUmemPoolProps`.
#[repr(C)]
struct PoolProperties {
    allocation_type: u32,
    handle_types: u32,
    location_type: u32,
    device: i32,
}

exports! {
    fn cuMemGetInfo_v2(driver, free: Out<usize>, total: Out<usize>) {
        free.set(|| driver.free_memory(driver.current()?))?;
        total.set(|| Ok(driver.config()?.memory))
    }

    fn cuMemAlloc_v2(driver, address: Out<u64>, len: usize) {
        address.set(|| driver.allocate(len))
    }

    fn cuMemFree_v2(driver, address: u64) {
        driver.free(address)
    }

    fn cuMemPoolCreate(driver, pool: Out<Handle>, properties: Option<&PoolProperties>) {
        let plain = |it: &&PoolProperties| {
            (it.allocation_type, it.handle_types, it.location_type) == (1, 0, 1)
        };
        let Some(&PoolProperties { device, .. }) = properties.filter(plain) else {
            fail!(INVALID_VALUE, "a pool must be of pinned memory on a device, and not exported");
        };
        pool.set(|| driver.create_pool(driver.device(device)?))
    }

    fn cuMemPoolDestroy(driver, pool: Handle) {
        driver.destroy_pool(pool)
    }

    // A pool keeps nothing back, so neither its attributes nor trimming have any effect.
    fn cuMemPoolSetAttribute(driver, pool: Handle, attribute: i32, value: *const c_void) {
        if value.is_null() || !matches!(attribute, 1..=4 | 6 | 8) {
            fail!(INVALID_VALUE, "pool attribute {attribute} cannot be set, or has no value");
        }
        driver.check_pool(pool)
    }

    fn cuMemPoolTrimTo(driver, pool: Handle, _kept: usize) {
        driver.check_pool(pool)
    }

    fn cuMemAllocFromPoolAsync(driver, out: Out<u64>, len: usize, pool: Handle, stream: Handle) {
        out.set(|| driver.allocate_async(len, Some(pool), stream))
    }

    fn cuMemAllocAsync(driver, address: Out<u64>, len: usize, stream: Handle) {
        address.set(|| driver.allocate_async(len, None, stream))
    }

    fn cuMemFreeAsync(driver, address: u64, stream: Handle) {
        driver.free_async(address, stream)
    }

    fn cuMemAllocHost_v2(driver, start: Out<*mut u8>, len: usize) {
        start.set(|| driver.allocate_pinned(len))
    }

    fn cuMemHostAlloc(driver, start: Out<*mut u8>, len: usize, flags: u32) {
        check_flags(flags, HOST_FLAGS)?;
        start.set(|| driver.allocate_pinned(len))
    }

    fn cuMemFreeHost(driver, start: *mut u8) {
        driver.free_pinned(start.addr() as u64)
    }

    fn cuMemcpyHtoD_v2(driver, to: u64, from: *mut u8, len: usize) {
        // SAFETY: the caller lends the bytes for this call, in which the copy runs or is dropped.
        let from = unsafe { HostMemory::new(from, len) };
        driver.transfer_now(Work::Upload { to, from })
    }

    fn cuMemcpyDtoH_v2(driver, to: *mut u8, from: u64, len: usize) {
        // SAFETY: the caller lends the bytes for this call, in which the copy runs or is dropped.
        let to = unsafe { HostMemory::new(to, len) };
        driver.transfer_now(Work::Download { to, from })
    }

    fn cuMemcpyHtoDAsync_v2(driver, to: u64, from: *mut u8, len: usize, stream: Handle) {
        // SAFETY: the caller lends the bytes until the copy has run.
        let from = unsafe { HostMemory::new(from, len) };
        driver.transfer(stream, Work::Upload { to, from })
    }

    fn cuMemcpyDtoHAsync_v2(driver, to: *mut u8, from: u64, len: usize, stream: Handle) {
        // SAFETY: the caller lends the bytes until the copy has run.
        let to = unsafe { HostMemory::new(to, len) };
        driver.transfer(stream, Work::Download { to, from })
    }

    fn cuMemcpyDtoDAsync_v2(driver, to: u64, from: u64, len: usize, stream: Handle) {
        driver.transfer(stream, Work::Copy { to, from, len })
    }

    fn cuMemsetD8Async(driver, to: u64, value: u8, len: usize, stream: Handle) {
        driver.transfer(stream, Work::Fill { to, len, value })
    }

    fn cuPointerGetAttribute(driver, value: *mut u8, attribute: i32, address: u64) {
        let bytes = pointer_attribute(&driver.pointer_info(address)?, attribute);
        let Some(bytes) = bytes.filter(|_| !value.is_null()) else {
            fail!(INVALID_VALUE, "pointer attribute {attribute} is not modelled, or has no place");
        };
        // SAFETY: the caller gives room for the attribute's type, which has this size.
        unsafe { value.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }
}

/// The bytes of a `CUpointer_attribute`.
fn pointer_attribute(info: &PointerInfo, attribute: i32) -> Option<Vec<u8>> {
    let memory_type: u32 = if info.on_host { 1 } else { 2 };
    Some(match attribute {
        1 => info.context.to_ne_bytes().into(),
        2 => memory_type.to_ne_bytes().into(),
        9 => (info.device as i32).to_ne_bytes().into(),
        11 => info.range.start.to_ne_bytes().into(),
        12 => ((info.range.end - info.range.start) as usize).to_ne_bytes().into(),
        _ => return None,
    })
}
