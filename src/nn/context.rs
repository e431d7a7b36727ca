//! One thread's working memory.

use std::fmt;
use std::sync::Arc;

use super::activation::Activation;
use super::buffers::Buffers;
use super::history::{Histories, TIME};
use super::tape::Tape;
use super::watch::Mark;
use crate::backend::Backend;
use crate::device::Cpu;
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::plan::Scratch;
use crate::tensor::rearrange::axis_len;
use crate::tensor::{Layout, MAX_RANK, Tensor, TensorRef, check_distinct};

/// What running a model needs besides the model: buffers, scratch, and what forward passes have
/// saved for backward ones. Each thread has its own, which can serve any number of models.
///
/// Buffers are reused, so after the first few runs on one shape a run allocates none. They are
/// freed with the context.
pub struct Context<T: Element, D: Backend = Cpu> {
    device: D,
    pub(super) buffers: Arc<Buffers<T, D>>,
    pub(super) wide_buffers: Arc<Buffers<T::Acc, D>>,
    scratch: Option<Scratch<D>>,
    zero: Option<Tensor<T, D>>,
    pub(super) tape: Tape<T, D>,
    /// Only the context of a [`Stream`](super::Stream) has them.
    pub(super) histories: Option<Histories<T, D>>,
    /// That of a stream's latest chunk.
    pub(super) mark: Option<Mark>,
}

impl<T: Element, D: Backend> Context<T, D> {
    /// A context for models on `device`.
    pub fn new(device: &D) -> Self {
        Self {
            device: device.clone(),
            buffers: Buffers::new(device),
            wide_buffers: Buffers::new(device),
            scratch: None,
            zero: None,
            tape: Tape::new(),
            histories: None,
            mark: None,
        }
    }

    /// Where its activations live.
    pub fn device(&self) -> &D {
        &self.device
    }

    /// A copy of a tensor of any type, on any device: channels-last if that is, else row-major.
    #[track_caller]
    pub fn input(
        &self,
        tensor: &TensorRef<impl Element, impl Backend>,
    ) -> Result<Activation<T, D>> {
        let layout = tensor.layout().result_like(tensor.shape())?;
        self.copy_watched(&[tensor], true, || self.copy(tensor, layout))
    }

    /// An activation of zeros, for a layer of your own to write its result into.
    #[track_caller]
    pub fn zeros(&mut self, layout: Layout) -> Result<Activation<T, D>> {
        if let Some(mark) = &self.mark {
            mark.note_write();
        }
        check_distinct(&layout)?;
        let mut zeros = self.blank(layout)?;
        self.clear(zeros.make_mut()?)?;
        Ok(zeros)
    }

    /// The tensors end to end along `axis`, as `torch.cat` gives them, laid out after the first.
    ///
    /// For the backward pass, give slices of `dy` to [`input`](Self::input).
    #[track_caller]
    pub fn concat(&self, tensors: &[&TensorRef<T, D>], axis: usize) -> Result<Activation<T, D>> {
        self.copy_watched(tensors, axis != TIME, || self.join(tensors, axis))
    }

    fn join(&self, tensors: &[&TensorRef<T, D>], axis: usize) -> Result<Activation<T, D>> {
        let [first, ..] = tensors else {
            return Err(Error::option("tensors", "at least one", "none"));
        };
        axis_len(first.layout(), axis)?;
        let (mut shape, mut total) = ([0; MAX_RANK], 0usize);
        let shape = &mut shape[..first.shape().len()];
        shape.copy_from_slice(first.shape());
        for tensor in tensors {
            shape[axis] = tensor.shape().get(axis).copied().unwrap_or(0);
            if tensor.shape() != shape {
                let expected = format_args!("shape {:?} but for axis {axis}", first.shape());
                return Err(Error::shape("tensors", expected, tensor.shape()));
            }
            total = total.saturating_add(shape[axis]);
        }
        shape[axis] = total;
        let mut whole = self.blank_like(first, shape)?;
        let mut rest = whole.make_mut()?.view_mut();
        for tensor in tensors {
            let mut part;
            (part, rest) = rest.split_at(axis, tensor.shape()[axis])?;
            part.copy_from(tensor)?;
        }
        Ok(whole)
    }

    /// An activation whose every element the caller will write.
    pub(super) fn blank(&self, layout: Layout) -> Result<Activation<T, D>> {
        Activation::blank(&self.buffers, layout)
    }

    /// The same, for a result of `shape` that is laid out after `source`.
    pub(super) fn blank_like(
        &self,
        source: &TensorRef<T, D>,
        shape: &[usize],
    ) -> Result<Activation<T, D>> {
        self.blank(source.layout().result_like(shape)?)
    }

    pub(super) fn copy(
        &self,
        source: &TensorRef<impl Element, impl Backend>,
        layout: Layout,
    ) -> Result<Activation<T, D>> {
        let mut copy = self.blank(layout)?;
        copy.make_mut()?.copy_from(source)?;
        Ok(copy)
    }

    /// Sets every element to zero.
    pub(super) fn clear(&mut self, target: &mut TensorRef<T, D>) -> Result<()> {
        let zero = match &mut self.zero {
            Some(zero) => zero,
            none => none.insert(Tensor::zeros_on(&self.device, Layout::dense(&[]))?),
        };
        target.copy_from(&*zero.view().expand(target.shape())?)
    }

    /// Scratch that is as large as `size` asks for, given the number of threads.
    pub(super) fn scratch(&mut self, size: impl FnOnce(usize) -> usize) -> Result<&mut Scratch<D>> {
        let size = size(Cpu::num_threads());
        self.scratch.take_if(|scratch| scratch.size() < size);
        match &mut self.scratch {
            Some(scratch) => Ok(scratch),
            none => Ok(none.insert(Scratch::new_on(&self.device, size)?)),
        }
    }

    /// Whether this is the context of a [`Stream`](super::Stream). A layer of your own that can
    /// stream with some of its options, but not with these, should then return an error.
    pub fn is_streaming(&self) -> bool {
        self.histories.is_some()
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
        fields.field("dtype", &T::DTYPE).field("device", &self.device);
        fields.field("is_recording", &self.tape.is_recording).finish_non_exhaustive()
    }
}
