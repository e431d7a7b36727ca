//! Allocating, freeing and copying device memory, and pinned host memory.

use std::ops::Range;

use super::queue::Clock;
use super::{Driver, Handle, Work};
use crate::fault::{Result, Status, fail};
use crate::footprint::overlap;

#[derive(Clone, Copy)]
#[repr(C, align(256))]
struct PinnedChunk([u8; 256]);

pub struct Pinned {
    pub device: usize,
    range: Range<u64>,
    /// Never touched again from here: the caller has the only pointer.
    _chunks: Vec<PinnedChunk>,
}

impl Pinned {
    pub fn len(&self) -> usize {
        (self.range.end - self.range.start) as usize
    }
}

/// What `cuPointerGetAttribute` can tell.
pub struct PointerInfo {
    pub on_host: bool,
    pub device: usize,
    /// Null for memory from a pool, which no context owns.
    pub context: Handle,
    pub range: Range<u64>,
}

impl Driver {
    pub fn free_memory(&self, device: usize) -> Result<usize> {
        let live = self.heap.allocations.values().filter(|it| it.device == device && !it.released);
        Ok(self.config()?.memory - live.map(|it| it.len() as usize).sum::<usize>())
    }

    fn check_room(&self, device: usize, len: usize) -> Result {
        if len > self.free_memory(device)? { Err(Status::OUT_OF_MEMORY.into()) } else { Ok(()) }
    }

    pub fn allocate(&mut self, len: usize) -> Result<u64> {
        let device = self.current()?;
        if len == 0 {
            fail!(INVALID_VALUE, "an allocation of no bytes");
        }
        self.check_host_call()?;
        self.check_room(device, len)?;
        Ok(self.heap.allocate(device, len, None))
    }

    /// Allocates in stream order, from `pool` or else from the device's default one.
    pub fn allocate_async(
        &mut self,
        len: usize,
        pool: Option<Handle>,
        stream: Handle,
    ) -> Result<u64> {
        let (device, stream) = (self.current()?, self.stream(stream)?);
        self.check_has_pools(device)?;
        if let Some(pool) = pool {
            self.check_owner("pool", pool, self.pools.get(&pool).copied())?;
        }
        if len == 0 {
            return Ok(0);
        }
        self.check_room(device, len)?;
        if let Some(capture) = self.capturing(stream)? {
            return Ok(self.allocate_in_graph(capture, device, len));
        }
        let serial = self.enqueue(stream, Work::Allocate)?;
        Ok(self.heap.allocate(device, len, Some((stream, serial))))
    }

    /// The addresses of the current device's allocation that starts at `address`.
    fn allocation(&self, address: u64) -> Result<Range<u64>> {
        let device = self.current()?;
        match self.heap.near(address) {
            Some(it) if it.device != device => {
                fail!(INVALID_VALUE, "{address:#x} is memory of another device ({})", it.device)
            }
            Some(it) if it.range.start == address => Ok(it.range.clone()),
            _ => fail!(INVALID_VALUE, "{address:#x} is not the start of a live allocation"),
        }
    }

    /// The real driver often waits for the device here, but does not promise to.
    pub fn free(&mut self, address: u64) -> Result {
        if address == 0 {
            return self.current().map(drop);
        }
        self.check_host_call()?;
        self.check_unused(&self.allocation(address)?, &Clock::default())?;
        self.counters.blocking_calls += 1;
        self.heap.allocations.remove(&address);
        Ok(())
    }

    pub fn free_async(&mut self, address: u64, stream: Handle) -> Result {
        let stream = self.stream(stream)?;
        self.check_has_pools(self.current()?)?;
        if address == 0 {
            return Ok(());
        }
        let range = self.allocation(address)?;
        if let Some(capture) = self.capturing(stream)? {
            return self.free_in_graph(capture, address);
        }
        self.check_unused(&range, &self.frontier(stream))?;
        self.enqueue(stream, Work::Free(range))?;
        self.heap.allocations.entry(address).and_modify(|it| it.released = true);
        Ok(())
    }

    fn check_has_pools(&self, device: usize) -> Result {
        let supported = self.config()?.devices[device].has_pools;
        if supported { Ok(()) } else { Err(Status::NOT_SUPPORTED.into()) }
    }

    pub fn create_pool(&mut self, device: usize) -> Result<Handle> {
        self.check_has_pools(device)?;
        let handle = self.new_handle();
        self.pools.insert(handle, device);
        Ok(handle)
    }

    pub fn check_pool(&self, pool: Handle) -> Result {
        self.config()?;
        if !self.pools.contains_key(&pool) {
            fail!(INVALID_VALUE, "there is no pool {pool:#x}");
        }
        Ok(())
    }

    /// What was allocated from the pool stays valid until it is freed.
    pub fn destroy_pool(&mut self, pool: Handle) -> Result {
        self.check_pool(pool)?;
        self.pools.remove(&pool);
        Ok(())
    }

    pub fn allocate_pinned(&mut self, len: usize) -> Result<*mut u8> {
        let device = self.current()?;
        if len == 0 {
            return Ok(std::ptr::null_mut());
        }
        let (mut chunks, count) = (Vec::new(), len.div_ceil(size_of::<PinnedChunk>()));
        chunks.try_reserve_exact(count).map_err(|_| Status::OUT_OF_MEMORY)?;
        chunks.resize(count, PinnedChunk([0xff; _]));
        let start = chunks.as_mut_ptr().cast::<u8>();
        let range = start.addr() as u64..(start.addr() + len) as u64;
        self.pinned.insert(range.start, Pinned { device, range, _chunks: chunks });
        Ok(start)
    }

    pub fn free_pinned(&mut self, address: u64) -> Result {
        self.current()?;
        match self.pinned.get(&address) {
            Some(pinned) => self.check_unused(&pinned.range, &Clock::default())?,
            None if address == 0 => return Ok(()),
            None => fail!(INVALID_VALUE, "{address:#x} is not the start of pinned memory"),
        }
        self.counters.blocking_calls += 1;
        self.pinned.remove(&address);
        Ok(())
    }

    fn pinned_at(&self, address: u64) -> Option<&Pinned> {
        let (_, pinned) = self.pinned.range(..=address).next_back()?;
        pinned.range.contains(&address).then_some(pinned)
    }

    pub fn pointer_info(&self, address: u64) -> Result<PointerInfo> {
        self.config()?;
        if let Some(&Pinned { device, ref range, .. }) = self.pinned_at(address) {
            let context = self.context_of(device);
            return Ok(PointerInfo { on_host: true, device, context, range: range.clone() });
        }
        let found = self.heap.near(address).filter(|it| it.range.contains(&address));
        let it = found.ok_or(Status::INVALID_VALUE)?;
        let context = if it.origin.is_some() { 0 } else { self.context_of(it.device) };
        Ok(PointerInfo { on_host: false, device: it.device, context, range: it.range.clone() })
    }

    /// Queues a copy or a fill.
    pub fn transfer(&mut self, stream: Handle, work: Work) -> Result {
        let (device, stream) = (self.current()?, self.stream(stream)?);
        let [from, to] = work.ends();
        if to.as_ref().is_some_and(Range::is_empty) {
            return Ok(());
        } else if let (Some(from), Some(to)) = (&from, &to)
            && overlap(from, to)
        {
            fail!(INVALID_VALUE, "the two sides of a copy overlap");
        }
        let from_host = matches!(work, Work::Upload { .. });
        let to_host = matches!(work, Work::Download { .. });
        for (range, on_host) in [(from, from_host), (to, to_host)] {
            match range {
                Some(range) if on_host => self.check_host(&range)?,
                Some(Range { start, end }) => {
                    _ = self.heap.check(device, start, (end - start) as usize)?
                }
                None => {}
            }
        }
        self.submit(stream, work)
    }

    /// Copies on the legacy default stream, and waits.
    pub fn transfer_now(&mut self, work: Work) -> Result {
        self.transfer(0, work)?;
        self.synchronize_stream(0)
    }

    fn check_host(&self, &Range { start, end }: &Range<u64>) -> Result {
        if start == 0 || self.heap.owns(start) {
            fail!(INVALID_VALUE, "{start:#x} is not host memory");
        } else if self.pinned_at(start).is_some_and(|pinned| pinned.range.end < end) {
            fail!(INVALID_VALUE, "the copy at {start:#x} runs out of bounds of its pinned memory");
        }
        Ok(())
    }
}
