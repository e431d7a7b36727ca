//! One thread's working memory. Each of its parts has a file of its own.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use super::activation::Activation;
use super::autograd::{ByHand, Graph, Operation};
use super::history::{Histories, TIME};
use super::layer::Layer;
use super::memory::ActivationMemory;
use super::watch::Watch;
use crate::backend::Backend;
use crate::device::Cpu;
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::graph::Workspace;
use crate::tensor::{Layout, TensorRef, check_distinct};

/// What running a model needs besides the model: buffers, scratch, and the graph of a training
/// step. Each thread has its own, which can serve any number of models.
///
/// Buffers are reused, so after the first few runs on one shape a run allocates none. They are
/// freed with the context.
pub struct Context<T: Element, D: Backend = Cpu> {
    pub(super) memory: ActivationMemory<T, D>,
    pub(super) workspace: Workspace<D>,
    pub(super) graph: Arc<Graph<T, D>>,
    pub(super) by_hand: ByHand<T, D>,
    is_recording: bool,
    /// The factor that the loss of the running backward pass was scaled by.
    pub(super) loss_scale: f64,
    /// These two are idle, except in the context of a [`Stream`](super::Stream).
    pub(super) histories: Histories<T, D>,
    pub(super) watch: Watch,
    random_state: [u64; 2],
}

impl<T: Element, D: Backend> Context<T, D> {
    /// A context for models on `device`.
    pub fn new(device: &D) -> Self {
        let (memory, workspace) = (ActivationMemory::new(device), Workspace::new(device));
        Self {
            memory,
            workspace,
            graph: Graph::new(),
            by_hand: ByHand::new(),
            is_recording: false,
            loss_scale: 1.0,
            histories: Histories::new(),
            watch: Watch::default(),
            random_state: [RandomState::new().hash_one(0), 0],
        }
    }

    /// Where its activations live.
    pub fn device(&self) -> &D {
        &self.memory.buffers.device
    }

    /// The seed and the counter that the next [`Dropout`](super::Dropout) will use.
    pub fn random_state(&self) -> [u64; 2] {
        self.random_state
    }

    /// Sets those, so that a run can be repeated or resumed. Each dropout adds one to the counter.
    ///
    /// A new context has a random seed, so that no two drop the same elements.
    pub fn set_random_state(&mut self, seed_and_counter: [u64; 2]) {
        self.random_state = seed_and_counter;
    }

    /// A copy of a tensor of any type, on any device: channels-last if that is, else row-major.
    ///
    /// Within [`record`](Self::record), its [gradient](Self::gradients) can be asked for. It flows on to an
    /// activation of this context that it is a copy of.
    #[track_caller]
    pub fn input(
        &self,
        tensor: &TensorRef<impl Element, impl Backend>,
    ) -> Result<Activation<T, D>> {
        let (layout, operation) = (
            tensor.layout().result_like(tensor.shape())?,
            Operation::copying(&[tensor], self).for_input(),
        );
        self.watch.copy(&[tensor], true, || {
            Ok(operation.finish(self.memory.copy(tensor, layout)?, |dy, flow| flow.give(0, dy)))
        })
    }

    /// The same for data that has no gradient. Nothing is saved for one, in frozen layers or elsewhere.
    #[track_caller]
    pub fn constant(
        &self,
        tensor: &TensorRef<impl Element, impl Backend>,
    ) -> Result<Activation<T, D>> {
        Ok(self.input(tensor)?.detach())
    }

    /// An activation of zeros, for a layer of your own to write its result into.
    #[track_caller]
    pub fn zeros(&mut self, layout: Layout) -> Result<Activation<T, D>> {
        self.watch.note_write();
        check_distinct(&layout)?;
        self.memory.zeros(layout)
    }

    /// The tensors end to end along `axis`, as `torch.cat` gives them, laid out after the first.
    /// Gradients flow to those that are activations.
    #[track_caller]
    pub fn concat(&self, tensors: &[&TensorRef<T, D>], axis: usize) -> Result<Activation<T, D>> {
        let operation = Operation::copying(tensors, self);
        self.watch.copy(tensors, axis != TIME, || {
            let whole = self.memory.concat(tensors, axis)?;
            let lens = Vec::from_iter(
                tensors.iter().filter(|_| operation.needs_any()).map(|it| it.shape()[axis]),
            );
            Ok(operation.finish(whole, move |dy, flow| {
                dy.split(axis, &lens)?
                    .into_iter()
                    .enumerate()
                    .try_for_each(|(index, part)| flow.give(index, part))
            }))
        })
    }

    /// Runs a training step. Within it, operators and layers record a graph for
    /// [`backward`](Self::backward). Whatever is left of that is released when it returns, and its
    /// activations are then like new inputs.
    pub fn record<R>(&mut self, step: impl FnOnce(&mut Self) -> R) -> R {
        /// Ends the recording even if the step panics.
        struct Recording<'a, T: Element, D: Backend>(&'a mut Context<T, D>);

        impl<T: Element, D: Backend> Drop for Recording<'_, T, D> {
            fn drop(&mut self) {
                (self.0.is_recording, self.0.by_hand) = (false, ByHand::new());
                self.0.loss_scale = 1.0;
                self.0.graph.clear();
            }
        }

        if std::mem::replace(&mut self.is_recording, true) {
            return step(self);
        }
        step(Recording(self).0)
    }

    /// The graph, within [`record`](Self::record).
    pub(super) fn recording(&self) -> Option<&Arc<Graph<T, D>>> {
        self.is_recording.then_some(&self.graph)
    }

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
        self.watch.clone().vouch(x, |x| forward(x, self))
    }

    /// Runs a layer, which a stream refuses if it handles samples itself.
    pub(super) fn forward_watched(
        &mut self,
        layer: &(impl Layer<T, D> + ?Sized),
        x: Activation<T, D>,
    ) -> Result<Activation<T, D>> {
        self.watch.clone().check(layer, x, |x| layer.forward(x, self))
    }

    /// Whether this is the context of a [`Stream`](super::Stream). A layer of your own that can
    /// stream with some of its options, but not with these, should then return an error.
    pub fn is_streaming(&self) -> bool {
        self.watch.has_chunk()
    }

    /// Refuses a `layer` that cannot work on chunks, if this is a stream's context.
    pub(super) fn check_whole_signal(&self, layer: &str) -> Result<()> {
        if self.is_streaming() {
            return Err(Error::new(ErrorKind::Mode, "stream", "layers that work on chunks", layer));
        }
        Ok(())
    }
}

impl<T: Element, D: Backend> fmt::Debug for Context<T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Context");
        fields.field("dtype", &T::DTYPE).field("device", self.device());
        fields.field("is_recording", &self.is_recording).finish_non_exhaustive()
    }
}
