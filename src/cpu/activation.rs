//! ReLU and PReLU.

use super::arena::with_buffer;
use super::channelwise::{Arrangement, SLAB, load, per_channel, store};
use super::info::CpuInfo;
use super::kernel::{Formula, Real, Sum};
use crate::backend::InOut;
use crate::op::{Activation, Update};
use crate::tensor::{Raw, RawMut};

pub(super) fn forward<A: Real>(cpu: &CpuInfo, slopes: Option<Raw>, data: InOut) {
    let activation = if slopes.is_some() { Activation::PRelu(()) } else { Activation::RELU };
    apply::<A>(cpu, Formula::Activate(activation), slopes, data.input, data);
}

pub(super) fn backward<A: Real>(cpu: &CpuInfo, slopes: Option<Raw>, x: Raw, data: InOut) {
    let formula = if slopes.is_some() { Formula::PReluGradient } else { Formula::ReluGradient };
    apply::<A>(cpu, formula, slopes, Some(x), data);
}

fn apply<A: Real>(
    cpu: &CpuInfo,
    formula: Formula,
    slopes: Option<Raw>,
    second: Option<Raw>,
    mut data: InOut,
) {
    let layouts =
        [*data.source().layout(), *second.unwrap_or(data.source()).layout(), *data.output.layout()];
    let arrangement = Arrangement::new(cpu, slopes.map(|_| 1), &layouts.each_ref());
    with_buffer::<A, _>(2 * SLAB, |buffer| {
        let [bias, slope] = per_channel(buffer);
        for slab in arrangement.busy_slabs(false) {
            // Adding negative zero changes nothing, not even the sign of a zero.
            let bias = load(cpu.kernels, None, &slab, A::neg_zero(), bias);
            let slope = load(cpu.kernels, slopes, &slab, A::zero(), slope);
            arrangement.map(
                &slab,
                formula,
                [data.input, second],
                [bias, slope, bias, bias],
                data.output.reborrow(),
            );
        }
    });
}

pub(super) fn slope_gradient<A: Real>(
    cpu: &CpuInfo,
    x: Raw,
    dy: Raw,
    mut dslopes: RawMut,
    update: Update,
) {
    let arrangement = Arrangement::new(cpu, Some(1), &[x.layout(), dy.layout()]);
    let (is_shared, mut total) = (dslopes.shape() == [1], 0.0);
    with_buffer::<f64, _>(2 * SLAB, |buffer| {
        let [unused, sums] = per_channel(buffer);
        for slab in arrangement.busy_slabs(!is_shared) {
            arrangement.reduce(&slab, Sum::Slope, [dy, x], &[A::zero(); SLAB], [unused, sums]);
            if is_shared {
                total += sums[..slab.len()].iter().sum::<f64>();
            } else {
                store(cpu, sums, &slab, dslopes.reborrow(), update);
            }
        }
    });
    if is_shared {
        store(cpu, &[total], &(0..1), dslopes, update);
    }
}
