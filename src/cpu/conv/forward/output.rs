//! The epilogue, and the way from a block's sums to the target.

use crate::backend::{Activation, RawEpilogue};
use crate::cpu::gemm::{LINE, aligned, carve};
use crate::cpu::grid::{Block, runs};
use crate::cpu::kernel::{Addend, Along, KernelTable, Microkernels, Real, TileEpilogue};
use crate::lower::{CHANNEL, GROUP};
use crate::tensor::{Raw, RawMut};

/// An epilogue with its per-channel values in the kernels' type.
#[derive(Clone, Copy)]
pub(in crate::cpu::conv) struct Output<'a, A> {
    /// Present whenever there is an activation.
    pub bias: Option<&'a [A]>,
    pub activation: Activation<&'a [A]>,
    pub residual: Option<Raw<'a>>,
    /// The output channels of one group.
    pub group_len: usize,
}

impl<'a, A: Real> Output<'a, A> {
    /// The room for a bias or for slopes, which tiles read to a whole vector.
    #[inline]
    pub fn per_channel_len(channels: usize) -> usize {
        aligned(channels + LINE)
    }

    /// Converts `values` into `buffer`, and fills the rest with negative zeros, which add nothing.
    pub fn convert(kernels: &KernelTable, values: Option<Raw>, buffer: &'a mut [A]) -> &'a [A] {
        buffer[values.map_or(0, |values| values.shape()[0])..].fill(A::neg_zero());
        if let Some(values) = values {
            kernels.copy(values, RawMut::dense(buffer, values.shape()));
        }
        buffer
    }

    /// A packed layer brings a bias that is `converted` already. The residual is not yet lowered.
    #[inline]
    pub fn new(
        kernels: &KernelTable,
        epilogue: &RawEpilogue<'a>,
        converted: Option<&'a [A]>,
        [channels, groups]: [usize; 2],
        scratch: &mut &'a mut [A],
    ) -> Self {
        let [bias, slopes] = carve(scratch, [Self::per_channel_len(channels); 2]);
        let is_plain =
            epilogue.bias.is_none() && matches!(epilogue.activation, Activation::Identity);
        Self {
            bias: converted
                .or_else(|| (!is_plain).then(|| Self::convert(kernels, epilogue.bias, bias))),
            activation: epilogue.activation.map(|it| Self::convert(kernels, Some(it), slopes)),
            residual: epilogue.residual,
            group_len: channels / groups,
        }
    }

    /// Applies the bias and the activation to a matrix of finished sums, which has the target's
    /// channels from `channel` on `along` it. It is the epilogue of sums that left their tile raw.
    pub fn finish(&self, table: &Microkernels<A>, (sums, along): (RawMut, Along), channel: usize) {
        let Some(bias) = self.bias else { return };
        let activation = self.activation.map(|slopes| &slopes[channel..]);
        table.activate(sums, along, &bias[channel..], activation);
    }

    /// The epilogue of tiles whose first column is the target's `channel`.
    #[inline]
    pub(super) fn epilogue<'b>(&self, channel: usize, addend: Addend<'b>) -> TileEpilogue<'b, A>
    where
        'a: 'b,
    {
        TileEpilogue {
            addend,
            bias: self.bias.map(|bias| &bias[channel..]),
            activation: self.activation.map(|slopes| &slopes[channel..]),
        }
    }

    /// Lets tiles compute `target`, which is `block`: in place if `buffer` is empty, else there.
    /// `compute` gets `(batch, depth, height, width, channel)`, and where to find the residual.
    /// If only some pixels are `wanted`, the others keep their values.
    pub(super) fn in_tiles(
        &self,
        kernels: &KernelTable,
        block: &Block,
        target: RawMut,
        wanted: Option<&[bool]>,
        buffer: &mut [A],
        compute: impl FnOnce(RawMut, Addend),
    ) {
        let residual = self.residual.map(|residual| block.of(residual).join(GROUP));
        let run = |mut view: RawMut| {
            let addend = match &residual {
                None => Addend::None,
                Some(residual)
                    if residual.dtype() == A::DTYPE
                        && residual.layout().same_addresses(view.layout()) =>
                {
                    Addend::Residual(residual)
                }
                Some(other) => {
                    copy_pixels(kernels, wanted, *other, view.reborrow());
                    Addend::C
                }
            };
            compute(view.reborrow(), addend);
            if let Activation::Function(function) = self.activation {
                let shape = *view.layout();
                for_each_run(wanted, shape.shape(), |start, len| {
                    A::table(kernels).apply(function, view.reborrow().block(start, len));
                });
            }
        };
        let target = target.join(GROUP);
        if buffer.is_empty() {
            return run(target);
        }
        let mut staged = RawMut::dense(buffer, target.shape());
        run(staged.reborrow());
        copy_pixels(kernels, wanted, staged.as_raw(), target);
    }

    /// Applies the epilogue to the finished `sums` of `block`, which are the target itself.
    pub(super) fn finish_in_place(&self, kernels: &KernelTable, block: &Block, mut sums: RawMut) {
        if let Some(residual) = self.residual {
            kernels.add(block.of(residual).join(GROUP), sums.reborrow().into_sums(), 1.0);
        }
        self.finish(A::table(kernels), (sums, Along::Columns), self.first_channel(block));
    }

    fn first_channel(&self, block: &Block) -> usize {
        block.start[GROUP] * self.group_len + block.start[CHANNEL]
    }

    /// As [`store`](Self::store), for dense channels-last `sums` whose rows start with a `margin`.
    pub(super) fn store_pixels(
        &self,
        kernels: &KernelTable,
        block: &Block,
        sums: &mut [A],
        [n, d, h, w, pitch]: [usize; 5],
        margin: usize,
        target: RawMut,
    ) {
        let channels = block.len[GROUP] * block.len[CHANNEL];
        let matrix = RawMut::dense(sums, &[n * d * h * w, pitch]).narrow(1, 0..channels);
        self.store(kernels, block, (matrix, Along::Columns), target, |matrix| {
            matrix.split(0, n).split(1, d).split(2, h).narrow(3, margin..w)
        });
    }

    /// Applies the epilogue to the finished `sums` of `block`, and stores them in `target`. `sums`
    /// is a matrix with the channels `along` it, and `unfold` gives it the axes
    /// `(batch, depth, height, width, channel)`, each at least as long as the block's.
    pub(super) fn store(
        &self,
        kernels: &KernelTable,
        block: &Block,
        (mut sums, along): (RawMut, Along),
        target: RawMut,
        unfold: impl Fn(RawMut) -> RawMut,
    ) {
        let target = target.join(GROUP);
        if let Some(residual) = self.residual {
            let sums = unfold(sums.reborrow()).block(&[0; 5], target.shape());
            kernels.add(block.of(residual).join(GROUP), sums.into_sums(), 1.0);
        }
        self.finish(A::table(kernels), (sums.reborrow(), along), self.first_channel(block));
        kernels.copy(unfold(sums).block(&[0; 5], target.shape()).as_raw(), target);
    }
}

/// Copies the pixels that are `wanted`, or all. The axes are `(batch, depth, height, width, channel)`.
#[inline]
fn copy_pixels(kernels: &KernelTable, wanted: Option<&[bool]>, source: Raw, mut target: RawMut) {
    for_each_run(wanted, source.shape(), |start, len| {
        kernels.copy(source.block(start, len), target.reborrow().block(start, len));
    });
}

/// Shows `visit` the start and the shape of each run of pixels that is `wanted`, or of them all.
#[inline]
fn for_each_run(
    wanted: Option<&[bool]>,
    shape: &[usize],
    mut visit: impl FnMut(&[usize], &[usize]),
) {
    let (Some(wanted), &[_, d, h, w, _]) = (wanted, shape) else {
        return visit(&[], &[]);
    };
    for (row, wanted) in wanted.chunks(w).enumerate() {
        for run in runs(0..w, |x| wanted[x]) {
            visit(&[row / h / d, row / h % d, row % h, run.start], &[1, 1, 1, run.len()]);
        }
    }
}
