//! A block's shared memory, and the records that find races in it.
//!
//! Time advances at each barrier. Each cell keeps a stamp of its last write and one of its reads,
//! and an access races with a stamp unless a barrier that both threads joined came after it.

use std::ops::Range;

use super::registers::{ALL, LANES, Mask, lanes};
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

/// The cells of the largest access. No aligned access crosses from one line to the next.
const LINE: usize = 8;

#[derive(Clone, Default)]
#[repr(C, align(32))]
struct Line {
    cells: [u16; LINE],
    flags: [u8; LINE],
    /// The times of the newest stamps, which spare most accesses a look at each cell.
    newest_write: Stamp,
    newest_read: Stamp,
    read: [Stamp; LINE],
    written: [Stamp; LINE],
}

#[derive(Default)]
pub struct Shared {
    bytes: usize,
    lines: Vec<Line>,
    /// The lines from here on are all poison.
    touched: usize,
    barriers: Barriers,
}

/// When threads last met.
#[derive(Default)]
struct Barriers {
    now: Stamp,
    of_block: Stamp,
    of_warp: [Stamp; LANES],
    /// The meetings of part of a warp since that of the block: when, which warp, which lanes.
    partial: Vec<(Stamp, usize, Mask)>,
}

impl Shared {
    /// Starts a block. Stamps of earlier blocks stay, since they are older than any barrier.
    pub fn reset(&mut self, bytes: usize) {
        self.bytes = bytes;
        let len = bytes.div_ceil(LINE * CELL).max(self.lines.len());
        self.lines.resize(len, Line { flags: [POISON; LINE], ..Line::default() });
        for line in &mut self.lines[..std::mem::take(&mut self.touched)] {
            line.flags = [POISON; LINE];
        }
        self.barrier();
    }

    pub fn barrier(&mut self) {
        // Time starts over early, to leave half its range for warp barriers.
        if self.barriers.now > Stamp::MAX / 2 {
            self.barriers = Barriers::default();
            for line in &mut self.lines {
                *line = Line { cells: line.cells, flags: line.flags, ..Line::default() };
            }
        }
        self.barriers.now += TICK;
        self.barriers.of_block = self.barriers.now;
        self.barriers.partial.clear();
    }

    pub fn warp_barrier(&mut self, warp: usize, members: Mask) {
        // With no time left, forgetting may miss a race but never invents one.
        if self.barriers.now >= Stamp::MAX - WHO {
            self.barrier();
        }
        let barriers = &mut self.barriers;
        barriers.now += TICK;
        if members == ALL {
            barriers.of_warp[warp] = barriers.now;
        } else {
            barriers.partial.push((barriers.now, warp, members));
        }
    }

    /// The line of the `N` cells at an aligned address, and their place in it.
    #[inline(always)]
    fn locate<const N: usize>(&self, address: u64) -> Result<(usize, Range<usize>)> {
        let offset = address.wrapping_sub(SHARED_BASE.into()) as usize;
        if offset.saturating_add(N * CELL) > self.bytes {
            let (offset, bytes) = (offset as isize, self.bytes);
            fail!(ILLEGAL_ADDRESS, "out of bounds, at offset {offset} of {bytes} shared bytes");
        }
        let first = (offset / CELL) & (LINE - N);
        Ok((offset / CELL / LINE, first..first + N))
    }

    /// Fills `cells`, and returns which of them are poison.
    #[inline(always)]
    pub fn read<const N: usize>(
        &mut self,
        thread: u32,
        address: u64,
        cells: &mut [u16; N],
    ) -> Result<u8> {
        let (index, part) = self.locate::<N>(address)?;
        let (line, barriers) = (&mut self.lines[index], &self.barriers);
        let mut poison = 0;
        if line.flags[part.clone()] != [0; N] || line.newest_write >= barriers.of_block {
            poison = barriers.check_read(thread, line, part.clone())?;
        }
        let stamps = &mut line.read[part.clone()];
        if line.newest_read < barriers.of_block {
            stamps.fill(barriers.now | thread);
        } else if *stamps == [stamps[0]; N] {
            let stamp = barriers.add_reader(thread, stamps[0]);
            stamps.fill(stamp);
        } else {
            stamps.iter_mut().for_each(|stamp| *stamp = barriers.add_reader(thread, *stamp));
        }
        line.newest_read = barriers.now;
        cells.copy_from_slice(&line.cells[part]);
        Ok(poison)
    }

    /// Stores `piece`, or with `asynchronous` starts a copy that [`Self::land`] finishes.
    #[inline(always)]
    pub fn write<const N: usize>(
        &mut self,
        thread: u32,
        address: u64,
        piece: &Piece<N>,
        asynchronous: bool,
    ) -> Result {
        let (index, part) = self.locate::<N>(address)?;
        let (line, barriers) = (&mut self.lines[index], &self.barriers);
        let recent = line.newest_write.max(line.newest_read) >= barriers.of_block;
        if recent || u64::from_ne_bytes(line.flags) & u64::from_ne_bytes([IN_FLIGHT; LINE]) != 0 {
            for cell in part.clone() {
                barriers.check_last_write(thread, line, cell)?;
                barriers.check_order(thread, line.read[cell], "read")?;
            }
        }
        line.cells[part.clone()].copy_from_slice(&piece.cells);
        line.flags[part.clone()].fill(if asynchronous { IN_FLIGHT } else { 0 });
        for cell in lanes(piece.poison.into()) {
            line.flags[part.start + cell] |= POISON;
        }
        line.written[part].fill(barriers.now | thread);
        line.newest_write = barriers.now;
        self.touched = self.touched.max(index + 1);
        Ok(())
    }

    /// Finishes a copy, which counts as a write made now.
    pub fn land(&mut self, thread: u32, address: u32, bytes: usize) {
        let first = (address - SHARED_BASE) as usize / CELL;
        let line = &mut self.lines[first / LINE];
        for cell in first % LINE..first % LINE + bytes / CELL {
            line.flags[cell] &= !IN_FLIGHT;
            line.written[cell] = self.barriers.now | thread;
        }
        line.newest_write = self.barriers.now;
    }
}

impl Barriers {
    /// The stamp for a read by `thread` and the reads of `old` that it is not ordered after.
    #[inline(always)]
    fn add_reader(&self, thread: u32, old: Stamp) -> Stamp {
        let differs = (old ^ thread) & WHO;
        let others = if old < self.of_block || differs == 0 {
            0
        } else if differs & (MANY_WARPS | WARP_BITS) != 0 {
            MANY_WARPS
        } else if old < self.of_warp[warp_of(thread)] {
            0
        } else {
            MANY_LANES
        };
        self.now | thread | others
    }

    /// Returns which of the cells are poison.
    fn check_read(&self, thread: u32, line: &Line, part: Range<usize>) -> Result<u8> {
        part.enumerate().try_fold(0, |poison, (bit, cell)| {
            self.check_last_write(thread, line, cell)?;
            Ok(poison | (line.flags[cell] & POISON) << bit)
        })
    }

    #[inline(always)]
    fn check_last_write(&self, thread: u32, line: &Line, cell: usize) -> Result {
        if line.flags[cell] & IN_FLIGHT != 0 {
            let copier = name(line.written[cell]);
            fail!(LAUNCH_FAILED, "{copier} has not waited for its cp.async to these bytes");
        }
        self.check_order(thread, line.written[cell], "write")
    }

    #[inline(always)]
    fn check_order(&self, thread: u32, earlier: Stamp, kind: &str) -> Result {
        if earlier >= self.of_block && !self.ordered_in_warp(thread, earlier) {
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
        let mut later = self.partial.iter().rev().take_while(|(time, ..)| earlier < *time);
        both.is_power_of_two()
            || earlier < self.of_warp[warp_of(thread)]
            || later.any(|&(_, warp, members)| warp == warp_of(thread) && both & !members == 0)
    }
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
