//! The copy of the source that a block of outputs reads: channels-last bytes, with the padding in them.

use crate::cpu::grid::{Block, Grid};
use crate::cpu::kernel::KernelTable;
use crate::lower::axis::{Axis, walked};
use crate::lower::{CHANNEL, GROUP, volume};
use crate::tensor::{Layout, Raw, RawMut};

/// One spatial axis of a window. Tap `t` of output `o` lies at `o × output_step + t × tap_step`.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    axis: Axis,
    /// Whether each tap has a stretch of its own, since most pixels between them are never read.
    is_gathered: bool,
    pub len: usize,
    pub output_step: usize,
    pub tap_step: usize,
}

impl Extent {
    fn new(axis: Axis, outputs: usize) -> Self {
        let stride = if outputs > 1 { axis.stride } else { 1 };
        let dilation = if axis.kernel > 1 { axis.dilation } else { 0 };
        let span = (outputs - 1) * stride + (axis.kernel - 1) * dilation + 1;
        if span <= outputs * axis.kernel {
            return Self {
                axis,
                is_gathered: false,
                len: span,
                output_step: stride,
                tap_step: dilation,
            };
        }
        let tap_step = if axis.kernel > 1 { outputs } else { 0 };
        Self { axis, is_gathered: true, len: outputs * axis.kernel, output_step: 1, tap_step }
    }

    fn stretches(&self) -> usize {
        if self.is_gathered { self.axis.kernel } else { 1 }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Window {
    pub extents: [Extent; 3],
    /// `(batch, depth, height, width, group, channel)`, for the largest block.
    pub layout: Layout,
}

impl Window {
    /// For blocks of this shape, in which a group has `pitch` bytes.
    pub fn new(axes: [Axis; 3], block: &[usize], pitch: usize) -> Self {
        let extents @ [depth, height, width] =
            [0, 1, 2].map(|i| Extent::new(axes[i], block[1 + i]));
        let shape = [block[0], depth.len, height.len, width.len, block[GROUP], pitch];
        Self { extents, layout: Layout::dense(&shape) }
    }

    pub fn len(&self) -> usize {
        volume(self.layout.shape().iter().copied())
    }

    /// The bytes from one index of an axis to the next.
    pub fn stride(&self, axis: usize) -> usize {
        volume(self.layout.shape()[axis + 1..].iter().copied())
    }

    /// The window of `block`, if `x` holds it just as a copy would.
    pub fn within<'a>(&self, x: Raw<'a>, block: &Block) -> Option<&'a [u8]> {
        let is_pointwise = |it: &Extent| it.axis == Axis::pointwise(it.axis.input);
        let part = || x.block(&block.start[..CHANNEL], &block.len[..CHANNEL]);
        let part = self.extents.iter().all(is_pointwise).then(part)?;
        let is_alike = |(axis, (len, stride))| len == 1 || stride == self.stride(axis) as isize;
        (part.shape()[CHANNEL] == self.layout.shape()[CHANNEL]
            && part.layout().is_row_major()
            && part.layout().axes().enumerate().all(is_alike))
        .then(|| part.bytes())
    }

    /// Copies the window of `block` from `x`, whose padding is this byte.
    pub fn stage(
        &self,
        kernels: &KernelTable,
        (x, padding): (Raw, u8),
        block: &Block,
        window: &mut [u8],
    ) {
        let overhangs = |(i, it): (usize, &Extent)| {
            let last = it.axis.position(block.range(1 + i).end - 1, it.axis.kernel - 1);
            it.axis.position(block.start[1 + i], 0) < 0 || last >= it.axis.input as isize
        };
        if self.extents.iter().enumerate().any(overhangs) {
            window[..self.len()].fill(padding);
        }
        let x = x.narrow(0, block.range(0)).narrow(GROUP, block.range(GROUP));
        for taps in Grid::new(&self.extents.map(|it| it.stretches()), &[1; 3]).blocks() {
            let (mut source, mut start) = (x, [0; 6]);
            for (i, &Extent { axis, is_gathered, len, tap_step, .. }) in
                self.extents.iter().enumerate()
            {
                let (step, count) =
                    if is_gathered { (axis.stride, block.len[1 + i]) } else { (1, len) };
                let first = axis.position(block.start[1 + i], taps.start[i]);
                let (part, inside) = walked(source, 1 + i, (first, step), count);
                (source, start[1 + i]) = (part, taps.start[i] * tap_step + inside.start);
            }
            if !source.layout().is_empty() && self.copy_colours(source, &start, window).is_none() {
                let whole = RawMut::in_bytes(window, x.dtype(), self.layout.shape());
                kernels.copy(source, whole.block(&start, source.shape()));
            }
        }
    }

    /// Copies a `source` of three channels a pixel at a time, if its lines are planar or channels-last. A
    /// picture's are too few for a transposition.
    fn copy_colours(&self, source: Raw, start: &[usize; 6], window: &mut [u8]) -> Option<()> {
        let (&[n, d, h, w, 1, 3], [.., 1, 4]) = (source.shape(), self.layout.shape()) else {
            return None;
        };
        let is_planar = source.strides()[3] == 1;
        (is_planar || source.strides()[3] == 3 && source.strides()[CHANNEL] == 1).then_some(())?;
        for line in Grid::new(&[n, d, h], &[1; 3]).blocks() {
            let first = (0..4)
                .map(|axis| (start[axis] + line.start[axis]) * self.stride(axis))
                .sum::<usize>();
            let (pixels, line) = (window[first..][..4 * w].as_chunks_mut::<4>().0, line.of(source));
            if is_planar {
                let [red, green, blue] = [0, 1, 2].map(|it| line.index(CHANNEL, it).bytes());
                for (((pixel, &red), &green), &blue) in
                    pixels.iter_mut().zip(red).zip(green).zip(blue)
                {
                    *pixel = (u32::from(red) | u32::from(green) << 8 | u32::from(blue) << 16)
                        .to_le_bytes();
                }
            } else {
                pixels
                    .iter_mut()
                    .zip(line.bytes().as_chunks::<3>().0)
                    .for_each(|(pixel, it)| pixel[..3].copy_from_slice(it));
            }
        }
        Some(())
    }
}
