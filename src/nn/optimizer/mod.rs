//! Turns gradients into steps.

mod methods;
mod state;

use std::collections::BTreeMap;
use std::fmt;

use monokern_formulas::Terms;

pub use methods::{Adam, AdamW, Method, Sgd};

use super::autograd::Operation;
use super::key::Stamp;
use super::{Activation, Module, Parameter};
use crate::backend::{Backend, Dispatch, Update};
use crate::device::Cpu;
use crate::element::{DType, Element};
use crate::error::{Error, ErrorKind, Result};
use crate::op::check_shape;
use crate::tensor::{Layout, Tensor};

/// The first and the largest scale of an `f16` loss. The gradient of the loss itself must fit the type.
const MOST_SCALE: f64 = 32768.0;
/// The steps with no overflow after which the scale doubles.
const PATIENCE: i64 = 2000;

/// Updates a module's parameters by [`Sgd`], [`Adam`] or [`AdamW`]. It serves one module, which may be a tuple.
///
/// On the CPU a parameter's step is one threaded trip through memory.
///
/// ```
/// use monokern::nn::{AdamW, Optimizer};
///
/// let method = AdamW::new(1e-3).weight_decay(0.1);
/// let optimizer = Optimizer::<f32>::new(method)
///     .group(|name| name.ends_with("bias"), method.weight_decay(0.0))
///     .clip_norm(1.0);
/// ```
#[must_use]
pub struct Optimizer<T: Element, D: Backend = Cpu> {
    method: Method,
    groups: Vec<Group>,
    max_norm: Option<f64>,
    slots: BTreeMap<String, Slot<T::Acc, D>>,
    loss_scale: f64,
    steps_since_overflow: i64,
}

struct Group {
    has: Box<dyn Fn(&str) -> bool + Send + Sync>,
    method: Method,
}

/// What is kept for one parameter.
struct Slot<A: Element, D: Backend> {
    parameter: Stamp,
    steps: i64,
    moments: Vec<Tensor<A, D>>,
}

impl<T: Element, D: Backend> Optimizer<T, D> {
    /// With one method for all parameters.
    pub fn new(method: impl Into<Method>) -> Self {
        Self {
            method: method.into(),
            groups: Vec::new(),
            max_norm: None,
            slots: BTreeMap::new(),
            loss_scale: if T::DTYPE == DType::F16 { MOST_SCALE } else { 1.0 },
            steps_since_overflow: 0,
        }
    }

    /// Gives another method to the parameters whose names it `has`, and that no earlier group has.
    pub fn group(
        mut self,
        has: impl Fn(&str) -> bool + Send + Sync + 'static,
        method: impl Into<Method>,
    ) -> Self {
        self.groups.push(Group { has: Box::new(has), method: method.into() });
        self
    }

    /// Shrinks the gradients of each step until their joint Euclidean norm is at most `max_norm`, as
    /// `torch.nn.utils.clip_grad_norm_` does.
    pub fn clip_norm(self, max_norm: f64) -> Self {
        Self { max_norm: Some(max_norm), ..self }
    }

    /// Sets the rate of the parameters that are in no group.
    pub fn set_rate(&mut self, rate: f64) {
        self.method.rate = rate;
    }

    /// Sets that of a group. They are numbered from zero, in the order in which they were added.
    pub fn set_group_rate(&mut self, group: usize, rate: f64) -> Result<()> {
        let unknown = Error::option("group", format_args!("one of {}", self.groups.len()), group);
        self.groups.get_mut(group).map(|it| it.method.rate = rate).ok_or(unknown)
    }

    /// The loss to take the gradients of. In `f16` it is a multiple, so that small gradients do not round to
    /// zero. It is divided out again as they reach the parameters. In the other types it is the loss itself.
    ///
    /// The factor halves when a gradient overflows, and that step is skipped. It doubles after 2,000 steps
    /// without, up to 32,768.
    #[track_caller]
    pub fn scaled(&self, loss: &Activation<T, D>) -> Result<Activation<T, D>> {
        if T::DTYPE != DType::F16 {
            return Ok(loss.clone());
        }
        let (scale, mut scaled) = (self.loss_scale, (loss * self.loss_scale)?);
        Ok(Operation::new(&mut [&mut scaled])?.finish(scaled, move |dy, flow| {
            flow.cx.loss_scale = scale;
            flow.give(0, dy)
        }))
    }

    /// Uses up the gradients of `module` to update its trainable parameters. One with no gradient is left alone.
    /// Returns `false` if the step was [skipped](Self::scaled).
    ///
    /// With [`clip_norm`](Self::clip_norm), a norm that is not finite is an error, and changes nothing.
    pub fn step(&mut self, module: &mut (impl Module<T, D> + ?Sized)) -> Result<bool> {
        self.groups.iter().try_for_each(|group| group.method.check()).and(self.method.check())?;
        let mut parameters = module.parameters_mut();
        parameters.retain(|(_, it)| it.is_trainable() && it.gradient().is_some());
        parameters.iter().try_for_each(|(name, it)| {
            self.prepare(name, it).map_err(|error| error.within(name))
        })?;
        let scale = self.gradient_scale(&parameters)?;
        for (name, parameter) in parameters {
            let mut gradient = parameter.take_gradient().expect("those without were dropped");
            let (method, Some(scale)) = (self.method_of(&name), scale) else { continue };
            let slot = self.slots.get_mut(&name).expect("it was prepared");
            slot.steps = slot.steps.saturating_add(1);
            let (value, gradient) = (parameter.value_mut()?, gradient.make_mut()?);
            if !value.layout().is_empty() {
                let (device, mut moments) =
                    (value.device().clone(), slot.moments.iter_mut().map(|it| &mut **it));
                let mut call = Dispatch::on(&device);
                let variables = [
                    Some(call.take("parameter", value)?),
                    Some(call.take("gradient", gradient)?),
                    call.take("state", moments.next())?,
                    call.take("state", moments.next())?,
                ];
                call.device().assign(&method.assignments(slot.steps, scale), variables, &[])?;
            }
        }
        Ok(scale.is_some())
    }

    fn method_of(&self, name: &str) -> Method {
        self.groups.iter().find(|group| (group.has)(name)).map_or(self.method, |group| group.method)
    }

    /// Makes a parameter's slot, or checks the one that it has.
    fn prepare(&mut self, name: &str, parameter: &Parameter<T, D>) -> Result<()> {
        let value = parameter.value()?;
        parameter
            .gradient()
            .map_or(Ok(()), |it| check_shape("gradient", it.shape(), value.shape()))?;
        if let Some(slot) = self.slots.get(name) {
            if slot.parameter != parameter.key.0 && !slot.moments.is_empty() {
                let expected = "the one that it has moments for: step several models as a tuple, and `load_state` for a clone";
                return Err(Error::new(
                    ErrorKind::State,
                    "parameter",
                    expected,
                    "another of the same name",
                ));
            }
            return slot
                .moments
                .iter()
                .try_for_each(|it| check_shape("parameter", value.shape(), it.shape()));
        }
        let zeros = self
            .method_of(name)
            .moments()
            .iter()
            .map(|_| Tensor::zeros_on(value.device(), *value.layout()));
        self.slots.insert(
            name.to_owned(),
            Slot { parameter: parameter.key.0, steps: 0, moments: zeros.collect::<Result<_>>()? },
        );
        Ok(())
    }

    /// What the gradients must be multiplied by, or `None` if they have overflowed.
    fn gradient_scale(
        &mut self,
        parameters: &[(String, &mut Parameter<T, D>)],
    ) -> Result<Option<f64>> {
        if let Some(max_norm) = self.max_norm.filter(|it| it.is_nan() || *it <= 0.0) {
            return Err(Error::option("max_norm", "a positive number", max_norm));
        }
        let is_scaled = T::DTYPE == DType::F16;
        if self.max_norm.is_none() && !is_scaled {
            return Ok(Some(1.0));
        }
        let norm = joint_norm(parameters.iter().filter_map(|it| it.1.gradient()).collect())?;
        // A scale that has shrunk to nothing was not the cause.
        let can_shrink = is_scaled && self.loss_scale > MOST_SCALE.recip();
        if !(norm.is_finite() || can_shrink) {
            return Err(Error::new(ErrorKind::State, "gradient", "a finite norm", norm));
        }
        if is_scaled {
            self.steps_since_overflow =
                if norm.is_finite() { self.steps_since_overflow.saturating_add(1) } else { 0 };
            if self.steps_since_overflow % PATIENCE == 0 {
                self.loss_scale =
                    (self.loss_scale * if norm.is_finite() { 2.0 } else { 0.5 }).min(MOST_SCALE);
            }
        }
        Ok(norm
            .is_finite()
            .then(|| self.max_norm.map_or(1.0, |most| (most / (norm + 1e-6)).min(1.0))))
    }
}

/// The Euclidean norm of all the elements. It waits for the device once.
fn joint_norm<A: Element, D: Backend>(tensors: Vec<&Activation<A, D>>) -> Result<f64> {
    let Some(device) = tensors.first().map(|it| it.device()) else { return Ok(0.0) };
    let mut squares = Tensor::<A, D>::zeros_on(device, Layout::dense(&[tensors.len()]))?;
    for (index, tensor) in tensors.iter().enumerate() {
        let mut call = Dispatch::on(device);
        let (tensor, sums) =
            (call.take("gradient", tensor.tensor())?, call.take("norm", &mut *squares)?);
        call.device().sum(
            Terms::Product,
            &[tensor; 2],
            0..0,
            [Some(sums.index(0, index)), None],
            Update::STORE,
        )?;
    }
    Ok(squares.to_vec()?.into_iter().map(A::widen).sum::<f64>().sqrt())
}

impl<T: Element, D: Backend> fmt::Debug for Optimizer<T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Optimizer");
        fields
            .field("method", &self.method)
            .field("groups", &Vec::from_iter(self.groups.iter().map(|it| it.method)));
        fields
            .field("max_norm", &self.max_norm)
            .field("loss_scale", &self.loss_scale)
            .finish_non_exhaustive()
    }
}
