//! Tells, in a stream, a layer that only combines others from one that handles samples itself.
//!
//! Nothing of ours runs when a struct calls its field's `forward`, so the activations are watched
//! instead. Each that stems from the current chunk has a mark. Outside `Context::streamable`, it
//! is a *use* to reach the elements of a marked one, to make a new one, or to pass on an unmarked
//! one. The nearest container, or else the stream, refuses the layer that was running.

use std::panic::Location;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::activation::Activation;
use super::key::Stamp;
use super::module::Module;
use super::parts::Parts;
use crate::backend::Backend;
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::sync::lock;
use crate::tensor::TensorRef;

/// A context's part in this: the mark of its stream's latest chunk, if it has a stream.
#[derive(Clone, Default)]
pub(super) struct Watch(Option<Mark>);

/// Says which chunk of which stream an activation stems from.
#[derive(Clone)]
pub(super) struct Mark {
    log: Arc<Log>,
    chunk: Stamp,
}

/// What the marks of one stream share.
#[derive(Default)]
struct Log {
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
            lock(&self.log.uses).push(found);
        }
    }

    /// Takes back the last read of `tensor`, and says whether there was one.
    fn excuse(&self, tensor: &TensorRef<impl Element, impl Backend>) -> bool {
        let mut uses = lock(&self.log.uses);
        let read = uses.iter().rposition(|found| found.lent == Some(self.loan_of(tensor)));
        read.map(|index| uses.remove(index)).is_some()
    }

    fn loan_of(&self, tensor: &TensorRef<impl Element, impl Backend>) -> (Stamp, usize) {
        (self.chunk, std::ptr::from_ref(tensor).addr())
    }

    fn is_watched(&self) -> bool {
        self.log.is_on.load(Relaxed)
    }

    /// Runs `pass` with the watch on or off.
    fn watching<R>(&self, is_on: bool, pass: impl FnOnce() -> R) -> R {
        let was_on = self.log.is_on.swap(is_on, Relaxed);
        let outcome = pass();
        self.log.is_on.store(was_on, Relaxed);
        outcome
    }
}

impl PartialEq for Mark {
    fn eq(&self, other: &Self) -> bool {
        self.chunk == other.chunk
    }
}

impl Watch {
    /// Starts on a new chunk, which gets a mark of its own.
    pub fn begin<T: Element, D: Backend>(&mut self, chunk: Activation<T, D>) -> Activation<T, D> {
        let log = self.0.take().map_or_else(Arc::default, |mark| mark.log);
        self.0 = Some(Mark { log, chunk: Stamp::new() });
        chunk.marked(self.0.clone())
    }

    pub fn has_chunk(&self) -> bool {
        self.0.is_some()
    }

    /// Whether this is a stream, and nothing has vouched for the code that is running.
    pub fn is_on(&self) -> bool {
        self.0.as_ref().is_some_and(Mark::is_watched)
    }

    #[track_caller]
    pub fn note_write(&self) {
        if let Some(mark) = &self.0 {
            mark.note_write();
        }
    }

    /// Runs `forward`, none of whose uses count.
    pub fn vouch<T: Element, D: Backend>(
        self,
        x: Activation<T, D>,
        forward: impl FnOnce(Activation<T, D>) -> Result<Activation<T, D>>,
    ) -> Result<Activation<T, D>> {
        let Some(mark) = self.0 else { return forward(x) };
        mark.admit(&x);
        Ok(mark.watching(false, || forward(x))?.marked(Some(mark)))
    }

    /// Runs the `forward` of `layer`, and refuses that layer if it makes a use.
    pub fn check<T: Element, D: Backend>(
        self,
        layer: &(impl Module<T, D> + ?Sized),
        x: Activation<T, D>,
        forward: impl FnOnce(Activation<T, D>) -> Result<Activation<T, D>>,
    ) -> Result<Activation<T, D>> {
        let Some(mark) = self.0 else { return forward(x) };
        // A stray input is the fault of the caller, not of this layer.
        mark.admit(&x);
        let earlier = lock(&mark.log.uses).len();
        let x = x.marked(Some(mark.clone()));
        let y = mark.watching(true, || forward(x).inspect(|y| mark.admit(y)));
        // The layer's own error may come of being given a chunk, so the refusal goes first.
        let first = lock(&mark.log.uses).drain(earlier..).next();
        first.map_or(y, |found| Err(refusal(layer, &found)))
    }

    /// Runs `copy`, which moves the samples of `sources` to a new activation. That does not count as
    /// a use if they are whole activations of this chunk, and each sample keeps its position in time.
    #[track_caller]
    pub fn copy<T: Element, D: Backend>(
        &self,
        sources: &[&TensorRef<impl Element, impl Backend>],
        keeps_time: bool,
        copy: impl FnOnce() -> Result<Activation<T, D>>,
    ) -> Result<Activation<T, D>> {
        let Some(mark) = self.0.as_ref().filter(|mark| mark.is_watched()) else { return copy() };
        if !(keeps_time && sources.iter().all(|source| mark.excuse(source))) {
            mark.note_write();
        }
        Ok(copy()?.marked(Some(mark.clone())))
    }
}

/// A layer that the refused one calls itself may be the one at fault, so those are named too.
fn refusal<T: Element, D: Backend>(layer: &(impl Module<T, D> + ?Sized), found: &Use) -> Error {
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
