//! What convolution and linear layers share: a weight, a bias, and their three passes.

use std::fmt;

use super::fusion::Fusion;
use super::packed::Packing;
use crate::backend::Backend;
use crate::element::Element;
use crate::error::Result;
use crate::nn::cache::Plans;
use crate::nn::gradients::Gradients;
use crate::nn::record::{Record, Stamp};
use crate::nn::{Activation, Context, Init, Key, Mode, Module, Parameter};
use crate::op::{ConvOrLinear, Epilogue};
use crate::plan::{BackwardInputPlan, BackwardParamsPlan, ForwardPlan};
use crate::tensor::{Layout, TensorRef};

/// All that a plan depends on: the operation, the weight's placement, and two activations' layouts.
type PlanKey = (ConvOrLinear, Stamp, [Layout; 2]);

#[derive(Clone, Module)]
pub(super) struct Weights<T: Element, D: Backend> {
    pub weight: Parameter<T, D>,
    pub bias: Option<Parameter<T, D>>,
    #[module(flatten)]
    pub mode: Mode,
    pub key: Key,
    #[module(skip)]
    forward: Plans<PlanKey, ForwardPlan<T, D>>,
    #[module(skip)]
    backward_input: Plans<PlanKey, BackwardInputPlan<T, D>>,
    #[module(skip)]
    backward_params: Plans<PlanKey, BackwardParamsPlan<T, D>>,
    /// For whole signals, and for chunks, whose operation has other padding.
    #[module(skip)]
    packings: [Packing<T, D>; 2],
}

impl<T: Element, D: Backend> Weights<T, D> {
    /// A weight, and a bias of the given length, with PyTorch's default initialization.
    pub fn new(weight: Result<Layout>, bias: Option<usize>) -> Self {
        let fan_in: usize =
            weight.as_ref().map_or(0, |weight| weight.shape()[1..].iter().product());
        let init = Init::Uniform(if fan_in == 0 { 0.0 } else { (fan_in as f64).sqrt().recip() });
        Self {
            weight: Parameter::with_layout(weight, init),
            bias: bias.map(|len| Parameter::new(&[len], init)),
            mode: Mode::new(),
            key: Key::new(),
            forward: Plans::default(),
            backward_input: Plans::default(),
            backward_params: Plans::default(),
            packings: Default::default(),
        }
    }

    /// The layout of the output for `x`.
    pub fn output(&self, operation: ConvOrLinear, x: &Layout, is_inner: bool) -> Result<Layout> {
        let y = operation.output(x, self.weight.layout()?.shape())?;
        match operation {
            ConvOrLinear::Conv(_) if is_inner => Layout::channels_last(y.shape()),
            _ => Ok(y),
        }
    }

    /// Runs the layer, and saves `x` for the backward pass.
    pub fn forward(
        &self,
        operation: ConvOrLinear,
        x: &Activation<T, D>,
        fusion: Fusion<T, D>,
        cx: &mut Context<T, D>,
    ) -> Result<Activation<T, D>> {
        let y = self.apply(operation, x, fusion, cx)?;
        if !self.mode.is_packed {
            let weight = Some(self.weight.version);
            cx.tape.remember(&self.key, || Record { weight, ..Record::new(x, y.layout()) });
        }
        Ok(y)
    }

    /// Runs the layer. Only a packed one is given further work to fuse.
    pub fn apply(
        &self,
        operation: ConvOrLinear,
        x: &TensorRef<T, D>,
        fusion: Fusion<T, D>,
        cx: &mut Context<T, D>,
    ) -> Result<Activation<T, D>> {
        let mut y = cx.memory.blank(self.output(operation, x.layout(), fusion.is_inner)?)?;
        if self.mode.is_packed {
            let packing = &self.packings[usize::from(cx.is_streaming())];
            packing.run(self, operation, x, fusion, y.make_mut()?, cx)?;
            return Ok(y);
        }
        let weight = self.weight.rounded(cx)?;
        let bias = self.bias.as_ref().map(|bias| bias.rounded(cx)).transpose()?;
        let plan = self.forward.get(self.plan_key(operation, x, &y), || {
            ForwardPlan::new(weight.device(), operation, [x.layout(), weight.layout(), y.layout()])
        })?;
        let scratch = cx.scratch.get(|threads| plan.scratch_size(threads))?;
        plan.run(x, &weight, bias.as_deref(), &Epilogue::new(), y.make_mut()?, scratch)?;
        Ok(y)
    }

    /// Adds to the parameters' gradients, and returns the `x` that the forward pass saved.
    pub fn learn(
        &mut self,
        operation: ConvOrLinear,
        dy: &TensorRef<T, D>,
        cx: &mut Context<T, D>,
    ) -> Result<Activation<T, D>> {
        let x = cx.tape.recall(&self.key, dy, Some(self.weight.version))?.tensor;
        let parameters = [Some(&self.weight), self.bias.as_ref()];
        let mut gradients = Gradients::new(parameters, &cx.memory.buffers)?;
        let (device, weight) = (self.weight.value()?.device(), self.weight.layout()?);
        let plan = self.backward_params.get(self.plan_key(operation, &x, dy), || {
            BackwardParamsPlan::new(device, operation, [x.layout(), weight, dy.layout()])
        })?;
        let scratch = cx.scratch.get(|threads| plan.scratch_size(threads))?;
        plan.run(&x, dy, gradients.destinations()?, scratch)?;
        gradients.add_to([Some(&mut self.weight), self.bias.as_mut()], cx)?;
        Ok(x)
    }

    /// The same, but returns the gradient of that `x`.
    pub fn backward(
        &mut self,
        operation: ConvOrLinear,
        dy: &TensorRef<T, D>,
        cx: &mut Context<T, D>,
    ) -> Result<Activation<T, D>> {
        let x = *self.learn(operation, dy, cx)?.layout();
        let mut dx = cx.memory.blank(operation.result_like(&x, x.shape())?)?;
        let weight = self.weight.rounded(cx)?;
        let plan = self.backward_input.get(self.plan_key(operation, &dx, dy), || {
            let layouts = [dx.layout(), weight.layout(), dy.layout()];
            BackwardInputPlan::new(weight.device(), operation, layouts)
        })?;
        let scratch = cx.scratch.get(|threads| plan.scratch_size(threads))?;
        plan.run(dy, &weight, dx.make_mut()?, scratch)?;
        Ok(dx)
    }

    fn plan_key(
        &self,
        operation: ConvOrLinear,
        x: &TensorRef<T, D>,
        y: &TensorRef<T, D>,
    ) -> PlanKey {
        (operation, self.weight.placement, [*x.layout(), *y.layout()])
    }
}

impl<T: Element, D: Backend> fmt::Debug for Weights<T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Weights");
        fields.field("weight", &self.weight).field("bias", &self.bias);
        fields.field("is_packed", &self.mode.is_packed).finish()
    }
}
