//! The things that a stream can be asked to do.
#![allow(unsafe_code)]

use std::fmt;
use std::ops::Range;

use crate::fault::Result;
use crate::footprint::Footprint;
use crate::heap::Heap;
use crate::machine::{Launch, Machine};

/// The host's side of a copy.
#[derive(Clone)]
pub struct HostMemory {
    start: *mut u8,
    len: usize,
}

// SAFETY: `new` asks for memory that any thread may use.
unsafe impl Send for HostMemory {}

impl HostMemory {
    /// # Safety
    ///
    /// Unless `start` is null or a device address, the copy that is given the result must be free
    /// to use `len` bytes there, from any thread, until it has run.
    pub unsafe fn new(start: *mut u8, len: usize) -> Self {
        Self { start, len }
    }

    pub fn range(&self) -> Range<u64> {
        self.start.addr() as u64..self.start.addr().saturating_add(self.len) as u64
    }
}

#[derive(Clone)]
pub enum Work {
    Launch(Launch),
    Upload {
        to: u64,
        from: HostMemory,
    },
    Download {
        to: HostMemory,
        from: u64,
    },
    Copy {
        to: u64,
        from: u64,
        len: usize,
    },
    Fill {
        to: u64,
        len: usize,
        value: u8,
    },
    /// Only marks the point from which memory of a pool may be used.
    Allocate,
    Free(Range<u64>),
}

impl Work {
    /// What it reads and what it writes, except that a launch shows this only by running.
    pub(super) fn ends(&self) -> [Option<Range<u64>>; 2] {
        let span = |start: u64, len: usize| Some(start..start.saturating_add(len as u64));
        match *self {
            Self::Upload { to, ref from } => [Some(from.range()), span(to, from.len)],
            Self::Download { ref to, from } => [span(from, to.len), Some(to.range())],
            Self::Copy { to, from, len } => [span(from, len), span(to, len)],
            Self::Fill { to, len, .. } => [None, span(to, len)],
            Self::Free(ref range) => [None, Some(range.clone())],
            Self::Launch(_) | Self::Allocate => [None, None],
        }
    }

    /// The addresses that it might use.
    pub(super) fn reach(&self) -> Vec<Range<u64>> {
        match self {
            Self::Launch(launch) => launch.buffers.clone(),
            _ => self.ends().into_iter().flatten().collect(),
        }
    }

    /// Does the work. The footprint of a launch is empty unless it is `traced`.
    pub(super) fn run(
        &self,
        heap: &mut Heap,
        machine: &mut Machine,
        traced: bool,
    ) -> Result<Footprint> {
        match *self {
            Self::Launch(ref launch) => return machine.run(launch, heap, traced),
            Self::Upload { to, ref from } => {
                // SAFETY: the maker of `from` lent these bytes until now.
                heap.write(to, unsafe { std::slice::from_raw_parts(from.start, from.len) });
            }
            Self::Download { ref to, from } => {
                // SAFETY: the maker of `to` lent these bytes until now.
                heap.read(from, unsafe { std::slice::from_raw_parts_mut(to.start.cast(), to.len) });
            }
            Self::Copy { to, from, len } => heap.copy(to, from, len),
            Self::Fill { to, len, value } => heap.fill(to, len, value),
            Self::Allocate => {}
            Self::Free(ref range) => _ = heap.allocations.remove(&range.start),
        }
        let [read, written] = self.ends().map(Vec::from_iter);
        Ok(Footprint { read, written })
    }
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Launch(launch) => return write!(f, "kernel {}", launch.kernel.name),
            Self::Upload { .. } => "a copy to the device",
            Self::Download { .. } => "a copy to the host",
            Self::Copy { .. } => "a copy on the device",
            Self::Fill { .. } => "a memset",
            Self::Allocate => "an allocation",
            Self::Free(_) => "a free",
        })
    }
}
