//! Device memory: addresses that mean nothing to the host, backed a page at a time.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::fault::{Result, fail};

pub const PAGE: usize = 4096;
/// No host maps this address, so host code that follows a device pointer crashes.
const FIRST_ADDRESS: u64 = 0x00d0_0000_0000_0000;
/// The unused addresses on each side of an allocation. A pointer into them is a stray one of its.
const MARGIN: u64 = 1 << 28;
const ALIGNMENT: u64 = 256;

pub struct Page {
    pub bytes: [u8; PAGE],
    pub uninitialized: [bool; PAGE],
}

const BLANK: Page = Page { bytes: [0xff; PAGE], uninitialized: [true; PAGE] };

/// The bytes of one allocation. A page that was never touched takes no memory.
#[derive(Default)]
pub struct Storage {
    /// For each page, one more than its position in `pages`, or zero.
    table: Vec<u32>,
    pub pages: Vec<Box<Page>>,
}

impl Storage {
    /// The position in `pages` of the page that holds `offset`.
    #[inline(always)]
    pub fn locate(&mut self, offset: usize) -> usize {
        if self.table[offset / PAGE] == 0 {
            self.add_page(offset);
        }
        self.table[offset / PAGE] as usize - 1
    }

    #[cold]
    fn add_page(&mut self, offset: usize) {
        self.pages.push(Box::new(BLANK));
        self.table[offset / PAGE] = self.pages.len() as u32;
    }
}

pub struct Allocation {
    pub range: Range<u64>,
    pub device: usize,
    pub storage: Storage,
    /// For memory from a pool, the stream and serial number of the operation that allocates it.
    pub origin: Option<(usize, u64)>,
    /// Whether a free is queued, so that only work queued before that may use the memory.
    pub released: bool,
}

impl Allocation {
    pub fn len(&self) -> u64 {
        self.range.end - self.range.start
    }
}

/// The allocations of all devices, which share one address space.
#[derive(Default)]
pub struct Heap {
    pub allocations: BTreeMap<u64, Allocation>,
    spent: u64,
}

impl Heap {
    pub fn allocate(&mut self, device: usize, len: usize, origin: Option<(usize, u64)>) -> u64 {
        // An odd multiple of the alignment, so that nothing can rely on more.
        let start = (FIRST_ADDRESS + self.spent + MARGIN).next_multiple_of(ALIGNMENT) | ALIGNMENT;
        let range = start..start + len as u64;
        self.spent = range.end + MARGIN - FIRST_ADDRESS;
        let storage = Storage { table: vec![0; len.div_ceil(PAGE)], pages: Vec::new() };
        let allocation = Allocation { range, device, storage, origin, released: false };
        self.allocations.insert(start, allocation);
        start
    }

    /// Whether `address` is, or ever was, device memory.
    pub fn owns(&self, address: u64) -> bool {
        (FIRST_ADDRESS..FIRST_ADDRESS + self.spent).contains(&address)
    }

    /// The allocation, not yet freed, that `address` points into or near.
    pub fn near(&self, address: u64) -> Option<&Allocation> {
        let (_, found) = self.allocations.range(..=address.saturating_add(MARGIN)).next_back()?;
        (address < found.range.end + MARGIN && !found.released).then_some(found)
    }

    /// Checks that `device` may use the `len` bytes at `address`.
    pub fn check(&self, device: usize, address: u64, len: usize) -> Result<Range<u64>> {
        let range = address..address.saturating_add(len as u64);
        let inside = |it: &Allocation| it.range.start <= range.start && range.end <= it.range.end;
        if !self.near(address).is_some_and(|it| it.device == device && inside(it)) {
            fail!(INVALID_VALUE, "{len} bytes at {address:#x}: {}", self.explain(device, address));
        }
        Ok(range)
    }

    /// Why `device` was refused an access at `address`.
    pub fn explain(&self, device: usize, address: u64) -> String {
        match self.near(address) {
            Some(it) if it.device != device => format!("memory of another device ({})", it.device),
            Some(it) => format!(
                "out of bounds, at offset {} of an allocation of {} bytes",
                address.wrapping_sub(it.range.start) as i64,
                it.len()
            ),
            None if self.owns(address) => "memory that was freed, or far out of bounds".into(),
            None => "out of bounds of every allocation".into(),
        }
    }

    /// Calls `visit` with each page of a checked range, its part of the page, and the bytes before.
    fn each_page(
        &mut self,
        address: u64,
        len: usize,
        mut visit: impl FnMut(&mut Page, Range<usize>, usize),
    ) {
        let (start, allocation) =
            self.allocations.range_mut(..=address).next_back().expect("the range was checked");
        let mut done = 0;
        while done < len {
            let offset = (address - start) as usize + done;
            let part = offset % PAGE..PAGE.min(offset % PAGE + len - done);
            let position = allocation.storage.locate(offset);
            visit(&mut allocation.storage.pages[position], part.clone(), done);
            done += part.len();
        }
    }

    pub fn read(&mut self, address: u64, bytes: &mut [std::mem::MaybeUninit<u8>]) {
        self.each_page(address, bytes.len(), |page, part, done| {
            bytes[done..][..part.len()].write_copy_of_slice(&page.bytes[part]);
        });
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) {
        self.each_page(address, bytes.len(), |page, part, done| {
            page.bytes[part.clone()].copy_from_slice(&bytes[done..][..part.len()]);
            page.uninitialized[part].fill(false);
        });
    }

    pub fn fill(&mut self, address: u64, len: usize, value: u8) {
        self.each_page(address, len, |page, part, _| {
            page.bytes[part.clone()].fill(value);
            page.uninitialized[part].fill(false);
        });
    }

    /// Copies bytes, and with them whether each is initialized.
    pub fn copy(&mut self, to: u64, from: u64, len: usize) {
        let (mut bytes, mut uninitialized) = (Vec::new(), Vec::new());
        self.each_page(from, len, |page, part, _| {
            bytes.extend_from_slice(&page.bytes[part.clone()]);
            uninitialized.extend_from_slice(&page.uninitialized[part]);
        });
        self.each_page(to, len, |page, part, done| {
            page.bytes[part.clone()].copy_from_slice(&bytes[done..][..part.len()]);
            page.uninitialized[part.clone()].copy_from_slice(&uninitialized[done..][..part.len()]);
        });
    }
}
