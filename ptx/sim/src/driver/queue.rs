//! Queued work, the order among it, and running it when the host waits.
//!
//! An operation runs only inside a wait, so whatever is queued afterwards is ordered after it.
//! It can race only with operations that were already queued, and it leaves them its footprint.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::{Driver, Handle, Work};
use crate::fault::{Result, fail};
use crate::footprint::{Footprint, overlap};

/// A set of operations: for each stream, those up to a serial number.
#[derive(Clone, Default)]
pub struct Clock(BTreeMap<Handle, u64>);

impl Clock {
    pub fn join(&mut self, other: &Self) {
        for (&stream, &serial) in &other.0 {
            self.0.entry(stream).and_modify(|it| *it = serial.max(*it)).or_insert(serial);
        }
    }

    pub fn advance(&mut self, stream: Handle, serial: u64) {
        self.0.insert(stream, serial);
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.0.iter().all(|(&stream, &serial)| self.includes(stream, serial))
    }

    fn includes(&self, stream: Handle, serial: u64) -> bool {
        self.0.get(&stream).is_some_and(|&last| serial <= last)
    }
}

pub struct Stream {
    pub device: usize,
    /// Whether it is ordered against the legacy default stream.
    pub blocking: bool,
    /// Whether its handle is gone, and only its queued work is left.
    pub destroyed: bool,
    /// What its next operation comes after.
    pub clock: Clock,
    pub queue: VecDeque<Operation>,
}

impl Stream {
    pub fn new(device: usize, blocking: bool) -> Self {
        Self { device, blocking, destroyed: false, clock: Clock::default(), queue: VecDeque::new() }
    }
}

pub struct Operation {
    serial: u64,
    after: Clock,
    work: Work,
    /// The addresses that it might use.
    reach: Vec<Range<u64>>,
    /// What has run since it was queued, with no order between the two.
    rivals: Vec<Arc<Finished>>,
}

struct Finished {
    description: String,
    footprint: Footprint,
}

impl Operation {
    fn may_use(&self, range: &Range<u64>) -> bool {
        self.reach.iter().any(|it| overlap(it, range))
    }
}

impl Driver {
    /// What the next operation on `stream` comes after, counting the rules of the legacy stream.
    pub(super) fn frontier(&self, stream: Handle) -> Clock {
        let Stream { device, blocking, ref clock, .. } = self.streams[&stream];
        let legacy = self.context_of(device);
        let mut clock = clock.clone();
        for (&handle, other) in &self.streams {
            let both_block = blocking && other.blocking && other.device == device;
            if both_block && (stream == legacy || handle == legacy) {
                clock.join(&other.clock);
            }
        }
        clock.0.retain(|&stream, &mut serial| self.is_queued(stream, serial));
        clock
    }

    /// Whether any operation of `stream` up to `serial` has yet to run.
    fn is_queued(&self, stream: Handle, serial: u64) -> bool {
        let first = self.streams.get(&stream).and_then(|stream| stream.queue.front());
        first.is_some_and(|first| first.serial <= serial)
    }

    pub(super) fn has_finished(&self, clock: &Clock) -> bool {
        !clock.0.iter().any(|(&stream, &serial)| self.is_queued(stream, serial))
    }

    /// Queues `work`, or captures it.
    pub(super) fn submit(&mut self, stream: Handle, work: Work) -> Result {
        match self.capturing(stream)? {
            Some(capture) => self.capture(capture, stream, work),
            None => _ = self.enqueue(stream, work)?,
        }
        Ok(())
    }

    /// Queues `work`, and returns its serial number.
    pub(super) fn enqueue(&mut self, stream: Handle, work: Work) -> Result<u64> {
        let (after, reach) = (self.frontier(stream), work.reach());
        for range in &reach {
            if let Some((origin, serial)) = self.heap.near(range.start).and_then(|it| it.origin)
                && self.is_queued(origin, serial)
                && !after.includes(origin, serial)
            {
                fail!(
                    INVALID_VALUE,
                    "{work} uses {:#x} with no order after its allocation on another stream",
                    range.start
                );
            }
        }
        self.operations += 1;
        let serial = self.operations;
        let target = self.stream_mut(stream);
        target.clock = after.clone();
        target.clock.advance(stream, serial);
        target.queue.push_back(Operation { serial, after, work, reach, rivals: Vec::new() });
        Ok(serial)
    }

    /// Checks that `range` can be freed once the operations in `after` have run.
    pub(super) fn check_unused(&self, range: &Range<u64>, after: &Clock) -> Result {
        for (&handle, stream) in &self.streams {
            let newest_first = stream.queue.iter().rev();
            let mut unordered = newest_first.take_while(|it| !after.includes(handle, it.serial));
            if let Some(Operation { work, .. }) = unordered.find(|it| it.may_use(range)) {
                let address = range.start;
                fail!(
                    INVALID_VALUE,
                    "{address:#x} is freed while queued work still uses it: {work}"
                );
            }
        }
        Ok(())
    }

    /// Runs the operations in `clock`, oldest first, which respects every order among them.
    pub(super) fn wait(&mut self, clock: &Clock) -> Result {
        self.check_host_call()?;
        self.counters.blocking_calls += 1;
        let waiter = self.current()?;
        loop {
            let firsts = self.streams.iter().filter_map(|(&handle, stream)| {
                let serial = stream.queue.front()?.serial;
                clock.includes(handle, serial).then_some((serial, handle, stream.device))
            });
            let Some((_, stream, device)) = firsts.min() else { break };
            if let Err(fault) = self.run_first(stream) {
                // Work of another device that the waiter depends on takes the waiter down too.
                for device in [device, waiter] {
                    self.contexts[device].sticky = Some(fault.status);
                    self.abandon_work(device);
                }
                return Err(fault);
            }
        }
        self.streams.retain(|_, stream| !(stream.destroyed && stream.queue.is_empty()));
        Ok(())
    }

    fn run_first(&mut self, stream: Handle) -> Result {
        let operation = self.stream_mut(stream).queue.pop_front().expect("the stream has work");
        let others = self.streams.iter_mut().filter(|&(&handle, _)| handle != stream);
        let unordered: Vec<_> = others
            .flat_map(|(_, other)| {
                other.queue.iter_mut().take_while(|it| !it.after.includes(stream, operation.serial))
            })
            .filter(|other| operation.reach.iter().any(|range| other.may_use(range)))
            .collect();
        let traced = !unordered.is_empty() || !operation.rivals.is_empty();
        let footprint = operation.work.run(&mut self.heap, &mut self.machine, traced)?;
        if !traced {
            return Ok(());
        }
        let description = format!("{} on stream {stream:#x}", operation.work);
        for rival in &operation.rivals {
            if let Some(address) = footprint.conflict(&rival.footprint) {
                fail!(
                    LAUNCH_FAILED,
                    "race between streams at {address:#x}: no order between {} and {description}",
                    rival.description
                );
            }
        }
        let finished = Arc::new(Finished { description, footprint });
        unordered.into_iter().for_each(|other| other.rivals.push(finished.clone()));
        Ok(())
    }

    /// Drops the queued work of a device, but for its frees.
    pub(super) fn abandon_work(&mut self, device: usize) {
        for stream in self.streams.values_mut().filter(|stream| stream.device == device) {
            for operation in stream.queue.drain(..) {
                if let Work::Free(range) = operation.work {
                    self.heap.allocations.remove(&range.start);
                }
            }
        }
    }

    pub(super) fn stream_mut(&mut self, stream: Handle) -> &mut Stream {
        self.streams.get_mut(&stream).expect("the handle was checked")
    }
}
