//! Global memory as one launch sees it.

use std::ops::Range;

use super::marks::Marks;
use super::vector::tabulate;
use super::{CELL, Piece};
use crate::fault::{Fault, Result, Status, fail};
use crate::footprint::Footprint;
use crate::heap::{Heap, PAGE, Page, Storage};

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
        let marks = buffer.marks[position].get_or_insert_with(|| Marks::new(address));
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
        marks.read(block, offset, N * CELL, read_only)?;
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
            let (byte, is_poison) = self.read_byte(address + bytes as u64 - 1, false)?;
            cells[bytes / CELL] = byte.into();
            poison |= u8::from(is_poison) << (bytes / CELL);
        }
        Ok(poison)
    }

    #[inline(always)]
    pub fn write<const N: usize>(&mut self, thread: u32, address: u64, piece: &Piece<N>) -> Result {
        let block = self.block;
        let (page, marks, offset) = self.locate(address, N * CELL)?;
        require_defined(piece.poison != 0)?;
        marks.write(block, thread, offset, N * CELL)?;
        let bytes: [_; N] = tabulate(|cell| piece.cells[cell].to_le_bytes());
        page.bytes[offset..][..N * CELL].copy_from_slice(bytes.as_flattened());
        page.uninitialized[offset..][..N * CELL].fill(false);
        Ok(())
    }

    /// A byte, and whether it is poison.
    pub fn read_byte(&mut self, address: u64, read_only: bool) -> Result<(u8, bool)> {
        let block = self.block;
        let (page, marks, offset) = self.locate(address, 1)?;
        marks.read(block, offset, 1, read_only)?;
        Ok((page.bytes[offset], page.uninitialized[offset]))
    }

    pub fn write_byte(&mut self, thread: u32, address: u64, byte: u8, is_poison: bool) -> Result {
        let block = self.block;
        let (page, marks, offset) = self.locate(address, 1)?;
        require_defined(is_poison)?;
        marks.write(block, thread, offset, 1)?;
        (page.bytes[offset], page.uninitialized[offset]) = (byte, false);
        Ok(())
    }

    pub fn footprint(&self) -> Footprint {
        let mut pages: Vec<_> = self.buffers.iter().flat_map(|it| &it.marks).flatten().collect();
        pages.sort_unstable_by_key(|marks| marks.address);
        let mut footprint = Footprint::default();
        pages.iter().for_each(|marks| marks.add_to(&mut footprint));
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

#[inline(always)]
fn require_defined(is_poison: bool) -> Result {
    if is_poison {
        fail!(LAUNCH_FAILED, "the stored value depends on something uninitialized");
    }
    Ok(())
}
