//! The epilogue that every convolution kernel fuses.

use monokern_formulas::Formula;

use crate::arguments::Finish;
use crate::builder::{Element, Global, Param, Real, Reg, for_range, when};

/// The values that a thread takes through a formula together.
const IN_FLIGHT: usize = 2;

/// Sums that lie side by side in the target, with what belongs to their channels.
pub(super) struct Packet<A> {
    /// Whether they are part of the target at all.
    pub is_present: Reg<bool>,
    /// Their offsets in the target and in the residual.
    pub offsets: [Reg<u64>; 2],
    pub sums: Vec<Reg<A>>,
    pub biases: Vec<Reg<A>>,
    pub slopes: Vec<Reg<A>>,
}

impl Param<Finish> {
    /// The bias and the slope of a channel.
    pub(super) fn coefficients<T: Element>(self, channel: Reg<u32>) -> [Reg<T::Acc>; 2] {
        [self.bias(), self.slopes()].map(|values| values.load_or::<T>(channel, 0.0))
    }

    /// Finishes and stores the packets. Each stage takes them all, so that their loads overlap.
    pub(super) fn store<T: Element>(self, packets: &[Packet<T::Acc>]) {
        let scalar = |value: Param<f64>| T::Acc::from_f64(value.get());
        let scale = scalar(self.scale());
        let each =
            || packets.iter().flat_map(|packet| (0..packet.sums.len()).map(move |i| (packet, i)));
        let values = Vec::from_iter(each().map(|(p, i)| p.sums[i].mul_add(scale, p.biases[i])));
        when(self.residual().is_set(), || {
            let residual = Global::<T>::new(self.residual().get());
            let load = |p: &Packet<_>| {
                residual.offset(p.offsets[1]).load_if(p.is_present, p.sums.len() as u32)
            };
            let terms = Vec::from_iter(packets.iter().flat_map(load));
            values.iter().zip(terms).for_each(|(value, term)| value.increase(T::widen(term)));
        });
        when(self.clamps().is_set(), || {
            let [least, most] = [0, 1].map(|end| scalar(self.limits().at(end)));
            // `min` and `max` would drop a NaN.
            for value in &values {
                value.set_if(value.lt(least), least);
                value.set_if(value.gt(most), most);
            }
        });
        when(self.slopes().is_present(), || {
            for (&value, (packet, i)) in values.iter().zip(each()) {
                value.set(Formula::PRelu.apply(&[value, packet.slopes[i]])[0]);
            }
        });
        for &formula in Formula::ALL.iter().filter(|formula| formula.is_unary()) {
            when(self.formula().get().eq(formula as u32 + 1), || {
                apply_in_a_loop(&values, |value| formula.apply(&[value])[0]);
            });
        }
        let (target, mut values) = (Global::<T>::new(self.target().get()), values.into_iter());
        for packet in packets {
            let results = Vec::from_iter(values.by_ref().take(packet.sums.len()).map(T::narrow));
            target.offset(packet.offsets[0]).store_if(packet.is_present, &results);
        }
    }
}

/// Replaces each of `values` with `function` of it. A loop rotates them through the first registers,
/// so that the function's code is there only [`IN_FLIGHT`] times.
fn apply_in_a_loop<A: Real>(values: &[Reg<A>], function: impl Fn(Reg<A>) -> Reg<A>) {
    let width = if values.len().is_multiple_of(IN_FLIGHT) { IN_FLIGHT } else { 1 };
    for_range(0, (values.len() / width) as u32, 1, |_| {
        let results = Vec::from_iter(values[..width].iter().copied().map(function));
        let rotated = values[width..].iter().chain(&results);
        values.iter().zip(rotated).for_each(|(value, &next)| value.set(next));
    });
}
