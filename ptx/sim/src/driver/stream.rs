//! Streams and events, as the host sees them.

use super::capture::Point;
use super::queue::{Clock, Stream};
use super::{Driver, Handle};
use crate::fault::{Result, Status, fail};

/// Null and `CU_STREAM_LEGACY`.
const LEGACY: [Handle; 2] = [0, 1];

pub struct Event {
    pub device: usize,
    /// The work that came before its last record.
    clock: Clock,
    captured: Option<Point>,
}

impl Driver {
    pub fn create_stream(&mut self, blocking: bool) -> Result<Handle> {
        let (device, handle) = (self.current()?, self.new_handle());
        self.streams.insert(handle, Stream::new(device, blocking));
        Ok(handle)
    }

    /// The device of a stream that the caller created.
    fn stream_owner(&self, handle: Handle) -> Option<usize> {
        let stream = self.streams.get(&handle)?;
        (!stream.destroyed && handle != self.context_of(stream.device)).then_some(stream.device)
    }

    /// The key in `streams` of a stream of the current context.
    pub(super) fn stream(&self, handle: Handle) -> Result<Handle> {
        if LEGACY.contains(&handle) {
            return Ok(self.context_of(self.current()?));
        }
        self.check_owner("stream", handle, self.stream_owner(handle)).map(|_| handle)
    }

    pub fn stream_context(&self, handle: Handle) -> Result<Handle> {
        self.config()?;
        match self.stream_owner(handle) {
            Some(device) => Ok(self.context_of(device)),
            None if LEGACY.contains(&handle) => Ok(self.context_of(self.current_device()?)),
            None => fail!(INVALID_HANDLE, "there is no stream {handle:#x}"),
        }
    }

    pub fn destroy_stream(&mut self, handle: Handle) -> Result {
        self.check_owner("stream", handle, self.stream_owner(handle))?;
        self.stream_mut(handle).destroyed = true;
        self.streams.retain(|_, stream| !(stream.destroyed && stream.queue.is_empty()));
        Ok(())
    }

    /// What a wait for a stream waits for. The legacy stream takes in the blocking ones.
    fn pending(&mut self, handle: Handle) -> Result<Clock> {
        let stream = self.stream(handle)?;
        self.check_not_capturing(stream)?;
        Ok(if stream == handle {
            self.streams[&stream].clock.clone()
        } else {
            self.frontier(stream)
        })
    }

    pub fn synchronize_stream(&mut self, handle: Handle) -> Result {
        self.pending(handle).and_then(|clock| self.wait(&clock))
    }

    pub fn query_stream(&mut self, handle: Handle) -> Result {
        self.pending(handle).and_then(|clock| self.query(&clock))
    }

    pub fn synchronize_context(&mut self) -> Result {
        let (device, mut clock) = (self.current()?, Clock::default());
        let streams = self.streams.values().filter(|stream| stream.device == device);
        streams.for_each(|stream| clock.join(&stream.clock));
        self.wait(&clock)
    }

    fn query(&mut self, clock: &Clock) -> Result {
        self.check_host_call()?;
        if self.has_finished(clock) { Ok(()) } else { Err(Status::NOT_READY.into()) }
    }

    pub fn create_event(&mut self) -> Result<Handle> {
        let (device, handle) = (self.current()?, self.new_handle());
        self.events.insert(handle, Event { device, clock: Clock::default(), captured: None });
        Ok(handle)
    }

    fn event(&self, handle: Handle) -> Result<&Event> {
        self.check_owner("event", handle, self.events.get(&handle).map(|event| event.device))?;
        Ok(&self.events[&handle])
    }

    pub fn destroy_event(&mut self, handle: Handle) -> Result {
        self.event(handle)?;
        self.events.remove(&handle);
        Ok(())
    }

    pub fn record_event(&mut self, handle: Handle, stream: Handle) -> Result {
        let (device, stream) = (self.event(handle)?.device, self.stream(stream)?);
        let captured = self.capturing(stream)?.map(|capture| self.point(capture, stream));
        let clock = self.frontier(stream);
        self.stream_mut(stream).clock = clock.clone();
        self.events.insert(handle, Event { device, clock, captured });
        Ok(())
    }

    /// The event may belong to any context.
    pub fn wait_for_event(&mut self, stream: Handle, handle: Handle) -> Result {
        let stream = self.stream(stream)?;
        let capture = self.capturing(stream)?;
        let Some(event) = self.events.get(&handle) else {
            fail!(INVALID_HANDLE, "there is no event {handle:#x}");
        };
        if capture.is_some() || event.captured.is_some() {
            return self.wait_in_capture(stream, capture, event.captured.clone());
        }
        let mut clock = self.frontier(stream);
        clock.join(&event.clock);
        self.stream_mut(stream).clock = clock;
        Ok(())
    }

    /// What a wait for an event waits for.
    fn recorded(&mut self, handle: Handle) -> Result<Clock> {
        self.check_not_captured(self.event(handle)?.captured.clone())?;
        Ok(self.events[&handle].clock.clone())
    }

    pub fn synchronize_event(&mut self, handle: Handle) -> Result {
        self.recorded(handle).and_then(|clock| self.wait(&clock))
    }

    pub fn query_event(&mut self, handle: Handle) -> Result {
        self.recorded(handle).and_then(|clock| self.query(&clock))
    }
}
