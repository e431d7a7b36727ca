//! Pooling layers.

use super::{assert_rank, check_rank};
use crate::backend::Backend;
use crate::element::Element;
use crate::error::Result;
use crate::nn::autograd::Operation;
use crate::nn::buffers::Loan;
use crate::nn::{Activation, Context, Key, Layer, Module};
use crate::op::{self, PerAxis};

/// `torch.nn.MaxPool1d`.
pub type MaxPool1d = MaxPool<1>;
/// `torch.nn.MaxPool2d`.
pub type MaxPool2d = MaxPool<2>;
/// `torch.nn.MaxPool3d`.
pub type MaxPool3d = MaxPool<3>;
/// `torch.nn.AvgPool1d`.
pub type AvgPool1d = AvgPool<1>;
/// `torch.nn.AvgPool2d`.
pub type AvgPool2d = AvgPool<2>;
/// `torch.nn.AvgPool3d`.
pub type AvgPool3d = AvgPool<3>;

/// [Max pooling](op::MaxPool) over `RANK` spatial axes, usually named by an alias such as
/// [`MaxPool2d`].
#[derive(Clone, Debug, Module)]
#[must_use]
pub struct MaxPool<const RANK: usize> {
    #[module(skip)]
    pool: op::MaxPool,
    key: Key,
}

/// [Average pooling](op::AvgPool) over `RANK` spatial axes, usually named by an alias such as
/// [`AvgPool2d`].
#[derive(Clone, Debug, Module)]
#[must_use]
pub struct AvgPool<const RANK: usize> {
    #[module(skip)]
    pool: op::AvgPool,
    key: Key,
}

/// The maximum of each channel, as `torch.nn.AdaptiveMaxPool2d(1)` gives, in one to three
/// dimensions. The spatial axes stay, one long.
#[derive(Clone, Debug, Default, Module)]
#[must_use]
pub struct GlobalMaxPool {
    key: Key,
}

/// The average of each channel, as `torch.nn.AdaptiveAvgPool2d(1)` gives, in one to three
/// dimensions. The spatial axes stay, one long.
#[derive(Clone, Debug, Default, Module)]
#[must_use]
pub struct GlobalAvgPool {
    key: Key,
}

/// The options that both kinds of pooling have. `$kind` names a layer and its descriptor.
macro_rules! constructors {
    ($kind:ident, $global:ident) => {
        impl<const RANK: usize> $kind<RANK> {
            /// Pooling with PyTorch's defaults: windows side by side, and no padding.
            pub fn new(kernel: impl Into<PerAxis>) -> Self {
                const { assert_rank(RANK) };
                Self { pool: op::$kind::new(kernel), key: Key::new() }
            }

            descriptor_options! { pool:
                /// Sets the distance between windows.
                stride(stride: impl Into<PerAxis>);
                /// Pads both ends of each axis, by at most half the kernel.
                padding(padding: impl Into<PerAxis>);
                /// Whether a last window may overhang the padded input.
                ceil_mode(ceil_mode: bool);
                /// Sets the distance between the taps of a window.
                dilation(dilation: impl Into<PerAxis>);
                /// Pads the start and the end of each axis by different amounts, each less than the kernel.
                asymmetric_padding(begin: impl Into<PerAxis>, end: impl Into<PerAxis>);
            }

            fn descriptor(&self, x: &[usize]) -> Result<op::$kind> {
                check_rank(x, RANK).map(|()| self.pool)
            }
        }

        impl $global {
            /// A global pooling layer.
            pub fn new() -> Self {
                Self::default()
            }

            fn descriptor(&self, x: &[usize]) -> Result<op::$kind> {
                Ok(op::$kind::new(x.get(2..).unwrap_or_default()))
            }
        }
    };
}

constructors!(MaxPool, GlobalMaxPool);
constructors!(AvgPool, GlobalAvgPool);

impl<const RANK: usize> AvgPool<RANK> {
    descriptor_options! { pool:
        /// Whether padding counts towards a window's divisor, as it does by default.
        count_include_pad(count_include_pad: bool);
        /// Divides every window's sum by `divisor` rather than by its size.
        divisor_override(divisor: usize);
    }
}

fn average<T: Element, D: Backend>(
    pool: op::AvgPool,
    x: Activation<T, D>,
    _: &Context<T, D>,
) -> Result<Activation<T, D>> {
    x.apply(pool)
}

/// Saving the indices costs less than keeping `x` and searching it again.
fn maximum<T: Element, D: Backend>(
    pool: op::MaxPool,
    mut x: Activation<T, D>,
    cx: &Context<T, D>,
) -> Result<Activation<T, D>> {
    let operation = Operation::new(&mut [&mut x])?;
    let mut y = cx.memory.blank(pool.forward_layout_of_y(x.layout())?)?;
    let mut indices =
        operation.needs(0).then(|| Loan::new(&cx.memory.index_buffers, *y.layout())).transpose()?;
    match indices.as_mut().and_then(|it| it.tensor.get_mut()) {
        Some(indices) => pool.forward_with_indices_into(&x, y.make_mut()?, indices)?,
        None => pool.forward_into(&x, y.make_mut()?)?,
    }
    let layout = x.layout().result_like(x.shape())?;
    Ok(operation.finish(y, move |dy, flow| {
        flow.write(0, layout, |dx| {
            pool.backward_with_indices_into(&dy, &indices.expect("they are needed").tensor, dx)
        })
    }))
}

macro_rules! layers {
    ($($layer:ident $(<$rank:ident>)?: $pool:ident),*) => {$(
        impl<$(const $rank: usize,)? T: Element, D: Backend> Layer<T, D> for $layer $(<$rank>)? {
            passes!(self.key, |x, cx| {
                let pool = self.descriptor(x.shape())?;
                cx.check_whole_signal("pooling")?;
                $pool(pool, x, cx)
            });
        }
    )*};
}

layers!(MaxPool<RANK>: maximum, GlobalMaxPool: maximum, AvgPool<RANK>: average, GlobalAvgPool: average);
