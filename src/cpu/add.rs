//! The weighted sum of two tensors.

use super::channelwise::{Arrangement, SLAB};
use super::kernel::{Formula, Real};
use super::machine::Machine;
use crate::plan::InOut;
use crate::tensor::Raw;

pub(super) fn forward<A: Real>(machine: &Machine, scales: [f64; 2], other: Raw, mut data: InOut) {
    let layouts = [*data.source().layout(), *other.layout(), *data.output.layout()];
    let arrangement = Arrangement::new(machine, None, &layouts.each_ref());
    let (formula, unused) = (Formula::WeightedSum(scales), [A::zero(); SLAB]);
    for slab in arrangement.busy_slabs(false) {
        let inputs = [data.input, Some(other)];
        arrangement.map(&slab, formula, inputs, [&unused; 4], data.output.reborrow());
    }
}
