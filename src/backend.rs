//! The seam between the public API and a device's kernels.

use crate::device::Device;
use crate::error::Result;
use crate::op::{
    NormBackward, NormForward, Pooling, Product, RawEpilogue, RawGrads, Update, Windows,
};
use crate::tensor::{Raw, RawMut};

/// A device that runs the operations. The trait is sealed.
#[expect(private_bounds, reason = "sealed")]
pub trait Backend: Device + Kernels {}

/// A pass of a convolution or a linear layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pass {
    Forward,
    BackwardInput,
    BackwardParams,
}

/// The weights of a forward pass.
pub(crate) enum Weights<'a, P> {
    Dense(Raw<'a>),
    /// They bring their own bias.
    Packed(&'a P),
}

/// The input and output of an elementwise operation, which have one shape.
pub(crate) struct InOut<'a> {
    /// `None` if the operation is in place.
    pub input: Option<Raw<'a>>,
    pub output: RawMut<'a>,
}

impl InOut<'_> {
    pub fn source(&self) -> Raw<'_> {
        self.input.unwrap_or_else(|| self.output.as_raw())
    }
}

/// A device's kernels. Every argument has been validated and lives on the device.
///
/// Nothing here is generic over the element type, which the views carry as a value.
pub(crate) trait Kernels: Device {
    /// How one pass of one [`Product`] will run. It holds none of the device's memory.
    type Plan: Send + Sync;
    /// A layer's weights and bias, in the order that its kernels read them.
    type Packed: Send + Sync;

    fn plan(&self, product: &Product, pass: Pass) -> Result<Self::Plan>;
    /// Packs for products like `example`.
    fn pack(&self, example: &Product, weight: Raw, bias: Option<Raw>) -> Result<Self::Packed>;
    /// Plans a forward pass of the layer that was packed, on any input.
    fn plan_packed(&self, product: &Product, packed: &Self::Packed) -> Result<Self::Plan>;
    fn path(plan: &Self::Plan) -> &'static str;
    /// The bytes of scratch that serve `threads` threads, or as many as a run would now use.
    fn scratch_size(plan: &Self::Plan, threads: Option<usize>) -> usize;

    fn forward(
        &self,
        plan: &Self::Plan,
        x: Raw,
        weights: Weights<Self::Packed>,
        epilogue: RawEpilogue,
        y: RawMut,
        scratch: &mut Self::Buffer,
    ) -> Result<()>;
    fn backward_input(
        &self,
        plan: &Self::Plan,
        dy: Raw,
        weight: Raw,
        dx: RawMut,
        scratch: &mut Self::Buffer,
    ) -> Result<()>;
    /// `grads` has a weight.
    fn backward_params(
        &self,
        plan: &Self::Plan,
        x: Raw,
        dy: Raw,
        grads: RawGrads,
        scratch: &mut Self::Buffer,
    ) -> Result<()>;
    /// Sums `dy` over every axis but `axis`.
    fn bias_gradient(&self, dy: Raw, axis: usize, dbias: RawMut, update: Update) -> Result<()>;

    /// Fills `partial` with the partial statistics of `x`.
    fn norm_moments(&self, x: Raw, partial: RawMut) -> Result<()>;
    fn norm_forward(&self, norm: NormForward, data: InOut) -> Result<()>;
    /// `data` is `dy` and `dx`.
    fn norm_backward(&self, norm: NormBackward, data: InOut) -> Result<()>;
    /// The backward pass without `dx`.
    fn norm_backward_params(&self, norm: NormBackward, dy: Raw) -> Result<()>;

    /// PReLU with a slope for each index of axis 1, or ReLU on any shape.
    fn rectify(&self, slopes: Option<Raw>, data: InOut) -> Result<()>;
    /// `data` is `dy` and `dx`.
    fn rectify_backward(&self, slopes: Option<Raw>, x: Raw, data: InOut) -> Result<()>;
    /// `dslopes` has one axis: of length one, or as long as axis 1.
    fn slope_gradient(&self, x: Raw, dy: Raw, dslopes: RawMut, update: Update) -> Result<()>;

    fn pool_forward(&self, pooling: &Pooling, x: Raw, y: RawMut) -> Result<()>;
    fn pool_backward(&self, pooling: &Pooling, dy: Raw, dx: RawMut) -> Result<()>;
    /// A window picks its last NaN, or else its first maximum. One whose taps are all padding
    /// gives negative infinity.
    fn max_pool_forward(&self, windows: &Windows, x: Raw, y: RawMut) -> Result<()>;
    /// Each pixel of `dx` is the sum of `dy` over the windows that pick it, rounded once.
    fn max_pool_backward(&self, windows: &Windows, x: Raw, dy: Raw, dx: RawMut) -> Result<()>;
    fn im2col(&self, windows: &Windows, image: Raw, columns: RawMut) -> Result<()>;
    fn col2im(&self, windows: &Windows, columns: Raw, image: RawMut) -> Result<()>;

    /// `scales[0] × data + scales[1] × other`, in the accumulator type and rounded once.
    fn add(&self, scales: [f64; 2], other: Raw, data: InOut) -> Result<()>;

    /// Copies between any two layouts and element types.
    fn copy(&self, source: Raw, destination: RawMut) -> Result<()>;
    /// The same from a `source` on the host, which may be changed or freed on return.
    fn upload(&self, source: Raw, destination: RawMut) -> Result<()>;
    /// The same to a `destination` on the host, which is complete on return.
    fn download(&self, source: Raw, destination: RawMut) -> Result<()>;
}
