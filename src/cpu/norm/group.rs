//! Group norm by batch norm's sums over each channel, which suit either layout. A task is some
//! groups of one sample.

use monokern_formulas::{Formula, Sum};

use super::Slab;
use super::fused::{block_before, for_each_block, part};
use crate::backend::{Fusion, GroupBackward, GroupForward};
use crate::cpu::arena::with_buffers;
use crate::cpu::grid::{Block, even_part};
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::Real;
use crate::cpu::strided::{Operands, SLAB, pooled_moments};
use crate::tensor::{Layout, MAX_RANK, Raw, RawMut, Strided};

/// With fewer pixels, a channel does not repay having sums of its own.
const LEAST_PIXELS: usize = 8;

pub(in crate::cpu) fn suits(x: &Raw) -> bool {
    x.shape()[2] <= SLAB && x.shape()[3..].iter().product::<usize>() >= LEAST_PIXELS
}

fn block(cpu: &CpuInfo, x: &Raw) -> [usize; MAX_RANK] {
    let &[_, groups, channels, ..] = x.shape() else { unreachable!("it has channels") };
    let mut block = block_before(x, 2, [128usize.div_ceil(channels), cpu.l2_bytes / 16]);
    (block[0], block[1]) = (1, even_part(groups, block[1].min(SLAB / channels), 1));
    block
}

/// A block of an activation as batch norm takes it, with all its channels on axis 1.
fn channels<B>(view: Strided<B>) -> Strided<B> {
    view.join(1)
}

impl<'a> Slab<'a> {
    fn whole(cpu: &'a CpuInfo, block: &Block, x: &Raw) -> Self {
        Self {
            cpu,
            channels: 0..block.len[1] * block.len[2],
            pixels: x.shape()[3..].iter().product::<usize>() as f64,
        }
    }
}

/// A block's part of a weight or a bias.
fn parameter<'a>(block: &Block, values: Option<Raw<'a>>) -> Option<Raw<'a>> {
    values.map(|it| it.narrow(0, block.range(1)).join(0))
}

pub(in crate::cpu) fn forward<A: Real>(
    cpu: &CpuInfo,
    norm: GroupForward,
    fusion: Fusion,
    y: RawMut,
) {
    let (
        GroupForward { x, weight, bias, eps, saved: [mean, invstd] },
        Fusion { residual, sum, activation },
    ) = (norm, fusion);
    let size = x.shape()[2];
    for_each_block(
        cpu,
        (x.shape(), &block(cpu, &x)),
        [Some(y), sum, mean, invstd],
        |cpu, block, [y, sum, saved @ ..]| {
            let (slab, fusion) = (
                Slab::whole(cpu, block, &x),
                Fusion { residual: residual.map(|it| block.of(it)), sum, activation },
            );
            let normalize = |x: Raw, y: RawMut, [centre, scale, shift, invstd]: [&mut [A]; 4]| {
                with_buffers(centre.len(), |[means, squares]| {
                    slab.moments::<A>(&channels(x), [means, squares]);
                    for first in (0..means.len()).step_by(size) {
                        let pool = |all, c: usize| {
                            pooled_moments(
                                [(c - first) as f64 * slab.pixels, slab.pixels],
                                all,
                                [means[c], squares[c]],
                            )
                        };
                        let [mean, squares] = (first..first + size).fold([0.0; 2], pool);
                        centre[first..][..size].fill(A::narrow(mean));
                        invstd[first..][..size].fill(A::narrow(
                            (squares / (size as f64 * slab.pixels) + eps).sqrt().recip(),
                        ));
                    }
                });
                for (saved, values) in saved.into_iter().zip([&*centre, &*invstd]) {
                    let of_groups =
                        Raw::of(values, Layout::from_axes([(1, 0), (block.len[1], size as isize)]));
                    saved.into_iter().for_each(|saved| cpu.kernels.copy(of_groups, saved));
                }
                slab.load_or(&parameter(block, weight), A::one(), scale);
                slab.load_or(&parameter(block, bias), A::zero(), shift);
                super::multiply(scale, invstd);
                slab.map(
                    Formula::Normalize,
                    &[&channels(x)],
                    &[centre, scale, shift],
                    &mut channels(y),
                );
            };
            fusion.around::<A>(cpu, block.of(x), y.expect("it was given"), |x, y| {
                with_buffers(slab.channels.len(), |buffers| normalize(x, y, buffers))
            });
        },
    );
}

pub(in crate::cpu) fn backward<A: Real>(cpu: &CpuInfo, norm: GroupBackward, dx: Option<RawMut>) {
    let GroupBackward { x, dy, weight, saved, sums: [dweight, dbias] } = norm;
    let size = x.shape()[2];
    for_each_block(
        cpu,
        (x.shape(), &block(cpu, &x)),
        [dx, dweight, dbias],
        |cpu, block, [dx, sums @ ..]| {
            let (slab, [dy, x]) =
                (Slab::whole(cpu, block, &x), [dy, x].map(|it| channels(block.of(it))));
            let (len, shape) = (slab.channels.len(), &block.len[..3]);
            with_buffers(len, |[centre, invstd, slope, shift, factor]: [&mut [A]; 5]| {
                for (saved, values) in saved.into_iter().zip([&mut *centre, &mut *invstd]) {
                    cpu.kernels
                        .copy(part(block, saved).repeat(2, size), RawMut::dense(values, shape));
                }
                slab.load_or(&parameter(block, weight), A::one(), factor);
                with_buffers(len, |[dy_sum, correlation]| {
                    let mut operands = Operands::reading(&dy);
                    operands.and(&x).along(1, &Raw::flat(centre));
                    cpu.sum_channels::<A>(Sum::Correlation, &operands, [dy_sum, correlation]);
                    correlation
                        .iter_mut()
                        .zip(&*invstd)
                        .for_each(|(sum, invstd)| *sum *= invstd.widen());
                    for (target, values) in sums.into_iter().zip([&*correlation, &*dy_sum]) {
                        target.into_iter().for_each(|it| {
                            cpu.kernels.copy(Raw::of(values, Layout::dense(shape)), it)
                        });
                    }
                    for first in (0..len).step_by(size) {
                        let mean = |sums: &[f64]| {
                            (first..first + size).map(|c| sums[c] * factor[c].widen()).sum::<f64>()
                                / (size as f64 * slab.pixels)
                        };
                        slope[first..][..size]
                            .fill(A::narrow(-mean(correlation) * invstd[first].widen()));
                        shift[first..][..size].fill(A::narrow(-mean(dy_sum)));
                    }
                });
                if let Some(dx) = dx {
                    slab.map(
                        Formula::GroupGradient,
                        &[&dy, &x],
                        &[centre, invstd, slope, shift, factor],
                        &mut channels(dx),
                    );
                }
            });
        },
    );
}
