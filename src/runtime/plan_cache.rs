//! The plan and the scratch that a step of a net keeps from one run to the next.

use std::any::Any;

use crate::backend::Backend;
use crate::device::Cpu;
use crate::element::Element;
use crate::error::Result;
use crate::op::{ConvOrLinear, Epilogue, ParamGrads};
use crate::plan::{BackwardInputPlan, BackwardParamsPlan, ForwardPlan, Scratch, without_weight};
use crate::tensor::TensorRef;

/// Room for something whose type depends on the backend.
pub(super) type Slot = Option<Box<dyn Any + Send>>;

/// A call outside a net has slots that are empty, and are dropped with it.
pub(super) struct PlanCache<'a> {
    pub plan: &'a mut Slot,
    /// The steps on one device share it.
    pub scratch: &'a mut Slot,
}

/// What is in the slot if it `suits`, or else a new one.
fn reuse<X: Any + Send>(
    slot: &mut Slot,
    suits: impl FnOnce(&X) -> bool,
    make: impl FnOnce() -> Result<X>,
) -> Result<&mut X> {
    if !slot.as_ref().and_then(|cache| cache.downcast_ref()).is_some_and(suits) {
        // The old one's memory is freed first.
        *slot = None;
        *slot = Some(Box::new(make()?));
    }
    Ok(slot.as_mut().and_then(|cache| cache.downcast_mut()).expect("it suited, or was just made"))
}

/// Makes a `$plan`, unless it has that one, and evaluates to the plan and its scratch.
macro_rules! planned {
    ($cache:ident, $plan:ident, $layer:ident, $device:expr, $x:ident, $weight:ident, $y:ident) => {{
        let (device, key) = ($device, ($layer, [*$x.layout(), *$weight.layout(), *$y.layout()]));
        let make = || Ok((key, $plan::<T, D>::new(device, $layer, key.1.each_ref())?));
        let (_, plan) = reuse($cache.plan, |known: &(_, _)| known.0 == key, make)?;
        let size = plan.scratch_size(Cpu::num_threads());
        let suits = |scratch: &Scratch<D>| scratch.size() >= size;
        (plan, reuse($cache.scratch, suits, || Scratch::new_on(device, size))?)
    }};
}

impl PlanCache<'_> {
    pub fn forward<T: Element, D: Backend>(
        &mut self,
        layer: ConvOrLinear,
        [x, weight]: [&TensorRef<T, D>; 2],
        (bias, epilogue): (Option<&TensorRef<T, D>>, &Epilogue<T, D>),
        y: &mut TensorRef<T, D>,
    ) -> Result<()> {
        let (plan, scratch) = planned!(self, ForwardPlan, layer, x.device(), x, weight, y);
        plan.run(x, weight, bias, epilogue, y, scratch)
    }

    pub fn backward_input<T: Element, D: Backend>(
        &mut self,
        layer: ConvOrLinear,
        [dy, weight]: [&TensorRef<T, D>; 2],
        dx: &mut TensorRef<T, D>,
    ) -> Result<()> {
        let (plan, scratch) = planned!(self, BackwardInputPlan, layer, dy.device(), dx, weight, dy);
        plan.run(dy, weight, dx, scratch)
    }

    pub fn backward_params<T: Element, D: Backend>(
        &mut self,
        layer: ConvOrLinear,
        [x, dy]: [&TensorRef<T, D>; 2],
        grads: ParamGrads<T, D>,
    ) -> Result<()> {
        let Some(dweight) = &grads.weight else { return without_weight(layer, [x, dy], grads) };
        let (plan, scratch) = planned!(self, BackwardParamsPlan, layer, x.device(), x, dweight, dy);
        plan.run(x, dy, grads, scratch)
    }
}
