//! Batch norm: for each slab of channels, a pass for sums and a pass for the result.

mod fused;
pub(super) mod group;
mod partial;
mod serial;

pub(super) use fused::{assign, fused_gradients, fused_rows, gradient_block};
pub(crate) use serial::SerialNorm;

use std::ops::Range;

use monokern_formulas::{Formula, Sum};

use super::arena::with_buffers;
use super::grid::{even_part, pieces};
use super::info::CpuInfo;
use super::kernel::{KernelTable, Real};
use super::strided::{Operands, SLAB};
use crate::backend::{NormBackward, NormForward, RawStatistics, Spread, Update};
use crate::element::DType;
use crate::tensor::{Raw, RawMut, Strided};

/// The channels that are handled together.
struct Slab<'a> {
    cpu: &'a CpuInfo,
    channels: Range<usize>,
    /// The values in each channel.
    pixels: f64,
}

/// Calls `visit` on each slab of `x`, with `N` buffers of the kernels' type and two of `f64`. Each
/// has a value for each channel.
fn for_each_slab<A: Real, const N: usize>(
    cpu: &CpuInfo,
    x: &Raw,
    has_results: bool,
    mut visit: impl FnMut(&Slab, [&mut [A]; N], [&mut [f64]; 2]),
) {
    let total = x.shape()[1];
    let pixels = x.shape()[0] * x.shape()[2..].iter().product::<usize>();
    // An empty tensor may have more channels than could ever be visited.
    if pixels == 0 && !has_results {
        return;
    }
    // Channels that are each a run of memory are taken few enough for a second pass to find them
    // in the cache.
    let cached = 8 * cpu.l2_bytes / size_of::<f32>();
    let is_cut = x.strides()[1].unsigned_abs() >= 16 && pixels * total > cached;
    let most = if is_cut { (cached / pixels).clamp(1, SLAB) } else { SLAB };
    for channels in pieces(0..total, if total <= most { most } else { even_part(total, most, 1) }) {
        let (len, slab) = (channels.len(), Slab { cpu, channels, pixels: pixels as f64 });
        with_buffers(len, |narrow| with_buffers(len, |wide| visit(&slab, narrow, wide)));
    }
}

impl Slab<'_> {
    fn kernels(&self) -> &'static KernelTable {
        self.cpu.kernels
    }

    /// The slab's part of an activation.
    #[inline(always)]
    fn of<B>(&self, view: Strided<B>) -> Strided<B> {
        if self.channels.len() == view.shape()[1] {
            view
        } else {
            view.narrow(1, self.channels.clone())
        }
    }

    /// Copies the slab's part of a tensor with a value for each channel.
    #[inline]
    fn load<A: Real>(&self, tensor: &Raw, values: &mut [A]) {
        match tensor.dense_slice() {
            Some(all) => values.copy_from_slice(&all[self.channels.clone()]),
            None => {
                self.kernels().copy(tensor.narrow(0, self.channels.clone()), RawMut::flat(values))
            }
        }
    }

    #[inline]
    fn load_or<A: Real>(&self, tensor: &Option<Raw>, default: A, values: &mut [A]) {
        match tensor {
            Some(tensor) => self.load(tensor, values),
            None => values.fill(default),
        }
    }

    /// The reverse, if there is such a tensor.
    #[inline]
    fn store<A: Real>(&self, values: &[A], tensor: &mut Option<RawMut>, update: Update) {
        let Some(tensor) = tensor else { return };
        match tensor.reborrow().into_dense_slice().filter(|_| update == Update::STORE) {
            Some(all) => all[self.channels.clone()].copy_from_slice(values),
            None => {
                let target = tensor.reborrow().narrow(0, self.channels.clone());
                self.kernels().update(Raw::flat(values), target, update);
            }
        }
    }

    /// Finds the means, and the sums of squared distances from them.
    fn moments<A: Real>(&self, x: &Raw, [mean, squares]: [&mut [f64]; 2]) {
        let x = Operands::reading(&self.of(*x));
        self.cpu.sum_channels::<A>(Sum::Moments, &x, [mean, squares]);
        if A::DTYPE != DType::F64 && !squares.iter().all(|sum| sum.is_finite()) {
            // The channels that overflowed get their sums in `f64`. The others keep their bits.
            with_buffers(mean.len(), |[wide_mean, wide_squares]| {
                self.cpu.sum_channels::<f64>(Sum::Moments, &x, [wide_mean, wide_squares]);
                for c in 0..mean.len() {
                    if !squares[c].is_finite() {
                        (mean[c], squares[c]) = (wide_mean[c], wide_squares[c]);
                    }
                }
            });
        }
        // Rounding can leave a sum of squares just below zero.
        squares.iter_mut().filter(|sum| **sum < 0.0).for_each(|sum| *sum = 0.0);
    }

    #[inline]
    fn map<A: Real>(
        &self,
        formula: Formula,
        inputs: &[&Raw],
        parameters: &[&[A]],
        output: &mut RawMut,
    ) {
        let mut operands = Operands::writing(self.of(output.reborrow()));
        inputs.iter().for_each(|&&input| _ = operands.and(&self.of(input)));
        parameters.iter().for_each(|values| _ = operands.along(1, &Raw::flat(values)));
        self.cpu.map::<A>(formula, &operands);
    }
}

pub(super) fn moments<A: Real>(cpu: &CpuInfo, x: Raw, mut target: RawMut) {
    for_each_slab::<A, 0>(cpu, &x, true, |slab, [], [mean, squares]| {
        slab.moments::<A>(&x, [mean, squares]);
        slab.store_partial(slab.pixels, [mean, squares], target.reborrow());
    });
}

/// With no `y`, it only records the statistics.
pub(super) fn forward<A: Real>(
    cpu: &CpuInfo,
    norm: &mut NormForward,
    x: &Raw,
    mut y: Option<&mut RawMut>,
) {
    let NormForward { eps, momentum, ref weight, ref bias, ref mut statistics } = *norm;
    let has_results = matches!(statistics, RawStatistics::Batch { running, saved, .. }
        if running.iter().chain(saved.iter()).any(Option::is_some));
    for_each_slab::<A, 4>(
        cpu,
        x,
        has_results,
        |slab, [centre, scale, shift, invstd], [mean, squares]| {
            match statistics {
                RawStatistics::Running { mean, var } => {
                    slab.load(mean, centre);
                    slab.load(var, invstd);
                    invert_variance(invstd, eps);
                }
                RawStatistics::Batch { parts, running, saved } => {
                    let mut count = slab.pixels;
                    match parts {
                        Some(parts) => {
                            count = slab.merge_parts(Sum::Moments, *parts, [mean, squares])
                        }
                        None => slab.moments::<A>(x, [mean, squares]),
                    }
                    let share = count.recip();
                    for c in 0..centre.len() {
                        let inverse = (squares[c] * share + eps).sqrt().recip();
                        centre[c] = A::narrow(mean[c]);
                        invstd[c] = A::narrow(if count > 0.0 { inverse } else { 0.0 });
                    }
                    slab.store(centre, &mut saved[0], Update::STORE);
                    slab.store(invstd, &mut saved[1], Update::STORE);
                    let batch = [(&*mean, momentum), (&*squares, momentum / (count - 1.0))];
                    for (running, (values, share)) in running.iter_mut().zip(batch) {
                        let Some(old) = running.as_ref().filter(|_| count > 1.0) else { continue };
                        slab.load(&old.as_raw(), scale);
                        for (old, new) in scale.iter_mut().zip(values) {
                            *old = A::narrow(old.widen() * (1.0 - momentum) + new * share);
                        }
                        slab.store(scale, running, Update::STORE);
                    }
                }
            }
            if let Some(y) = &mut y {
                slab.load_or(weight, A::one(), scale);
                slab.load_or(bias, A::zero(), shift);
                multiply(scale, invstd);
                slab.map(Formula::Normalize, &[x], &[centre, scale, shift], y);
            }
        },
    );
}

pub(super) fn backward<A: Real>(
    cpu: &CpuInfo,
    norm: &mut NormBackward,
    dy: &Raw,
    mut dx: Option<&mut RawMut>,
) {
    let NormBackward { ref x, training, ref parts, ref mut grads, ref mut partial, .. } = *norm;
    let has_results = partial.is_some() || grads.weight.is_some() || grads.bias.is_some();
    let needs_own_sums = has_results || (training && parts.is_none() && dx.is_some());
    for_each_slab::<A, 4>(
        cpu,
        x,
        has_results,
        |slab, [centre, scale, slope, shift], [dy_sum, correlation]| {
            slab.load(&norm.mean, centre);
            let invstd = &mut *slope;
            slab.load(&norm.deviation, invstd);
            if let Spread::Variance { eps } = norm.spread {
                invert_variance(invstd, eps);
            }
            let normalize = |sums: &mut [f64]| {
                sums.iter_mut().zip(&*invstd).for_each(|(sum, invstd)| *sum *= invstd.widen())
            };
            if needs_own_sums {
                let mut operands = Operands::reading(&slab.of(*dy));
                operands.and(&slab.of(*x)).along(1, &Raw::flat(centre));
                cpu.sum_channels::<A>(Sum::Correlation, &operands, [dy_sum, correlation]);
                if let Some(target) = partial {
                    slab.store_partial(slab.pixels, [dy_sum, correlation], target.reborrow());
                }
                normalize(correlation);
                slab.store(correlation, &mut grads.weight, grads.update);
                slab.store(dy_sum, &mut grads.bias, grads.update);
            }
            let Some(dx) = &mut dx else { return };
            let mut count = slab.pixels;
            if let Some(parts) = parts {
                count = slab.merge_parts(Sum::Correlation, *parts, [dy_sum, correlation]);
                normalize(correlation);
            }
            slab.load_or(&norm.weight, A::one(), scale);
            multiply(scale, invstd);
            if !training {
                shift.fill(A::zero());
                return slab.map(Formula::Normalize, &[dy], &[shift, scale, shift], dx);
            }
            let share = count.recip();
            for c in 0..scale.len() {
                slope[c] = A::narrow(-share * correlation[c] * slope[c].widen());
                shift[c] = A::narrow(-share * dy_sum[c]);
            }
            slab.map(Formula::NormGradient, &[dy, x], &[centre, scale, slope, shift], dx);
        },
    );
}

fn invert_variance<A: Real>(values: &mut [A], eps: f64) {
    values.iter_mut().for_each(|value| *value = A::narrow((value.widen() + eps).sqrt().recip()));
}

fn multiply<A: Real>(values: &mut [A], factors: &[A]) {
    values.iter_mut().zip(factors).for_each(|(value, &factor)| *value = *value * factor);
}
