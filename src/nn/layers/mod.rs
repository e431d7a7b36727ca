//! The layers.

/// The methods of `Layer` for one of this crate's layers, given its key and its forward pass.
macro_rules! passes {
    ($this:ident $(. $key:tt)+, |$x:ident, $cx:ident| $forward:expr) => {
        fn forward(&$this, $x: Activation<T, D>, $cx: &mut Context<T, D>) -> Result<Activation<T, D>> {
            $cx.pass(&$this$(.$key)+, $x, |$x, $cx| $forward)
        }

        fn pass_key(&$this) -> Option<&crate::nn::Key> {
            Some(&$this$(.$key)+)
        }
    };
}

/// The same for a layer that implements `Fusing`.
macro_rules! passes_by_fusing {
    ($this:ident $(. $key:tt)+) => {
        passes!($this$(.$key)+, |x, cx| $this.forward_fused(x, Fusion::NONE, cx));

        #[expect(private_interfaces, reason = "sealed")]
        fn role(&$this) -> super::Role<'_, T, D> {
            super::Role::Fusing($this)
        }
    };
}

/// Builder methods that set the options of the same names on the descriptor in `$field`.
macro_rules! descriptor_options {
    ($field:ident: $($(#[$doc:meta])* $option:ident($($name:ident: $type:ty),*);)*) => {$(
        $(#[$doc])*
        pub fn $option(self, $($name: $type),*) -> Self {
            Self { $field: self.$field.$option($($name),*), ..self }
        }
    )*};
}

mod activation;
mod attention;
mod chain;
mod child;
mod chunked;
mod conv;
mod correlation;
mod dropout;
mod embedding;
mod flatten;
mod fusion;
mod image;
mod linear;
mod norm;
mod packed;
mod pool;
mod residual;
mod row_norm;
mod running;
mod sequential;
mod softmax;
mod transformer;
mod weights;

pub use activation::*;
pub use attention::MultiheadAttention;
pub(super) use child::Child;
pub use conv::{Conv, Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d};
pub(super) use correlation::Correlation;
pub use dropout::Dropout;
pub use embedding::Embedding;
pub use flatten::Flatten;
pub(super) use fusion::Role;
pub use image::*;
pub use linear::Linear;
pub use norm::{BatchNorm, BatchNorm1d, BatchNorm2d, BatchNorm3d};
pub use pool::{
    AvgPool, AvgPool1d, AvgPool2d, AvgPool3d, GlobalAvgPool, GlobalMaxPool, MaxPool, MaxPool1d,
    MaxPool2d, MaxPool3d,
};
pub use residual::Residual;
pub use row_norm::*;
pub use sequential::Sequential;
pub use softmax::*;
pub use transformer::TransformerEncoderLayer;

pub use crate::op::PaddingMode;

use crate::error::{Error, Result};

/// Refuses, at compile time, a layer type that no operation could serve.
const fn assert_rank(rank: usize) {
    assert!(matches!(rank, 1..=3), "a layer has one to three spatial axes");
}

/// Checks that `x` is a batch with `rank` spatial axes.
fn check_rank(x: &[usize], rank: usize) -> Result<()> {
    if x.len() != rank + 2 {
        let axes = if rank == 1 { "axis" } else { "axes" };
        let expected = format_args!("(batch, channels) and {rank} spatial {axes}");
        return Err(Error::shape("x", expected, x));
    }
    Ok(())
}

/// Checks the channels of a batch.
fn check_channels(x: &[usize], channels: usize) -> Result<()> {
    if x[1] != channels {
        return Err(Error::shape("x", format_args!("{channels} channels on axis 1"), x));
    }
    Ok(())
}
