//! Layers whose weights are reordered once, for inference.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use num_traits::Float;

use super::passes::{Planned, plan_methods};
use super::scratch::Scratch;
use crate::backend::{Backend, Dispatch, Problem, Weights};
use crate::device::{Access, Cpu};
use crate::element::{DType, Element};
use crate::error::Result;
use crate::op::{ConvOrLinear, Epilogue, check_per_channel};
use crate::tensor::{Layout, Tensor, TensorRef};

/// A convolution or a linear layer with its own copy of the weights and bias, in the order that
/// the kernels read them.
///
/// It is tuned for inputs like the example that it was packed for, and accepts any other valid
/// input. Clones share the weights.
///
/// ```
/// use monokern::{Conv, Layout, Tensor};
///
/// let weight = Tensor::full(&[8, 4, 3, 3], 1.0f32)?;
/// let example = Layout::channels_last(&[1, 4, 32, 32])?;
/// let layer = Conv::new().padding(1).pack(&example, &weight, None)?;
/// let y = layer.forward(&Tensor::full(&[2, 4, 5, 5], 1.0)?)?;
/// assert_eq!(y.get(&[1, 7, 0, 0]), Some(16.0));
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone)]
pub struct PackedLayer<T: Element, D: Backend = Cpu> {
    device: D,
    layer: ConvOrLinear,
    weight: Layout,
    packed: Arc<D::Packed>,
    element: PhantomData<T>,
}

/// The forward pass of a [`PackedLayer`], planned for one pair of layouts. It shares the weights.
pub struct PackedPlan<T: Element, D: Backend = Cpu> {
    planned: Planned<T, D>,
    packed: Arc<D::Packed>,
}

impl<T: Element, D: Backend> PackedLayer<T, D> {
    pub(crate) fn new(
        layer: ConvOrLinear,
        x: &Layout,
        weight: &TensorRef<T, D>,
        bias: Option<&TensorRef<T, D>>,
    ) -> Result<Self> {
        let (example, dense) =
            (example(layer, T::DTYPE, x, weight.shape())?, Layout::dense(weight.shape()));
        let cleaned = layer.zeroes_subnormals().then(|| without_subnormals(weight)).transpose()?;
        let weight = cleaned.as_deref().unwrap_or(weight);
        let (device, mut call) = (weight.device().clone(), Dispatch::on(weight.device()));
        let (weight, bias) = (call.take("weight", weight)?, call.take("bias", bias)?);
        check_per_channel("bias", bias, example.output_channels())?;
        let packed = Arc::new(device.pack(&example, weight, bias)?);
        Ok(Self { device, layer, weight: dense, packed, element: PhantomData })
    }

    pub(crate) fn into_weights(self) -> Arc<D::Packed> {
        self.packed
    }

    /// The shape of `y`, for an `x` of the given shape.
    pub fn output_shape(&self, x: &[usize]) -> Result<Vec<usize>> {
        Ok(self.layer.output(&Layout::row_major(x)?, self.weight.shape())?.shape().to_vec())
    }

    /// Returns the layer's output, laid out as the unpacked layer's would be.
    pub fn forward(&self, x: &TensorRef<T, D>) -> Result<Tensor<T, D>> {
        let layout = self.layer.output(x.layout(), self.weight.shape())?;
        // SAFETY: the pass overwrites `y`.
        unsafe { Tensor::written_by(x.device(), layout, |y| self.forward_into(x, y)) }
    }

    /// Writes the layer's output into `y`.
    pub fn forward_into(&self, x: &TensorRef<T, D>, y: &mut TensorRef<T, D>) -> Result<()> {
        self.forward_fused(x, &Epilogue::new(), y)
    }

    /// Writes the layer's output into `y`, through an epilogue.
    pub fn forward_fused(
        &self,
        x: &TensorRef<T, D>,
        epilogue: &Epilogue<T, D>,
        y: &mut TensorRef<T, D>,
    ) -> Result<()> {
        let plan = self.plan(x.layout(), y.layout())?;
        // Scratch on the layer's stream would make the streams that share the layer take turns.
        plan.run(x, epilogue, y, &mut Scratch::for_one_run(x.device(), &plan.planned.plan)?)
    }

    /// Plans the forward pass for tensors with these layouts.
    pub fn plan(&self, x: &Layout, y: &Layout) -> Result<PackedPlan<T, D>> {
        let problem = self.layer.problem(T::DTYPE, [x, &self.weight, y], "y")?;
        let plan = self.device.plan_packed(&problem, &self.packed)?;
        let planned = Planned { device: self.device.clone(), problem, plan, element: PhantomData };
        Ok(PackedPlan { planned, packed: Arc::clone(&self.packed) })
    }
}

// Out of line and boxed, it takes no stack from packing, which is the deepest call.
#[inline(never)]
fn example(
    layer: ConvOrLinear,
    dtype: DType,
    x: &Layout,
    weight: &[usize],
) -> Result<Box<Problem>> {
    layer.problem(dtype, [x, &Layout::dense(weight), &layer.output(x, weight)?], "y").map(Box::new)
}

#[inline(never)]
fn without_subnormals<T: Element, D: Backend>(weight: &TensorRef<T, D>) -> Result<Tensor<T, D>> {
    let (mut copy, least) = (weight.to_device(&Cpu)?, T::Acc::min_positive_value().widen());
    copy.iter_mut()
        .filter(|value| value.widen().abs() < least)
        .for_each(|value| *value = T::zero());
    copy.to_device(weight.device())
}

impl<T: Element, D: Backend> fmt::Debug for PackedLayer<T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("PackedLayer");
        fields.field("layer", &self.layer).field("dtype", &T::DTYPE);
        fields.field("weight", &self.weight.shape()).finish()
    }
}

plan_methods!(PackedPlan);

impl<T: Element, D: Backend> PackedPlan<T, D> {
    /// Computes `y`, and allocates no buffers.
    pub fn run(
        &self,
        x: &TensorRef<T, D>,
        epilogue: &Epilogue<T, D>,
        y: &mut TensorRef<T, D>,
        scratch: &mut Scratch<D>,
    ) -> Result<()> {
        let mut call = Dispatch::on(x.device());
        call.admit("layer", &self.planned.device, Access::Read)?;
        let epilogue = call.take("epilogue", epilogue)?;
        self.planned.forward(call, x, Weights::Packed(&*self.packed), epilogue, y, scratch)
    }
}
