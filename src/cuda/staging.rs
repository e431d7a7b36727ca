//! The pinned host memory that uploads pass through.
//!
//! Given pageable memory, the driver may wait for the stream. Given pinned memory, it reads it
//! after the call has returned. So an upload copies its source here, a chunk at a time.

use std::collections::VecDeque;
use std::ptr;
use std::sync::Mutex;

use cust::sys::CUdeviceptr;

use super::driver::call;
use super::stream::{Event, Stream};
use crate::error::Result;
use crate::sync::lock;

/// The bytes that can be on their way to one GPU before an upload has to wait.
const CAPACITY: usize = 64 << 20;
/// Small enough that the GPU fetches one chunk while the host fills the next.
const MAX_CHUNK: usize = 2 << 20;
/// A chunk takes a multiple of this, which bounds the number of events.
const PAGE: usize = 4096;

/// One GPU's ring of chunks.
#[derive(Default)]
pub(super) struct Staging(Mutex<Ring>);

/// Positions only grow, and position `p` is byte `p % CAPACITY` of the memory.
#[derive(Default)]
struct Ring {
    /// Null until the first upload. It is allocated once, because pinning stalls the GPU.
    memory: *mut u8,
    next: usize,
    /// Where each chunk starts and when the GPU has read it, oldest first.
    in_flight: VecDeque<(usize, Event)>,
}

// SAFETY: the ring owns its memory.
unsafe impl Send for Ring {}

impl Staging {
    /// Queues a copy of `source` as it is now.
    ///
    /// # Safety
    /// Work queued on `stream` must be free to write as many bytes at `destination`.
    pub unsafe fn upload(
        &self,
        stream: &Stream,
        source: &[u8],
        destination: CUdeviceptr,
    ) -> Result<()> {
        let _current = stream.gpu.context.enter()?;
        for (chunk, destination) in source.chunks(MAX_CHUNK).zip((destination..).step_by(MAX_CHUNK))
        {
            let mut ring = lock(&self.0);
            let start = ring.reserve(chunk.len())?;
            // SAFETY: these bytes of the ring are ours until the event that is recorded below,
            // and the caller vouches for the destination.
            unsafe {
                let staged = ring.memory.add(start % CAPACITY);
                staged.copy_from_nonoverlapping(chunk.as_ptr(), chunk.len());
                let staged = staged.cast_const().cast();
                call!(cuMemcpyHtoDAsync_v2(destination, staged, chunk.len(), stream.raw))?;
            }
            // With no event to say when the chunk is free, it has to be so now.
            let read = stream.record().inspect_err(|_| _ = stream.synchronize())?;
            ring.in_flight.push_back((start, read));
        }
        Ok(())
    }
}

impl Ring {
    /// The position of `len` adjacent bytes that nothing reads. Waits only if the ring is full.
    fn reserve(&mut self, len: usize) -> Result<usize> {
        if self.memory.is_null() {
            let mut memory = ptr::null_mut();
            // SAFETY: the result has a place to go.
            unsafe { call!(cuMemHostAlloc(&raw mut memory, CAPACITY, 0)) }?;
            self.memory = memory.cast();
        }
        let fits = self.next % CAPACITY + len <= CAPACITY;
        let start = if fits { self.next } else { self.next.next_multiple_of(CAPACITY) };
        let end = start + len.next_multiple_of(PAGE);
        while let Some((oldest, read)) = self.in_flight.front() {
            if !read.has_passed()? {
                if end <= oldest + CAPACITY {
                    break;
                }
                read.synchronize()?;
            }
            self.in_flight.pop_front();
        }
        self.next = end;
        Ok(start)
    }
}
