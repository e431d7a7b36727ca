//! A layer's weights, with batch norm folded in, packed when they are first needed.

use super::fold::NormVersion;
use super::fusion::{Fusible, Fusion};
use super::norm::Norm;
use super::weights::Weights;
use crate::backend::Backend;
use crate::element::Element;
use crate::error::Result;
use crate::nn::cache::{Cache, Plans};
use crate::nn::key::Stamp;
use crate::nn::{Activation, Context};
use crate::op::{ConvOrLinear, Epilogue};
use crate::plan::{PackedLayer, PackedPlan};
use crate::tensor::{Layout, Tensor, TensorRef};

/// All that packed weights were made from. Comparing it on each run means that no change to a
/// parameter, by any route, can leave them stale.
type Origin = (ConvOrLinear, Stamp, Option<Stamp>, Option<NormVersion>);

#[derive(Clone)]
pub(super) struct Packing<T: Element, D: Backend> {
    /// The first input. It outlasts the packed weights, so that new ones give the same bits.
    example: Cache<ConvOrLinear, Layout, 1>,
    packed: Cache<Origin, Packed<T, D>, 1>,
}

struct Packed<T: Element, D: Backend> {
    layer: PackedLayer<T, D>,
    plans: Plans<[Layout; 2], PackedPlan<T, D>>,
}

impl<T: Element, D: Backend> Default for Packing<T, D> {
    fn default() -> Self {
        Self { example: Cache::default(), packed: Cache::default() }
    }
}

impl<T: Element, D: Backend> Packing<T, D> {
    pub fn run(
        &self,
        weights: &Weights<T, D>,
        operation: ConvOrLinear,
        x: &TensorRef<T, D>,
        fusion: Fusion<T, D>,
        y: &mut TensorRef<T, D>,
        cx: &mut Context<T, D>,
    ) -> Result<()> {
        let bias = weights.bias.as_ref().map(|bias| bias.version);
        let origin = (operation, weights.weight.version, bias, fusion.norm.map(Norm::version));
        let packed = self.packed.get(origin, || {
            let example = self.example.get(operation, || y.layout().result_like(x.shape()))?;
            let layer = pack(weights, operation, fusion.norm, &example)?;
            Ok(Packed { layer, plans: Plans::default() })
        })?;
        let layouts = [*x.layout(), *y.layout()];
        let plan = packed.plans.get(layouts, || packed.layer.plan(x.layout(), y.layout()))?;

        let slopes;
        let mut epilogue =
            Epilogue { residual: fusion.residual.map(Activation::tensor), ..Epilogue::new() };
        match fusion.activation {
            Some(Fusible::Function(function)) => epilogue = epilogue.activation(function),
            Some(Fusible::PRelu(weight)) => {
                slopes = weight.untraced(cx)?;
                epilogue = epilogue.prelu(&slopes);
            }
            None => {}
        }
        plan.run(x, &epilogue, y, cx.scratch.get(|threads| plan.scratch_size(threads))?)
    }
}

/// Folds in the accumulator type, and rounds the results to `T` once.
fn pack<T: Element, D: Backend>(
    weights: &Weights<T, D>,
    operation: ConvOrLinear,
    norm: Option<&Norm<T, D>>,
    example: &Layout,
) -> Result<PackedLayer<T, D>> {
    let mut weight = weights.weight.value()?.to_tensor()?;
    let mut bias = weights.bias.as_ref().map(|bias| bias.value()?.to_tensor()).transpose()?;
    if let Some(norm) = norm {
        let zeros = || Tensor::zeros_on(weight.device(), Layout::dense(&[norm.channels]));
        let shifted = bias.take().map_or_else(zeros, Ok)?;
        norm.fold(operation, &mut weight, bias.insert(shifted))?;
    }
    let (weight, bias) = (weight.cast()?, bias.map(|bias| bias.cast()).transpose()?);
    PackedLayer::new(operation, example, &weight, bias.as_deref())
}
