//! Running a 1-D model on a signal that arrives in chunks.

use std::ops::Range;

use super::activation::Activation;
use super::context::Context;
use super::layer::Layer;
use super::record::{Key, Stamp};
use crate::device::Cpu;
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::op::Add;
use crate::plan::Backend;
use crate::tensor::{Layout, TensorRef, View};

/// The axis of a signal that counts samples.
pub(super) const TIME: usize = 2;

/// One signal on its way through a 1-D model, in chunks of shape `(N, C, any length)`.
///
/// Each convolution's history is kept here, so the model stays as it is and can serve many streams
/// at once. The answers, end to end, are the model's output for the whole signal.
///
/// Pooling, `Flatten`, circular padding and batch statistics need the whole signal, and are
/// refused. Your own layers must treat each sample alone, apart from their convolutions.
///
/// ```
/// use monokern::nn::{Conv1d, Module, Stream};
/// use monokern::{Cpu, Tensor};
///
/// let mut conv = Conv1d::new(1, 4, 5).padding(2);
/// conv.initialize(&Cpu, 0)?;
/// let (mut stream, chunk) = (Stream::new(&Cpu), Tensor::full(&[1, 1, 10], 1.0f32)?);
/// // The last two outputs wait for the samples that follow.
/// assert_eq!(stream.push(&conv, &chunk)?.shape(), [1, 4, 8]);
/// assert_eq!(stream.push(&conv, &chunk)?.shape(), [1, 4, 10]);
/// assert_eq!(stream.finish(&conv)?.shape(), [1, 4, 2]);
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Debug)]
pub struct Stream<T: Element, D: Backend = Cpu> {
    cx: Context<T, D>,
    /// The layout of the last chunk.
    chunk: Option<Layout>,
}

impl<T: Element, D: Backend> Stream<T, D> {
    /// A stream on `device`, at the start of a signal.
    pub fn new(device: &D) -> Self {
        Self { cx: Context::new(device), chunk: None }
    }

    /// Returns the outputs that `chunk` completes, which may be none. After an error, the stream is
    /// as it was.
    pub fn push(
        &mut self,
        model: &(impl Layer<T, D> + ?Sized),
        chunk: &TensorRef<T, impl Backend>,
    ) -> Result<Activation<T, D>> {
        if chunk.shape().len() != TIME + 1 {
            return Err(Error::shape("chunk", "(batch, channels, samples)", chunk.shape()));
        }
        let y = self.run(model, self.cx.input(chunk)?, false)?;
        self.chunk = Some(*chunk.layout());
        Ok(y)
    }

    /// Ends the signal, returns the outputs that were waiting for its end, and resets the stream.
    pub fn finish(&mut self, model: &(impl Layer<T, D> + ?Sized)) -> Result<Activation<T, D>> {
        let Some(chunk) = self.chunk else {
            return Err(Error::new(ErrorKind::Mode, "stream", "a signal to finish", "no chunk"));
        };
        let nothing =
            self.cx.blank(Layout::row_major(&[chunk.shape()[0], chunk.shape()[1], 0])?)?;
        let y = self.run(model, nothing, true)?;
        self.reset();
        Ok(y)
    }

    /// Forgets the signal so far.
    pub fn reset(&mut self) {
        self.chunk = None;
        self.cx.histories().past.clear();
    }

    fn run(
        &mut self,
        model: &(impl Layer<T, D> + ?Sized),
        chunk: Activation<T, D>,
        is_last: bool,
    ) -> Result<Activation<T, D>> {
        let histories = self.cx.histories();
        histories.is_last = is_last;
        histories.next.clear();
        let y = model.forward(chunk, &mut self.cx)?;
        let Histories { past, next, .. } = self.cx.histories();
        if next.len() < past.len() {
            return Err(another_model());
        }
        past.clear();
        past.append(next);
        Ok(y)
    }
}

/// What each layer carries between chunks, in the order in which the layers run.
pub(super) struct Histories<T: Element, D: Backend> {
    past: Vec<History<T, D>>,
    /// They replace the past ones once the whole model has taken the chunk.
    next: Vec<History<T, D>>,
    is_last: bool,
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

impl<T: Element, D: Backend> Context<T, D> {
    fn histories(&mut self) -> &mut Histories<T, D> {
        let none = || Histories { past: Vec::new(), next: Vec::new(), is_last: false };
        self.histories.get_or_insert_with(none)
    }

    /// The history of the layer that is running, with `chunk` at its end. The layer must
    /// [`suspend`](Self::suspend) it before another is resumed.
    pub(super) fn resume(&mut self, key: &Key, chunk: Activation<T, D>) -> Result<History<T, D>> {
        let Histories { past, next, is_last } = self.histories.as_ref().expect("it is streaming");
        let (key, is_last, len) = (key.0, *is_last, chunk.shape()[TIME]);
        if past.is_empty() {
            let positions = 0..len as i64;
            return Ok(History {
                key,
                samples: chunk,
                positions,
                is_last,
                emitted: 0,
                needed_from: 0,
            });
        }
        let past = past.get(next.len()).filter(|past| past.key == key).ok_or_else(another_model)?;
        let kept = past.at(past.needed_from..past.positions.end)?;
        let [batch, channels, kept_len] = [0, 1, TIME].map(|axis| kept.shape()[axis]);
        if chunk.shape()[..TIME] != [batch, channels] {
            let expected = format_args!("a batch of {batch} with {channels} channels, as before");
            return Err(Error::shape("chunk", expected, chunk.shape()));
        }
        let like = if len > 1 { &chunk } else { &past.samples };
        let mut samples = self.blank_like(like, &[batch, channels, kept_len + len])?;
        let (mut old, mut new) = samples.make_mut()?.view_mut().split_at(TIME, kept_len)?;
        old.copy_from(&kept)?;
        new.copy_from(&chunk)?;
        let positions = past.needed_from..past.positions.end + len as i64;
        Ok(History { samples, positions, is_last, ..*past })
    }

    pub(super) fn suspend(&mut self, history: History<T, D>) {
        self.histories().next.push(history);
    }

    /// The sum of two signals, of which the one that is ahead waits for the other.
    pub(super) fn add_in_step(
        &mut self,
        key: &Key,
        chunks: [Activation<T, D>; 2],
    ) -> Result<Activation<T, D>> {
        for chunk in chunks {
            if chunk.shape().len() != TIME + 1 {
                return Err(Error::shape("residual", "(batch, channels, samples)", chunk.shape()));
            }
            let history = self.resume(key, chunk)?;
            self.suspend(history);
        }
        let [a, b] = self.histories().next.last_chunk_mut().expect("both were suspended");
        if a.is_last && a.positions.end != b.positions.end {
            let expected = format_args!("{} samples, as the body gives", a.positions.end);
            return Err(Error::new(ErrorKind::Shape, "residual", expected, b.positions.end));
        }
        let common = a.positions.start..a.positions.end.min(b.positions.end);
        (a.needed_from, b.needed_from) = (common.end, common.end);
        let (a, b, len) =
            (a.samples.clone(), b.samples.clone(), (common.end - common.start) as usize);
        let (a, b) = (a.view().slice(TIME, 0..len)?, b.view().slice(TIME, 0..len)?);
        let mut sum = self.blank_like(&a, a.shape())?;
        Add::new().forward_into(&a, &b, sum.make_mut()?)?;
        Ok(sum)
    }
}

fn another_model() -> Error {
    Error::new(ErrorKind::Mode, "stream", "the model that took the earlier chunks", "another")
}
