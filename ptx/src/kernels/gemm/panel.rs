//! Where one step of a factor lies in shared memory.
//!
//! Shared memory serves 128 bytes at a time, if they lie in different banks. Both layouts spread
//! what is written together, and what is read together, over all the banks.

use crate::Major;
use crate::builder::{Reg, Shared, Value};

/// The bytes of a line in each step.
pub const STEP_BYTES: u32 = 64;

/// A tile's lines by one step's terms.
#[derive(Clone, Copy)]
pub struct Panel {
    pub major: Major,
    pub lines: u32,
    /// The bytes of an element.
    pub size: u32,
    /// Its offset in a stage.
    pub start: u32,
}

/// A thread's own element of a panel, from which it reaches others at constant distances.
#[derive(Clone, Copy)]
pub struct Cursor {
    panel: Panel,
    offset: Reg<u32>,
}

impl Panel {
    pub fn depth(&self) -> u32 {
        STEP_BYTES / self.size
    }

    /// The elements in 16 bytes.
    pub fn chunk(&self) -> u32 {
        16 / self.size
    }

    pub fn bytes(&self) -> u32 {
        match self.major {
            Major::Terms => self.lines * STEP_BYTES,
            Major::Lines => self.depth() * self.pitch(),
        }
    }

    /// The bytes from one term to the next, where lines lie side by side. Eight more elements move
    /// each term on by as many banks as a warp takes from it.
    fn pitch(&self) -> u32 {
        (self.lines + 8) * self.size
    }

    pub fn cursor(self, line: Reg<u32>, term: Reg<u32>) -> Cursor {
        let offset = match self.major {
            // Each pair of lines permutes its chunks differently.
            Major::Terms => line.mul_add(STEP_BYTES, (term * self.size) ^ ((line & 6) << 3)),
            Major::Lines => term.mul_add(self.pitch(), line * self.size),
        };
        Cursor { panel: self, offset }
    }
}

impl Cursor {
    /// The element that many lines and terms further on. Where terms lie side by side, neither the
    /// terms nor the lowest three bits of the lines may carry when they are added to the cursor's.
    pub fn at<T: Value>(self, stage: Shared<u32>, lines: u32, terms: u32) -> Shared<T> {
        let Self { panel, offset } = self;
        let (flipped, added) = match panel.major {
            Major::Terms => {
                let within = lines % 8 * STEP_BYTES + ((terms * panel.size) ^ ((lines & 6) << 3));
                (within, lines / 8 * 8 * STEP_BYTES)
            }
            Major::Lines => (0, terms * panel.pitch() + lines * panel.size),
        };
        let offset = if flipped == 0 { offset } else { offset ^ flipped };
        stage.offset(offset).cast::<T>().at((panel.start + added) / size_of::<T>() as u32)
    }
}
