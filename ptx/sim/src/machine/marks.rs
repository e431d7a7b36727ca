//! The records that find races on one page of global memory.

use std::ops::Range;

use super::CELL;
use crate::fault::{Result, fail};
use crate::footprint::Footprint;
use crate::heap::PAGE;

/// Set beside a reader if any read of the unit went through `ld.global.nc`.
const READ_ONLY: u32 = 1 << 31;

/// Who used each unit of a page. Blocks count from one here, so that zero means none.
pub struct Marks {
    pub address: u64,
    /// The bytes of a unit: a cell, which is faster, until a single byte of the page is accessed.
    unit: usize,
    /// Blocks run in turn, so if the first reader is the current block there was no other.
    first_reader: Option<Box<[u32]>>,
    /// The block in the high half, and the thread in the low one.
    writer: Option<Box<[u64]>>,
}

impl Marks {
    pub fn new(address: u64) -> Self {
        Self { address, unit: CELL, first_reader: None, writer: None }
    }

    /// Records an aligned read, unless it races.
    #[inline(always)]
    pub fn read(&mut self, block: u32, offset: usize, bytes: usize, read_only: bool) -> Result {
        let units = self.units(offset, bytes);
        if let Some(writers) = &self.writer {
            for &writer in writers[units.clone()].iter().filter(|&&writer| writer != 0) {
                if read_only {
                    fail!(LAUNCH_FAILED, "ld.global.nc of bytes that {} wrote", name(writer));
                } else if (writer >> 32) as u32 != block {
                    fail!(LAUNCH_FAILED, "global-memory race with a write by {}", name(writer));
                }
            }
        }
        let flag = if read_only { READ_ONLY } else { 0 };
        for reader in &mut self.first_reader.get_or_insert_with(|| blank(self.unit))[units] {
            *reader = flag | if *reader == 0 { block } else { *reader };
        }
        Ok(())
    }

    /// Records an aligned write, unless it races.
    #[inline(always)]
    pub fn write(&mut self, block: u32, thread: u32, offset: usize, bytes: usize) -> Result {
        let units = self.units(offset, bytes);
        if let Some(readers) = &self.first_reader {
            for &reader in &readers[units.clone()] {
                if reader & READ_ONLY != 0 {
                    fail!(LAUNCH_FAILED, "a write to bytes that were read by ld.global.nc");
                } else if reader != 0 && reader != block {
                    fail!(LAUNCH_FAILED, "global-memory race with a read by block {}", reader - 1);
                }
            }
        }
        let this = u64::from(block) << 32 | u64::from(thread);
        for writer in &mut self.writer.get_or_insert_with(|| blank(self.unit))[units] {
            if *writer != 0 && *writer != this {
                fail!(LAUNCH_FAILED, "global-memory race with a write by {}", name(*writer));
            }
            *writer = this;
        }
        Ok(())
    }

    #[inline(always)]
    fn units(&mut self, offset: usize, bytes: usize) -> Range<usize> {
        if bytes < self.unit {
            self.split_cells();
        }
        if self.unit == CELL {
            offset / CELL..(offset + bytes) / CELL
        } else {
            offset..offset + bytes
        }
    }

    #[cold]
    fn split_cells(&mut self) {
        fn split<T: Copy>(marks: &[T]) -> Box<[T]> {
            marks.iter().flat_map(|&mark| [mark; CELL]).collect()
        }
        self.first_reader = self.first_reader.as_deref().map(split);
        self.writer = self.writer.as_deref().map(split);
        self.unit = 1;
    }

    /// Adds the bytes that were read and written, which lie above those that `footprint` has.
    pub fn add_to(&self, footprint: &mut Footprint) {
        self.add_marked(&mut footprint.read, self.first_reader.as_deref());
        self.add_marked(&mut footprint.written, self.writer.as_deref());
    }

    fn add_marked<T: Copy + Into<u64>>(&self, ranges: &mut Vec<Range<u64>>, marks: Option<&[T]>) {
        let marked = marks.into_iter().flatten().enumerate().filter(|&(_, &mark)| mark.into() != 0);
        for start in marked.map(|(index, _)| self.address + (index * self.unit) as u64) {
            let end = start + self.unit as u64;
            match ranges.last_mut() {
                Some(last) if last.end == start => last.end = end,
                _ => ranges.push(start..end),
            }
        }
    }
}

#[cold]
fn blank<T: Copy + Default>(unit: usize) -> Box<[T]> {
    vec![T::default(); PAGE / unit].into()
}

fn name(writer: u64) -> String {
    format!("thread {} of block {}", writer as u32, (writer >> 32) - 1)
}
