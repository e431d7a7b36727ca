//! Stream capture: work goes into a graph, and nothing outside it may be ordered against it.

use std::cell::Cell;
use std::collections::HashMap;
use std::thread::{self, ThreadId};

use super::queue::Clock;
use super::{Driver, Handle, Work};
use crate::fault::{Fault, Result, Status, fail};

/// A `CUstreamCaptureMode`: whose captures forbid a thread the calls that are not queued.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Global,
    ThreadLocal,
    Relaxed,
}

thread_local! {
    pub static MODE: Cell<Mode> = const { Cell::new(Mode::Global) };
}

/// Work in the order in which it was captured, which respects every order among it.
#[derive(Clone, Default)]
pub struct Graph {
    work: Vec<Work>,
    /// What it allocates, and has yet to free. Those addresses live as long as the process.
    allocations: Vec<u64>,
}

pub struct Capture {
    pub origin: Handle,
    mode: Mode,
    thread: ThreadId,
    is_valid: bool,
    graph: Graph,
    /// The streams that capture, each with the part of the graph that its next work comes after.
    streams: HashMap<Handle, Clock>,
}

/// What an event holds if it was recorded in a capture: that capture, and a part of its graph.
pub type Point = (Handle, Clock);

impl Driver {
    pub fn begin_capture(&mut self, handle: Handle, mode: Mode) -> Result {
        let origin = self.stream(handle)?;
        if origin != handle {
            fail!(STREAM_CAPTURE_UNSUPPORTED, "the legacy stream cannot capture");
        } else if self.capture_of(origin).is_some() {
            fail!(ILLEGAL_STATE, "stream {origin:#x} is already capturing");
        }
        let (thread, streams) = (thread::current().id(), [(origin, Clock::default())].into());
        let (handle, graph) = (self.new_handle(), Graph::default());
        self.captures
            .insert(handle, Capture { origin, mode, thread, is_valid: true, graph, streams });
        Ok(())
    }

    pub fn end_capture(&mut self, stream: Handle) -> Result<Handle> {
        let Some(handle) = self.capture_of(self.stream(stream)?) else {
            fail!(ILLEGAL_STATE, "stream {stream:#x} is not capturing");
        };
        if self.captures[&handle].origin != stream {
            fail!(STREAM_CAPTURE_UNMATCHED, "the capture did not begin on stream {stream:#x}");
        }
        let Capture { is_valid, graph, streams, .. } =
            self.captures.remove(&handle).expect("it was found");
        if !is_valid {
            return Err(Status::STREAM_CAPTURE_INVALIDATED.into());
        } else if let Some((fork, _)) =
            streams.iter().find(|(_, end)| !streams[&stream].covers(end))
        {
            fail!(STREAM_CAPTURE_UNJOINED, "the captured work of stream {fork:#x} was not joined");
        }
        self.graphs.insert(handle, graph);
        Ok(handle)
    }

    /// A `CUstreamCaptureStatus`.
    pub fn capture_status(&self, stream: Handle) -> Result<u32> {
        let stream = self.stream(stream)?;
        if self.capture_that_blocks(stream).is_some() {
            return Err(Status::STREAM_CAPTURE_IMPLICIT.into());
        }
        Ok(self.capture_of(stream).map_or(0, |it| if self.captures[&it].is_valid { 1 } else { 2 }))
    }

    fn capture_of(&self, stream: Handle) -> Option<Handle> {
        self.captures
            .iter()
            .find(|(_, it)| it.streams.contains_key(&stream))
            .map(|(&handle, _)| handle)
    }

    /// If `stream` is a legacy one, the capture of a stream that it is ordered against.
    fn capture_that_blocks(&self, stream: Handle) -> Option<Handle> {
        let device = self.streams[&stream].device;
        let is_legacy = stream == self.context_of(device);
        let mut blocking =
            self.streams.iter().filter(|(_, it)| is_legacy && it.blocking && it.device == device);
        blocking.find_map(|(&other, _)| self.capture_of(other))
    }

    /// Fails a call, and with it the capture.
    fn invalidate<T>(&mut self, capture: Handle, status: Status, cause: &str) -> Result<T> {
        self.captures.entry(capture).and_modify(|it| it.is_valid = false);
        Err(Fault::new(status, format_args!("{cause}")))
    }

    /// The capture that a use of `stream` belongs to, if any.
    pub(super) fn capturing(&mut self, stream: Handle) -> Result<Option<Handle>> {
        if let Some(capture) = self.capture_that_blocks(stream) {
            let cause = "the legacy stream is used while a blocking stream captures";
            return self.invalidate(capture, Status::STREAM_CAPTURE_IMPLICIT, cause);
        }
        match self.capture_of(stream) {
            Some(capture) if !self.captures[&capture].is_valid => {
                Err(Status::STREAM_CAPTURE_INVALIDATED.into())
            }
            capture => Ok(capture),
        }
    }

    /// Checks that the thread may wait, query, or allocate or free with no stream.
    pub(super) fn check_host_call(&mut self) -> Result {
        let forbids = |it: &Capture| match MODE.get() {
            Mode::Relaxed => false,
            _ if it.thread == thread::current().id() => it.mode != Mode::Relaxed,
            mode => (mode, it.mode) == (Mode::Global, Mode::Global),
        };
        let Some((&capture, _)) = self.captures.iter().find(|(_, it)| forbids(it)) else {
            return Ok(());
        };
        let cause =
            "this call is not permitted during a capture, unless the thread's mode is relaxed";
        self.invalidate(capture, Status::STREAM_CAPTURE_UNSUPPORTED, cause)
    }

    /// Checks that the host may wait for `stream`, or query it.
    pub(super) fn check_not_capturing(&mut self, stream: Handle) -> Result {
        let Some(capture) = self.capturing(stream)? else { return Ok(()) };
        self.invalidate(
            capture,
            Status::STREAM_CAPTURE_UNSUPPORTED,
            "the host waits for a capturing stream",
        )
    }

    /// The same for an event.
    pub(super) fn check_not_captured(&mut self, point: Option<Point>) -> Result {
        let Some((capture, _)) = point else { return Ok(()) };
        self.invalidate(capture, Status::CAPTURED_EVENT, "the host waits for a captured event")
    }

    pub(super) fn point(&self, capture: Handle, stream: Handle) -> Point {
        (capture, self.captures[&capture].streams[&stream].clone())
    }

    /// Makes `stream` wait for an event, where either is in a capture. A stream that is not joins it.
    pub(super) fn wait_in_capture(
        &mut self,
        stream: Handle,
        own: Option<Handle>,
        event: Option<Point>,
    ) -> Result {
        match (own, event) {
            (None, None) => Ok(()),
            (Some(own), None) => {
                let cause = "a capturing stream waits for an event from outside its capture";
                self.invalidate(own, Status::STREAM_CAPTURE_ISOLATION, cause)
            }
            (Some(own), Some((other, _))) if own != other => self.invalidate(
                own,
                Status::STREAM_CAPTURE_MERGE,
                "the event is of another capture",
            ),
            (_, Some((capture, _))) if stream == self.context_of(self.streams[&stream].device) => {
                self.invalidate(
                    capture,
                    Status::STREAM_CAPTURE_IMPLICIT,
                    "the legacy stream cannot join a capture",
                )
            }
            (_, Some((capture, clock))) => {
                let Some(capture) = self.captures.get_mut(&capture) else {
                    fail!(INVALID_VALUE, "the event was recorded in a capture that has ended");
                };
                capture.streams.entry(stream).or_default().join(&clock);
                Ok(())
            }
        }
    }

    pub(super) fn capture(&mut self, capture: Handle, stream: Handle, work: Work) {
        let Capture { graph, streams, .. } = self.captures.get_mut(&capture).expect("it was found");
        graph.work.push(work);
        streams.entry(stream).or_default().advance(stream, graph.work.len() as u64);
    }

    pub(super) fn allocate_in_graph(&mut self, capture: Handle, device: usize, len: usize) -> u64 {
        let address = self.heap.allocate(device, len, None);
        self.captures.entry(capture).and_modify(|it| it.graph.allocations.push(address));
        address
    }

    pub(super) fn free_in_graph(&mut self, capture: Handle, address: u64) -> Result {
        let own = &mut self.captures.get_mut(&capture).expect("it was found").graph.allocations;
        let Some(index) = own.iter().position(|&it| it == address) else {
            let cause = "a capture frees memory that it did not allocate";
            return self.invalidate(capture, Status::INVALID_VALUE, cause);
        };
        own.swap_remove(index);
        Ok(())
    }

    fn graph(&self, handle: Handle) -> Result<Graph> {
        let Some(graph) = self.graphs.get(&handle) else {
            fail!(INVALID_VALUE, "there is no graph {handle:#x}")
        };
        Ok(graph.clone())
    }

    /// An executable graph is a copy.
    pub fn instantiate(&mut self, graph: Handle) -> Result<Handle> {
        let (graph, handle) = (self.graph(graph)?, self.new_handle());
        self.graphs.insert(handle, graph);
        Ok(handle)
    }

    pub fn destroy_graph(&mut self, handle: Handle) -> Result {
        self.graph(handle).map(|_| _ = self.graphs.remove(&handle))
    }

    pub fn launch_graph(&mut self, graph: Handle, stream: Handle) -> Result {
        let (graph, stream) = (self.graph(graph)?, self.stream(stream)?);
        if !graph.allocations.is_empty() {
            fail!(NOT_SUPPORTED, "a graph that allocates more than it frees is not modelled");
        }
        for work in graph.work {
            let is_freed =
                |start| self.heap.owns(start) && self.heap.near(start).is_none_or(|it| it.released);
            if let Some(range) = work.reach().iter().find(|it| is_freed(it.start)) {
                fail!(
                    INVALID_VALUE,
                    "{work} in a graph uses {:#x}, which has been freed",
                    range.start
                );
            }
            self.submit(stream, work)?;
        }
        Ok(())
    }
}
