//! The records that a context keeps from forward passes until their backward passes.

use super::activation::Activation;
use super::context::Context;
use super::journal::{Journal, Slot};
use super::record::{Key, Record, Stamp};
use crate::backend::Backend;
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::tensor::TensorRef;

pub(super) struct Tape<T: Element, D: Backend> {
    pub is_recording: bool,
    /// The unanswered forward passes, by their layers' keys, in the order in which they ended.
    passes: Journal<Stamp, Pass<T, D>>,
    /// How many passes have started.
    started: u64,
}

struct Pass<T: Element, D: Backend> {
    /// How many passes had started before it. A container's comes before its children's.
    number: u64,
    /// A container saves nothing itself.
    record: Option<Record<T, D>>,
}

impl<T: Element, D: Backend> Tape<T, D> {
    pub fn new() -> Self {
        Self { is_recording: false, passes: Journal::new(), started: 0 }
    }

    fn start(&mut self) -> u64 {
        self.started += 1;
        self.started - 1
    }

    fn last_record(&self, key: &Key) -> Result<(Slot, &Record<T, D>)> {
        let last = self.passes.last(key.0);
        last.and_then(|slot| Some((slot, self.passes[slot].record.as_ref()?))).ok_or_else(|| {
            let expected = "a forward pass, not packed, earlier in the same `Context::record`";
            Error::new(ErrorKind::Mode, "backward", expected, "none")
        })
    }

    fn take_record(&mut self, slot: Slot) -> Record<T, D> {
        self.passes.remove(slot).record.expect("`last_record` found it")
    }
}

impl<T: Element, D: Backend> Context<T, D> {
    /// Runs a training step. Within it, forward passes save what their backward passes need.
    /// Whatever is left of that is released when it returns.
    pub fn record<R>(&mut self, step: impl FnOnce(&mut Self) -> R) -> R {
        /// Ends the recording even if the step panics.
        struct Recording<'a, T: Element, D: Backend>(&'a mut Context<T, D>);

        impl<T: Element, D: Backend> Drop for Recording<'_, T, D> {
            fn drop(&mut self) {
                let tape = &mut self.0.tape;
                tape.is_recording = false;
                tape.passes.clear();
            }
        }

        if std::mem::replace(&mut self.tape.is_recording, true) {
            return step(self);
        }
        step(Recording(self).0)
    }

    /// Keeps `tensor` for a backward pass, if this is within [`record`](Self::record).
    pub fn save(&mut self, key: &Key, tensor: &Activation<T, D>) {
        self.remember(key, || Record::new(tensor, tensor.layout()));
    }

    /// Takes back the last tensor that was saved under `key`.
    pub fn restore(&mut self, key: &Key) -> Result<Activation<T, D>> {
        let (slot, _) = self.tape.last_record(key)?;
        Ok(self.tape.take_record(slot).tensor)
    }

    pub(super) fn remember(&mut self, key: &Key, record: impl FnOnce() -> Record<T, D>) {
        if self.tape.is_recording {
            let number = self.tape.start();
            self.tape.passes.push(key.0, Pass { number, record: Some(record()) });
        }
    }

    /// Runs a container's forward pass, and notes which records are its children's.
    pub(super) fn span<R>(
        &mut self,
        key: &Key,
        forward: impl FnOnce(&mut Self) -> Result<R>,
    ) -> Result<R> {
        let number = self.tape.start();
        let output = forward(self)?;
        if self.tape.is_recording {
            self.tape.passes.push(key.0, Pass { number, record: None });
        }
        Ok(output)
    }

    /// Drops what the container's backward pass has left of its last span. Otherwise the next
    /// backward pass, which answers an earlier forward pass, would find those records first.
    pub(super) fn close_span(&mut self, key: &Key) {
        let passes = &mut self.tape.passes;
        let Some(span) = passes.last(key.0) else { return };
        while let Some(child) = passes.before(span)
            && passes[child].number > passes[span].number
        {
            passes.remove(child);
        }
        passes.remove(span);
    }

    /// Takes back the last record under `key`, unless `dy` or the weight's version does not fit it.
    pub(super) fn recall(
        &mut self,
        key: &Key,
        dy: &TensorRef<T, D>,
        weight: Option<Stamp>,
    ) -> Result<Record<T, D>> {
        let (slot, record) = self.tape.last_record(key)?;
        record.check(dy.shape(), weight)?;
        Ok(self.tape.take_record(slot))
    }
}
