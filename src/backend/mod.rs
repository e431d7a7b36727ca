//! The seam between the public API and a device's kernels, and the validated arguments that cross it.

mod assignment;
mod attention;
mod dispatch;
mod group_norm;
mod norm;
mod operators;
mod problem;
mod quantization;
mod results;
mod taps;
mod temporary;
mod window;

pub(crate) use assignment::{Assignment, VARIABLES, Variables};
pub(crate) use attention::{AttentionBackward, RawAttention};
pub(crate) use dispatch::{Argument, Dispatch, OnDevice};
pub(crate) use group_norm::{GroupBackward, GroupForward};
pub(crate) use norm::{NormBackward, NormForward, RawStatistics, Spread};
pub(crate) use operators::{
    Bernoulli, Fusion, Operators, RowGradients, RowJob, ScalarOrTensor, element_type,
};
pub use problem::Algorithm;
pub(crate) use problem::{Pass, Problem, Weights};
pub use quantization::Quantization;
pub(crate) use quantization::{Requantization, byte_range};
pub use results::Nonlinearity;
pub(crate) use results::{Activation, RawEpilogue, RawGrads, Update};
pub(crate) use taps::{Stage, Tap, Taps, zeros};
pub(crate) use temporary::Temporary;
pub(crate) use window::{Divisor, Pooling, SPATIAL_AXES, Side, Window, Windows};

use crate::device::Device;
use crate::error::Result;
use crate::tensor::{Raw, RawMut};

/// A device that runs the operations. The trait is sealed.
#[expect(private_bounds, reason = "sealed")]
pub trait Backend: Device + Kernels + Operators {}

/// What every backend has: copies, and plans for convolution and linear. Every argument has been
/// validated and lives on the device.
///
/// Nothing here is generic over the element type, which the views carry as a value.
pub(crate) trait Kernels: Device {
    /// How one pass of one [`Problem`] will run. It holds none of the device's memory.
    type Plan: Send + Sync;
    /// A layer's weights and bias, in the order that its kernels read them.
    type Packed: Send + Sync;

    fn plan(&self, problem: &Problem, pass: Pass) -> Result<Self::Plan>;
    /// Packs for products like `example`.
    fn pack(&self, example: &Problem, weight: Raw, bias: Option<Raw>) -> Result<Self::Packed>;
    /// Plans a forward pass of the layer that was packed, on any input.
    fn plan_packed(&self, problem: &Problem, packed: &Self::Packed) -> Result<Self::Plan>;
    fn path(plan: &Self::Plan) -> &'static str;
    /// The bytes of scratch that serve `threads` threads, or as many as a run would now use.
    fn scratch_size(plan: &Self::Plan, threads: Option<usize>) -> usize;

    /// Runs a forward pass, or an input gradient with `dy` as `x` and `dx` as `y`.
    fn correlate(
        &self,
        plan: &Self::Plan,
        x: Raw,
        weights: Weights<Self::Packed>,
        epilogue: RawEpilogue,
        y: RawMut,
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

    /// Copies between any two layouts and element types.
    fn copy(&self, source: Raw, destination: RawMut) -> Result<()>;
    /// The same from a `source` on the host, which may be changed or freed on return.
    fn upload(&self, source: Raw, destination: RawMut) -> Result<()>;
    /// The same to a `destination` on the host, which is complete on return.
    fn download(&self, source: Raw, destination: RawMut) -> Result<()>;
}
