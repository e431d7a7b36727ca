//! The weighted sum of two tensors.

use super::channelwise::{Arrangement, SLAB};
use super::info::CpuInfo;
use super::kernel::{Formula, Real};
use crate::backend::InOut;
use crate::tensor::Raw;

pub(super) fn forward<A: Real>(cpu: &CpuInfo, scales: [f64; 2], other: Raw, mut data: InOut) {
    let layouts = [*data.source().layout(), *other.layout(), *data.output.layout()];
    let arrangement = Arrangement::new(cpu, None, &layouts.each_ref());
    let (formula, unused) = (Formula::WeightedSum(scales), [A::zero(); SLAB]);
    for slab in arrangement.busy_slabs(false) {
        let inputs = [data.input, Some(other)];
        arrangement.map(&slab, formula, inputs, [&unused; 4], data.output.reborrow());
    }
}
