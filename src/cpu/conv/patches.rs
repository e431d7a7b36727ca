//! Implicit im2col: where the patches of a block of outputs lie.
//!
//! Element `c` of tap `t` of output `o` is at `o · pixel + tap_offset(t) + c × channel`, either in
//! the source itself or in a staged copy of the block's window. Staging adds the zeros of the
//! padding, converts the type and changes the layout, all while the block is brought into cache.

use bytemuck::cast_slice_mut;

use crate::cpu::gemm::{CALL, LINE, Model, fetched_len, odd_lines};
use crate::cpu::grid::Block;
use crate::cpu::kernel::{KernelTable, Prefetch, Real};
use crate::element::DType;
use crate::lower::axis::{Axis, walked};
use crate::lower::{CHANNEL, GROUP, volume};
use crate::tensor::gcd;
use crate::tensor::{Raw, RawMut, TensorDesc};

/// Which axis of a staged block is contiguous.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Order {
    /// Channels, with pixels `pitch` apart. More channels than that go in further panels.
    Channels { pitch: usize },
    /// The same, with taps evenly spaced on every axis.
    ChannelsEvenTaps { pitch: usize },
    /// Pixels, with consecutive outputs side by side.
    Pixels,
}

/// How one axis is staged: as `planes` runs, each of every `step`th pixel of the source.
/// Tap `t` is in plane `t % planes`, shifted by `t / planes × shift`.
#[derive(Clone, Copy, Debug)]
struct Planes {
    planes: usize,
    len: usize,
    step: usize,
    /// The distance between outputs in a plane.
    advance: usize,
    shift: usize,
}

impl Planes {
    /// The smallest staging of `outputs` consecutive outputs that `order` allows.
    fn new(axis: &Axis, outputs: usize, order: Order) -> Self {
        let &Axis { kernel, stride, dilation, .. } = axis;
        let common = if kernel == 1 { stride } else { gcd(stride, dilation) };
        let sized = |planes: usize, step, advance: usize, shift: usize| {
            let empty = Self { planes, len: 0, step, advance, shift };
            Self { len: empty.len_for(outputs, kernel), ..empty }
        };
        let span = sized(1, common, stride / common, dilation / common);
        let by_phase = sized(kernel.min(stride / common), stride, 1, dilation / common);
        let by_tap = sized(kernel, stride, 1, 0);
        let size = |each: &Self| each.planes.saturating_mul(each.len);
        let compact = if size(&by_tap) < size(&by_phase) { by_tap } else { by_phase };
        match order {
            Order::ChannelsEvenTaps { .. } => span,
            Order::Channels { .. } if size(&span) / 5 * 4 <= size(&compact) => span,
            _ => compact,
        }
    }

    fn len_for(&self, outputs: usize, kernel: usize) -> usize {
        (outputs - 1) * self.advance + (kernel - 1) / self.planes * self.shift + 1
    }
}

#[derive(Clone, Copy, Debug)]
struct Staging {
    planes: [Planes; 3],
    order: Order,
    /// The room for batch, groups and channels.
    capacity: [usize; 3],
    /// The room for the pixels of one channel.
    pixels: usize,
}

/// Where the patches of blocks of one size lie.
#[derive(Clone, Copy, Debug)]
pub(super) struct Patches {
    axes: [Axis; 3],
    staging: Option<Staging>,
    /// The distance between outputs along batch, depth, height and width.
    pub pixel: [usize; 4],
    pub group: usize,
    pub channel: usize,
    /// For each axis: the number of planes, the distance between them, and a shift's distance.
    taps: [[usize; 3]; 3],
}

impl Patches {
    /// The patches in `source` itself, if it is dense, channels-last and of type `dtype`.
    /// Taps in the padding have no address.
    pub fn in_place(axes: &[Axis; 3], source: &TensorDesc, dtype: DType) -> Option<Self> {
        Self::along(CHANNEL, axes, source, dtype)
    }

    /// The same for a source whose consecutive outputs lie side by side, and that is not padded.
    pub fn in_planes(axes: &[Axis; 3], source: &TensorDesc, dtype: DType) -> Option<Self> {
        let is_plain = axes[2].stride == 1 && !axes.iter().any(Axis::is_padded);
        Self::along(3, axes, source, dtype).filter(|_| is_plain)
    }

    fn along(
        contiguous: usize,
        axes: &[Axis; 3],
        source: &TensorDesc,
        dtype: DType,
    ) -> Option<Self> {
        let stride = |axis: usize| {
            if source.shape()[axis] > 1 { source.strides()[axis] as usize } else { 0 }
        };
        (source.is_contiguous(contiguous, dtype) && source.is_dense(dtype)).then(|| Self {
            axes: *axes,
            staging: None,
            pixel: [0, 1, 2, 3].map(|i| {
                if i == 0 { stride(0) } else { stride(i).wrapping_mul(axes[i - 1].stride) }
            }),
            group: stride(GROUP),
            channel: stride(CHANNEL).max(1),
            taps: [0, 1, 2].map(|i| [1, 0, stride(1 + i).wrapping_mul(axes[i].dilation)]),
        })
    }

    /// The same, if every tap has an address.
    pub fn unpadded(axes: &[Axis; 3], source: &TensorDesc, dtype: DType) -> Option<Self> {
        Self::in_place(axes, source, dtype).filter(|_| !axes.iter().any(Axis::is_padded))
    }

    /// The patches in a copy, for blocks of at most `block` outputs, groups and source channels.
    pub fn staged(axes: &[Axis; 3], block: [usize; 6], order: Order) -> Self {
        let planes = [0, 1, 2].map(|i| Planes::new(&axes[i], block[1 + i], order));
        let [d, h, w] = planes;
        let lengths = [d.planes, h.planes, w.planes, block[0], d.len, h.len, w.len];
        let (unit, pixels) = match order {
            Order::Channels { pitch } | Order::ChannelsEvenTaps { pitch } => {
                (pitch, volume(lengths))
            }
            // A vector may run past the last output.
            Order::Pixels => (1, odd_lines(volume(lengths).saturating_add(LINE))),
        };
        let stride = |axis: usize| volume(lengths[axis + 1..].iter().copied()).saturating_mul(unit);
        let (channel, group) = if order == Order::Pixels {
            (pixels, volume([pixels, block[CHANNEL]]))
        } else {
            (1, volume([pixels, unit, block[CHANNEL].div_ceil(unit)]))
        };
        let capacity = [block[0], block[GROUP], block[CHANNEL]];
        Self {
            axes: *axes,
            staging: Some(Staging { planes, order, capacity, pixels }),
            pixel: [0, 1, 2, 3].map(|i| {
                if i == 0 { stride(3) } else { stride(3 + i).saturating_mul(planes[i - 1].advance) }
            }),
            group,
            channel,
            taps: [0, 1, 2].map(|i| {
                [planes[i].planes, stride(i), stride(4 + i).saturating_mul(planes[i].shift)]
            }),
        }
    }

    pub fn axes(&self) -> &[Axis; 3] {
        &self.axes
    }

    /// The channels in a panel and the distance between panels, if staging makes several.
    pub fn panels(&self) -> Option<(usize, usize)> {
        let Staging { order: Order::Channels { pitch }, capacity: [.., channels], pixels, .. } =
            self.staging?
        else {
            return None;
        };
        (channels > pitch).then(|| (pitch, pitch * pixels))
    }

    pub fn channel_offset(&self, channel: usize) -> usize {
        self.panels()
            .map_or(channel * self.channel, |(len, stride)| channel / len * stride + channel % len)
    }

    /// The same patches counted in groups of `kr` channels, which must divide the pitch.
    pub fn in_groups(self, kr: usize) -> Self {
        if kr == 1 {
            return self;
        }
        let taps = self.taps.map(|[planes, plane, shift]| [planes, plane / kr, shift / kr]);
        Self { pixel: self.pixel.map(|step| step / kr), group: self.group / kr, taps, ..self }
    }

    pub fn is_staged(&self) -> bool {
        self.staging.is_some()
    }

    /// The elements of buffer that [`stage`](Self::stage) needs.
    pub fn buffer_len(&self) -> usize {
        self.staging.map_or(0, |staging| volume([self.group, staging.capacity[1]]))
    }

    /// The cycles of staging a block, if an element takes `each`.
    pub fn staging_cycles(&self, each: f32) -> f32 {
        // Each row of a plane has padding of its own to clear.
        let padded_rows = match self.staging {
            Some(Staging { order: Order::Pixels, planes: [.., row], .. })
                if self.axes[2].is_padded() =>
            {
                self.buffer_len() / row.len
            }
            _ => 0,
        };
        self.buffer_len() as f32 * each
            + self.copies() as f32 * 6.0 * CALL
            + padded_rows as f32 * 6.0
    }

    /// The separate copies that staging a block takes.
    fn copies(&self) -> usize {
        self.staging.map_or(0, |staging| volume(staging.planes.map(|axis| axis.planes)))
    }

    #[inline]
    pub fn tap_offset(&self, tap: [usize; 3]) -> usize {
        let offset = |([planes, plane, shift], tap): ([usize; 3], usize)| match planes {
            1 => tap.wrapping_mul(shift),
            _ => tap % planes * plane + tap / planes * shift,
        };
        self.taps.into_iter().zip(tap).map(offset).fold(0, usize::wrapping_add)
    }

    /// The offset of every tap, in row-major order.
    pub fn tap_offsets(&self) -> impl Iterator<Item = usize> {
        let [d, h, w] = self.axes.map(|axis| axis.kernel);
        (0..d).flat_map(move |d| {
            (0..h).flat_map(move |h| (0..w).map(move |w| self.tap_offset([d, h, w])))
        })
    }

    /// The distance between taps along `axis`, if it is even.
    pub fn tap_step(&self, axis: usize) -> Option<usize> {
        (self.taps[axis][0] == 1).then_some(self.taps[axis][2])
    }

    /// The lengths and strides of a block's outputs.
    pub fn outputs(&self, len: &[usize]) -> [(usize, isize); 4] {
        [0, 1, 2, 3].map(|i| (len[i], self.pixel[i] as isize))
    }

    /// Stages the window of `block`, whose last two axes are groups and source channels, unless
    /// the patches are in place.
    #[inline]
    pub fn stage<A: Real>(
        &self,
        kernels: &KernelTable,
        source: Raw,
        block: &Block,
        buffer: &mut [A],
    ) {
        self.stage_as(kernels, source, block, (cast_slice_mut(buffer), A::DTYPE));
    }

    /// The same into a buffer of any type.
    pub fn stage_as(
        &self,
        kernels: &KernelTable,
        source: Raw,
        block: &Block,
        (buffer, dtype): (&mut [u8], DType),
    ) {
        let Some(Staging { planes, order, capacity: [batch, groups, channels], pixels }) =
            self.staging
        else {
            return;
        };
        // The axes are pixels, groups, panels and channels.
        let whole = match order {
            Order::Channels { pitch } | Order::ChannelsEvenTaps { pitch } => {
                RawMut::in_bytes(buffer, dtype, &[groups, channels.div_ceil(pitch), pixels, pitch])
                    .permute([2, 0, 1, 3])
            }
            Order::Pixels => RawMut::in_bytes(buffer, dtype, &[groups, 1, channels, pixels])
                .permute([3, 0, 1, 2]),
        };
        let ([d, h, w], copies, panel) = (planes, self.copies(), whole.shape()[3]);
        let used = copies * batch * d.len * h.len * w.len;
        let images = whole.narrow(0, 0..used).split(0, copies).split(1, batch);
        let mut whole = images.split(2, d.len).split(3, h.len);
        let len = |i: usize| planes[i].len_for(block.len[1 + i], self.axes[i].kernel);
        let source =
            [0, GROUP, CHANNEL].into_iter().fold(source, |it, i| it.narrow(i, block.range(i)));
        let (full, rest) = (block.len[CHANNEL] / panel, block.len[CHANNEL] % panel);
        for (first, panels, channels) in
            [(0, full, panel), (full, 1, rest)].into_iter().filter(|part| part.1 * part.2 > 0)
        {
            let source = source
                .narrow(CHANNEL, first * panel..first * panel + panels * channels)
                .split(CHANNEL, panels);
            let shape = [block.len[0], len(0), len(1), len(2), block.len[GROUP], panels, channels];
            for copy in 0..copies {
                let plane =
                    [copy / w.planes / h.planes, copy / w.planes % h.planes, copy % w.planes];
                let walks = [0, 1, 2]
                    .map(|i| (self.axes[i].position(block.start[1 + i], plane[i]), planes[i].step));
                let part =
                    whole.reborrow().index(0, copy).block(&[0, 0, 0, 0, 0, first, 0], &shape);
                gather(kernels, source, 1, walks, part);
            }
        }
    }

    /// The data that offsets index, and the offset of the block's first patch in it. That wraps
    /// below zero if the patch starts in the padding.
    pub fn locate<'a, A: Real>(
        &self,
        source: Raw<'a>,
        block: &Block,
        buffer: &'a [A],
    ) -> (&'a [A], usize) {
        if self.is_staged() {
            return (buffer, 0);
        }
        let position = |axis: usize| match axis {
            1..=3 => self.axes[axis - 1].position(block.start[axis], 0),
            _ => block.start[axis] as isize,
        };
        let offsets = (0..6)
            .filter(|&axis| source.shape()[axis] > 1)
            .map(|axis| position(axis).wrapping_mul(source.strides()[axis]));
        let first = offsets.fold(0, isize::wrapping_add) as usize;
        (source.dense_slice().expect("the plan has checked"), first)
    }
}

/// The cycles that copies wait for memory in one pass over a lowered activation, if no arithmetic
/// overlaps them and they take `run` channels at a time. Using part of a cache line wastes the rest.
pub(super) fn memory_wait(model: &Model, view: &TensorDesc, run: usize) -> f32 {
    let (elements, size) = (fetched_len(view), view.dtype().size());
    // What lies in its gaps belongs to other phases, which pass through the cache in between.
    let gaps = (view.layout().span().1 as f32 - elements).max(0.0);
    let is_piecemeal =
        view.strides()[CHANNEL] == 1 && run < view.shape()[GROUP] * view.shape()[CHANNEL];
    let waste = if is_piecemeal { (96.0 / (run * size) as f32).clamp(1.0, 4.0) } else { 1.0 };
    1.3 * waste * model.missing(elements, gaps) * model.far(elements) * size as f32
        / model.dtype.size() as f32
}

/// The pixels of `source` that the outputs of `next` read and those of `block` do not, as memory
/// to prefetch.
pub(super) fn window_ahead(source: Raw, axes: &[Axis; 3], block: &Block, next: &Block) -> Prefetch {
    let window = |block: &Block| {
        Prefetch::of(&(0..3).fold(source.narrow(0, block.range(0)), |view, i| {
            view.narrow(1 + i, axes[i].inputs(block.range(1 + i)))
        }))
    };
    window(next).without(window(block))
}

/// Fills `target` from `source`. Along the three axes from `first_axis`, index `i` takes the
/// source's `start + i × step`, or zero if there is none.
pub(super) fn gather(
    kernels: &KernelTable,
    mut source: Raw,
    first_axis: usize,
    walks: [(isize, usize); 3],
    mut target: RawMut,
) {
    for (axis, walk) in (first_axis..).zip(walks) {
        let len = target.shape()[axis];
        let real;
        (source, real) = walked(source, axis, walk, len);
        if real.is_empty() {
            return kernels.zero(target);
        }
        for padding in [0..real.start, real.end..len] {
            if !padding.is_empty() {
                kernels.zero(target.reborrow().narrow(axis, padding));
            }
        }
        target = target.narrow(axis, real);
    }
    kernels.fetch(source, target);
}
