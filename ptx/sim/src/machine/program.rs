//! A kernel, decoded into the form that warps run.

use std::ops::Range;

use super::lanewise::Compute;
use super::registers::{Poison, Slot};

pub struct Kernel {
    pub name: String,
    /// The last one is an unguarded [`Action::Exit`].
    pub instructions: Vec<Instruction>,
    /// Where each instruction came from.
    pub sources: Vec<Source>,
    /// The rows that hold a value when a thread starts.
    pub inputs: Vec<(Slot, Input)>,
    /// For each row, its poison when a thread starts.
    pub poison: Vec<Poison>,
    /// The bytes of each parameter among those of all.
    pub parameters: Vec<Range<usize>>,
    /// From `.maxntid`.
    pub most_threads: Option<u64>,
    /// From `.reqntid`.
    pub required_block: Option<[u32; 3]>,
}

impl Kernel {
    /// Whether a branch can lead back to the instruction at `pc`.
    pub fn in_loop(&self, pc: usize) -> bool {
        let leads_back =
            |it: &Instruction| matches!(it.action, Action::Branch { target, .. } if target <= pc);
        self.instructions[pc..].iter().any(leads_back)
    }
}

/// What reports need to know of an instruction.
pub struct Source {
    pub line: usize,
    /// With its modifiers.
    pub opcode: Box<str>,
    /// The rows that it writes.
    pub outputs: Vec<Slot>,
}

/// An operand that no instruction writes. Giving it a row makes every operand a register.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Input {
    Constant(u32),
    Parameter { offset: usize, len: usize },
    ThreadIndex(usize),
    BlockSize(usize),
    BlockIndex(usize),
    GridSize(usize),
    Lane,
}

pub struct Instruction {
    pub guard: Option<Guard>,
    pub action: Action,
}

#[derive(Clone, Copy)]
pub struct Guard {
    pub predicate: Slot,
    pub negated: bool,
}

pub enum Action {
    Compute(Compute),
    /// A computation that needs every lane of the warp.
    Collective(Compute),
    Shuffle(Shuffle),
    Load(Transfer),
    /// From an address in a register, which counts from the first byte of the first parameter.
    LoadParameter(Transfer),
    Store(Transfer),
    LoadMatrices {
        transfer: Transfer,
        transposed: bool,
    },
    CopyAsync(AsyncCopy),
    CommitCopies,
    /// Waits for all but the newest `pending` groups, after a commit if `commit` is set.
    WaitForCopies {
        commit: bool,
        pending: u32,
    },
    Branch {
        target: usize,
        uniform: bool,
    },
    Barrier,
    WarpBarrier {
        members: Slot,
    },
    Exit,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Space {
    Global,
    /// Global memory through `ld.global.nc`.
    ReadOnly,
    Shared,
}

#[derive(Clone, Copy)]
pub struct Address {
    pub base: Slot,
    /// Whether the base has 64 bits rather than 32.
    pub wide: bool,
    pub offset: i32,
}

pub struct Transfer {
    pub space: Space,
    pub address: Address,
    /// For each lane: 2, 4, 8 or 16, or in global memory 1.
    pub bytes: u8,
    /// Whether each row holds 16 bits of the data rather than 32.
    pub narrow: bool,
    pub rows: Box<[Slot]>,
}

pub struct AsyncCopy {
    pub to: Address,
    pub from: Address,
    pub bytes: u8,
    /// How many of the bytes to read. The rest become zero.
    pub source_bytes: Slot,
}

#[derive(Clone, Copy)]
pub enum ShuffleMode {
    Up,
    Down,
    Butterfly,
    Index,
}

pub struct Shuffle {
    pub mode: ShuffleMode,
    pub result: Slot,
    pub value: Slot,
    pub distance: Slot,
    /// The clamp in bits 0 to 4, and the segment mask in bits 8 to 12.
    pub bounds: Slot,
    pub members: Slot,
}
