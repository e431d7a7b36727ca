//! Padding.

use monokern_formulas::Formula;
use monokern_macros::operator;

use super::check_shape;
use super::kinds::{In, Out};
use super::stages::{Direction, gather};
use super::unary::map;
use crate::backend::{Backend, Taps};
use crate::error::{Error, Result};
use crate::tensor::{Layout, MAX_RANK, Strided};

/// What padding holds. The examples pad `a b c` with two pixels at each end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PaddingMode {
    /// `0 0 a b c 0 0`, or another [constant](Pad::value).
    #[default]
    Zeros,
    /// `c b a b c b a`. The padding must be shorter than the axis.
    Reflect,
    /// `a a a b c c c`
    Replicate,
    /// `b c a b c a b`. The padding must be no longer than the axis.
    Circular,
}

/// Pads the last axes, as `torch.nn.functional.pad` does. To crop, take a slice.
///
/// ```
/// use monokern::{Pad, PaddingMode, Tensor};
///
/// let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0], &[1, 3])?;
/// let pad = Pad::new(&[2, 1]).mode(PaddingMode::Reflect);
/// assert_eq!(pad.forward(&x)?.to_vec()?, [3.0, 2.0, 1.0, 2.0, 3.0, 2.0]);
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Pad {
    /// Before and after each axis, from the last.
    amounts: [[usize; 2]; MAX_RANK],
    /// How many numbers were given.
    count: usize,
    mode: PaddingMode,
    value: f64,
}

#[operator(pad, required)]
impl Pad {
    /// Pads with zeros. The numbers come in pairs, before and after an axis, **from the last axis back**:
    /// for an image, `[left, right, top, bottom]`.
    pub fn new(pad: &[usize]) -> Self {
        let amounts = std::array::from_fn(|axis| {
            [0, 1].map(|end| pad.get(2 * axis + end).copied().unwrap_or(0))
        });
        Self { amounts, count: pad.len(), mode: PaddingMode::Zeros, value: 0.0 }
    }

    /// Sets what the padding holds.
    pub const fn mode(self, mode: PaddingMode) -> Self {
        Self { mode, ..self }
    }

    /// Sets a constant to pad with in place of zero. No other mode takes one.
    pub const fn value(self, value: f64) -> Self {
        Self { value, ..self }
    }

    /// The shape of `y`, for an `x` of the given shape.
    pub fn output_shape(&self, x: &[usize]) -> Result<Vec<usize>> {
        Ok(self.resolve(x)?.shape().to_vec())
    }

    /// Returns the padded `x`.
    #[pass(y = x.result_like(self.resolve(x.shape())?.shape()))]
    fn forward(&self, device: &impl Backend, x: In, mut y: Out) -> Result<()> {
        check_shape("y", y.shape(), self.resolve(x.shape())?.shape())?;
        device.copy(x, self.unpadded_from(0, y.reborrow()))?;
        // Each axis repeats the padding of those before it too, which fills the corners.
        for (axis, &len) in x.shape().iter().enumerate() {
            let [before, after] = self.of(axis, x.shape().len());
            for (is_end, amount) in
                [(false, before), (true, after)].into_iter().filter(|it| it.1 > 0)
            {
                let (start, rest) =
                    self.unpadded_from(axis + 1, y.reborrow()).split_at(axis, before);
                let (image, end) = rest.split_at(axis, len);
                let (padding, first) = if is_end { (end, before + len) } else { (start, 0) };
                let Some(first) = self.pixel(first, before, len) else {
                    map(device, (Formula::Fill, self.value), &[], padding)?;
                    continue;
                };
                let source = match self.mode {
                    PaddingMode::Replicate => {
                        image.as_raw().index(axis, first).repeat(axis, amount)
                    }
                    PaddingMode::Reflect => image.as_raw().step(axis, first, -1, amount),
                    _ => image.as_raw().step(axis, first, 1, amount),
                };
                device.copy(source, padding)?;
            }
        }
        Ok(())
    }

    /// Returns the gradient of `x`, given the output's.
    #[pass(dx = dy.result_like(self.unpadded(dy.shape())?.shape()))]
    fn backward(&self, device: &impl Backend, dy: In, dx: Out) -> Result<()> {
        check_shape(
            "dy",
            dy.shape(),
            self.resolve(dx.shape()).map_err(|error| error.renamed("x", "dx"))?.shape(),
        )?;
        if self.mode == PaddingMode::Zeros {
            return device.copy(self.unpadded_from(0, dy), dx);
        }
        gather(device, Direction::Backward, (dy, dx), |axis, lens| {
            let [before, _] = self.of(axis, dy.shape().len());
            (lens[0] != lens[1]).then(|| {
                Taps::new(lens, |output| self.pixel(output, before, lens[0]).map(|it| (it, 1.0)))
            })
        })
    }

    /// The amounts of one of so many axes.
    fn of(&self, axis: usize, rank: usize) -> [usize; 2] {
        self.amounts[rank - 1 - axis]
    }

    /// The pixel that `output` copies, on an axis of `len` with so much padding `before` it.
    fn pixel(&self, output: usize, before: usize, len: usize) -> Option<usize> {
        match self.mode {
            PaddingMode::Zeros => output.checked_sub(before).filter(|&it| it < len),
            PaddingMode::Reflect => Some(len - 1 - (len - 1).abs_diff(output.abs_diff(before))),
            PaddingMode::Replicate => Some(output.saturating_sub(before).min(len - 1)),
            PaddingMode::Circular => Some((output + len - before) % len),
        }
    }

    /// `padded` without the padding of `first` and the axes after it.
    fn unpadded_from<B>(&self, first: usize, padded: Strided<B>) -> Strided<B> {
        let rank = padded.shape().len();
        (first..rank).fold(padded, |view, axis| {
            let ([before, after], len) = (self.of(axis, rank), view.shape()[axis]);
            view.narrow(axis, before..len - after)
        })
    }

    /// The row-major output.
    fn resolve(&self, x: &[usize]) -> Result<Layout> {
        if self.value != 0.0 && self.mode != PaddingMode::Zeros {
            return Err(Error::option(
                "value",
                format_args!("zero, for the mode {:?}", self.mode),
                self.value,
            ));
        }
        self.with_each_len("x", x, |len, [before, after]| {
            let (mode, most) = match self.mode {
                PaddingMode::Zeros => ("pad", usize::MAX),
                PaddingMode::Replicate => ("replicate", if len == 0 { 0 } else { usize::MAX }),
                PaddingMode::Reflect => ("reflect", len.saturating_sub(1)),
                PaddingMode::Circular => ("wrap around", len),
            };
            if before.max(after) > most {
                return Err(Error::option(
                    "padding",
                    format_args!("at most {most} to {mode} an axis of {len}"),
                    before.max(after),
                ));
            }
            Ok(len.saturating_add(before).saturating_add(after))
        })
    }

    /// The row-major input.
    fn unpadded(&self, dy: &[usize]) -> Result<Layout> {
        self.with_each_len("dy", dy, |len, [before, after]| {
            len.checked_sub(before.saturating_add(after))
                .ok_or_else(|| Error::shape("dy", "axes at least as long as their padding", dy))
        })
    }

    fn with_each_len(
        &self,
        name: &'static str,
        shape: &[usize],
        change: impl Fn(usize, [usize; 2]) -> Result<usize>,
    ) -> Result<Layout> {
        let (rank, mut changed) = (
            Layout::row_major(shape).map_err(|error| error.renamed("shape", name))?.rank(),
            [0; MAX_RANK],
        );
        if !self.count.is_multiple_of(2) || self.count > 2 * rank {
            return Err(Error::option(
                "padding",
                format_args!("a pair of numbers for each of up to {rank} axes"),
                format_args!("{} numbers", self.count),
            ));
        }
        for (axis, &len) in shape.iter().enumerate() {
            changed[axis] = change(len, self.of(axis, rank))?;
        }
        Layout::row_major(&changed[..rank]).map_err(|error| error.renamed("shape", "padding"))
    }
}
