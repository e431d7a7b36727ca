//! Layers that move or mix pixels, and have no parameters.

use super::{PaddingMode, assert_rank, check_rank};
use crate::backend::Backend;
use crate::element::Element;
use crate::error::Result;
use crate::nn::{Activation, Context, Key, Layer, Module};
use crate::op::{self, Interpolation, PerAxis};

/// Defines a layer around the descriptor `$op`.
macro_rules! layer {
    ($(#[$doc:meta])* $layer:ident $(<$rank:ident>)?: $op:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Module)]
        #[must_use]
        pub struct $layer $(<const $rank: usize>)? {
            #[module(skip)]
            op: op::$op,
            key: Key,
        }

        impl<$(const $rank: usize,)? T: Element, D: Backend> Layer<T, D> for $layer $(<$rank>)? {
            passes!(self.key, |x, cx| {
                $(check_rank(x.shape(), $rank)?;)?
                cx.check_whole_signal(stringify!($layer))?;
                x.apply(self.op)
            });
        }
    };
}

layer! {
    /// `torch.nn.Upsample`: [`Interpolate`](op::Interpolate) as a layer.
    Upsample: Interpolate
}

impl Upsample {
    /// To this size.
    pub fn size(size: impl Into<PerAxis>) -> Self {
        Self { op: op::Interpolate::size(size), key: Key::new() }
    }

    /// By a factor on every axis.
    pub fn scale_factor(factor: f64) -> Self {
        Self { op: op::Interpolate::scale_factor(factor), key: Key::new() }
    }

    /// By a factor for each axis, outermost first.
    pub fn scale_factors(factors: &[f64]) -> Self {
        Self { op: op::Interpolate::scale_factors(factors), key: Key::new() }
    }

    descriptor_options! { op:
        /// Sets how values are found. By default they are the nearest.
        mode(mode: Interpolation);
        /// Whether the centres of the corner pixels coincide, in the linear and the cubic mode.
        align_corners(align_corners: bool);
    }
}

layer! {
    /// [`Pad`](op::Pad) as a layer: PyTorch's `ZeroPad2d`, `ConstantPad2d`, `ReflectionPad2d`,
    /// `ReplicationPad2d` and `CircularPad2d`, in any number of dimensions.
    Pad: Pad
}

impl Pad {
    /// Pads with zeros, by a pair of numbers for each axis **from the last back**.
    pub fn new(pad: &[usize]) -> Self {
        Self { op: op::Pad::new(pad), key: Key::new() }
    }

    descriptor_options! { op:
        /// Sets what the padding holds.
        mode(mode: PaddingMode);
        /// Sets a constant to pad with in place of zero.
        value(value: f64);
    }
}

macro_rules! shuffles {
    ($($layer:ident($factor:ident)),*) => {$(
        layer! {
            #[doc = concat!("`torch.nn.", stringify!($layer), "`.")]
            $layer: $layer
        }

        impl $layer {
            /// With this factor on each of the last two axes.
            pub fn new($factor: usize) -> Self {
                Self { op: op::$layer::new($factor), key: Key::new() }
            }
        }
    )*};
}

shuffles!(PixelShuffle(upscale_factor), PixelUnshuffle(downscale_factor));

macro_rules! adaptive {
    ($layer:ident: $($alias:ident = $rank:literal),*) => {
        layer! {
            #[doc = concat!("[`", stringify!($layer), "`](op::", stringify!($layer), ") over `RANK` spatial axes, usually named by an alias.")]
            $layer<RANK>: $layer
        }

        impl<const RANK: usize> $layer<RANK> {
            /// Pooling to this size.
            pub fn new(output_size: impl Into<PerAxis>) -> Self {
                const { assert_rank(RANK) };
                Self { op: op::$layer::new(output_size), key: Key::new() }
            }
        }

        $(#[doc = concat!("`torch.nn.", stringify!($alias), "`.")]
        pub type $alias = $layer<$rank>;)*
    };
}

adaptive!(AdaptiveAvgPool: AdaptiveAvgPool1d = 1, AdaptiveAvgPool2d = 2, AdaptiveAvgPool3d = 3);
adaptive!(AdaptiveMaxPool: AdaptiveMaxPool1d = 1, AdaptiveMaxPool2d = 2, AdaptiveMaxPool3d = 3);
