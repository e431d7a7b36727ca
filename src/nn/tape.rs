//! The records that a context keeps from forward passes until their backward passes.

use super::journal::Journal;
use super::record::{Key, Record, Stamp};
use crate::backend::Backend;
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::tensor::TensorRef;

pub(super) struct Tape<T: Element, D: Backend> {
    pub is_recording: bool,
    /// By their layers' keys, in the order in which they ended.
    passes: Journal<Stamp, Unanswered<T, D>>,
    /// How many passes have started.
    started: u64,
}

/// A forward pass that waits for its backward pass.
struct Unanswered<T: Element, D: Backend> {
    /// How many passes had started before it. A container's comes before its children's.
    number: u64,
    /// A container saves nothing itself.
    record: Option<Record<T, D>>,
}

impl<T: Element, D: Backend> Tape<T, D> {
    pub fn new() -> Self {
        Self { is_recording: false, passes: Journal::new(), started: 0 }
    }

    /// Ends the recording, and releases what is left of it.
    pub fn stop(&mut self) {
        self.is_recording = false;
        self.passes.clear();
    }

    /// Gives a forward pass its number. A container calls this before its children run.
    pub fn start(&mut self) -> u64 {
        self.started += 1;
        self.started - 1
    }

    /// Keeps what a layer's forward pass saves, if this is recording.
    pub fn remember(&mut self, key: &Key, record: impl FnOnce() -> Record<T, D>) {
        if self.is_recording {
            let number = self.start();
            self.passes.push(key.0, Unanswered { number, record: Some(record()) });
        }
    }

    /// Notes that the records since pass `number` [started](Self::start) are its children's.
    pub fn end_span(&mut self, key: &Key, number: u64) {
        if self.is_recording {
            self.passes.push(key.0, Unanswered { number, record: None });
        }
    }

    /// Drops what a container's backward pass has left of its last span. Otherwise the next
    /// backward pass, which answers an earlier forward pass, would find those records first.
    pub fn drop_span(&mut self, key: &Key) {
        let Some(span) = self.passes.last(key.0) else { return };
        while let Some(child) = self.passes.before(span)
            && self.passes[child].number > self.passes[span].number
        {
            self.passes.remove(child);
        }
        self.passes.remove(span);
    }

    /// Takes back the last record under `key`, unless `dy` or the weight's version does not fit it.
    pub fn recall(
        &mut self,
        key: &Key,
        dy: &TensorRef<T, D>,
        weight: Option<Stamp>,
    ) -> Result<Record<T, D>> {
        self.take(key, |record| record.check(dy.shape(), weight))
    }

    /// Takes back the last record under `key`, if it passes `check`.
    pub fn take(
        &mut self,
        key: &Key,
        check: impl FnOnce(&Record<T, D>) -> Result<()>,
    ) -> Result<Record<T, D>> {
        let expected = "a forward pass, not packed, earlier in the same `Context::record`";
        let missing = || Error::new(ErrorKind::Mode, "backward", expected, "none");
        let slot = self.passes.last(key.0).ok_or_else(missing)?;
        check(self.passes[slot].record.as_ref().ok_or_else(missing)?)?;
        self.passes.remove(slot).record.ok_or_else(missing)
    }
}
