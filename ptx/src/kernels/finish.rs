//! The epilogue that every convolution kernel fuses.

use monokern_formulas::Formula;

use super::choice::Choice;
use crate::arguments::{Activation, Finish};
use crate::builder::{Element, Global, Param, Real, Reg, when};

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
        when(self.activation().is_present(), || {
            self.activation()
                .choice()
                .apply_to_each(&Vec::from_iter(values.iter().map(|&value| vec![value])));
        });
        let (target, mut values) = (Global::<T>::new(self.target().get()), values.into_iter());
        for packet in packets {
            let results = Vec::from_iter(values.by_ref().take(packet.sums.len()).map(T::narrow));
            target.offset(packet.offsets[0]).store_if(packet.is_present, &results);
        }
    }
}

impl Param<Activation> {
    pub(super) fn is_present(self) -> Reg<bool> {
        self.formula().is_set()
    }

    pub(super) fn choice<A: Real + Element>(self) -> Choice<A> {
        Choice::new(Formula::is_activation, self.formula().get().to_u32(), |i| {
            self.parameters().at(i)
        })
    }
}
