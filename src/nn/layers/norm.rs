//! Batch-norm layers.

use std::sync::Arc;
use std::{fmt, mem};

use super::fusion::Role;
use super::running::SharedRunning;
use super::{assert_rank, check_channels, check_rank};
use crate::backend::Backend;
use crate::device::Cpu;
use crate::element::Element;
use crate::error::Result;
use crate::nn::autograd::{Flow, Operation};
use crate::nn::mode::Holder;
use crate::nn::{Activation, Context, Init, Key, Layer, Mode, Module, Parameter};
use crate::op::{self, SavedStatistics, Statistics};
use crate::tensor::{Layout, Tensor, TensorRef};

/// `torch.nn.BatchNorm1d`, which also takes `(N, C)`.
pub type BatchNorm1d<T, D = Cpu> = BatchNorm<1, T, D>;
/// `torch.nn.BatchNorm2d`.
pub type BatchNorm2d<T, D = Cpu> = BatchNorm<2, T, D>;
/// `torch.nn.BatchNorm3d`.
pub type BatchNorm3d<T, D = Cpu> = BatchNorm<3, T, D>;

/// Batch norm over `RANK` spatial axes, usually named by an alias such as [`BatchNorm2d`].
///
/// Its parameters are `weight` and `bias`, and its buffers `running_mean`, `running_var` and
/// `num_batches_tracked`.
#[derive(Clone, Debug, Module)]
#[must_use]
pub struct BatchNorm<const RANK: usize, T: Element, D: Backend = Cpu>(
    #[module(flatten)] Norm<T, D>,
);

/// Batch norm over any number of axes.
#[derive(Clone, Debug, Module)]
pub(in crate::nn) struct Norm<T: Element, D: Backend> {
    #[module(skip)]
    pub(super) channels: usize,
    #[module(skip)]
    pub(super) eps: f64,
    #[module(skip)]
    momentum: Option<f64>,
    #[module(skip)]
    gather: Option<Gather<D>>,
    pub(super) weight: Option<Parameter<T, D>>,
    pub(super) bias: Option<Parameter<T, D>>,
    #[module(flatten)]
    pub(super) running: Option<SharedRunning<T, D>>,
    #[module(flatten)]
    pub(super) mode: Mode,
    key: Key,
}

type OptionalValue<'a, A, D> = Option<&'a TensorRef<A, D>>;

/// Turns this process's partial statistics into those of all.
#[derive(Clone)]
#[expect(clippy::type_complexity, reason = "it is the signature of `synchronized`")]
struct Gather<D: Backend>(Arc<dyn Fn(&TensorRef<f64, D>) -> Result<Tensor<f64, D>> + Send + Sync>);

impl<D: Backend> fmt::Debug for Gather<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a function")
    }
}

impl<const RANK: usize, T: Element, D: Backend> BatchNorm<RANK, T, D> {
    /// Batch norm with PyTorch's defaults: affine, with running statistics, `eps` 1e-5 and
    /// `momentum` 0.1.
    pub fn new(channels: usize) -> Self {
        const { assert_rank(RANK) };
        let bare = Norm {
            channels,
            eps: 1e-5,
            momentum: Some(0.1),
            gather: None,
            weight: None,
            bias: None,
            running: None,
            mode: Mode::new(),
            key: Key::new(),
        };
        Self(bare).affine(true).track_running_stats(true)
    }

    /// Sets what is added to the variance.
    pub fn eps(self, eps: f64) -> Self {
        Self(Norm { eps, ..self.0 })
    }

    /// Sets the batch's share in each update of the running statistics. With `None`, they are the
    /// plain average over all batches.
    pub fn momentum(self, momentum: impl Into<Option<f64>>) -> Self {
        Self(Norm { momentum: momentum.into(), ..self.0 })
    }

    /// Makes it `torch.nn.SyncBatchNorm`: the batch's statistics are those of all its parts, of which
    /// this process has one.
    ///
    /// In each pass that uses them, `gather` is given a tensor of shape `(3, C)`. It must return
    /// that of every part, in one order for all, as `(P, 3, C)`: an all-gather. The parameters'
    /// gradients are this part's share, to be summed over the parts as any others are.
    pub fn synchronized(
        self,
        gather: impl Fn(&TensorRef<f64, D>) -> Result<Tensor<f64, D>> + Send + Sync + 'static,
    ) -> Self {
        Self(Norm { gather: Some(Gather(Arc::new(gather))), ..self.0 })
    }

    /// Sets whether there are a weight and a bias. They lose any values that they have.
    pub fn affine(self, affine: bool) -> Self {
        let filled =
            |value| affine.then(|| Parameter::new(&[self.0.channels], Init::Constant(value)));
        Self(Norm { weight: filled(1.0), bias: filled(0.0), ..self.0 })
    }

    /// Sets whether there are running statistics. They lose any values that they have. Without
    /// them, evaluation uses the batch's statistics too.
    pub fn track_running_stats(mut self, track: bool) -> Self {
        self.0.mode.holder = Holder::BatchNorm { has_running_statistics: track };
        Self(Norm { running: track.then(|| SharedRunning::new(self.0.channels)), ..self.0 })
    }
}

impl<const RANK: usize, T: Element, D: Backend> Layer<T, D> for BatchNorm<RANK, T, D> {
    passes!(self.0.key, |x, cx| {
        if (RANK, x.shape().len()) != (1, 2) {
            check_rank(x.shape(), RANK)?;
        }
        cx.streamable(x, |x, cx| self.0.forward(x, cx))
    });

    #[expect(private_interfaces, reason = "sealed")]
    fn role(&self) -> Role<'_, T, D> {
        Role::Norm(&self.0, RANK)
    }
}

impl<T: Element, D: Backend> Norm<T, D> {
    pub(super) fn descriptor(&self) -> op::BatchNorm {
        op::BatchNorm::new().eps(self.eps)
    }

    pub(super) fn weight_and_bias(&self) -> Result<[OptionalValue<'_, T::Acc, D>; 2]> {
        let [weight, bias] = [&self.weight, &self.bias].map(|it| it.as_ref().map(Parameter::value));
        Ok([weight.transpose()?, bias.transpose()?])
    }

    fn forward(&self, mut x: Activation<T, D>, cx: &Context<T, D>) -> Result<Activation<T, D>> {
        check_channels(x.shape(), self.channels)?;
        if self.mode.is_packed {
            self.mode.check_packable()?;
        }
        let operation = Operation::with_parameters(
            &mut [&mut x],
            &[self.weight.as_ref(), self.bias.as_ref()],
            cx,
        )?;
        let mut y = cx.memory.blank_like(&x, x.shape())?;
        let moments = match &self.running {
            Some(running) if !self.mode.is_training => {
                let ([mean, var], [weight, bias]) = (running.values()?, self.weight_and_bias()?);
                let statistics = Statistics::running(&mean, &var);
                self.descriptor().forward_into(&x, weight, bias, statistics, y.make_mut()?)?;
                Moments::Running { mean, var }
            }
            _ => self.normalize_batch(&x, y.make_mut()?, cx)?,
        };
        let weight = self.weight.as_ref().map(|it| it.shared_value().cloned()).transpose()?;
        let saved =
            Saved { norm: self.descriptor(), gather: self.gather.clone(), x, weight, moments };
        Ok(operation.finish(y, |dy, flow| saved.backward(dy, flow)))
    }

    /// Normalizes with the batch's own statistics, and updates any running ones.
    fn normalize_batch(
        &self,
        x: &TensorRef<T, D>,
        y: &mut TensorRef<T, D>,
        cx: &Context<T, D>,
    ) -> Result<Moments<T::Acc, D>> {
        cx.check_whole_signal("batch norm that uses the batch's statistics")?;
        let (norm, [weight, bias]) = (self.descriptor(), self.weight_and_bias()?);
        let blank = || Activation::blank(&cx.memory.wide_buffers, Layout::dense(&[self.channels]));
        let (mut mean, mut invstd) = (blank()?, blank()?);
        let gather = |Gather(gather): &Gather<D>| gather(&*norm.partial_statistics(x)?);
        let parts = self.gather.as_ref().map(gather).transpose()?;
        let statistics = parts.as_deref().map_or(Statistics::batch(), Statistics::merged);
        let statistics = statistics.save_mean(mean.make_mut()?).save_invstd(invstd.make_mut()?);
        if let Some(running) = &self.running {
            let running = &mut *running.write();
            let batches = running.batches.saturating_add(1);
            let norm = norm.momentum(self.momentum.unwrap_or(1.0 / batches as f64));
            let statistics = statistics
                .update_mean(running.mean.value_mut()?)
                .update_var(running.var.value_mut()?);
            norm.forward_into(x, weight, bias, statistics, y)?;
            running.batches = batches;
        } else {
            norm.forward_into(x, weight, bias, statistics, y)?;
        }
        Ok(Moments::Batch { mean, invstd })
    }
}

/// The statistics that a forward pass normalized with.
enum Moments<A: Element, D: Backend> {
    Batch { mean: Activation<A, D>, invstd: Activation<A, D> },
    Running { mean: Activation<A, D>, var: Activation<A, D> },
}

/// What a forward pass leaves for its backward pass.
struct Saved<T: Element, D: Backend> {
    norm: op::BatchNorm,
    gather: Option<Gather<D>>,
    x: Activation<T, D>,
    weight: Option<Activation<T::Acc, D>>,
    moments: Moments<T::Acc, D>,
}

impl<T: Element, D: Backend> Saved<T, D> {
    fn backward(self, mut dy: Activation<T, D>, flow: &mut Flow<T, D>) -> Result<()> {
        let (Self { norm, gather, x, weight, moments }, wants_input) = (&self, flow.wants(0));
        let (channels, home) =
            (Layout::dense(&x.shape()[1..2]), Arc::clone(&flow.cx.memory.wide_buffers));
        flow.write_parameters([Some(channels); 2], &home, |mut grads, cx| {
            let parts = &mut None;
            let mut saved = match moments {
                Moments::Batch { mean, invstd } => SavedStatistics::batch(mean, invstd),
                Moments::Running { mean, var } => SavedStatistics::running(mean, var),
            };
            if let (Some(Gather(gather)), Moments::Batch { mean, invstd }) = (gather, moments) {
                let part = norm.partial_gradient(x, &dy, saved, mem::take(&mut grads))?;
                saved = SavedStatistics::merged(mean, invstd, parts.insert(gather(&part)?));
            }
            if !wants_input {
                return norm.backward_params_into(x, &dy, saved, grads);
            }
            let layout = x.layout().result_like(x.shape())?;
            match dy.reusable().filter(|it| it.layout().same_addresses(&layout)) {
                Some(dy) => norm.backward_in_place(x, dy, weight.as_deref(), saved, grads),
                None => {
                    let mut dx = cx.memory.blank(layout)?;
                    norm.backward_into(x, &dy, weight.as_deref(), saved, grads, dx.make_mut()?)
                        .map(|()| dy = dx)
                }
            }
        })?;
        flow.give(0, dy)
    }
}
