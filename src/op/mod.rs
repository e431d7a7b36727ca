//! The operators. Each file defines one, or a family: its options, shape rules, checks and passes.
//!
//! A pass is written once, on raw views. [`#[operator]`](monokern_macros::operator) derives its
//! public forms and its rows in the runtime.

/// The table of operators, apart from convolution and linear, which have plans. It is handed to the
/// macro `$then`, by which the runtime and the tests list them.
///
/// An activation is defined by its row alone, which gives it a descriptor, an epilogue, a module and
/// a test case. It applies the [`Formula`](monokern_formulas::Formula) of its own name, and the row says:
/// - `gradient`: the formula of its backward pass.
/// - `needs_input`: false only if that formula gives the same for `y` as for `x`. The module then
///   keeps `y` alone.
/// - `case`: the name for its case in the harness.
/// - `optional`: its options, which are the formula's parameters, with their defaults.
macro_rules! operators {
    ($then:ident) => {
        $then! {
            batch_norm: BatchNorm,
            layer_norm: LayerNorm,
            relu: Relu {
                /// `y = max(x, 0)`, on any shape. NaN is passed on.
                ///
                /// The gradient is zero where `x <= 0`, so the backward pass may be given `y` as `x`.
                gradient: ReluGradient, needs_input: false, case: ReluCase
            },
            gelu: Gelu {
                /// `y = x × Φ(x)`, where `Φ` is the normal distribution function, on any shape. It is
                /// `torch.nn.functional.gelu` in its default, exact form.
                gradient: GeluGradient, needs_input: true, case: GeluCase
            },
            gelu_tanh: GeluTanh {
                /// GELU's approximation `x × (1 + tanh(√(2 / π) × (x + 0.044715 x³))) / 2`, which is
                /// `torch.nn.functional.gelu` with `approximate="tanh"`.
                gradient: GeluTanhGradient, needs_input: true, case: GeluTanhCase
            },
            silu: Silu {
                /// `y = x × sigmoid(x)`, which is also called swish.
                gradient: SiluGradient, needs_input: true, case: SiluCase
            },
            sigmoid: Sigmoid {
                /// `y = 1 / (1 + exp(-x))`.
                gradient: SigmoidGradient, needs_input: true, case: SigmoidCase
            },
            tanh: Tanh {
                /// The hyperbolic tangent.
                gradient: TanhGradient, needs_input: true, case: TanhCase
            },
            hardswish: Hardswish {
                /// `y = x × hardsigmoid(x)`.
                gradient: HardswishGradient, needs_input: true, case: HardswishCase
            },
            hardsigmoid: Hardsigmoid {
                /// `y = clamp(x + 3, 0, 6) / 6`.
                gradient: HardsigmoidGradient, needs_input: true, case: HardsigmoidCase
            },
            leaky_relu: LeakyRelu {
                /// `y = x` above zero, and `negative_slope × x` elsewhere.
                gradient: LeakyReluGradient, needs_input: true, case: LeakyReluCase,
                optional: [
                    /// Sets the slope below zero, which is 0.01 by default.
                    negative_slope = 0.01,
                ]
            },
            elu: Elu {
                /// `y = x` above zero, and `alpha × (exp(x) - 1)` elsewhere.
                gradient: EluGradient, needs_input: true, case: EluCase,
                optional: [
                    /// Sets `alpha`, which is 1 by default.
                    alpha = 1.0,
                ]
            },
            softplus: Softplus {
                /// `y = log(1 + exp(beta × x)) / beta`, or `x` where `beta × x` is above `threshold`.
                gradient: SoftplusGradient, needs_input: true, case: SoftplusCase,
                optional: [
                    /// Sets `beta`, which is 1 by default.
                    beta = 1.0,
                    /// Sets `threshold`, which is 20 by default.
                    threshold = 20.0,
                ]
            },
            mish: Mish {
                /// `y = x × tanh(softplus(x))`.
                gradient: MishGradient, needs_input: true, case: MishCase
            },
            clamp: Clamp {
                /// Limits `x` to `min..=max`, and passes NaN on. Between 0 and 6 it is PyTorch's `ReLU6`, and
                /// between -1 and 1 its `Hardtanh`. The gradient is zero at the limits.
                gradient: ClampGradient, needs_input: false, case: ClampCase,
                optional: [
                    /// Sets the lower limit. By default there is none.
                    min = f64::NEG_INFINITY,
                    /// Sets the upper limit. By default there is none.
                    max = f64::INFINITY,
                ]
            },
            prelu: PRelu,
            avg_pool: AvgPool,
            max_pool: MaxPool,
            unfold: Unfold,
            add: Add,
            matmul: MatMul,
            unary: Unary,
            binary: Binary,
            compare: Compare,
            select: Select,
            reduce: Reduce,
            argmax: ArgMax,
            softmax: Softmax,
            log_softmax: LogSoftmax,
            rms_norm: RmsNorm,
            group_norm: GroupNorm,
            attention: Attention,
            interpolate: Interpolate,
            adaptive_avg_pool: AdaptiveAvgPool,
            adaptive_max_pool: AdaptiveMaxPool,
            pixel_shuffle: PixelShuffle,
            pixel_unshuffle: PixelUnshuffle,
            pad: Pad,
            embedding: Embedding,
            gather: Gather,
            dropout: Dropout,
        }
    };
}
pub(crate) use operators;

mod activation;
mod adaptive_pool;
mod add;
mod attention;
mod axes;
mod binary;
pub(crate) mod broadcast;
mod conv;
mod conv_or_linear;
mod dropout;
mod epilogue;
mod gradients;
mod group_norm;
mod index;
mod interpolate;
mod layer_norm;
mod linear;
mod matmul;
mod norm;
mod pad;
mod per_axis;
mod pixel_shuffle;
mod placement;
mod pool;
mod prelu;
mod reduce;
mod rms_norm;
mod row_norm;
mod softmax;
mod stages;
mod statistics;
mod unary;
mod unfold;

pub use activation::*;
pub use adaptive_pool::*;
pub use add::*;
pub use attention::*;
pub(crate) use axes::resolve_axis;
pub use binary::*;
pub use conv::Conv;
pub(crate) use conv_or_linear::{ConvOrLinear, check_weight_size};
pub use dropout::*;
pub use epilogue::*;
pub use gradients::*;
pub use group_norm::*;
pub use index::*;
pub use interpolate::*;
pub use layer_norm::*;
pub use linear::Linear;
pub use matmul::*;
pub use norm::*;
pub use pad::*;
pub use per_axis::PerAxis;
pub use pixel_shuffle::*;
pub use pool::*;
pub use prelu::*;
pub use reduce::*;
pub use rms_norm::*;
pub use softmax::*;
pub use statistics::*;
pub use unary::*;
pub use unfold::*;

use crate::error::{Error, Result};
use crate::tensor::{Raw, Strided};

/// What a pass's parameters may be. `Acc` marks those of the accumulator type, `Index` those of `i64`, and
/// `Bool` those of `bool`.
mod kinds {
    pub(super) use crate::backend::{RawGrads as AccGrads, RawGrads as Grads};
    pub(super) use crate::tensor::{
        Raw as In, Raw as AccIn, Raw as IndexIn, Raw as BoolIn, RawMut as BoolOut,
        RawMut as AccOut, RawMut as IndexOut, RawMut as Out,
    };
}

#[inline(never)]
pub(crate) fn check_shape(argument: &'static str, got: &[usize], expected: &[usize]) -> Result<()> {
    if got != expected {
        return Err(Error::shape(argument, format_args!("shape {expected:?}"), got));
    }
    Ok(())
}

#[inline(never)]
fn check_optional<B>(
    argument: &'static str,
    tensor: &Option<Strided<B>>,
    expected: &[usize],
) -> Result<()> {
    tensor.as_ref().map_or(Ok(()), |tensor| check_shape(argument, tensor.shape(), expected))
}

/// Checks a tensor that, if given, holds one value for each channel.
pub(crate) fn check_per_channel(
    argument: &'static str,
    tensor: Option<Raw>,
    channels: usize,
) -> Result<()> {
    match tensor {
        Some(tensor) if tensor.shape() != [channels] => {
            let expected = format_args!("shape [{channels}], a value for each channel");
            Err(Error::shape(argument, expected, tensor.shape()))
        }
        _ => Ok(()),
    }
}
