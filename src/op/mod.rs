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
            prelu: PRelu,
            avg_pool: AvgPool,
            max_pool: MaxPool,
            unfold: Unfold,
            add: Add,
            matmul: MatMul,
        }
    };
}
pub(crate) use operators;

mod activation;
mod add;
mod conv;
mod conv_or_linear;
mod epilogue;
mod gradients;
mod layer_norm;
mod linear;
mod matmul;
mod norm;
mod per_axis;
mod placement;
mod pool;
mod prelu;
mod statistics;
mod unfold;

pub use activation::*;
pub use add::*;
pub use conv::Conv;
pub(crate) use conv_or_linear::{ConvOrLinear, check_weight_size};
pub use epilogue::*;
pub use gradients::*;
pub use layer_norm::*;
pub use linear::Linear;
pub use matmul::*;
pub use norm::*;
pub use per_axis::PerAxis;
pub use pool::*;
pub use prelu::*;
pub use statistics::*;
pub use unfold::*;

use crate::error::{Error, Result};
use crate::tensor::Raw;

/// What a pass's parameters may be. `Acc` marks those of the accumulator type, and `Index` those of `i64`.
mod kinds {
    pub(super) use crate::backend::{RawGrads as AccGrads, RawGrads as Grads};
    pub(super) use crate::tensor::{
        Raw as In, Raw as AccIn, Raw as IndexIn, RawMut as AccOut, RawMut as IndexOut,
        RawMut as Out,
    };
}

pub(crate) fn check_shape(argument: &'static str, got: &[usize], expected: &[usize]) -> Result<()> {
    if got != expected {
        return Err(Error::shape(argument, format_args!("shape {expected:?}"), got));
    }
    Ok(())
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
