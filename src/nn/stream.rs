//! Running a 1-D model on a signal that arrives in chunks.

use super::activation::Activation;
use super::context::Context;
use super::history::{Histories, TIME};
use super::layer::Layer;
use crate::backend::Backend;
use crate::device::Cpu;
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::tensor::{Layout, TensorRef};

/// One signal on its way through a 1-D model, in chunks of shape `(N, C, any length)`.
///
/// Each convolution's history is kept here, so the model stays as it is and can serve many streams
/// at once. The answers, end to end, are the model's output for the whole signal.
///
/// Activations stream, and so do norms and softmax over the channels alone. Other norms, pooling,
/// resizing, `Pad`, `Flatten`, `Linear`, circular padding and batch statistics need the whole signal,
/// and are refused. So is a layer of your own that handles samples outside
/// [`Context::streamable`]. One that only calls other layers, and adds their outputs or
/// concatenates their channels, streams.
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
    ///
    /// It needs a `push` before it, for the shape. That chunk may be empty.
    pub fn finish(&mut self, model: &(impl Layer<T, D> + ?Sized)) -> Result<Activation<T, D>> {
        let Some(chunk) = self.chunk else {
            return Err(Error::new(ErrorKind::Mode, "stream", "a signal to finish", "no chunk"));
        };
        let nothing =
            self.cx.memory.blank(Layout::row_major(&[chunk.shape()[0], chunk.shape()[1], 0])?)?;
        let y = self.run(model, nothing, true)?;
        self.reset();
        Ok(y)
    }

    /// Forgets the signal so far.
    pub fn reset(&mut self) {
        self.chunk = None;
        self.cx.histories = Histories::new();
    }

    fn run(
        &mut self,
        model: &(impl Layer<T, D> + ?Sized),
        chunk: Activation<T, D>,
        is_last: bool,
    ) -> Result<Activation<T, D>> {
        self.cx.histories.begin(is_last);
        let chunk = self.cx.watch.begin(chunk);
        let y = self.cx.forward_watched(model, chunk)?.marked(None);
        self.cx.histories.commit()?;
        Ok(y)
    }
}
