//! Shares channels and pixels among the threads of a grid.

use std::ops::RangeInclusive;

use monokern_ptx::arguments::{self, Divisor, Lanes};
use monokern_ptx::{TEAM_THREADS, Type, Width};

use super::gpu::Properties;
use super::nest::{Nest, Run};
use crate::error::Result;
use crate::tensor::Raw;

const THREADS: usize = TEAM_THREADS as usize;
/// The blocks for each multiprocessor that keep it busy to the end.
const BLOCKS: usize = 8;

/// The axes of `views` that `is_channel` picks, and the others in the first view's order.
pub(super) fn channels_and_pixels(views: &[Raw], is_channel: impl Fn(usize) -> bool) -> [Nest; 2] {
    [true, false].map(|wanted| {
        let axes = (0..views[0].shape().len()).rev().filter(|&axis| is_channel(axis) == wanted);
        Nest::sorted(axes.map(|axis| Run::along(views, axis)), 0)
    })
}

/// Channels by pixels, in tensors of which the first leads.
#[derive(Clone, Copy)]
pub(super) struct Team {
    pub channels: Nest,
    pub pixels: Nest,
    pub width: Width,
    /// Whether channels are the faster of the two, and so take the lowest lanes and the packets.
    pub packs_channels: bool,
    /// The elements of a packet.
    pub packet: usize,
    channel_lanes: usize,
    block_pixels: usize,
}

impl Team {
    /// A team that takes packets of `element`s if it can in each of `tensors`, which are pairs of an
    /// index and an element size. A thread makes as many `visits` as leave enough blocks.
    pub fn new(
        properties: &Properties,
        [channels, pixels]: [Nest; 2],
        element: Type,
        tensors: &[(usize, usize)],
        visits: RangeInclusive<usize>,
    ) -> Self {
        let packs_channels = channels.pitch(0) < pixels.pitch(0);
        let (inner, outer) =
            if packs_channels { (&channels, &pixels) } else { (&pixels, &channels) };
        let has_packets = |&(tensor, size): &(usize, usize)| {
            inner.has_vectors(tensor, size, element.packet() as usize, &[outer])
        };
        let width = if !tensors.is_empty() && tensors.iter().all(has_packets) {
            Width::Packet
        } else {
            Width::Single
        };
        let packet = width.of(element) as usize;
        let [channels, pixels] = if packs_channels {
            [channels.in_packets(packet), pixels]
        } else {
            [channels, pixels.in_packets(packet)]
        };

        let spare = THREADS / pixels.count().min(THREADS).next_power_of_two();
        let channel_lanes =
            if packs_channels { spare.max(lanes_for(channels.count())) } else { spare };
        let (pixel_lanes, channel_blocks) =
            (THREADS / channel_lanes, channels.count().div_ceil(channel_lanes));
        let rounds = pixels.count().div_ceil(pixel_lanes);
        let wanted =
            rounds.saturating_mul(channel_blocks) / (BLOCKS * properties.multiprocessors as usize);
        let block_pixels = pixel_lanes * wanted.clamp(*visits.start(), *visits.end());
        Self { channels, pixels, width, packs_channels, packet, channel_lanes, block_pixels }
    }

    pub fn pixel_blocks(&self) -> usize {
        self.pixels.count().div_ceil(self.block_pixels)
    }

    fn channel_blocks(&self) -> usize {
        self.channels.count().div_ceil(self.channel_lanes)
    }

    pub fn blocks(&self) -> usize {
        self.pixel_blocks().saturating_mul(self.channel_blocks())
    }

    pub fn arguments(&self, is_aligned: bool) -> Result<arguments::Team> {
        let counts = [self.channel_lanes, THREADS / self.channel_lanes].map(|count| count as u32);
        let lanes = |kind: usize, is_lowest: bool| Lanes {
            shift: if is_lowest { 0 } else { counts[1 - kind].ilog2() },
            count: counts[kind],
        };
        Ok(arguments::Team {
            channels: self.channels.index("channels")?,
            pixels: self.pixels.index("pixels")?,
            channel_lanes: lanes(0, self.packs_channels),
            pixel_lanes: lanes(1, !self.packs_channels),
            channel_blocks: Divisor::new(self.channel_blocks().max(1) as u32),
            block_pixels: self.block_pixels as u32,
            packs_channels: self.packs_channels.into(),
            is_aligned: is_aligned.into(),
        })
    }
}

/// The lanes for channels that lie side by side: up to a warp, while at most an eighth are idle.
fn lanes_for(packets: usize) -> usize {
    let is_busy = |lanes: &usize| packets.next_multiple_of(*lanes) <= packets + packets / 8;
    [32, 16].into_iter().find(is_busy).unwrap_or(packets.min(8).next_power_of_two())
}

/// Whether a packet of `element`s, each of `size` bytes, may start at `address`.
pub(super) fn starts_packet(address: u64, element: Type, size: usize) -> bool {
    address.is_multiple_of(u64::from(element.packet()) * size as u64)
}
