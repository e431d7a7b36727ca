//! monokern's kernels as candle's custom operations.

mod gradient;
mod normalize;
mod product;
mod storage;

pub use normalize::Normalize;
pub use product::Product;

use candle_core::{Tensor, WithDType};
use monokern::Element;

/// An element type that both crates know.
trait Float: Element + WithDType {}

impl<T: Element + WithDType> Float for T {}

/// The result of a pass, which either crate can fail.
type Fallible<T> = Result<T, Box<dyn std::error::Error>>;

/// The gradients of `x`, the weight and the bias. One that leads to no variable is `None`.
type Gradients = (Option<Tensor>, Option<Tensor>, Option<Tensor>);

/// Runs a generic pass in the element type `$dtype`, and names the operation in its error.
macro_rules! dispatch {
    ($dtype:expr, $op:ident.$pass:ident($($argument:expr),*)) => {{
        use candle_core::DType;
        match $dtype {
            DType::F16 => $op.$pass::<monokern::f16>($($argument),*),
            DType::BF16 => $op.$pass::<monokern::bf16>($($argument),*),
            DType::F32 => $op.$pass::<f32>($($argument),*),
            DType::F64 => $op.$pass::<f64>($($argument),*),
            other => Err(format!("x: expected F16, BF16, F32 or F64, got {other:?}").into()),
        }
        .map_err(|cause| {
            let name = candle_core::CustomOp3::name($op);
            candle_core::Error::msg(format_args!("{name}: {cause}"))
        })
    }};
}
use dispatch;
