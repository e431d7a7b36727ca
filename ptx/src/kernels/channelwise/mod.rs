//! Kernels in which a thread keeps to a few channels, and visits some of their pixels.
//!
//! What belongs to a channel, a coefficient or a sum, thus stays in registers. The host gives the
//! lowest bits of a thread's index to channels or to pixels, whichever lie side by side.

pub mod conclude;
pub mod map;
pub mod reduce;
pub mod rows;

use super::index::Place;
use crate::arguments::{Lanes, MAX_TENSORS, Team};
use crate::builder::{
    Element, Global, Param, Real, Reg, Shared, WARP, barrier, either, exit_if, for_range, repeat,
    thread_index,
};

/// The threads of a block, in every kernel but the GEMM's.
pub const TEAM_THREADS: u32 = 8 * WARP;

/// A thread's share of a [`Team`]'s work.
pub(super) struct Member {
    team: Param<Team>,
    width: u32,
    /// Its packet of channels, or the last one if it has none.
    packet: Reg<u32>,
    has_channels: Reg<bool>,
    /// The offsets of that packet in each tensor.
    pub offsets: [Reg<u64>; MAX_TENSORS],
    pixel_lane: Reg<u32>,
    /// Which block of pixels it works on.
    pub pixel_block: Reg<u32>,
}

/// A packet of pixels, and whether it is one of the thread's.
pub(super) type Visit<const T: usize, const C: usize> = (Place<T, C>, Reg<bool>);

impl Member {
    pub fn new(team: Param<Team>, block: Reg<u32>, width: u32) -> Self {
        let lane = |lanes: Param<Lanes>| {
            (thread_index() >> lanes.shift().get()) & (lanes.count().get() - 1)
        };
        let (pixel_block, channel_block) = team.channel_blocks().divide(block);
        let wanted =
            channel_block.mul_add(team.channel_lanes().count().get(), lane(team.channel_lanes()));
        let packet = wanted.min(team.channels().count().get() - 1);
        let Place { offsets, coordinates: [] } = team.channels().locate(packet);
        let pixel_lane = lane(team.pixel_lanes());
        Self {
            team,
            width,
            packet,
            has_channels: packet.eq(wanted),
            offsets,
            pixel_lane,
            pixel_block,
        }
    }

    /// The channel of each element of a packet.
    pub fn channels(&self) -> Vec<Reg<u32>> {
        let packs_channels = self.team.packs_channels().is_set();
        let channel =
            |i: u32| packs_channels.select(self.packet.mul_add(self.width, i), self.packet);
        (0..self.width).map(channel).collect()
    }

    /// Hands `visit` the thread's packets of pixels, `batch` at a time.
    pub fn visit<const T: usize, const C: usize>(
        &self,
        batch: u32,
        visit: impl FnOnce(Vec<Visit<T, C>>),
    ) {
        let (pixels, share) = (self.team.pixels(), self.team.block_pixels().get());
        let (start, lanes) = (self.pixel_block * share, self.team.pixel_lanes().count().get());
        let end = self.has_channels.select((start + share).min(pixels.count().get()), 0);
        for_range(start + self.pixel_lane, end, lanes * batch, |first| {
            let numbers = Vec::from_iter((0..batch).map(|i| lanes.mul_add(i, first)));
            let places = pixels.locate_each(&numbers).into_iter();
            visit(places.zip(numbers).map(|(place, number)| (place, number.lt(end))).collect());
        });
    }

    /// Loads `count` packets, or zeros for those that are absent, whether or not they are aligned.
    /// So the order of a sum need not depend on addresses.
    pub fn load<T: Element>(
        &self,
        count: usize,
        packets: impl Fn() -> Vec<(Global<T>, Reg<bool>)>,
    ) -> Vec<Vec<Reg<T::Acc>>> {
        let zeros = |_| Vec::from_iter((0..self.width).map(|_| Reg::zero()));
        let values = Vec::from_iter((0..count).map(zeros));
        // Each branch works out its own addresses, so that they need not all be held at once.
        let load = |width: u32| {
            for ((pointer, is_present), values) in packets().into_iter().zip(&values) {
                for (i, part) in (0..).zip(values.chunks(width as usize)) {
                    pointer.at(i * width).load_into_if(is_present, part);
                }
            }
        };
        if self.width == 1 {
            load(1);
        } else {
            either(self.team.is_aligned().is_set(), |is_aligned| {
                load(if is_aligned { self.width } else { 1 })
            });
        }
        values.into_iter().map(|packet| packet.into_iter().map(T::widen).collect()).collect()
    }

    /// Merges the sums of all the block's threads that have the same channels: by shuffles within
    /// a warp, then through shared memory. Only the thread that holds the result goes on.
    pub fn gather<A: Real>(&self, sums: &[Reg<A>], merge: impl Fn(&[Reg<A>], &[Reg<A>])) {
        let lanes = self.team.pixel_lanes();
        let (nearest, span) =
            (Reg::new(1) << lanes.shift().get(), lanes.count().get() << lanes.shift().get());
        merge_lanes(sums, nearest, span.min(WARP), &merge);
        let own = Shared::<A>::new(0).index(thread_index());
        (0..).zip(sums).for_each(|(i, &sum)| own.at(i * TEAM_THREADS).store(sum));
        barrier();
        exit_if(self.pixel_lane.ne(0) | !self.has_channels);
        let step = nearest.max(WARP);
        for_range(step, span, step, |distance| {
            let other = own.index(distance);
            merge(
                sums,
                &Vec::from_iter((0..sums.len() as u32).map(|i| other.at(i * TEAM_THREADS).load())),
            );
        });
    }
}

/// Merges the sums of the lanes whose indices differ in the bits from `lowest` to below `end`.
fn merge_lanes<A: Real>(
    sums: &[Reg<A>],
    lowest: Reg<u32>,
    end: Reg<u32>,
    merge: impl Fn(&[Reg<A>], &[Reg<A>]),
) {
    let bit = Reg::new(lowest);
    repeat(
        || bit.lt(end),
        || {
            merge(sums, &Vec::from_iter(sums.iter().map(|sum| sum.exchange(bit))));
            bit.increase(bit);
        },
    );
}
