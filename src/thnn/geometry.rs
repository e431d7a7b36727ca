//! Translates Torch7's integers and shapes into those of [`Conv`].

use std::ffi::c_int;

use super::tensor::Operand;
use crate::{Conv, Element, Error, Layout, Result, Unfold};

/// A call's integers, each pair as height and width.
#[derive(Clone, Copy)]
pub(super) struct Geometry {
    pub kernel: [c_int; 2],
    pub stride: [c_int; 2],
    pub padding: [c_int; 2],
}

impl Geometry {
    pub fn conv(self) -> Result<Conv> {
        let conv = Conv::new().stride(unsigned("stride", self.stride)?);
        Ok(conv.padding(unsigned("padding", self.padding)?))
    }

    /// The windows that the stock code lays out in `finput`.
    pub fn unfold(self) -> Result<Unfold> {
        let unfold = Unfold::new(unsigned("kernel", self.kernel)?);
        let unfold = unfold.stride(unsigned("stride", self.stride)?);
        Ok(unfold.padding(unsigned("padding", self.padding)?))
    }

    /// A weight or its gradient as `(out, in, kH, kW)`. It may come with the last three flattened.
    pub fn filters<T: Element>(self, weight: Operand<T>) -> Result<Operand<T>> {
        let [height, width] = unsigned("kernel", self.kernel)?;
        let taps = height.saturating_mul(width);
        match (weight.layout().shape(), weight.layout().strides()) {
            (&[_, _, h, w], _) if [h, w] == [height, width] => Ok(weight),
            (&[outputs, columns], &[row, tap]) if columns.is_multiple_of(taps) => {
                let every = |count: usize| tap.saturating_mul(count as isize);
                let shape = [outputs, columns / taps, height, width];
                weight.rearranged(&shape, &[row, every(taps), every(width), tap])
            }
            (shape, _) => {
                let expected = format_args!(
                    "(out, in, {height}, {width}) or (out, in * {taps}), to match the kernel"
                );
                Err(Error::option(weight.name, expected, format_args!("shape {shape:?}")))
            }
        }
    }
}

fn unsigned(name: &'static str, pair: [c_int; 2]) -> Result<[usize; 2]> {
    match pair.map(usize::try_from) {
        [Ok(height), Ok(width)] => Ok([height, width]),
        _ => Err(Error::option(name, "no negative value", format_args!("{pair:?}"))),
    }
}

/// Whether a call's images have the axis of the batch, which [`Conv`] always wants.
#[derive(Clone, Copy)]
pub(super) enum Batching {
    Single,
    Batch,
}

impl Batching {
    pub fn of<T: Element>(input: &Operand<T>) -> Result<Self> {
        match input.layout().shape() {
            [_, _, _] => Ok(Self::Single),
            [_, _, _, _] => Ok(Self::Batch),
            shape => Err(Error::option(input.name, "3 or 4 axes", format_args!("shape {shape:?}"))),
        }
    }

    pub fn to_batch<T: Element>(self, images: Operand<T>) -> Result<Operand<T>> {
        let (shape, strides) = (images.layout().shape(), images.layout().strides());
        match self {
            Self::Single => images.rearranged(&[&[1], shape].concat(), &[&[0], strides].concat()),
            Self::Batch => Ok(images),
        }
    }

    /// The dense layout in which Torch7 wants a batch of `shape`.
    pub fn torch_layout(self, shape: &[usize]) -> Result<Layout> {
        Layout::row_major(match self {
            Self::Single => &shape[1..],
            Self::Batch => shape,
        })
    }
}
