//! Convolution and linear with packed 8-bit weights.

use std::fmt;
use std::sync::Arc;

use super::epilogue::{QuantizedEpilogue, RawQuantizedEpilogue, check_merged};
use super::{RawQuantized, check_device, checked};
use crate::backend::{
    Algorithm, Backend, Dispatch, Pass, Quantization, Requantization, byte_range,
};
use crate::const_error::ConstError;
use crate::cpu::int8::{Packed, Plan, Role};
use crate::device::{Contents, Cpu};
use crate::element::{DType, Storable};
use crate::error::{Error, ErrorKind, Result};
use crate::lower::Lowering;
use crate::op::{Conv, ConvOrLinear, Linear, check_shape, check_weight_size};
use crate::plan::Scratch;
use crate::tensor::{HostBuffer, Layout, Raw, RawMut, Tensor, TensorDesc, TensorRef, View};

/// A convolution or a linear layer with its own copy of 8-bit weights, in the order that the
/// kernels read them. Clones share the weights.
///
/// It takes `i8` or `u8` of any shape and layout, and is fastest on channels-last ones. Padding
/// stands for zero. Its sums are exact, and so the same on every processor.
///
/// ```
/// use monokern::{Linear, Quantization, QuantizedEpilogue, Tensor};
///
/// let weight = Tensor::from_vec(vec![127i8, 127], &[1, 2])?;
/// let layer = Linear::new().pack_quantized(&weight, &[Quantization::new(0.5, 0)])?;
/// let x = Tensor::from_vec(vec![255u8, 255], &[2])?;
/// let sums = layer.forward::<_, i32>(&x, Quantization::NONE, &QuantizedEpilogue::new())?;
/// assert_eq!(sums.to_vec()?, [64770]);
/// let reals = layer.forward::<_, f32>(&x, Quantization::new(0.25, 251), &QuantizedEpilogue::new())?;
/// assert_eq!(reals.to_vec()?, [127.0]);
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone)]
pub struct QuantizedLayer {
    layer: ConvOrLinear,
    weight: Layout,
    packed: Arc<Packed>,
    /// One for each output channel, unless the caller brings them.
    scales: Option<Arc<[f32]>>,
}

/// The forward pass of a [`QuantizedLayer`], planned for one shape of input. It shares the weights.
pub struct QuantizedPlan {
    layer: QuantizedLayer,
    shapes: [Layout; 2],
    lowering: Lowering,
    plan: Plan,
}

macro_rules! packing {
    ($($layer:ident),*) => {$(
        impl $layer {
            /// Packs a weight of `i8` or `u8`, given what it stands for: once for all the output
            /// channels, or for each.
            ///
            /// Weights with which some input could make a sum pass `i32` are refused. Sums of up to
            /// 33,025 terms never can. So are a GPU's tensors, and a transposed convolution.
            pub fn pack_quantized<T: Storable, D: Backend>(
                &self,
                weight: &TensorRef<T, D>,
                quantization: &[Quantization],
            ) -> Result<QuantizedLayer> {
                check_device(weight.device())?;
                QuantizedLayer::new(ConvOrLinear::$layer(*self), weight.raw(), quantization)
            }
        }
    )*};
}

packing!(Conv, Linear);

impl QuantizedLayer {
    pub(crate) fn new(
        layer: ConvOrLinear,
        weight: Raw,
        quantization: &[Quantization],
    ) -> Result<Self> {
        let channels = weight.shape().first().copied().unwrap_or(1);
        if ![1, channels].contains(&quantization.len()) {
            let expected = format_args!("one, or one for each of {channels} output channels");
            return Err(Error::shape("quantization", expected, &[quantization.len()]));
        }
        byte_range("weight", weight.dtype())?;
        for (channel, it) in quantization.iter().enumerate() {
            it.check("weight", weight.dtype())
                .map_err(|error| error.followed_by(&format!(", for channel {channel}")))?;
        }
        let of = |channel: usize| quantization[channel % quantization.len()];
        let unscaled = Self::unscaled(layer, weight, |channel| of(channel).zero_point)?;
        Ok(Self {
            scales: Some((0..channels).map(|channel| of(channel).scale).collect()),
            ..unscaled
        })
    }

    /// A layer with no scales, given zero points that the weight's type holds.
    pub(crate) fn unscaled(
        layer: ConvOrLinear,
        weight: Raw,
        zero_point: impl Fn(usize) -> i32,
    ) -> Result<Self> {
        byte_range("weight", weight.dtype())?;
        let (groups, role) = match (layer, weight.shape()) {
            (ConvOrLinear::Linear(_), [_, _]) => (1, Role::Layer),
            (ConvOrLinear::Conv(conv), _) if conv.transposed => {
                let expected = "one that is not transposed, for 8-bit weights";
                return Err(Error::new(
                    ErrorKind::Unsupported,
                    "conv",
                    expected,
                    "a transposed one",
                ));
            }
            (ConvOrLinear::Conv(conv), [outputs, _, kernel @ ..])
                if (1..=3).contains(&kernel.len()) =>
            {
                conv.weight_shape([*outputs; 2], kernel.into(), kernel.len())?;
                let (windows, _) =
                    conv.placed(kernel.into(), kernel.len()).map_err(ConstError::error)?;
                let is_plain = windows.axes.iter().all(|it| [it.stride, it.dilation] == [1, 1]);
                (
                    conv.groups,
                    if is_plain && conv.algorithm == Algorithm::Auto {
                        Role::Transformable
                    } else {
                        Role::Layer
                    },
                )
            }
            (_, shape) => {
                let expected =
                    "output and input channels, and for a convolution one to three axes more";
                return Err(Error::shape("weight", expected, shape));
            }
        };
        check_weight_size(weight.layout()).map_err(ConstError::error)?;
        let packed = Arc::new(Packed::new(Lowering::grouped(weight, groups), zero_point, role)?);
        Ok(Self { layer, weight: Layout::dense(weight.shape()), packed, scales: None })
    }

    /// The shape of `y`, for an `x` of the given shape.
    pub fn output_shape(&self, x: &[usize]) -> Result<Vec<usize>> {
        Ok(self.layer.output(&Layout::row_major(x)?, self.weight.shape())?.shape().to_vec())
    }

    /// Returns the layer's output for an `x` with this quantization. It is row-major, except that a
    /// convolution answers a channels-last input in kind.
    pub fn forward<X: Storable, Y: Storable>(
        &self,
        x: &TensorRef<X>,
        quantization: Quantization,
        epilogue: &QuantizedEpilogue,
    ) -> Result<Tensor<Y>> {
        let mut y = Tensor::for_result(&Cpu, self.layer.output(x.layout(), self.weight.shape())?)?;
        self.forward_into(x, quantization, epilogue, &mut y).map(|()| y)
    }

    /// Writes the layer's output into `y`.
    pub fn forward_into<X: Storable, Y: Storable>(
        &self,
        x: &TensorRef<X>,
        quantization: Quantization,
        epilogue: &QuantizedEpilogue,
        y: &mut TensorRef<Y>,
    ) -> Result<()> {
        self.plan(x.shape())?.check_and_run((x.raw(), quantization), epilogue.0, y.raw_mut(), None)
    }

    /// Plans the forward pass for inputs of this shape, in any layout.
    pub fn plan(&self, x: &[usize]) -> Result<QuantizedPlan> {
        let x = Layout::row_major(x)?;
        let y = self.layer.output(&x, self.weight.shape())?;
        let mut lowering = Lowering::new(
            &self.layer.problem(DType::U8, [&x, &self.weight, &y], "y")?,
            Pass::Forward,
        );
        lowering.groups = self.packed.groups();
        let batch = lowering.activations(TensorDesc::of(DType::U8, x), 0).shape()[0];
        let plan = Plan::new(&self.packed, batch, lowering.windows);
        Ok(QuantizedPlan { layer: self.clone(), shapes: [x, y], lowering, plan })
    }
}

impl QuantizedPlan {
    /// The bytes of [`Scratch`] with which a run can use `threads` threads.
    pub fn scratch_size(&self, threads: usize) -> usize {
        self.plan.scratch_size(threads)
    }

    /// Allocates scratch for as many threads as a run from this thread would use.
    pub fn scratch(&self) -> Result<Scratch> {
        Scratch::new(self.scratch_size(Cpu::num_threads()))
    }

    /// The name of the kernels that the plan takes, such as `"avx512 vnni"` or `"depthwise"`.
    /// It is for people to read: another release may choose or name them differently.
    pub fn path(&self) -> &str {
        self.plan.path(&self.layer.packed)
    }

    /// Computes `y`, and allocates nothing.
    pub fn run<X: Storable, Y: Storable>(
        &self,
        x: &TensorRef<X>,
        quantization: Quantization,
        epilogue: &QuantizedEpilogue,
        y: &mut TensorRef<Y>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let scratch = scratch.admit(&mut Dispatch::on(&Cpu), self.scratch_size(1))?;
        self.check_and_run((x.raw(), quantization), epilogue.0, y.raw_mut(), Some(scratch))
    }

    pub(crate) fn check_and_run(
        &self,
        x: RawQuantized,
        epilogue: RawQuantizedEpilogue,
        y: RawMut,
        scratch: Option<&mut HostBuffer>,
    ) -> Result<()> {
        let (x, Quantization { scale, zero_point }) = checked("x", x)?;
        check_shape("x", x.shape(), self.shapes[0].shape())?;
        check_shape("y", y.shape(), self.shapes[1].shape())?;
        let given = epilogue.check((y.dtype(), y.shape()), self.layer.weight.shape()[0])?;
        if let Some(bias) = given.bias.filter(|it| it.dtype() == DType::I32) {
            let largest = View::<i32>::from_raw(bias, Cpu).iter().map(i32::unsigned_abs).max();
            self.layer.packed.check_room("bias", largest.unwrap_or(0))?;
        }
        let scales = self.layer.scales.as_deref();
        let given = Requantization { scale, scales: scales.map(Raw::flat), ..given };
        if y.dtype() != DType::I32 {
            check_merged(&given, scales.map_or(1.0, |it| it.iter().copied().fold(0.0, f32::max)))?;
        }
        self.run_raw((x, zero_point), &given, y, scratch)
    }

    /// Runs on arguments that fit it. Without `scratch` it takes the thread's own.
    pub(crate) fn run_raw(
        &self,
        (x, zero_point): (Raw, i32),
        given: &Requantization,
        mut y: RawMut,
        scratch: Option<&mut HostBuffer>,
    ) -> Result<()> {
        if y.layout().is_empty() {
            return Ok(());
        }
        let (Self { lowering, plan, layer, .. }, mut own) = (self, None);
        let scratch = match scratch {
            Some(scratch) => scratch,
            None => own.insert(HostBuffer::new(
                self.scratch_size(Cpu::num_threads()),
                Contents::Leftovers,
            )?),
        };
        for outer in 0..lowering.outer_count {
            let residual = given.residual.map(|(view, it)| (lowering.activations(view, outer), it));
            let (x, y) =
                (lowering.activations(x, outer), lowering.activations(y.reborrow(), outer));
            plan.run(
                &layer.packed,
                (x, zero_point),
                &Requantization { residual, ..*given },
                y,
                scratch.bytes_mut(),
            );
        }
        Ok(())
    }
}

impl fmt::Debug for QuantizedLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QuantizedLayer")
            .field("layer", &self.layer)
            .field("weight", &self.weight.shape())
            .finish()
    }
}

impl fmt::Debug for QuantizedPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("QuantizedPlan");
        fields
            .field("path", &self.path())
            .field("layer", &self.layer)
            .field("x", &self.shapes[0].shape())
            .finish()
    }
}
