//! The first stage of a sum over each channel's pixels: one partial sum from each block.

use monokern_formulas::Sum;

use super::Member;
use crate::arguments::{MAX_TENSORS, Reduce, Slots};
use crate::builder::{Element, Global, Param, Real, Reg, block_index, when};
use crate::slot_fields;

/// The packets that a thread has in flight.
const BATCH: u32 = 4;

pub fn reduce<T: Element>(p: Param<Reduce>, sum: Sum, width: u32) {
    let (member, fields) = (Member::new(p.team(), block_index(), width), slot_fields(sum) as usize);
    let (inputs, parameters) = match sum {
        Sum::Of(terms) => (terms.inputs(), terms.parameters()),
        Sum::Correlation => (2, 0),
        Sum::Moments => (1, 0),
    };
    let addresses =
        Vec::from_iter((0..inputs).map(|i| p.operands().at(i).get() + member.offsets[i]));
    let centre = |channel| p.centre().load_or::<T::Acc>(channel, 0.0);
    let centres = (sum == Sum::Correlation)
        .then(|| Vec::from_iter(member.channels().into_iter().map(centre)));
    let sums = Vec::from_iter((0..width as usize * fields).map(|_| Reg::<T::Acc>::zero()));
    let count = Reg::zero();

    member.visit::<MAX_TENSORS, 0>(BATCH / inputs as u32, |visits| {
        let pointers = visits.iter().flat_map(|&(place, is_present)| {
            addresses.iter().zip(place.offsets).map(move |(&address, offset)| {
                (Global::<T>::read_only(address + offset), is_present)
            })
        });
        let loaded = member.load(visits.len() * inputs, || pointers.clone().collect());
        for ((place, is_present), packets) in visits.iter().zip(loaded.chunks(inputs)) {
            when(*is_present, || {
                count.increase(T::Acc::from(1.0));
                let share = (sum == Sum::Moments).then(|| count.recip());
                // With parameters a packet never runs across pixels, so its elements share them.
                let parameters = Vec::from_iter((inputs..inputs + parameters).map(|i| {
                    Global::read_only(p.operands().at(i).get() + place.offsets[i]).load()
                }));
                for (i, sums) in sums.chunks(fields).enumerate() {
                    let (a, b) = (packets[0][i], packets[inputs - 1][i]);
                    if let Some(share) = share {
                        // Welford's update.
                        let distance = a - sums[1];
                        sums[1].add_product(distance, share);
                        sums[2].add_product(distance, a - sums[1]);
                    } else if let Some(centres) = &centres {
                        sums[1].increase(a);
                        sums[2].add_product(a, b - centres[i]);
                    } else if let Sum::Of(terms) = sum {
                        let inputs = packets.iter().map(|packet| packet[i]);
                        let operands = Vec::from_iter(inputs.chain(parameters.iter().copied()));
                        let terms = terms.apply(&operands);
                        sums.iter().zip(terms).for_each(|(sum, term)| sum.increase(term));
                    }
                }
            });
        }
    });

    if !matches!(sum, Sum::Of(_)) {
        sums.iter().step_by(fields).for_each(|first| first.set(count));
    }
    member.gather(&sums, |own, other| {
        own.chunks(fields)
            .zip(other.chunks(fields))
            .for_each(|(own, other)| merge(sum, own, other));
    });
    for (slot, sums) in member.slots(p.slots()).into_iter().zip(sums.chunks(fields)) {
        (0..).zip(sums).for_each(|(field, &sum)| slot.at(field).store(sum));
    }
}

impl Member {
    /// The block's slot for each element of the thread's packet.
    pub fn slots<A: Real>(&self, slots: Param<Slots>) -> Vec<Global<A>> {
        let channel = slots.address().get() + self.offsets[MAX_TENSORS - 1];
        let first = self.pixel_block.to_u64().mul_add(slots.block_stride().get(), channel);
        let slot = |i: u32| Global::new(slots.element_stride().get().mul_add(u64::from(i), first));
        (0..self.width).map(slot).collect()
    }
}

/// Adds another partial sum to `own`.
pub fn merge<A: Real>(sum: Sum, own: &[Reg<A>], other: &[Reg<A>]) {
    if sum != Sum::Moments {
        return own.iter().zip(other).for_each(|(own, &other)| own.increase(other));
    }
    // The update of Chan, Golub and LeVeque. An empty side must not meet an overflowing square.
    let (count, distance) = (own[0] + other[0], other[1] - own[1]);
    let step = other[0].gt(A::from(0.0)).select(distance * (other[0] / count), A::from(0.0));
    own[2].increase((step * own[0]).mul_add(distance, other[2]));
    own[1].increase(step);
    own[0].set(count);
}
