//! Tells, in a stream, a layer that only combines others from one that handles samples itself.
//!
//! Nothing of ours runs when a struct calls its field's `forward`, so the activations are watched
//! instead. Each that stems from the current chunk has a mark. Outside [`Context::streamable`], it
//! is a *use* to reach the elements of a marked one, to make a new one, or to pass on an unmarked
//! one. The nearest container, or else the stream, refuses the layer that was running.

use std::panic::Location;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::activation::Activation;
use super::context::Context;
use super::layer::Layer;
use super::parts::Parts;
use super::record::Stamp;
use crate::backend::Backend;
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::sync::lock;
use crate::tensor::TensorRef;

/// Says which chunk of which stream an activation stems from.
#[derive(Clone)]
pub(super) struct Mark {
    watch: Arc<Watch>,
    chunk: Stamp,
}

#[derive(Default)]
struct Watch {
    is_on: AtomicBool,
    uses: Mutex<Vec<Use>>,
}

struct Use {
    /// For a read, the chunk and the address of the `TensorRef` that was lent.
    lent: Option<(Stamp, usize)>,
    /// The place in the user's source, if that is known.
    place: Option<&'static Location<'static>>,
}

impl Mark {
    #[track_caller]
    pub fn note_read(&self, tensor: &TensorRef<impl Element, impl Backend>) {
        self.note(Use { lent: Some(self.loan_of(tensor)), place: Some(Location::caller()) });
    }

    #[track_caller]
    pub fn note_write(&self) {
        self.note(Use { lent: None, place: Some(Location::caller()) });
    }

    /// Notes an activation that is passed on, unless it stems from this chunk.
    fn admit(&self, activation: &Activation<impl Element, impl Backend>) {
        if activation.mark.as_ref() != Some(self) {
            self.note(Use { lent: None, place: None });
        }
    }

    fn note(&self, found: Use) {
        if self.is_watched() {
            lock(&self.watch.uses).push(found);
        }
    }

    /// Takes back the last read of `tensor`, and says whether there was one.
    fn excuse(&self, tensor: &TensorRef<impl Element, impl Backend>) -> bool {
        let mut uses = lock(&self.watch.uses);
        let read = uses.iter().rposition(|found| found.lent == Some(self.loan_of(tensor)));
        read.map(|index| uses.remove(index)).is_some()
    }

    fn loan_of(&self, tensor: &TensorRef<impl Element, impl Backend>) -> (Stamp, usize) {
        (self.chunk, std::ptr::from_ref(tensor).addr())
    }

    fn is_watched(&self) -> bool {
        self.watch.is_on.load(Relaxed)
    }

    /// Runs `pass` with the watch on or off.
    fn watching<R>(&self, is_on: bool, pass: impl FnOnce() -> R) -> R {
        let was_on = self.watch.is_on.swap(is_on, Relaxed);
        let outcome = pass();
        self.watch.is_on.store(was_on, Relaxed);
        outcome
    }
}

impl PartialEq for Mark {
    fn eq(&self, other: &Self) -> bool {
        self.chunk == other.chunk
    }
}

impl<T: Element, D: Backend> Context<T, D> {
    /// Runs `forward(x, self)`, and says that it can [stream](super::Stream): that its outputs for
    /// the chunks of a signal, end to end, are its output for the whole signal. That holds if it
    /// treats each sample alone.
    ///
    /// A stream refuses a layer that reads, changes or makes an activation anywhere else. In here
    /// it checks only the layers of a container, so call one that you cannot vouch for outside.
    ///
    /// ```
    /// use monokern::Result;
    /// use monokern::nn::{Activation, Context, Conv1d, Layer, Module};
    ///
    /// #[derive(Module)]
    /// struct Gated {
    ///     filter: Conv1d<f32>,
    ///     gate: Conv1d<f32>,
    /// }
    ///
    /// impl Layer<f32> for Gated {
    ///     fn forward(&self, x: Activation<f32>, cx: &mut Context<f32>) -> Result<Activation<f32>> {
    ///         let gate = self.gate.forward(x.clone(), cx)?;
    ///         let y = self.filter.forward(x, cx)?;
    ///         cx.streamable(y, |y, _| y.zip(&gate, |y, gate| y.tanh() / (1.0 + (-gate).exp())))
    ///     }
    /// }
    /// ```
    pub fn streamable(
        &mut self,
        x: Activation<T, D>,
        forward: impl FnOnce(Activation<T, D>, &mut Self) -> Result<Activation<T, D>>,
    ) -> Result<Activation<T, D>> {
        let Some(mark) = self.mark.clone() else { return forward(x, self) };
        mark.admit(&x);
        Ok(mark.watching(false, || forward(x, self))?.marked(Some(mark)))
    }

    /// Takes a new chunk through `model`.
    pub(super) fn forward_chunk(
        &mut self,
        model: &(impl Layer<T, D> + ?Sized),
        chunk: Activation<T, D>,
    ) -> Result<Activation<T, D>> {
        let watch = self.mark.take().map_or_else(Arc::default, |mark| mark.watch);
        let mark = self.mark.insert(Mark { watch, chunk: Stamp::new() }).clone();
        let chunk = chunk.marked(Some(mark));
        Ok(self.forward_watched(model, chunk)?.marked(None))
    }

    /// Runs a layer, and refuses it if this is a stream and it made a use.
    pub(super) fn forward_watched(
        &mut self,
        layer: &(impl Layer<T, D> + ?Sized),
        x: Activation<T, D>,
    ) -> Result<Activation<T, D>> {
        let Some(mark) = self.mark.clone() else { return layer.forward(x, self) };
        // A stray input is the fault of the caller, not of this layer.
        mark.admit(&x);
        let earlier = lock(&mark.watch.uses).len();
        let x = x.marked(Some(mark.clone()));
        let y = mark.watching(true, || layer.forward(x, self).inspect(|y| mark.admit(y)));
        // The layer's own error may come of being given a chunk, so the refusal goes first.
        let first = lock(&mark.watch.uses).drain(earlier..).next();
        first.map_or(y, |found| Err(refusal(layer, &found)))
    }

    /// Runs `copy`, which moves the samples of `sources` to a new activation. That is no use if they
    /// are whole activations of this chunk, and it `keeps_time`: each sample stays at its position.
    #[track_caller]
    pub(super) fn copy_watched(
        &self,
        sources: &[&TensorRef<impl Element, impl Backend>],
        keeps_time: bool,
        copy: impl FnOnce() -> Result<Activation<T, D>>,
    ) -> Result<Activation<T, D>> {
        let Some(mark) = self.watched() else { return copy() };
        if !(keeps_time && sources.iter().all(|source| mark.excuse(source))) {
            mark.note_write();
        }
        Ok(copy()?.marked(Some(mark.clone())))
    }

    /// The chunk's mark, if this is a stream and nothing has vouched for the code that is running.
    pub(super) fn watched(&self) -> Option<&Mark> {
        self.mark.as_ref().filter(|mark| mark.is_watched())
    }
}

/// A layer that the refused one calls itself may be the one at fault, so those are named too.
fn refusal<T: Element, D: Backend>(layer: &(impl Layer<T, D> + ?Sized), found: &Use) -> Error {
    let suspects: String = (Parts::user_types(layer).into_iter())
        .map(|(name, type_name)| format!(" or its {name} ({type_name})"))
        .collect();
    let deed = match found.place {
        Some(place) => format!("handles samples itself at {place}"),
        None => "passes on a tensor that does not come from the chunk".to_owned(),
    };
    Error::new(
        ErrorKind::Mode,
        "stream",
        "layers that say that they can stream, with `Context::streamable`",
        format_args!("{}{suspects}, which {deed}", layer.type_name()),
    )
}
