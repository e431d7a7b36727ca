//! Pooling layers.

use super::{assert_rank, check_rank};
use crate::backend::Backend;
use crate::element::Element;
use crate::error::Result;
use crate::nn::buffers::Loan;
use crate::nn::record::Record;
use crate::nn::{Activation, Context, Key, Layer, Module};
use crate::op::{self, PerAxis};
use crate::tensor::TensorRef;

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

/// The passes of a pooling descriptor, as a layer runs them.
trait Passes<T: Element, D: Backend> {
    /// Returns any indices that the backward pass will need.
    fn pool(
        &self,
        x: &TensorRef<T, D>,
        y: &mut TensorRef<T, D>,
        cx: &Context<T, D>,
    ) -> Result<Option<Loan<i64, D>>>;
    fn unpool(
        &self,
        dy: &TensorRef<T, D>,
        record: &Record<T, D>,
        dx: &mut TensorRef<T, D>,
    ) -> Result<()>;
}

impl<T: Element, D: Backend> Passes<T, D> for op::AvgPool {
    fn pool(
        &self,
        x: &TensorRef<T, D>,
        y: &mut TensorRef<T, D>,
        _: &Context<T, D>,
    ) -> Result<Option<Loan<i64, D>>> {
        self.forward_into(x, y).map(|()| None)
    }

    fn unpool(
        &self,
        dy: &TensorRef<T, D>,
        _: &Record<T, D>,
        dx: &mut TensorRef<T, D>,
    ) -> Result<()> {
        self.backward_into(dy, dx)
    }
}

/// Saving the indices costs less than searching `x` again.
impl<T: Element, D: Backend> Passes<T, D> for op::MaxPool {
    fn pool(
        &self,
        x: &TensorRef<T, D>,
        y: &mut TensorRef<T, D>,
        cx: &Context<T, D>,
    ) -> Result<Option<Loan<i64, D>>> {
        if !cx.tape.is_recording {
            return self.forward_into(x, y).map(|()| None);
        }
        let mut indices = Loan::new(&cx.memory.index_buffers, *y.layout())?;
        self.forward_with_indices_into(x, y, indices.get_mut().expect("they are new"))?;
        Ok(Some(indices))
    }

    fn unpool(
        &self,
        dy: &TensorRef<T, D>,
        record: &Record<T, D>,
        dx: &mut TensorRef<T, D>,
    ) -> Result<()> {
        let indices = record.indices.as_ref().expect("only the forward pass has the layer's key");
        self.backward_with_indices_into(dy, &indices.tensor, dx)
    }
}

/// Implements the passes of a pooling layer.
macro_rules! passes {
    ($layer:ident $(<$rank:ident>)?) => {
        impl<$(const $rank: usize,)? T: Element, D: Backend> Layer<T, D> for $layer $(<$rank>)? {
            fn forward(
                &self,
                x: Activation<T, D>,
                cx: &mut Context<T, D>,
            ) -> Result<Activation<T, D>> {
                let pool = self.descriptor(x.shape())?;
                cx.check_whole_signal("pooling")?;
                let mut y = cx.memory.blank_like(&x, pool.resolve(x.shape())?.1.shape())?;
                let indices = pool.pool(&x, y.make_mut()?, cx)?;
                cx.tape.remember(&self.key, || Record { indices, ..Record::new(&x, y.layout()) });
                Ok(y)
            }

            fn backward(
                &mut self,
                dy: Activation<T, D>,
                cx: &mut Context<T, D>,
            ) -> Result<Activation<T, D>> {
                let record = cx.tape.recall(&self.key, &dy, None)?;
                let mut dx = cx.memory.blank_like(&record.tensor, record.tensor.shape())?;
                self.descriptor(dx.shape())?.unpool(&dy, &record, dx.make_mut()?)?;
                Ok(dx)
            }
        }
    };
}

passes!(MaxPool<RANK>);
passes!(GlobalMaxPool);
passes!(AvgPool<RANK>);
passes!(GlobalAvgPool);
