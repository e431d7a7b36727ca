//! Primary contexts, and which one is current on each thread.

use std::cell::RefCell;

use super::queue::Stream;
use super::{Driver, Handle};
use crate::fault::{Result, Status, fail};

pub struct Context {
    /// It also names the context's legacy default stream.
    pub handle: Handle,
    references: usize,
    active: bool,
    /// The failure of queued work, which every call returns until the context is destroyed.
    pub sticky: Option<Status>,
}

impl Context {
    pub fn new(handle: Handle) -> Self {
        Self { handle, references: 0, active: false, sticky: None }
    }
}

/// A thread's contexts, the current one last.
///
/// It has no destructor, so that callers may use the driver from destructors of their own.
pub struct Stack {
    handles: [Handle; 64],
    len: usize,
}

impl Stack {
    pub fn top(&self) -> Option<Handle> {
        self.handles[..self.len].last().copied()
    }

    pub fn push(&mut self, handle: Handle) -> Result {
        let Some(free) = self.handles.get_mut(self.len) else {
            fail!(OUT_OF_MEMORY, "{} contexts were pushed and not popped", self.len);
        };
        (*free, self.len) = (handle, self.len + 1);
        Ok(())
    }

    pub fn pop(&mut self) -> Option<Handle> {
        self.top().inspect(|_| self.len -= 1)
    }
}

pub fn with_stack<T>(use_stack: impl FnOnce(&mut Stack) -> T) -> T {
    thread_local! {
        static STACK: RefCell<Stack> = const { RefCell::new(Stack { handles: [0; 64], len: 0 }) };
    }
    STACK.with_borrow_mut(use_stack)
}

impl Driver {
    pub fn retain(&mut self, device: usize) -> Handle {
        let context = &mut self.contexts[device];
        context.references += 1;
        context.active = true;
        self.streams.entry(context.handle).or_insert_with(|| Stream::new(device, true));
        context.handle
    }

    pub fn release(&mut self, device: usize) -> Result {
        match self.contexts[device].references {
            0 => fail!(INVALID_CONTEXT, "the context of device {device} is not retained"),
            1 => self.reset(device),
            _ => {}
        }
        self.contexts[device].references -= 1;
        Ok(())
    }

    /// Destroys a context and what it owns. Work that is still queued never runs.
    pub fn reset(&mut self, device: usize) {
        self.abandon_work(device);
        self.streams.retain(|_, stream| stream.device != device);
        self.captures.retain(|_, capture| self.streams.contains_key(&capture.origin));
        self.events.retain(|_, event| event.device != device);
        self.modules.retain(|_, module| module.device != device);
        self.functions.retain(|_, function| function.device != device);
        self.pinned.retain(|_, pinned| pinned.device != device);
        // Memory from a pool belongs to the device, and outlives the context.
        self.heap.allocations.retain(|_, it| it.device != device || it.origin.is_some());
        (self.contexts[device].active, self.contexts[device].sticky) = (false, None);
    }

    pub fn context_of(&self, device: usize) -> Handle {
        self.contexts[device].handle
    }

    pub fn device_of(&self, context: Handle) -> Result<usize> {
        self.config()?;
        match self.contexts.iter().position(|it| it.handle == context) {
            Some(device) => Ok(device),
            None => fail!(INVALID_CONTEXT, "{context:#x} is not a context"),
        }
    }

    /// The device of the current context, even if its work has failed.
    pub fn current_device(&self) -> Result<usize> {
        self.config()?;
        let context = with_stack(|stack| stack.top()).ok_or(Status::INVALID_CONTEXT)?;
        let device = self.device_of(context)?;
        if !self.contexts[device].active {
            return Err(Status::CONTEXT_IS_DESTROYED.into());
        }
        Ok(device)
    }

    /// The device of the current context, which is fit for use.
    pub fn current(&self) -> Result<usize> {
        let device = self.current_device()?;
        self.contexts[device].sticky.map_or(Ok(device), |status| Err(status.into()))
    }

    /// Checks that an object exists, on the device `owner`, and belongs to the current context.
    pub(super) fn check_owner(
        &self,
        kind: &str,
        handle: Handle,
        owner: Option<usize>,
    ) -> Result<usize> {
        let device = self.current()?;
        match owner {
            None => fail!(INVALID_HANDLE, "there is no {kind} {handle:#x}"),
            Some(owner) if owner != device => fail!(
                INVALID_HANDLE,
                "{kind} {handle:#x} belongs to the context of device {owner}, not the current one"
            ),
            Some(_) => Ok(device),
        }
    }
}
