//! What a stream's layers carry from one chunk to the next.

use std::ops::Range;

use super::activation::Activation;
use super::key::{Key, Stamp};
use super::memory::ActivationMemory;
use crate::backend::Backend;
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::op::Add;
use crate::tensor::View;

/// The axis of a signal that counts samples.
pub(super) const TIME: usize = 2;

/// What each layer carries between chunks, in the order in which the layers run.
pub(super) struct Histories<T: Element, D: Backend> {
    past: Vec<History<T, D>>,
    /// They replace the past ones once the whole model has taken the chunk.
    next: Vec<History<T, D>>,
    is_last: bool,
}

impl<T: Element, D: Backend> Histories<T, D> {
    pub fn new() -> Self {
        Self { past: Vec::new(), next: Vec::new(), is_last: false }
    }

    /// Starts on a chunk.
    pub fn begin(&mut self, is_last: bool) {
        self.is_last = is_last;
        self.next.clear();
    }

    /// Moves on, now that the whole model has taken the chunk.
    pub fn commit(&mut self) -> Result<()> {
        if self.next.len() < self.past.len() {
            return Err(another_model());
        }
        self.past.clear();
        self.past.append(&mut self.next);
        Ok(())
    }

    /// The history of the layer that is running, with `chunk` at its end. The layer must
    /// [`suspend`](Self::suspend) it before another is resumed.
    pub fn resume(
        &self,
        key: &Key,
        chunk: Activation<T, D>,
        memory: &ActivationMemory<T, D>,
    ) -> Result<History<T, D>> {
        let Self { past, next, is_last } = self;
        let (key, is_last, len) = (key.0, *is_last, chunk.shape()[TIME]);
        if past.is_empty() {
            let (samples, positions) = (chunk, 0..len as i64);
            return Ok(History { key, samples, positions, is_last, emitted: 0, needed_from: 0 });
        }
        let past = past.get(next.len()).filter(|past| past.key == key).ok_or_else(another_model)?;
        let kept = past.at(past.needed_from..past.positions.end)?;
        let [batch, channels, kept_len] = [0, 1, TIME].map(|axis| kept.shape()[axis]);
        if chunk.shape()[..TIME] != [batch, channels] {
            let expected = format_args!("a batch of {batch} with {channels} channels, as before");
            return Err(Error::shape("chunk", expected, chunk.shape()));
        }
        let like = if len > 1 { &chunk } else { &past.samples };
        let mut samples = memory.blank_like(like, &[batch, channels, kept_len + len])?;
        let (mut old, mut new) = samples.make_mut()?.view_mut().split_at(TIME, kept_len)?;
        old.copy_from(&kept)?;
        new.copy_from(&chunk)?;
        let positions = past.needed_from..past.positions.end + len as i64;
        Ok(History { samples, positions, is_last, ..*past })
    }

    pub fn suspend(&mut self, history: History<T, D>) {
        self.next.push(history);
    }

    /// The sum of two signals, of which the one that is ahead waits for the other.
    pub fn add_in_step(
        &mut self,
        key: &Key,
        chunks: [Activation<T, D>; 2],
        memory: &ActivationMemory<T, D>,
    ) -> Result<Activation<T, D>> {
        for chunk in chunks {
            if chunk.shape().len() != TIME + 1 {
                return Err(Error::shape("residual", "(batch, channels, samples)", chunk.shape()));
            }
            let history = self.resume(key, chunk, memory)?;
            self.suspend(history);
        }
        let [a, b] = self.next.last_chunk_mut().expect("both were suspended");
        if a.is_last && a.positions.end != b.positions.end {
            let expected = format_args!("{} samples, as the body gives", a.positions.end);
            return Err(Error::new(ErrorKind::Shape, "residual", expected, b.positions.end));
        }
        let common = a.positions.start..a.positions.end.min(b.positions.end);
        (a.needed_from, b.needed_from) = (common.end, common.end);
        let len = (common.end - common.start) as usize;
        let (a, b) = (a.samples.view().slice(TIME, 0..len)?, b.samples.view().slice(TIME, 0..len)?);
        let mut sum = memory.blank_like(&a, a.shape())?;
        Add::new().forward_into(&a, &b, sum.make_mut()?)?;
        Ok(sum)
    }
}

/// The latest samples of a layer's input. Positions count from the start of the signal.
pub(super) struct History<T: Element, D: Backend> {
    pub key: Stamp,
    pub samples: Activation<T, D>,
    pub positions: Range<i64>,
    /// Whether the signal ends with these samples.
    pub is_last: bool,
    /// How many outputs the layer has given.
    pub emitted: i64,
    /// The first position that the next chunk needs.
    pub needed_from: i64,
}

impl<T: Element, D: Backend> History<T, D> {
    pub fn at(&self, positions: Range<i64>) -> Result<View<'_, T, D>> {
        let index = |position| (position - self.positions.start) as usize;
        self.samples.view().slice(TIME, index(positions.start)..index(positions.end))
    }
}

fn another_model() -> Error {
    Error::new(ErrorKind::Mode, "stream", "the model that took the earlier chunks", "another")
}
