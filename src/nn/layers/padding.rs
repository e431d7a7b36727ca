//! Padding that is a copy of the image's own pixels, and its gradient.

use crate::backend::{Backend, SPATIAL_AXES, Windows};
use crate::element::Element;
use crate::error::{Error, Result};
use crate::nn::{Activation, Context};
use crate::op::Add;
use crate::tensor::{TensorRef, ViewMut};

/// What a convolution's padding holds. The examples pad `a b c` with two pixels at each end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PaddingMode {
    /// `0 0 a b c 0 0`
    #[default]
    Zeros,
    /// `c b a b c b a`. The padding must be shorter than the axis.
    Reflect,
    /// `a a a b c c c`
    Replicate,
    /// `b c a b c a b`. The padding must be no longer than the axis.
    Circular,
}

pub(super) struct Padding {
    mode: PaddingMode,
    /// The pixels before and after each spatial axis. Those past the rank are zero.
    amounts: [[usize; 2]; SPATIAL_AXES],
}

/// The padding at one end of an axis, and the image's pixels that it repeats.
struct Border<'a, T: Element, D: Backend> {
    padding: ViewMut<'a, T, D>,
    source: ViewMut<'a, T, D>,
}

impl Padding {
    pub fn around(windows: &Windows, mode: PaddingMode) -> Self {
        let mut amounts = [[0; 2]; SPATIAL_AXES];
        for (slot, window) in amounts.iter_mut().zip(windows.spatial()) {
            *slot = [window.pad_begin, window.pad_end];
        }
        Self { mode, amounts }
    }

    pub fn of_signal(amounts: [usize; 2], mode: PaddingMode) -> Self {
        Self { mode, amounts: [amounts, [0; 2], [0; 2]] }
    }

    /// Returns the padded `x`.
    pub fn forward<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        cx: &mut Context<T, D>,
    ) -> Result<Activation<T, D>> {
        let (rank, mut shape) = (x.shape().len(), [0; 2 + SPATIAL_AXES]);
        shape[..rank].copy_from_slice(x.shape());
        for (len, [before, after]) in shape[2..rank].iter_mut().zip(self.amounts) {
            self.check_fits(before.max(after), *len)?;
            *len += before + after;
        }
        let mut padded = cx.memory.blank_like(x, &shape[..rank])?;
        self.unpadded_from(2, padded.make_mut()?)?.copy_from(x)?;
        // Each axis repeats the padding of those before it too, which fills the corners.
        for (axis, end) in self.ends(rank) {
            let Border { mut padding, source } = self.border(padded.make_mut()?, axis, end)?;
            match self.mode {
                PaddingMode::Zeros => cx.memory.clear(&mut padding)?,
                _ => {
                    let source = source.view().expand(padding.shape())?;
                    padding.copy_from(&source)?;
                }
            }
        }
        Ok(padded)
    }

    /// Returns the gradient of `x`, given that of the padded `x`.
    pub fn backward<T: Element, D: Backend>(
        &self,
        dpadded: Activation<T, D>,
        cx: &Context<T, D>,
    ) -> Result<Activation<T, D>> {
        let mut sums = dpadded.convert(&cx.memory.wide_buffers)?;
        drop(dpadded);
        for (axis, end) in self.ends(sums.shape().len()).rev() {
            let Border { padding, mut source } = self.border(sums.make_mut()?, axis, end)?;
            let len = source.shape()[axis];
            for start in (0..padding.shape()[axis]).step_by(len) {
                let repeat = padding.view().slice(axis, start..start + len)?;
                Add::new().forward_in_place(&mut source, &repeat)?;
            }
        }
        cx.input(&*self.unpadded_from(2, sums.make_mut()?)?)
    }

    fn check_fits(&self, amount: usize, len: usize) -> Result<()> {
        let (mode, most) = match self.mode {
            PaddingMode::Zeros => return Ok(()),
            PaddingMode::Replicate => ("replicate", if len == 0 { 0 } else { amount }),
            PaddingMode::Reflect => ("reflect", len.saturating_sub(1)),
            PaddingMode::Circular => ("wrap around", len),
        };
        if amount > most {
            let expected = format_args!("at most {most} to {mode} an axis of {len}");
            return Err(Error::option("padding", expected, amount));
        }
        Ok(())
    }

    /// The axes and ends that have padding.
    fn ends(&self, rank: usize) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        let ends = (2..rank).flat_map(|axis| [(axis, 0), (axis, 1)]);
        ends.filter(|&(axis, end)| self.amounts[axis - 2][end] > 0)
    }

    /// `padded` without the padding of `first` and the axes after it.
    fn unpadded_from<'a, T: Element, D: Backend>(
        &self,
        first: usize,
        padded: &'a mut TensorRef<T, D>,
    ) -> Result<ViewMut<'a, T, D>> {
        (first..padded.shape().len()).try_fold(padded.view_mut(), |view, axis| {
            let ([before, after], len) = (self.amounts[axis - 2], view.shape()[axis]);
            view.slice(axis, before..len - after)
        })
    }

    fn border<'a, T: Element, D: Backend>(
        &self,
        padded: &'a mut TensorRef<T, D>,
        axis: usize,
        end: usize,
    ) -> Result<Border<'a, T, D>> {
        let [before, after] = self.amounts[axis - 2];
        let len = padded.shape()[axis] - before - after;
        let (start, rest) = self.unpadded_from(axis + 1, padded)?.split_at(axis, before)?;
        let (image, finish) = rest.split_at(axis, len)?;
        let padding = if end == 0 { start } else { finish };
        // As for the start of the axis. Its other end is the mirror image.
        let amount = padding.shape()[axis];
        let (pixels, step) = match self.mode {
            PaddingMode::Zeros => (0..0, 1),
            PaddingMode::Reflect => (1..amount + 1, -1),
            PaddingMode::Replicate => (0..1, 1),
            PaddingMode::Circular => (len - amount..len, 1),
        };
        let pixels = if end == 0 { pixels } else { len - pixels.end..len - pixels.start };
        Ok(Border { padding, source: image.slice(axis, pixels)?.step_by(axis, step)? })
    }
}
