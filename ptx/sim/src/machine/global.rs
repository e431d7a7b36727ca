//! Global memory as one launch sees it, and the records that find races between its threads.

use std::ops::Range;

use super::vector::tabulate;
use super::{CELL, Piece};
use crate::fault::{Fault, Result, Status, fail};
use crate::footprint::Footprint;
use crate::heap::{Heap, PAGE, Page, Storage};

const CELLS: usize = PAGE / CELL;
/// Set beside a reader if any read of the cell went through `ld.global.nc`.
const READ_ONLY: u32 = 1 << 31;

/// Who used each cell of a page. Blocks count from one here, so that zero means none.
struct Marks {
    address: u64,
    /// Blocks run in turn, so if the first reader is the current block there was no other.
    first_reader: Option<Box<[u32; CELLS]>>,
    /// The block in the high half, and the thread in the low one.
    writer: Option<Box<[u64; CELLS]>>,
}

/// An allocation, taken from the heap while the launch runs.
struct Buffer {
    range: Range<u64>,
    storage: Storage,
    /// In the order of `storage.pages`.
    marks: Vec<Option<Marks>>,
}

pub struct Global<'a> {
    heap: &'a mut Heap,
    device: usize,
    buffers: Vec<Buffer>,
    block: u32,
}

impl<'a> Global<'a> {
    /// Opens the allocations that span `ranges`. No other memory can be reached.
    pub fn new(heap: &'a mut Heap, device: usize, ranges: &[Range<u64>]) -> Self {
        let open = |range: &Range<u64>| {
            let storage = std::mem::take(&mut heap.allocations.get_mut(&range.start)?.storage);
            Some(Buffer { range: range.clone(), storage, marks: Vec::new() })
        };
        let buffers = ranges.iter().filter_map(open).collect();
        Self { heap, device, buffers, block: 0 }
    }

    pub fn next_block(&mut self) {
        self.block += 1;
    }

    /// The page of an aligned access, its marks, and the offset of the access in it.
    #[inline(always)]
    fn locate(&mut self, address: u64, bytes: usize) -> Result<(&mut Page, &mut Marks, usize)> {
        let holds =
            |it: &Buffer| it.range.contains(&address) && bytes as u64 <= it.range.end - address;
        let Some(index) = self.buffers.iter().position(holds) else {
            return Err(self.refuse(address, bytes));
        };
        let buffer = &mut self.buffers[index];
        let offset = (address - buffer.range.start) as usize;
        let position = buffer.storage.locate(offset);
        if buffer.marks.len() <= position {
            buffer.marks.resize_with(position + 1, || None);
        }
        let address = address - (offset % PAGE) as u64;
        let marks = buffer.marks[position].get_or_insert(Marks {
            address,
            first_reader: None,
            writer: None,
        });
        Ok((&mut buffer.storage.pages[position], marks, offset % PAGE))
    }

    #[cold]
    fn refuse(&self, address: u64, bytes: usize) -> Fault {
        let cause = match self.heap.check(self.device, address, bytes) {
            Ok(_) => "out of bounds of every allocation that a parameter points to".into(),
            Err(_) => self.heap.explain(self.device, address),
        };
        Fault::new(Status::ILLEGAL_ADDRESS, format_args!("{cause}"))
    }

    /// Fills `cells`, and returns which of them are poison.
    #[inline(always)]
    pub fn read<const N: usize>(
        &mut self,
        address: u64,
        read_only: bool,
        cells: &mut [u16; N],
    ) -> Result<u8> {
        let block = self.block;
        let (page, marks, offset) = self.locate(address, N * CELL)?;
        if let Some(writers) = &marks.writer {
            for &writer in writers[offset / CELL..][..N].iter().filter(|&&writer| writer != 0) {
                if read_only {
                    fail!(LAUNCH_FAILED, "ld.global.nc of bytes that {} wrote", name(writer));
                } else if (writer >> 32) as u32 != block {
                    fail!(LAUNCH_FAILED, "global-memory race with a write by {}", name(writer));
                }
            }
        }
        let flag = if read_only { READ_ONLY } else { 0 };
        for reader in &mut marks.first_reader.get_or_insert_with(blank)[offset / CELL..][..N] {
            *reader = flag | if *reader == 0 { block } else { *reader };
        }
        let (bytes, _) = page.bytes[offset..][..N * CELL].as_chunks();
        *cells = tabulate(|cell| u16::from_le_bytes(bytes[cell]));
        let uninitialized = &page.uninitialized[offset..][..N * CELL];
        if uninitialized == [[false; CELL]; N].as_flattened() {
            return Ok(0);
        }
        let bits =
            uninitialized.iter().enumerate().map(|(byte, &it)| u8::from(it) << (byte / CELL));
        Ok(bits.fold(0, |poison, bit| poison | bit))
    }

    /// [`Self::read`] for the first `bytes` bytes of `cells` only.
    #[cold]
    pub fn read_part(&mut self, address: u64, bytes: usize, cells: &mut [u16]) -> Result<u8> {
        let mut poison = 0;
        for (index, cell) in cells[..bytes / CELL].iter_mut().enumerate() {
            let cell = std::array::from_mut(cell);
            poison |= self.read(address + (index * CELL) as u64, false, cell)? << index;
        }
        if bytes % CELL == 1 {
            let (page, _, offset) = self.locate(address + bytes as u64 - 1, 1)?;
            cells[bytes / CELL] = page.bytes[offset].into();
            poison |= u8::from(page.uninitialized[offset]) << (bytes / CELL);
        }
        Ok(poison)
    }

    #[inline(always)]
    pub fn write<const N: usize>(&mut self, thread: u32, address: u64, piece: &Piece<N>) -> Result {
        let block = self.block;
        let (page, marks, offset) = self.locate(address, N * CELL)?;
        if piece.poison != 0 {
            fail!(LAUNCH_FAILED, "the stored value depends on something uninitialized");
        }
        if let Some(readers) = &marks.first_reader {
            for &reader in &readers[offset / CELL..][..N] {
                if reader & READ_ONLY != 0 {
                    fail!(LAUNCH_FAILED, "a write to bytes that were read by ld.global.nc");
                } else if reader != 0 && reader != block {
                    fail!(LAUNCH_FAILED, "global-memory race with a read by block {}", reader - 1);
                }
            }
        }
        let this = u64::from(block) << 32 | u64::from(thread);
        for writer in &mut marks.writer.get_or_insert_with(blank)[offset / CELL..][..N] {
            if *writer != 0 && *writer != this {
                fail!(LAUNCH_FAILED, "global-memory race with a write by {}", name(*writer));
            }
            *writer = this;
        }
        let bytes: [_; N] = tabulate(|cell| piece.cells[cell].to_le_bytes());
        page.bytes[offset..][..N * CELL].copy_from_slice(bytes.as_flattened());
        page.uninitialized[offset..][..N * CELL].fill(false);
        Ok(())
    }

    pub fn footprint(&self) -> Footprint {
        let mut pages: Vec<_> = self.buffers.iter().flat_map(|it| &it.marks).flatten().collect();
        pages.sort_unstable_by_key(|marks| marks.address);
        let mut footprint = Footprint::default();
        for marks in pages {
            add_marked(&mut footprint.read, marks.address, marks.first_reader.as_deref());
            add_marked(&mut footprint.written, marks.address, marks.writer.as_deref());
        }
        footprint
    }
}

impl Drop for Global<'_> {
    fn drop(&mut self) {
        for buffer in self.buffers.drain(..) {
            if let Some(allocation) = self.heap.allocations.get_mut(&buffer.range.start) {
                allocation.storage = buffer.storage;
            }
        }
    }
}

#[cold]
fn blank<T: Copy + Default>() -> Box<[T; CELLS]> {
    Box::new([T::default(); CELLS])
}

fn add_marked<T: Copy + Into<u64>>(
    ranges: &mut Vec<Range<u64>>,
    page: u64,
    marks: Option<&[T; CELLS]>,
) {
    let marked = marks.into_iter().flatten().enumerate().filter(|&(_, &mark)| mark.into() != 0);
    for start in marked.map(|(cell, _)| page + (cell * CELL) as u64) {
        match ranges.last_mut() {
            Some(last) if last.end == start => last.end += CELL as u64,
            _ => ranges.push(start..start + CELL as u64),
        }
    }
}

fn name(writer: u64) -> String {
    format!("thread {} of block {}", writer as u32, (writer >> 32) - 1)
}
