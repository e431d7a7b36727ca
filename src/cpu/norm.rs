//! Batch norm: for each slab of channels, a pass for sums and a pass for the result.

use std::ops::Range;

use super::arena::with_buffer;
use super::channelwise::{Arrangement, SLAB, load, per_channel, store};
use super::info::CpuInfo;
use super::kernel::{Formula, Real, Sum};
use super::partial;
use crate::backend::InOut;
use crate::op::{NormBackward, NormForward, RawStatistics, Spread, Update};
use crate::tensor::{Raw, RawMut};

/// Lends `N` per-channel buffers of the kernels' type, and two of `f64`.
fn with_buffers<A: Real, const N: usize>(work: impl FnOnce([&mut [A]; N], [&mut [f64]; 2])) {
    with_buffer::<A, _>(4 * SLAB, |narrow| {
        with_buffer::<f64, _>(2 * SLAB, |wide| work(per_channel(narrow), per_channel(wide)));
    });
}

/// The slab's means and sums of squared distances from them. Returns the count of each.
fn own_moments<A: Real>(
    cpu: &CpuInfo,
    arrangement: &Arrangement,
    slab: &Range<usize>,
    x: Raw,
    spare: &mut [A],
    [mean, squares]: [&mut [f64]; 2],
) -> f64 {
    let zeros = load(cpu.kernels, None, slab, A::zero(), spare);
    arrangement.reduce(slab, Sum::Moments, [x; 2], zeros, [mean, squares]);
    // Rounding can leave a sum of squares just below zero.
    squares[..slab.len()].iter_mut().filter(|sum| **sum < 0.0).for_each(|sum| *sum = 0.0);
    arrangement.pixels() as f64
}

pub(super) fn moments<A: Real>(cpu: &CpuInfo, x: Raw, mut target: RawMut) {
    let arrangement = Arrangement::new(cpu, Some(1), &[x.layout()]);
    with_buffers::<A, 1>(|[spare], [mean, squares]| {
        for slab in arrangement.slabs() {
            let count = own_moments(cpu, &arrangement, &slab, x, spare, [mean, squares]);
            partial::store(cpu.kernels, count, [mean, squares], &slab, target.reborrow());
        }
    });
}

pub(super) fn forward<A: Real>(cpu: &CpuInfo, mut norm: NormForward, mut data: InOut) {
    let (kernels, eps, momentum) = (cpu.kernels, norm.eps, norm.momentum);
    let arrangement =
        Arrangement::new(cpu, Some(1), &[data.source().layout(), data.output.layout()]);
    let has_results = matches!(&norm.statistics, RawStatistics::Batch { running, saved, .. }
        if running.iter().chain(saved).any(Option::is_some));
    with_buffers::<A, 4>(|[centre, scale, shift, invstd], [mean, squares]| {
        for slab in arrangement.busy_slabs(has_results) {
            let (invstd, len) = (&mut invstd[..slab.len()], slab.len());
            match &mut norm.statistics {
                RawStatistics::Running { mean, var } => {
                    load(kernels, Some(*mean), &slab, A::zero(), centre);
                    invert_variance(load(kernels, Some(*var), &slab, A::zero(), invstd), eps);
                }
                RawStatistics::Batch { parts, running, saved } => {
                    let count = match parts {
                        Some(parts) => {
                            partial::merge_moments(kernels, *parts, &slab, [mean, squares])
                        }
                        None => own_moments(
                            cpu,
                            &arrangement,
                            &slab,
                            data.source(),
                            centre,
                            [mean, squares],
                        ),
                    };
                    for c in 0..len {
                        centre[c] = A::narrow(mean[c]);
                        invstd[c] = A::narrow(if count > 0.0 {
                            (squares[c] / count + eps).sqrt().recip()
                        } else {
                            0.0
                        });
                    }
                    for (saved, values) in saved.iter_mut().zip([&*centre, invstd]) {
                        if let Some(saved) = saved {
                            kernels.copy(
                                Raw::flat(&values[..len]),
                                saved.reborrow().narrow(0, slab.clone()),
                            );
                        }
                    }
                    let batch = [(&*mean, momentum), (&*squares, momentum / (count - 1.0))];
                    for (running, (values, share)) in
                        running.iter_mut().zip(batch).filter(|_| count > 1.0)
                    {
                        if let Some(running) = running {
                            let blend =
                                load(kernels, Some(running.as_raw()), &slab, A::zero(), scale);
                            for (old, new) in blend.iter_mut().zip(values) {
                                *old = A::narrow(old.widen() * (1.0 - momentum) + new * share);
                            }
                            kernels
                                .copy(Raw::flat(blend), running.reborrow().narrow(0, slab.clone()));
                        }
                    }
                }
            }
            multiply(load(kernels, norm.weight, &slab, A::one(), scale), invstd);
            load(kernels, norm.bias, &slab, A::zero(), shift);
            arrangement.map(
                &slab,
                Formula::Normalize,
                [data.input; 2],
                [centre, scale, shift, shift],
                data.output.reborrow(),
            );
        }
    });
}

/// `dy` is `None` if it is `dx`.
pub(super) fn backward<A: Real>(
    cpu: &CpuInfo,
    mut norm: NormBackward,
    dy: Option<Raw>,
    mut dx: Option<RawMut>,
) {
    let kernels = cpu.kernels;
    let layouts =
        [dy, dx.as_ref().map(RawMut::as_raw)].map(|view| *view.unwrap_or(norm.x).layout());
    let arrangement = Arrangement::new(cpu, Some(1), &[norm.x.layout(), &layouts[0], &layouts[1]]);
    let pixels = arrangement.pixels() as f64;
    let has_results =
        norm.partial.is_some() || norm.grads.weight.is_some() || norm.grads.bias.is_some();
    let needs_own_sums = has_results || (norm.training && norm.parts.is_none() && dx.is_some());
    with_buffers::<A, 4>(|[centre, scale, slope, shift], [dy_sum, correlation]| {
        for slab in arrangement.busy_slabs(has_results) {
            load(kernels, Some(norm.mean), &slab, A::zero(), centre);
            let invstd = load(kernels, Some(norm.deviation), &slab, A::zero(), slope);
            if let Spread::Variance { eps } = norm.spread {
                invert_variance(invstd, eps);
            }
            let normalize = |sums: &mut [f64]| {
                sums.iter_mut().zip(&*invstd).for_each(|(sum, invstd)| *sum *= invstd.widen())
            };
            if needs_own_sums {
                let dy = dy.or(dx.as_ref().map(RawMut::as_raw)).expect("there is a dy");
                arrangement.reduce(
                    &slab,
                    Sum::Correlation,
                    [dy, norm.x],
                    centre,
                    [dy_sum, correlation],
                );
                if let Some(target) = &mut norm.partial {
                    partial::store(
                        kernels,
                        pixels,
                        [dy_sum, correlation],
                        &slab,
                        target.reborrow(),
                    );
                }
                normalize(correlation);
                store_gradient(cpu, correlation, &slab, &mut norm.grads.weight, norm.grads.update);
                store_gradient(cpu, dy_sum, &slab, &mut norm.grads.bias, norm.grads.update);
            }
            let Some(dx) = &mut dx else { continue };
            let count = norm.parts.map_or(pixels, |parts| {
                let count = partial::merge_sums(kernels, parts, &slab, [dy_sum, correlation]);
                normalize(correlation);
                count
            });
            multiply(load(kernels, norm.weight, &slab, A::one(), scale), invstd);
            if norm.training {
                for c in 0..slab.len() {
                    let factor = -scale[c].widen() * count.recip();
                    slope[c] = A::narrow(factor * correlation[c] * slope[c].widen());
                    shift[c] = A::narrow(factor * dy_sum[c]);
                }
                arrangement.map(
                    &slab,
                    Formula::NormGradient,
                    [dy, Some(norm.x)],
                    [centre, scale, slope, shift],
                    dx.reborrow(),
                );
            } else {
                let zeros = load(kernels, None, &slab, A::zero(), shift);
                arrangement.map(
                    &slab,
                    Formula::Normalize,
                    [dy; 2],
                    [zeros, scale, zeros, zeros],
                    dx.reborrow(),
                );
            }
        }
    });
}

fn store_gradient(
    cpu: &CpuInfo,
    values: &[f64],
    slab: &Range<usize>,
    target: &mut Option<RawMut>,
    update: Update,
) {
    if let Some(target) = target {
        store(cpu, values, slab, target.reborrow(), update);
    }
}

fn invert_variance<A: Real>(values: &mut [A], eps: f64) {
    values.iter_mut().for_each(|value| *value = A::narrow((value.widen() + eps).sqrt().recip()));
}

fn multiply<A: Real>(values: &mut [A], factors: &[A]) {
    values.iter_mut().zip(factors).for_each(|(value, &factor)| *value = *value * factor);
}
