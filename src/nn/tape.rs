//! The records that a context keeps from forward passes until their backward passes.

use std::ops::Range;

use super::activation::Activation;
use super::context::Context;
use super::record::{Key, Record, Stamp};
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::plan::Backend;
use crate::tensor::TensorRef;

pub(super) struct Tape<T: Element, D: Backend> {
    pub is_recording: bool,
    /// Each with its key, and its number in the order in which they were made.
    records: Vec<(Stamp, u64, Record<T, D>)>,
    next_record: u64,
    /// For each unanswered forward pass of a container, its key and the numbers of its records.
    spans: Vec<(Stamp, Range<u64>)>,
}

impl<T: Element, D: Backend> Tape<T, D> {
    pub fn new() -> Self {
        Self { is_recording: false, records: Vec::new(), next_record: 0, spans: Vec::new() }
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
                tape.records.clear();
                tape.spans.clear();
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
        let index = self.last_record(key)?;
        Ok(self.tape.records.remove(index).2.tensor)
    }

    pub(super) fn remember(&mut self, key: &Key, record: impl FnOnce() -> Record<T, D>) {
        if self.tape.is_recording {
            self.tape.records.push((key.0, self.tape.next_record, record()));
            self.tape.next_record += 1;
        }
    }

    /// Runs a container's forward pass, and notes which records are its children's.
    pub(super) fn span<R>(
        &mut self,
        key: &Key,
        forward: impl FnOnce(&mut Self) -> Result<R>,
    ) -> Result<R> {
        // The span takes a number itself, so that even one with no records lies in its parent's.
        let first = self.tape.next_record;
        self.tape.next_record += 1;
        let output = forward(self)?;
        if self.tape.is_recording {
            self.tape.spans.push((key.0, first..self.tape.next_record));
        }
        Ok(output)
    }

    /// Drops what the container's backward pass has left of its last span. Otherwise the next
    /// backward pass, which answers an earlier forward pass, would find those records first.
    pub(super) fn close_span(&mut self, key: &Key) {
        if let Some(index) = self.tape.spans.iter().rposition(|(stamp, _)| *stamp == key.0) {
            let (_, span) = self.tape.spans.remove(index);
            self.tape.records.retain(|(_, number, _)| !span.contains(number));
            self.tape.spans.retain(|(_, inner)| !span.contains(&inner.start));
        }
    }

    /// Takes back the last record under `key`, unless `dy` or the weight's version does not fit it.
    pub(super) fn recall(
        &mut self,
        key: &Key,
        dy: &TensorRef<T, D>,
        weight: Option<Stamp>,
    ) -> Result<Record<T, D>> {
        let index = self.last_record(key)?;
        self.tape.records[index].2.check(dy.shape(), weight)?;
        Ok(self.tape.records.remove(index).2)
    }

    fn last_record(&self, key: &Key) -> Result<usize> {
        self.tape.records.iter().rposition(|(stamp, ..)| *stamp == key.0).ok_or_else(|| {
            let expected = "a forward pass, not packed, earlier in the same `Context::record`";
            Error::new(ErrorKind::Mode, "backward", expected, "none")
        })
    }
}
