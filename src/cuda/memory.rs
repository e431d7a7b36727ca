//! Device memory, allocated and freed in the order of a stream.

use std::ptr;

use cust::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED;
use cust::sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
use cust::sys::{
    CUdevice, CUdeviceptr, CUmemAllocationHandleType, CUmemAllocationType, CUmemLocation,
    CUmemLocationType, CUmemPoolProps, CUmemoryPool,
};

use super::Cuda;
use super::driver::call;
use super::gpu::attribute;
use super::stream::Stream;
use crate::device::{Contents, Memory};
use crate::element::DType;
use crate::error::{Error, ErrorKind, Result};
use crate::tensor::{Layout, Raw, RawMut};

/// What the driver aligns every allocation to.
pub(super) const ALIGNMENT: CUdeviceptr = 256;

/// The pool gives freed memory back while it holds more than one part in this many of the GPU's.
const POOL_SHARE: usize = 4;

/// Where one GPU's memory comes from.
pub(super) struct Allocator {
    capacity: usize,
    /// Our own, since the default pool's settings are the program's. Without one, a free waits.
    pool: Option<CUmemoryPool>,
}

// SAFETY: any thread may use a pool, and several at once.
unsafe impl Send for Allocator {}
// SAFETY: as above.
unsafe impl Sync for Allocator {}

impl Allocator {
    pub fn new(device: CUdevice) -> Result<Self> {
        let mut capacity = 0;
        // SAFETY: the result has a place to go.
        unsafe { call!(cuDeviceTotalMem_v2(&raw mut capacity, device)) }?;
        // A driver from before pools does not know the attribute.
        let has_pools =
            matches!(attribute(device, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED), Ok(1));
        let pool = has_pools.then(|| create_pool(device, capacity / POOL_SHARE)).transpose()?;
        Ok(Self { capacity, pool })
    }

    fn allocate(&self, stream: &Stream, bytes: usize) -> Result<CUdeviceptr> {
        let mut address = 0;
        let Some(pool) = self.pool else {
            // SAFETY: the result has a place to go.
            return unsafe { call!(cuMemAlloc_v2(&raw mut address, bytes)) }.map(|()| address);
        };
        // SAFETY: the pool and the stream are alive, and the result has a place to go.
        let mut attempt =
            || unsafe { call!(cuMemAllocFromPoolAsync(&raw mut address, bytes, pool, stream.raw)) };
        match attempt() {
            // Frees that are still queued may make room.
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                stream.synchronize()?;
                // SAFETY: the pool is alive, and gives up only what is free.
                unsafe { call!(cuMemPoolTrimTo(pool, 0)) }?;
                attempt()?;
            }
            outcome => outcome?,
        }
        Ok(address)
    }

    /// # Safety
    /// `address` must come from `allocate`, and its every use must precede the end of `stream`.
    unsafe fn free(&self, stream: &Stream, address: CUdeviceptr) -> Result<()> {
        if self.pool.is_some() {
            // SAFETY: the free is queued after every use.
            return unsafe { call!(cuMemFreeAsync(address, stream.raw)) };
        }
        stream.synchronize()?;
        // SAFETY: every use is over.
        unsafe { call!(cuMemFree_v2(address)) }
    }
}

fn create_pool(device: CUdevice, bytes_to_keep: usize) -> Result<CUmemoryPool> {
    let properties = CUmemPoolProps {
        allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        handleTypes: CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
        location: CUmemLocation {
            type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
            id: device,
        },
        ..Default::default()
    };
    let (mut pool, mut threshold) = (ptr::null_mut(), bytes_to_keep as u64);
    // SAFETY: the pointers are to live values, and this attribute is a `u64`.
    unsafe {
        call!(cuMemPoolCreate(&raw mut pool, &raw const properties))?;
        let threshold = (&raw mut threshold).cast();
        call!(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, threshold))?;
    }
    Ok(pool)
}

/// An allocation on a GPU. It keeps its stream alive, and may be dropped while work on it is queued.
pub(crate) struct DeviceBuffer {
    owner: Cuda,
    pub(super) address: CUdeviceptr,
    len: usize,
}

impl DeviceBuffer {
    /// The bytes from `offset` on, as a tensor with a dense layout.
    pub fn view(&self, offset: usize, dtype: DType, layout: Layout) -> Raw<'_> {
        let (start, len) = self.rest(offset);
        // SAFETY: the buffer owns these bytes, and is borrowed.
        unsafe { Raw::within::<Cuda>(start, len, dtype, layout) }
    }

    /// The same, for writing.
    pub fn view_mut(&mut self, offset: usize, dtype: DType, layout: Layout) -> RawMut<'_> {
        let (start, len) = self.rest(offset);
        // SAFETY: the buffer owns these bytes, and is borrowed mutably.
        unsafe { RawMut::within::<Cuda>(start, len, dtype, layout) }
    }

    fn rest(&self, offset: usize) -> (*mut u8, usize) {
        (Cuda::address(self).wrapping_add(offset), self.len.strict_sub(offset))
    }

    fn free(&mut self) -> Result<()> {
        let stream = self.owner.stream();
        let _current = stream.gpu.context.enter()?;
        self.owner.follow_readers()?;
        // SAFETY: the owner's work is after every write, and now after every read.
        unsafe { stream.gpu.allocator.free(stream, self.address) }
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        if self.len > 0 {
            // Memory that cannot be freed in order is leaked: the GPU has failed, or the process
            // is exiting.
            _ = self.free();
        }
    }
}

impl Memory for Cuda {
    type Buffer = DeviceBuffer;

    fn allocate(&self, len: usize, contents: Contents) -> Result<DeviceBuffer> {
        if len == 0 {
            return Ok(DeviceBuffer { owner: self.clone(), address: ALIGNMENT, len });
        }
        let (stream, gpu) = (self.stream(), self.gpu());
        let out_of_memory = || {
            let message = format!("out of memory for {len} bytes on GPU {}", gpu.ordinal);
            Error::with_message(ErrorKind::OutOfMemory, "allocation", message)
        };
        if len > gpu.allocator.capacity {
            return Err(out_of_memory());
        }
        if gpu.allocator.pool.is_none() {
            self.check_not_capturing("to allocate on a GPU without memory pools")?;
        }
        let _current = gpu.context.enter()?;
        let address = gpu.allocator.allocate(stream, len).map_err(|error| match error.kind() {
            ErrorKind::OutOfMemory => out_of_memory(),
            _ => error,
        })?;
        let buffer = DeviceBuffer { owner: self.clone(), address, len };
        if contents == Contents::Zeros {
            // SAFETY: these bytes have just been allocated, on this stream.
            unsafe { call!(cuMemsetD8Async(address, 0, len, stream.raw)) }?;
        }
        Ok(buffer)
    }

    fn address(buffer: &DeviceBuffer) -> *mut u8 {
        ptr::without_provenance_mut(buffer.address as usize)
    }
}
