//! The instructions that move data between registers, shared memory and global memory.

use super::block::Block;
use super::lanewise::reader;
use super::program::{Address, AsyncCopy, Space, Transfer};
use super::registers::{ALL, LANES, Mask, Poison, lanes};
use super::shared::MANY_LANES;
use super::vector::{tabulate, with_best_vectors};
use super::warp::Warp;
use super::{CELL, Piece};
use crate::fault::{Fault, Result, fail};

/// Calls the version of a method for accesses of `$bytes` bytes.
macro_rules! sized {
    ($bytes:expr, $self:ident.$method:ident($($argument:expr),*)) => {
        with_best_vectors(
            #[inline(always)]
            || match $bytes {
                2 => $self.$method::<1>($($argument),*),
                4 => $self.$method::<2>($($argument),*),
                8 => $self.$method::<4>($($argument),*),
                _ => $self.$method::<8>($($argument),*),
            },
        )
    };
}

impl Warp {
    pub(super) fn load(&mut self, block: &mut Block, it: &Transfer, active: Mask) -> Result {
        if it.bytes == 1 {
            return self.load_bytes(block, it, active);
        }
        sized!(it.bytes, self.load_cells(block, it, active))
    }

    pub(super) fn load_parameter(&mut self, block: &Block, it: &Transfer, active: Mask) -> Result {
        let addresses = match it.bytes {
            4 => self.checked::<2>(it.address, active)?,
            _ => self.checked::<4>(it.address, active)?,
        };
        let mut words = [[0; LANES]; 2];
        for lane in lanes(active) {
            let rest = block.parameters.get(addresses[lane] as usize..).unwrap_or_default();
            let Some(bytes) = rest.get(..it.bytes.into()) else {
                self.culprit = lane;
                fail!(
                    ILLEGAL_ADDRESS,
                    "out of bounds, at {:#x} of the parameters",
                    addresses[lane]
                );
            };
            for (row, &word) in words.iter_mut().zip(bytes.as_chunks().0) {
                row[lane] = u32::from_le_bytes(word);
            }
        }
        for (&slot, row) in it.rows.iter().zip(&words) {
            self.registers.write(slot, active, row, Poison::default());
        }
        Ok(())
    }

    pub(super) fn store(&mut self, block: &mut Block, it: &Transfer, active: Mask) -> Result {
        if it.bytes == 1 {
            return self.store_bytes(block, it, active);
        }
        sized!(it.bytes, self.store_cells(block, it, active))
    }

    pub(super) fn copy_async(&mut self, block: &mut Block, it: &AsyncCopy, active: Mask) -> Result {
        sized!(it.bytes, self.copy_cells(block, it, active))
    }

    /// The address of every lane, whether or not it is active.
    #[inline(always)]
    pub(super) fn addresses(&self, Address { base, wide, offset }: Address) -> [u64; LANES] {
        if wide {
            let base = reader::<u64>(&self.registers, base);
            tabulate(|lane| base(lane).wrapping_add_signed(offset.into()))
        } else {
            let base = self.registers.row(base);
            tabulate(|lane| base[lane].wrapping_add_signed(offset).into())
        }
    }

    /// [`Self::addresses`], which in the active lanes are defined.
    #[inline(always)]
    fn defined(&mut self, address: Address, active: Mask) -> Result<[u64; LANES]> {
        let rows = [address.base, address.base + u32::from(address.wide)];
        let poison = self.registers.poison(rows[0]).any() | self.registers.poison(rows[1]).any();
        self.require_defined(poison & active, "the address")?;
        Ok(self.addresses(address))
    }

    /// The same, and aligned to `N` cells.
    #[inline(always)]
    fn checked<const N: usize>(&mut self, address: Address, active: Mask) -> Result<[u64; LANES]> {
        let addresses = self.defined(address, active)?;
        let misaligned = |address: u64| !address.is_multiple_of((N * CELL) as u64);
        if misaligned(addresses.iter().fold(0, |all, address| all | address))
            && let Some(lane) = lanes(active).find(|&lane| misaligned(addresses[lane]))
        {
            self.culprit = lane;
            fail!(MISALIGNED_ADDRESS, "{} bytes at {:#x}: misaligned", N * CELL, addresses[lane]);
        }
        Ok(addresses)
    }

    #[cold]
    fn blame(&mut self, fault: Fault, lane: usize, bytes: usize, address: u64) -> Fault {
        self.culprit = lane;
        fault.at(format_args!("{bytes} bytes at {address:#x}"))
    }

    fn load_bytes(&mut self, block: &mut Block, transfer: &Transfer, active: Mask) -> Result {
        let addresses = self.defined(transfer.address, active)?;
        let (mut values, mut poison) = ([0; LANES], 0);
        for lane in lanes(active) {
            let read = block.global.read_byte(addresses[lane], transfer.space == Space::ReadOnly);
            let (byte, is_poison) =
                read.map_err(|fault| self.blame(fault, lane, 1, addresses[lane]))?;
            values[lane] = byte.into();
            poison |= Mask::from(is_poison) << lane;
        }
        self.registers.write(transfer.rows[0], active, &values, Poison { halves: [poison, 0] });
        Ok(())
    }

    fn store_bytes(&mut self, block: &mut Block, transfer: &Transfer, active: Mask) -> Result {
        let (addresses, slot) = (self.defined(transfer.address, active)?, transfer.rows[0]);
        for lane in lanes(active) {
            let (byte, address) = (self.registers.row(slot)[lane] as u8, addresses[lane]);
            let is_poison = self.registers.poison(slot).halves[0] >> lane & 1 == 1;
            let written = block.global.write_byte(self.thread(lane), address, byte, is_poison);
            written.map_err(|fault| self.blame(fault, lane, 1, address))?;
        }
        Ok(())
    }

    #[inline(always)]
    fn load_cells<const N: usize>(
        &mut self,
        block: &mut Block,
        transfer: &Transfer,
        active: Mask,
    ) -> Result {
        let addresses = self.checked::<N>(transfer.address, active)?;
        let mut cells = [[0; N]; LANES];
        let mut poison = [0; N];
        for lane in lanes(active) {
            let (address, cells) = (addresses[lane], &mut cells[lane]);
            let spoiled = match transfer.space {
                Space::Shared => block.shared.read(self.thread(lane), address, cells),
                space => block.global.read(address, space == Space::ReadOnly, cells),
            };
            let spoiled = spoiled.map_err(|fault| self.blame(fault, lane, N * CELL, address))?;
            for cell in lanes(spoiled.into()) {
                poison[cell] |= 1 << lane;
            }
        }
        if transfer.narrow {
            for (cell, &slot) in (0..N).zip(&transfer.rows) {
                let values = tabulate(|lane| cells[lane][cell].into());
                self.registers.write(slot, active, &values, Poison { halves: [poison[cell], 0] });
            }
        } else {
            for (word, &slot) in (0..N / 2).zip(&transfer.rows) {
                let (low, high) = (2 * word, 2 * word + 1);
                let values = tabulate(|lane| join(cells[lane][low], cells[lane][high]));
                let poison = Poison { halves: [poison[low], poison[high]] };
                self.registers.write(slot, active, &values, poison);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn store_cells<const N: usize>(
        &mut self,
        block: &mut Block,
        transfer: &Transfer,
        active: Mask,
    ) -> Result {
        let addresses = self.checked::<N>(transfer.address, active)?;
        let mut pieces = [Piece { cells: [0; N], poison: 0 }; LANES];
        for cell in 0..N {
            let (row, half) = if transfer.narrow { (cell, 0) } else { (cell / 2, cell % 2) };
            let slot = transfer.rows[row];
            for (piece, word) in pieces.iter_mut().zip(self.registers.row(slot)) {
                piece.cells[cell] = (word >> (16 * half)) as u16;
            }
            for lane in lanes(self.registers.poison(slot).halves[half] & active) {
                pieces[lane].poison |= 1 << cell;
            }
        }
        for lane in lanes(active) {
            let (thread, address, piece) = (self.thread(lane), addresses[lane], &pieces[lane]);
            let outcome = match transfer.space {
                Space::Shared => block.shared.write(thread, address, piece, false),
                _ => block.global.write(thread, address, piece),
            };
            // Lanes that store one value to one shared address together are well defined, and
            // compilers end a warp's reduction that way.
            let same = |other: usize| addresses[other] == address && pieces[other] == *piece;
            if let Err(fault) = outcome
                && !(transfer.space == Space::Shared && lanes(active & !(ALL << lane)).any(same))
            {
                return Err(self.blame(fault, lane, N * CELL, address));
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn copy_cells<const N: usize>(
        &mut self,
        block: &mut Block,
        copy: &AsyncCopy,
        active: Mask,
    ) -> Result {
        let poison = self.registers.poison(copy.source_bytes).any();
        self.require_defined(poison & active, "the source size")?;
        let sizes = *self.registers.row(copy.source_bytes);
        let sources = self.checked::<N>(copy.from, self.reading(copy, active))?;
        let destinations = self.checked::<N>(copy.to, active)?;
        for lane in lanes(active) {
            let (from, to, size) = (sources[lane], destinations[lane], sizes[lane] as usize);
            let mut piece = Piece { cells: [0; N], poison: 0 };
            let spoiled = if size == N * CELL {
                block.global.read(from, false, &mut piece.cells)
            } else if size == 0 {
                Ok(0)
            } else if size < N * CELL {
                block.global.read_part(from, size, &mut piece.cells)
            } else {
                self.culprit = lane;
                fail!(LAUNCH_FAILED, "a source size of {size} in a copy of {} bytes", N * CELL);
            };
            piece.poison = spoiled.map_err(|fault| self.blame(fault, lane, N * CELL, from))?;
            let started = block.shared.write(self.thread(lane), to, &piece, true);
            started.map_err(|fault| self.blame(fault, lane, N * CELL, to))?;
            self.copies[lane].start(to as u32, copy.bytes);
        }
        Ok(())
    }

    /// The active lanes of a copy that read anything.
    #[inline(always)]
    pub(super) fn reading(&self, copy: &AsyncCopy, active: Mask) -> Mask {
        let sizes = self.registers.row(copy.source_bytes);
        active & (0..LANES).fold(0, |mask, lane| mask | Mask::from(sizes[lane] != 0) << lane)
    }

    /// `ldmatrix`: lanes `8 m` to `8 m + 7` name the rows of matrix `m`.
    #[inline(always)]
    pub(super) fn load_matrices(
        &mut self,
        block: &mut Block,
        transfer: &Transfer,
        transposed: bool,
    ) -> Result {
        let addresses = self.checked::<8>(transfer.address, transfer.row_lanes())?;
        for (matrix, &slot) in transfer.rows.iter().enumerate() {
            let mut cells = [[0; 8]; 8];
            let mut poison = Poison::default();
            for (row, cells) in cells.iter_mut().enumerate() {
                let lane = 8 * matrix + row;
                let spoiled =
                    block.shared.read(self.thread(0) | MANY_LANES, addresses[lane], cells);
                let spoiled =
                    spoiled.map_err(|fault| self.blame(fault, lane, 8 * CELL, addresses[lane]))?;
                for column in lanes(spoiled.into()) {
                    let position = if transposed { 8 * column + row } else { 8 * row + column };
                    poison.add(position / 2, 1 << (position % 2));
                }
            }
            let values = if transposed {
                tabulate(|lane| {
                    join(cells[lane % 4 * 2][lane / 4], cells[lane % 4 * 2 + 1][lane / 4])
                })
            } else {
                let cells = cells.as_flattened();
                tabulate(|lane| join(cells[2 * lane], cells[2 * lane + 1]))
            };
            self.registers.write(slot, ALL, &values, poison);
        }
        Ok(())
    }
}

impl Transfer {
    /// The lanes whose addresses an `ldmatrix` uses.
    pub(super) fn row_lanes(&self) -> Mask {
        ALL >> (LANES - 8 * self.rows.len())
    }
}

#[inline(always)]
fn join(low: u16, high: u16) -> u32 {
    u32::from(low) | u32::from(high) << 16
}
