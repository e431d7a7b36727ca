//! The backward passes of a convolution or a linear layer.

use std::sync::Arc;

use crate::backend::Backend;
use crate::element::Element;
use crate::error::Result;
use crate::nn::Activation;
use crate::nn::autograd::{Flow, Operation};
use crate::nn::cache::Plans;
use crate::nn::key::Stamp;
use crate::op::ConvOrLinear;
use crate::plan::{BackwardInputPlan, BackwardParamsPlan, bias_gradient_of};
use crate::tensor::Layout;

/// All that a plan depends on: the operation, the weight's placement, and two activations' layouts.
pub(super) type PlanKey = (ConvOrLinear, Stamp, [Layout; 2]);

/// The plans that a layer keeps for its backward passes.
pub(in crate::nn) struct BackwardPlans<T: Element, D: Backend> {
    input: Plans<PlanKey, BackwardInputPlan<T, D>>,
    params: Plans<PlanKey, BackwardParamsPlan<T, D>>,
}

impl<T: Element, D: Backend> Default for BackwardPlans<T, D> {
    fn default() -> Self {
        Self { input: Plans::default(), params: Plans::default() }
    }
}

/// What a forward pass saves. Its inputs are `x`, the weight and any bias.
pub(in crate::nn) struct Correlation<T: Element, D: Backend> {
    layer: ConvOrLinear,
    layouts: [Layout; 2],
    /// Each is saved only for the other's gradient.
    values: [Option<Activation<T, D>>; 2],
    plans: (Arc<BackwardPlans<T, D>>, Stamp),
}

impl<T: Element, D: Backend> Correlation<T, D> {
    /// Returns `None` if no gradient is needed.
    pub fn new(
        operation: &Operation<T, D>,
        layer: ConvOrLinear,
        [x, weight]: [&Activation<T, D>; 2],
        plans: impl FnOnce() -> (Arc<BackwardPlans<T, D>>, Stamp),
    ) -> Option<Self> {
        let values =
            [operation.needs(1).then(|| x.clone()), operation.needs(0).then(|| weight.clone())];
        operation.needs_any().then(|| Self {
            layer,
            layouts: [*x.layout(), *weight.layout()],
            values,
            plans: plans(),
        })
    }

    pub fn backward(self, dy: &Activation<T, D>, flow: &mut Flow<T, D>) -> Result<()> {
        let Self {
            layer,
            layouts: [x, weight],
            values: [saved_x, saved_weight],
            plans: (plans, placement),
        } = self;
        let (device, home) = (dy.device(), Arc::clone(&flow.cx.memory.buffers));
        let dweight = Layout::dense_in_order(weight.shape(), weight.memory_order());
        let dbias = Layout::dense(&[dy.shape()[layer.channel_axis(dy.shape().len())]]);
        flow.write_parameters([Some(dweight), Some(dbias)], &home, |grads, cx| {
            // The input is freed before its gradient takes room.
            let Some(x) = saved_x.filter(|_| grads.weight.is_some()) else {
                return bias_gradient_of(layer, dy, grads);
            };
            let layouts = [x.layout(), &dweight, dy.layout()];
            let key = (layer, placement, [*x.layout(), *dy.layout()]);
            let plan = plans.params.get(key, || BackwardParamsPlan::new(device, layer, layouts))?;
            plan.run(&x, dy, grads, cx.workspace.scratch.get(|threads| plan.scratch_size(threads))?)
        })?;
        let Some(weight) = saved_weight.filter(|_| flow.wants(0)) else { return Ok(()) };
        let mut dx = flow.cx.memory.blank(layer.result_like(&x, x.shape())?)?;
        let layouts = [dx.layout(), weight.layout(), dy.layout()];
        let key = (layer, placement, [*dx.layout(), *dy.layout()]);
        let plan = plans.input.get(key, || BackwardInputPlan::new(device, layer, layouts))?;
        plan.run(
            dy,
            &weight,
            dx.make_mut()?,
            flow.cx.workspace.scratch.get(|threads| plan.scratch_size(threads))?,
        )?;
        flow.give(0, dx)
    }
}
