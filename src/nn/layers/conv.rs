//! Convolution layers.

use super::PaddingMode;
use super::fusion::{Fusing, Fusion};
use super::weights::Weights;
use super::{assert_rank, check_channels, check_rank, chunked};
use crate::backend::{Algorithm, Backend};
use crate::const_error::ConstError;
use crate::device::Cpu;
use crate::element::Element;
use crate::error::Result;
use crate::nn::{Activation, Context, Layer, Module, Parameter};
use crate::op::{self, ConvOrLinear, PerAxis};
use crate::tensor::Layout;

/// `torch.nn.Conv1d`.
pub type Conv1d<T, D = Cpu> = Conv<1, false, T, D>;
/// `torch.nn.Conv2d`.
pub type Conv2d<T, D = Cpu> = Conv<2, false, T, D>;
/// `torch.nn.Conv3d`.
pub type Conv3d<T, D = Cpu> = Conv<3, false, T, D>;
/// `torch.nn.ConvTranspose1d`.
pub type ConvTranspose1d<T, D = Cpu> = Conv<1, true, T, D>;
/// `torch.nn.ConvTranspose2d`.
pub type ConvTranspose2d<T, D = Cpu> = Conv<2, true, T, D>;
/// `torch.nn.ConvTranspose3d`.
pub type ConvTranspose3d<T, D = Cpu> = Conv<3, true, T, D>;

/// A convolution over `RANK` spatial axes, usually named by an alias such as [`Conv2d`]. Its
/// parameters are `weight` and `bias`.
///
/// The options are those of [the descriptor](op::Conv), and are checked when they are used.
#[derive(Clone, Debug, Module)]
#[must_use]
pub struct Conv<const RANK: usize, const TRANSPOSED: bool, T: Element, D: Backend = Cpu> {
    #[module(skip)]
    size: Size,
    #[module(skip)]
    conv: op::Conv,
    #[module(skip)]
    padding_mode: PaddingMode,
    #[module(flatten)]
    weights: Weights<T, D>,
}

#[derive(Clone, Copy, Debug)]
struct Size {
    inputs: usize,
    outputs: usize,
    kernel: PerAxis,
}

impl Size {
    fn weights<T: Element, D: Backend>(
        &self,
        conv: &op::Conv,
        rank: usize,
        bias: bool,
    ) -> Weights<T, D> {
        let shape = conv.weight_shape([self.inputs, self.outputs], self.kernel, rank);
        Weights::new(
            shape.and_then(|shape| Layout::channels_last(&shape)),
            bias.then_some(self.outputs),
        )
    }
}

impl<const RANK: usize, const TRANSPOSED: bool, T: Element, D: Backend>
    Conv<RANK, TRANSPOSED, T, D>
{
    /// A convolution with a bias and PyTorch's defaults: stride 1, no padding, one group.
    pub fn new(in_channels: usize, out_channels: usize, kernel: impl Into<PerAxis>) -> Self {
        const { assert_rank(RANK) };
        let size = Size { inputs: in_channels, outputs: out_channels, kernel: kernel.into() };
        let conv = op::Conv::new().transposed(TRANSPOSED);
        Self {
            size,
            conv,
            padding_mode: PaddingMode::Zeros,
            weights: size.weights(&conv, RANK, true),
        }
    }

    descriptor_options! { conv:
        /// Sets the distance between windows.
        stride(stride: impl Into<PerAxis>);
        /// Sets the distance between the taps of a window.
        dilation(dilation: impl Into<PerAxis>);
        /// Pads both ends of each axis. A transposed convolution crops its output instead.
        padding(padding: impl Into<PerAxis>);
        /// Pads the two ends of each axis by different amounts, as a causal convolution does.
        asymmetric_padding(begin: impl Into<PerAxis>, end: impl Into<PerAxis>);
        /// Sets how the convolution may be computed.
        algorithm(algorithm: Algorithm);
        /// Lets a GPU multiply `f32` as TF32: see [`op::Conv::allow_tf32`].
        allow_tf32(allows_tf32: bool);
    }

    /// Splits the channels into independent groups. The parameters lose any values that they have.
    pub fn groups(self, groups: usize) -> Self {
        let has_bias = self.weights.bias.is_some();
        Self { conv: self.conv.groups(groups), ..self }.bias(has_bias)
    }

    /// Sets whether there is a bias. The parameters lose any values that they have.
    pub fn bias(self, bias: bool) -> Self {
        Self { weights: self.size.weights(&self.conv, RANK, bias), ..self }
    }

    /// The weight, for another use of it.
    pub fn weight(&self) -> &Parameter<T, D> {
        &self.weights.weight
    }

    /// The operation that the weights take part in. Padding that is not zeros comes before it.
    fn operation(&self) -> ConvOrLinear {
        ConvOrLinear::Conv(match self.padding_mode {
            PaddingMode::Zeros => self.conv,
            _ => self.conv.padding(0),
        })
    }

    /// The padding that comes before the operation, if any.
    fn separate_padding(&self) -> Result<Option<op::Pad>> {
        if self.padding_mode == PaddingMode::Zeros {
            return Ok(None);
        }
        let (windows, _) = self.conv.placed(self.size.kernel, RANK).map_err(ConstError::error)?;
        let [width, height, depth] =
            [2, 1, 0].map(|axis| [windows.axes[axis].pad_begin, windows.axes[axis].pad_end]);
        Ok(Some(
            op::Pad::new(&[width, height, depth].as_flattened()[..2 * RANK])
                .mode(self.padding_mode),
        ))
    }
}

impl<const RANK: usize, T: Element, D: Backend> Conv<RANK, false, T, D> {
    /// Pads so that the output is as large as the input. The stride must be 1.
    pub fn same_padding(self) -> Self {
        Self { conv: self.conv.same_padding(), ..self }
    }

    /// Sets what the padding holds.
    pub fn padding_mode(self, padding_mode: PaddingMode) -> Self {
        Self { padding_mode, ..self }
    }
}

impl<const RANK: usize, T: Element, D: Backend> Conv<RANK, true, T, D> {
    /// Lengthens each axis of the output, by less than the stride or the dilation.
    pub fn output_padding(self, output_padding: impl Into<PerAxis>) -> Self {
        Self { conv: self.conv.output_padding(output_padding), ..self }
    }
}

impl<const RANK: usize, const TRANSPOSED: bool, T: Element, D: Backend> Layer<T, D>
    for Conv<RANK, TRANSPOSED, T, D>
{
    passes_by_fusing!(self.weights.key);
}

impl<const RANK: usize, const TRANSPOSED: bool, T: Element, D: Backend> Fusing<T, D>
    for Conv<RANK, TRANSPOSED, T, D>
{
    fn fusible_channels(&self, _: usize) -> Option<usize> {
        self.weights.mode.is_packed.then_some(self.size.outputs)
    }

    fn forward_fused(
        &self,
        mut x: Activation<T, D>,
        fusion: Fusion<T, D>,
        cx: &mut Context<T, D>,
    ) -> Result<Activation<T, D>> {
        check_rank(x.shape(), RANK)?;
        check_channels(x.shape(), self.size.inputs)?;
        if RANK == 1 && cx.is_streaming() {
            let (windows, [extra, ..]) =
                self.conv.placed(self.size.kernel, RANK).map_err(ConstError::error)?;
            let layer = chunked::Chunked {
                conv: self.conv,
                window: windows.spatial()[0],
                output_padding: extra,
                padding_mode: self.padding_mode,
                outputs: self.size.outputs,
            };
            return cx.streamable(x, |x, cx| layer.forward(&self.weights, x, fusion, cx));
        }
        cx.check_whole_signal("a convolution over several axes")?;
        if let Some(padding) = self.separate_padding()? {
            x = x.apply(padding)?;
        }
        self.weights.forward(self.operation(), x, fusion, cx)
    }
}
