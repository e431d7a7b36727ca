//! Moves channels into pixels, and back.

use monokern_macros::operator;

use super::check_shape;
use super::kinds::{In, Out};
use crate::backend::Backend;
use crate::error::{Error, Result};
use crate::tensor::{Layout, MAX_RANK, Strided};

/// `(..., C × r², H, W)` becomes `(..., C, H × r, W × r)`, as in `torch.pixel_shuffle`. There are three
/// to six axes.
///
/// ```
/// use monokern::{PixelShuffle, Tensor};
///
/// let x = Tensor::from_fn(&[4, 1, 2], |i| i as f32)?;
/// let y = PixelShuffle::new(2).forward(&x)?;
/// assert_eq!((y.shape(), y.to_vec()?), (&[1, 2, 4][..], vec![0.0, 2.0, 1.0, 3.0, 4.0, 6.0, 5.0, 7.0]));
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct PixelShuffle {
    factor: usize,
}

/// The reverse of [`PixelShuffle`], as in `torch.pixel_unshuffle`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct PixelUnshuffle {
    factor: usize,
}

#[operator(pixel_shuffle, required)]
impl PixelShuffle {
    /// With this `r`.
    pub const fn new(upscale_factor: usize) -> Self {
        Self { factor: upscale_factor }
    }

    /// Returns the finer image.
    #[pass(y = finer("x", x, self.factor))]
    fn forward(&self, device: &impl Backend, x: In, y: Out) -> Result<()> {
        shuffle(device, self.factor, ("x", x), ("y", y))
    }

    /// Returns the gradient of `x`, given the output's.
    #[pass(dx = coarser("dy", dy, self.factor))]
    fn backward(&self, device: &impl Backend, dy: In, dx: Out) -> Result<()> {
        unshuffle(device, self.factor, ("dy", dy), ("dx", dx))
    }
}

#[operator(pixel_unshuffle, required)]
impl PixelUnshuffle {
    /// With this `r`.
    pub const fn new(downscale_factor: usize) -> Self {
        Self { factor: downscale_factor }
    }

    /// Returns the coarser image.
    #[pass(y = coarser("x", x, self.factor))]
    fn forward(&self, device: &impl Backend, x: In, y: Out) -> Result<()> {
        unshuffle(device, self.factor, ("x", x), ("y", y))
    }

    /// Returns the gradient of `x`, given the output's.
    #[pass(dx = finer("dy", dy, self.factor))]
    fn backward(&self, device: &impl Backend, dy: In, dx: Out) -> Result<()> {
        shuffle(device, self.factor, ("dy", dy), ("dx", dx))
    }
}

fn finer(name: &'static str, coarse: &Layout, factor: usize) -> Result<Layout> {
    reshaped(
        name,
        coarse,
        (factor, "channels that are a multiple of the square of"),
        |[channels, height, width]| {
            let cell = factor.saturating_mul(factor);
            channels.is_multiple_of(cell).then(|| {
                [channels / cell, height.saturating_mul(factor), width.saturating_mul(factor)]
            })
        },
    )
}

fn coarser(name: &'static str, fine: &Layout, factor: usize) -> Result<Layout> {
    reshaped(
        name,
        fine,
        (factor, "a height and a width that are multiples of"),
        |[channels, height, width]| {
            let fits = height.is_multiple_of(factor) && width.is_multiple_of(factor);
            fits.then(|| {
                [
                    channels.saturating_mul(factor).saturating_mul(factor),
                    height / factor,
                    width / factor,
                ]
            })
        },
    )
}

/// The layout of a result whose last three axes are changed, if they meet the `condition`.
fn reshaped(
    name: &'static str,
    layout: &Layout,
    (factor, condition): (usize, &str),
    change: impl Fn([usize; 3]) -> Option<[usize; 3]>,
) -> Result<Layout> {
    if factor == 0 {
        return Err(Error::option("factor", "at least 1", 0));
    }
    let (mut shape, rank) = ([0; MAX_RANK], layout.rank());
    let Some(last) =
        layout.shape().last_chunk().filter(|_| rank + 2 <= MAX_RANK).and_then(|&it| change(it))
    else {
        return Err(Error::shape(
            name,
            format_args!("three to six axes, with {condition} {factor}"),
            layout.shape(),
        ));
    };
    shape[..rank].copy_from_slice(layout.shape());
    shape[rank - 3..rank].copy_from_slice(&last);
    layout.result_like(&shape[..rank])
}

type Named<V> = (&'static str, V);

fn shuffle(
    device: &impl Backend,
    factor: usize,
    (name, coarse): Named<In>,
    (result, fine): Named<Out>,
) -> Result<()> {
    check_shape(result, fine.shape(), finer(name, coarse.layout(), factor)?.shape())?;
    if coarse.layout().is_empty() {
        Ok(())
    } else {
        device.copy(from_channels(coarse, factor), from_pixels(fine, factor))
    }
}

fn unshuffle(
    device: &impl Backend,
    factor: usize,
    (name, fine): Named<In>,
    (result, coarse): Named<Out>,
) -> Result<()> {
    check_shape(result, coarse.shape(), coarser(name, fine.layout(), factor)?.shape())?;
    if fine.layout().is_empty() {
        Ok(())
    } else {
        device.copy(from_pixels(fine, factor), from_channels(coarse, factor))
    }
}

/// The coarse image as `(..., C, H, r, W, r)`.
fn from_channels<B>(coarse: Strided<B>, factor: usize) -> Strided<B> {
    let axis = coarse.shape().len() - 3;
    let channels = coarse.shape()[axis] / factor / factor;
    coarse
        .split(axis, channels)
        .split(axis + 1, factor)
        .permute((0..axis).chain([0, 3, 1, 4, 2].map(|it| axis + it)))
}

/// The fine image likewise.
fn from_pixels<B>(fine: Strided<B>, factor: usize) -> Strided<B> {
    let axis = fine.shape().len() - 2;
    let [height, width] = [axis, axis + 1].map(|axis| fine.shape()[axis] / factor);
    fine.split(axis + 1, width).split(axis, height)
}
