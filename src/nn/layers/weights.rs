//! What convolution and linear layers share: a weight, a bias, and the forward pass.

use std::fmt;
use std::sync::Arc;

use super::correlation::{BackwardPlans, Correlation, PlanKey};
use super::fusion::Fusion;
use super::packed::Packing;
use crate::backend::Backend;
use crate::element::Element;
use crate::error::Result;
use crate::nn::autograd::Operation;
use crate::nn::cache::Plans;
use crate::nn::{Activation, Context, Init, Key, Mode, Module, Parameter};
use crate::op::{ConvOrLinear, Epilogue};
use crate::plan::ForwardPlan;
use crate::tensor::{Layout, TensorRef};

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
    backward: Arc<BackwardPlans<T, D>>,
    /// For whole signals, and for chunks, whose operation has other padding.
    #[module(skip)]
    packings: [Packing<D>; 2],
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
            backward: Arc::default(),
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

    /// Runs the layer, and records that.
    pub fn forward(
        &self,
        layer: ConvOrLinear,
        mut x: Activation<T, D>,
        fusion: Fusion<T, D>,
        cx: &mut Context<T, D>,
    ) -> Result<Activation<T, D>> {
        if !self.mode.is_packed {
            return self.forward_dense(layer, x, fusion.is_inner, cx);
        }
        let mut residual = fusion.residual.unwrap_or(&x).clone();
        let [scale, shift] =
            fusion.norm.map_or([None; 2], |it| [it.weight.as_ref(), it.bias.as_ref()]);
        let parameters = [Some(&self.weight), self.bias.as_ref(), scale, shift];
        let operation = Operation::with_parameters(&mut [&mut x, &mut residual], &parameters, cx)?;
        Ok(operation.finish_packed(self.apply(layer, &x, fusion, cx)?))
    }

    // Out of line, it takes no stack from packing, which is the deepest call.
    #[inline(never)]
    fn forward_dense(
        &self,
        layer: ConvOrLinear,
        mut x: Activation<T, D>,
        is_inner: bool,
        cx: &mut Context<T, D>,
    ) -> Result<Activation<T, D>> {
        let operation = Operation::with_parameters(
            &mut [&mut x],
            &[Some(&self.weight), self.bias.as_ref()],
            cx,
        )?;
        let (y, weight) = self.apply_dense(layer, &x, is_inner, cx)?;
        let correlation = Correlation::new(&operation, layer, [&x, &weight], || {
            (Arc::clone(&self.backward), self.weight.placement)
        });
        Ok(operation.finish(y, |dy, flow| correlation.expect("it is needed").backward(&dy, flow)))
    }

    /// Runs the layer. Only a packed one is given further work to fuse.
    pub fn apply(
        &self,
        layer: ConvOrLinear,
        x: &TensorRef<T, D>,
        fusion: Fusion<T, D>,
        cx: &mut Context<T, D>,
    ) -> Result<Activation<T, D>> {
        if !self.mode.is_packed {
            return Ok(self.apply_dense(layer, x, fusion.is_inner, cx)?.0);
        }
        let mut y = cx.memory.blank(self.output(layer, x.layout(), fusion.is_inner)?)?;
        self.packings[usize::from(cx.is_streaming())].run(
            self,
            layer,
            x,
            fusion,
            y.make_mut()?,
            cx,
        )?;
        Ok(y)
    }

    /// Returns the output, and the weight as it was multiplied.
    fn apply_dense(
        &self,
        layer: ConvOrLinear,
        x: &TensorRef<T, D>,
        is_inner: bool,
        cx: &mut Context<T, D>,
    ) -> Result<(Activation<T, D>, Activation<T, D>)> {
        let mut y = cx.memory.blank(self.output(layer, x.layout(), is_inner)?)?;
        let weight = self.weight.untraced(cx)?;
        let bias = self.bias.as_ref().map(|bias| bias.untraced(cx)).transpose()?;
        let plan =
            self.forward.get((layer, self.weight.placement, [*x.layout(), *y.layout()]), || {
                ForwardPlan::new(weight.device(), layer, [x.layout(), weight.layout(), y.layout()])
            })?;
        let scratch = cx.workspace.scratch.get(|threads| plan.scratch_size(threads))?;
        plan.run(x, &weight, bias.as_deref(), &Epilogue::new(), y.make_mut()?, scratch)?;
        Ok((y, weight))
    }
}

impl<T: Element, D: Backend> fmt::Debug for Weights<T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Weights");
        fields.field("weight", &self.weight).field("bias", &self.bias);
        fields.field("is_packed", &self.mode.is_packed).finish()
    }
}
