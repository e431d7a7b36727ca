//! A block's shared memory, and the records that find races in it.
//!
//! Time advances at each barrier. Each cell keeps a stamp of its last write and one of its reads,
//! and an access races with a stamp unless a barrier that both threads joined came after it.

use std::array::from_fn;

use super::registers::{ALL, LANES, Mask};
use super::{CELL, Piece};
use crate::fault::{Result, fail};

/// The address of the first byte. It is not zero on recent GPUs either.
pub const SHARED_BASE: u32 = 1024;

/// The thread in the low ten bits, two flags for more than one reader, and then the time.
type Stamp = u32;
const WARP_BITS: Stamp = 0x3e0;
/// Marks an access made by, or for, several lanes of one warp.
pub const MANY_LANES: Stamp = 1 << 10;
const MANY_WARPS: Stamp = 1 << 11;
const TICK: Stamp = 1 << 12;
const WHO: Stamp = TICK - 1;

const POISON: u8 = 1;
/// The cell is the destination of a `cp.async` that its thread has not waited for.
const IN_FLIGHT: u8 = 2;

#[derive(Default)]
pub struct Shared {
    bytes: usize,
    cells: Vec<u16>,
    flags: Vec<u8>,
    written: Vec<Stamp>,
    read: Vec<Stamp>,
    /// The flags from here on are all `POISON`.
    touched: usize,
    now: Stamp,
    last_barrier: Stamp,
    /// For each warp, when all its lanes last met.
    last_warp_barrier: [Stamp; LANES],
    /// The meetings of part of a warp since the last barrier: when, which warp, which lanes.
    partial_barriers: Vec<(Stamp, usize, Mask)>,
}

impl Shared {
    /// Starts a block. Stamps of earlier blocks stay, since they are older than any barrier.
    pub fn reset(&mut self, bytes: usize) {
        self.bytes = bytes;
        if self.cells.len() < bytes / CELL {
            self.cells.resize(bytes / CELL, 0);
            self.flags.resize(bytes / CELL, POISON);
            self.written.resize(bytes / CELL, 0);
            self.read.resize(bytes / CELL, 0);
        }
        self.flags[..std::mem::take(&mut self.touched)].fill(POISON);
        self.barrier();
    }

    pub fn barrier(&mut self) {
        // Half of the range is left for the warp barriers before the next call.
        if self.now > Stamp::MAX / 2 {
            self.forget();
        }
        self.now += TICK;
        self.last_barrier = self.now;
        self.partial_barriers.clear();
    }

    pub fn warp_barrier(&mut self, warp: usize, members: Mask) {
        if self.now >= Stamp::MAX - WHO {
            self.barrier();
        }
        self.now += TICK;
        if members == ALL {
            self.last_warp_barrier[warp] = self.now;
        } else {
            self.partial_barriers.push((self.now, warp, members));
        }
    }

    fn forget(&mut self) {
        self.written.fill(0);
        self.read.fill(0);
        (self.now, self.last_warp_barrier) = (0, [0; LANES]);
    }

    /// The first of the `N` cells at `address`.
    #[inline(always)]
    fn locate<const N: usize>(&self, address: u64) -> Result<usize> {
        let offset = address.wrapping_sub(SHARED_BASE.into()) as usize;
        if offset.saturating_add(N * CELL) > self.bytes {
            let (offset, bytes) = (offset as isize, self.bytes);
            fail!(ILLEGAL_ADDRESS, "out of bounds, at offset {offset} of {bytes} shared bytes");
        }
        Ok(offset / CELL)
    }

    #[inline(always)]
    pub fn read<const N: usize>(&mut self, thread: u32, address: u64) -> Result<Piece<N>> {
        let first = self.locate::<N>(address)?;
        let mut piece = Piece { cells: *window(&mut self.cells, first), poison: 0 };
        if *window(&mut self.flags, first) != [0; N] || self.any_recent::<N>(&self.written, first) {
            piece.poison = self.check_read(thread, first, N)?;
        }
        let (stamp, barrier) = (self.now | thread, self.last_barrier);
        let warp_barrier = self.last_warp_barrier[warp_of(thread)];
        for old in window::<_, N>(&mut self.read, first) {
            let differs = *old ^ stamp;
            let same_warp = (*old >= warp_barrier) & (differs & WHO != 0);
            let other_warp = differs & (MANY_WARPS | WARP_BITS) != 0;
            let others =
                (Stamp::from(same_warp) * MANY_LANES) | (Stamp::from(other_warp) * MANY_WARPS);
            *old = stamp | if *old >= barrier { others } else { 0 };
        }
        Ok(piece)
    }

    /// Stores `piece`, or with `asynchronous` starts a copy that [`Self::land`] finishes.
    #[inline(always)]
    pub fn write<const N: usize>(
        &mut self,
        thread: u32,
        address: u64,
        piece: Piece<N>,
        asynchronous: bool,
    ) -> Result {
        let first = self.locate::<N>(address)?;
        let flags = window::<_, N>(&mut self.flags, first).iter().fold(0, |all, it| all | it);
        if flags & IN_FLIGHT != 0
            || self.any_recent::<N>(&self.written, first)
            || self.any_recent::<N>(&self.read, first)
        {
            self.check_write(thread, first, N)?;
        }
        let in_flight = if asynchronous { IN_FLIGHT } else { 0 };
        *window(&mut self.cells, first) = piece.cells;
        *window::<_, N>(&mut self.flags, first) =
            from_fn(|cell| piece.poison >> cell & POISON | in_flight);
        *window(&mut self.written, first) = [self.now | thread; N];
        self.touched = self.touched.max(first + N);
        Ok(())
    }

    /// Finishes a copy, which counts as a write made now.
    pub fn land(&mut self, thread: u32, address: u32, bytes: usize) {
        let first = (address - SHARED_BASE) as usize / CELL;
        self.flags[first..][..bytes / CELL].iter_mut().for_each(|flags| *flags &= !IN_FLIGHT);
        self.written[first..][..bytes / CELL].fill(self.now | thread);
    }

    #[inline(always)]
    fn any_recent<const N: usize>(&self, stamps: &[Stamp], first: usize) -> bool {
        stamps[first..][..N].iter().fold(false, |any, &stamp| any | (stamp >= self.last_barrier))
    }

    /// Returns which of the cells are poison.
    fn check_read(&self, thread: u32, first: usize, count: usize) -> Result<u8> {
        (0..count).try_fold(0, |poison, cell| {
            self.check_last_write(thread, first + cell)?;
            Ok(poison | (self.flags[first + cell] & POISON) << cell)
        })
    }

    fn check_write(&self, thread: u32, first: usize, count: usize) -> Result {
        (first..first + count).try_for_each(|cell| {
            self.check_last_write(thread, cell)?;
            self.check_order(thread, self.read[cell], "read")
        })
    }

    #[inline(always)]
    fn check_last_write(&self, thread: u32, cell: usize) -> Result {
        if self.flags[cell] & IN_FLIGHT != 0 {
            let copier = name(self.written[cell]);
            fail!(LAUNCH_FAILED, "{copier} has not waited for its cp.async to these bytes");
        }
        self.check_order(thread, self.written[cell], "write")
    }

    #[inline(always)]
    fn check_order(&self, thread: u32, earlier: Stamp, kind: &str) -> Result {
        if earlier >= self.last_barrier && !self.ordered_in_warp(thread, earlier) {
            let other = name(earlier);
            fail!(LAUNCH_FAILED, "shared-memory race: no barrier since a {kind} by {other}");
        }
        Ok(())
    }

    fn ordered_in_warp(&self, thread: u32, earlier: Stamp) -> bool {
        if (earlier ^ thread) & (MANY_WARPS | WARP_BITS) != 0 {
            return false;
        }
        let lanes = |it: Stamp| if it & MANY_LANES == 0 { 1 << (it % LANES as u32) } else { ALL };
        let both = lanes(thread) | lanes(earlier);
        let mut later = self.partial_barriers.iter().rev().take_while(|(time, ..)| earlier < *time);
        both.is_power_of_two()
            || earlier < self.last_warp_barrier[warp_of(thread)]
            || later.any(|&(_, warp, members)| warp == warp_of(thread) && both & !members == 0)
    }
}

#[inline(always)]
fn window<T, const N: usize>(items: &mut [T], first: usize) -> &mut [T; N] {
    items[first..].first_chunk_mut().expect("the access is in bounds")
}

#[inline(always)]
fn warp_of(stamp: Stamp) -> usize {
    (stamp & WARP_BITS) as usize / LANES
}

fn name(stamp: Stamp) -> String {
    if stamp & MANY_WARPS != 0 {
        "threads of several warps".into()
    } else if stamp & MANY_LANES != 0 {
        format!("threads of warp {}", warp_of(stamp))
    } else {
        format!("thread {}", stamp & WHO)
    }
}
