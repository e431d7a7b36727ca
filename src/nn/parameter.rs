//! A module's own tensors.

use std::fmt;

use rand_mt::Mt;

use super::activation::Activation;
use super::autograd::Operation;
use super::context::Context;
use super::key::{Key, Stamp};
use crate::backend::Backend;
use crate::device::Cpu;
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::op::check_shape;
use crate::tensor::{Layout, Tensor, TensorRef};

/// What [`initialize`](super::Module::initialize) fills a [`Parameter`] with.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Init {
    /// This value everywhere.
    Constant(f64),
    /// Values drawn evenly from minus this bound up to it.
    Uniform(f64),
    /// Normal values around zero, with this standard deviation.
    Normal(f64),
}

/// A tensor of a module that computes in `T`. It and its gradient are of type [`Element::Acc`].
///
/// It has no value until its module is initialized or loaded. Clones share the value until one of
/// them changes it. A convolution's weight is channels-last, and the others are row-major.
#[derive(Clone)]
pub struct Parameter<T: Element, D: Backend = Cpu> {
    /// A refusal waits here until there is a call to return it from.
    layout: Result<Layout>,
    init: Init,
    /// An index of the first axis whose elements start as zeros.
    zeroed: Option<usize>,
    is_buffer: bool,
    is_trainable: bool,
    value: Option<Activation<T::Acc, D>>,
    gradient: Option<Activation<T::Acc, D>>,
    /// Names it in a graph. A clone is another parameter.
    pub(super) key: Key,
    /// Changes whenever the value may have, which outdates what was packed from it.
    pub(super) version: Stamp,
    /// Changes whenever the value may have moved to another device, which outdates plans.
    pub(super) placement: Stamp,
}

impl<T: Element, D: Backend> Parameter<T, D> {
    /// A trainable tensor.
    pub fn new(shape: &[usize], init: Init) -> Self {
        Self::with_layout(Layout::row_major(shape), init)
    }

    /// A tensor that is saved and loaded, but is not among the module's `parameters`.
    pub fn buffer(shape: &[usize], init: Init) -> Self {
        Self { is_buffer: true, is_trainable: false, ..Self::new(shape, init) }
    }

    pub(super) fn with_layout(layout: Result<Layout>, init: Init) -> Self {
        let stamp = Stamp::new();
        Self {
            layout,
            init,
            zeroed: None,
            is_buffer: false,
            is_trainable: true,
            value: None,
            gradient: None,
            key: Key::new(),
            version: stamp,
            placement: stamp,
        }
    }

    pub(super) fn with_zeros_in(self, row: usize) -> Self {
        Self { zeroed: Some(row), ..self }
    }

    /// The value. No gradient flows through it.
    pub fn value(&self) -> Result<&TensorRef<T::Acc, D>> {
        Ok(self.shared_value()?)
    }

    /// The value, for writing. A packed module packs again on its next run.
    pub fn value_mut(&mut self) -> Result<&mut TensorRef<T::Acc, D>> {
        self.version = Stamp::new();
        self.value.as_mut().ok_or_else(no_value)?.make_mut()
    }

    /// The value as `T`, to compute with. Only a 16-bit one is a copy. Within [`Context::record`] the
    /// gradient of each use flows to the parameter, which is how weights are tied.
    pub fn rounded(&self, cx: &Context<T, D>) -> Result<Activation<T, D>> {
        let operation = Operation::with_parameters(&mut [], &[Some(self)], cx)?;
        Ok(operation.finish(self.untraced(cx)?, |dy, flow| flow.give(0, dy)))
    }

    /// The same, for a layer that finds the gradient itself.
    pub(super) fn untraced(&self, cx: &Context<T, D>) -> Result<Activation<T, D>> {
        self.shared_value()?.convert(&cx.memory.buffers)
    }

    /// The sum of the gradients since the last was taken, if there have been any.
    pub fn gradient(&self) -> Option<&Activation<T::Acc, D>> {
        self.gradient.as_ref()
    }

    /// The same, to scale or clip.
    pub fn gradient_mut(&mut self) -> Option<&mut Activation<T::Acc, D>> {
        self.gradient.as_mut()
    }

    /// Removes the gradient, so that the next backward pass starts a new sum.
    pub fn take_gradient(&mut self) -> Option<Activation<T::Acc, D>> {
        self.gradient.take()
    }

    /// Adds to the gradient, if the parameter is trainable.
    pub fn add_gradient(&mut self, gradient: Activation<T, D>, cx: &Context<T, D>) -> Result<()> {
        self.accumulate(gradient, cx)
    }

    /// The same for a gradient of any type.
    pub(super) fn accumulate(
        &mut self,
        given: Activation<impl Element, D>,
        cx: &Context<T, D>,
    ) -> Result<()> {
        let gradient = given.convert(&cx.memory.wide_buffers)?;
        // The result may be a clone of it, which could not be added to in place.
        drop(given);
        check_shape("gradient", gradient.shape(), self.layout()?.shape())?;
        if self.is_trainable {
            let gradient =
                if cx.loss_scale == 1.0 { gradient } else { (gradient / cx.loss_scale)? };
            self.gradient = Some(match &self.gradient {
                Some(earlier) => (gradient + earlier)?,
                None => gradient,
            });
        }
        Ok(())
    }

    /// Whether backward passes compute its gradient.
    pub fn is_trainable(&self) -> bool {
        self.is_trainable
    }

    /// Freezes or thaws it, as `requires_grad_` does in PyTorch.
    pub fn set_trainable(&mut self, is_trainable: bool) {
        self.is_trainable = is_trainable;
    }

    pub(super) fn is_buffer(&self) -> bool {
        self.is_buffer
    }

    pub(super) fn layout(&self) -> Result<&Layout> {
        self.layout.as_ref().map_err(Error::clone)
    }

    pub(super) fn shared_value(&self) -> Result<&Activation<T::Acc, D>> {
        self.layout()?;
        self.value.as_ref().ok_or_else(no_value)
    }

    /// Room on `device` for a value, every element of which the caller will write.
    pub(super) fn blank(&self, device: &D) -> Result<Tensor<T::Acc, D>> {
        Tensor::for_result(device, *self.layout()?)
    }

    /// Installs a filled [`blank`](Self::blank).
    pub(super) fn replace(&mut self, value: Tensor<T::Acc, D>) {
        (self.value, self.gradient) = (Some(value.into()), None);
        self.version = Stamp::new();
        self.placement = self.version;
    }

    /// A first value, drawn as PyTorch draws an `f32` tensor on the CPU.
    pub(super) fn draw(&self, device: &D, random: &mut Mt) -> Result<Tensor<T::Acc, D>> {
        const STEPS: u32 = 1 << f32::MANTISSA_DIGITS;
        let mut share = || (random.next_u32() % STEPS) as f32 / STEPS as f32;
        let shape = self.layout()?.shape();
        let mut drawn = Tensor::from_fn(shape, |_| match self.init {
            Init::Constant(value) => T::Acc::narrow(value),
            Init::Uniform(bound) => {
                T::Acc::narrow(share().mul_add(2.0 * bound as f32, -bound as f32).into())
            }
            Init::Normal(_) => T::Acc::narrow(share().into()),
        })?;
        if let Init::Normal(deviation) = self.init {
            make_normal(drawn.as_mut_slice().expect("it is row-major"), deviation, share);
        }
        if let Some(row) = self.zeroed.filter(|&row| row < shape[0]) {
            drawn.view_mut().slice(0, row..=row)?.map_in_place(|_| T::Acc::narrow(0.0))?;
        }
        let mut value = self.blank(device)?;
        value.copy_from(&drawn)?;
        Ok(value)
    }
}

/// Turns uniform values into normal ones by the transform of Box and Muller. As in PyTorch, it pairs the
/// halves of each 16, and draws the last 16 afresh if they are not a whole block.
fn make_normal<A: Element>(values: &mut [A], deviation: f64, mut share: impl FnMut() -> f32) {
    let transform = |block: &mut [A; 16]| {
        for i in 0..8 {
            let radius = deviation * (-2.0 * (1.0 - block[i].widen()).ln()).sqrt();
            let (sin, cos) =
                f64::from((std::f64::consts::TAU * block[i + 8].widen()) as f32).sin_cos();
            [block[i], block[i + 8]] =
                [cos, sin].map(|it| A::narrow(f64::from((radius * it) as f32)));
        }
    };
    let (blocks, rest) = values.as_chunks_mut();
    blocks.iter_mut().for_each(transform);
    if !rest.is_empty() {
        let mut last = std::array::from_fn(|_| A::narrow(share().into()));
        transform(&mut last);
        values.iter_mut().rev().zip(last.into_iter().rev()).for_each(|(value, new)| *value = new);
    }
}

fn no_value() -> Error {
    let expected = "a value from the module's `initialize`, `load` or `load_state`";
    Error::new(ErrorKind::State, "parameter", expected, "none")
}

impl<T: Element, D: Backend> fmt::Debug for Parameter<T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.value, &self.layout) {
            (Some(value), _) => value.fmt(f),
            (None, Ok(layout)) => write!(f, "no value yet, of shape {:?}", layout.shape()),
            (None, Err(error)) => write!(f, "{error}"),
        }
    }
}
