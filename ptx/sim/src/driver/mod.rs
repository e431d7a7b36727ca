//! The state behind the driver API: contexts, the objects that they own, and queued work.

mod capture;
mod config;
mod context;
mod memory;
mod module;
mod queue;
mod stream;
mod work;

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;

pub use capture::{MODE, Mode};
pub use context::with_stack;
pub use memory::PointerInfo;
pub use module::Geometry;
pub use work::{HostMemory, Work};

use self::config::Config;
use crate::fault::{Result, Status};
use crate::heap::Heap;
use crate::machine::Machine;

/// The value of a pointer that names a context, stream, event, pool, module or function.
pub type Handle = usize;

#[derive(Default)]
pub struct Driver {
    /// What `cuInit` found, once it has been called.
    config: Option<std::result::Result<Config, Status>>,
    /// The primary context of each device. There are no others.
    contexts: Vec<context::Context>,
    streams: BTreeMap<Handle, queue::Stream>,
    events: HashMap<Handle, stream::Event>,
    captures: HashMap<Handle, capture::Capture>,
    graphs: HashMap<Handle, capture::Graph>,
    /// The device of each pool.
    pools: HashMap<Handle, usize>,
    modules: HashMap<Handle, module::Module>,
    functions: HashMap<Handle, module::Function>,
    pinned: BTreeMap<u64, memory::Pinned>,
    heap: Heap,
    pub machine: Machine,
    handles: usize,
    operations: u64,
    counters: Counters,
    pub last_fault: String,
}

#[derive(Default)]
struct Counters {
    module_loads: u64,
    launches: u64,
    blocking_calls: u64,
}

impl Driver {
    pub fn init(&mut self) -> Result {
        if self.config.is_none() {
            let config = Config::from_environment();
            let devices = config.as_ref().map_or(0, |config| config.devices.len());
            self.contexts =
                (0..devices).map(|_| context::Context::new(self.new_handle())).collect();
            self.config = Some(config.as_ref().map(Config::clone).map_err(|fault| fault.status));
            config?;
        }
        match self.config {
            Some(Err(status)) => Err(status.into()),
            _ => Ok(()),
        }
    }

    pub fn config(&self) -> Result<&Config> {
        match &self.config {
            Some(Ok(config)) => Ok(config),
            _ => Err(Status::NOT_INITIALIZED.into()),
        }
    }

    /// The index of the device with this ordinal.
    pub fn device(&self, ordinal: i32) -> Result<usize> {
        let count = self.config()?.devices.len();
        let index = usize::try_from(ordinal).ok().filter(|&index| index < count);
        Ok(index.ok_or(Status::INVALID_DEVICE)?)
    }

    /// Handles are never reused, and are clear of the small values that name default streams.
    fn new_handle(&mut self) -> Handle {
        self.handles += 1;
        0x1000 + 16 * self.handles
    }

    /// One line of `name value` for each counter.
    pub fn counters(&self) -> String {
        let live = || self.heap.allocations.values().filter(|it| !it.released);
        let counters = [
            ("module_loads", self.counters.module_loads),
            ("launches", self.counters.launches),
            ("blocking_calls", self.counters.blocking_calls),
            ("live_device_allocations", live().count() as u64),
            ("live_device_bytes", live().map(|it| it.len()).sum()),
            ("live_pinned_bytes", self.pinned.values().map(|it| it.len() as u64).sum()),
            ("queued_operations", self.streams.values().map(|it| it.queue.len() as u64).sum()),
        ];
        counters.iter().fold(String::new(), |mut text, (name, value)| {
            _ = writeln!(text, "{name} {value}");
            text
        })
    }
}
