//! Runs one warp. Lanes that a branch parts wait while those at the lowest address go on.

use super::block::Block;
use super::copies::Copies;
use super::program::{Action, Guard, Instruction};
use super::registers::{ALL, LANES, Mask, Registers, Slot, lanes};
use crate::fault::{Result, fail};

/// The warp instructions that one block may run: seconds of work, far beyond any real block's.
const BUDGET: u64 = 1 << 29;

#[derive(Default)]
pub struct Warp {
    pub registers: Registers,
    pub copies: [Copies; LANES],
    pub index: usize,
    /// The lanes that have a thread.
    pub present: Mask,
    pub pc: usize,
    /// The lanes at `pc`.
    running: Mask,
    /// The other lanes and their addresses, the lowest last.
    parked: Vec<(usize, Mask)>,
    /// The lane that a fault is reported for.
    pub culprit: usize,
}

/// Why a warp stopped.
#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    /// All its lanes are at the barrier with this address.
    Barrier(usize),
    Finished,
}

impl Warp {
    pub fn restart(&mut self) {
        (self.pc, self.running, self.culprit) = (0, self.present, 0);
        self.parked.clear();
        self.copies.iter_mut().for_each(Copies::clear);
    }

    /// The index in its block of the thread in `lane`.
    #[inline(always)]
    pub fn thread(&self, lane: usize) -> u32 {
        (self.index * LANES + lane) as u32
    }

    /// Runs up to a barrier or the end. After a fault, `pc` is the instruction that caused it.
    #[inline(always)]
    pub fn run<const PROFILE: bool>(&mut self, block: &mut Block) -> Result<Stop> {
        let kernel = block.kernel;
        loop {
            while let Some(&(pc, lanes)) = self.parked.last()
                && (self.running == 0 || pc == self.pc)
            {
                self.parked.pop();
                (self.pc, self.running) = (pc, self.running | lanes);
            }
            if self.running == 0 {
                return Ok(Stop::Finished);
            }
            // Straight-line code runs until it meets parked lanes.
            let start = self.pc;
            let end = self.parked.last().map_or(kernel.instructions.len(), |&(pc, _)| pc);
            let mut turn = None;
            for (pc, instruction) in (start..).zip(&kernel.instructions[start..end]) {
                self.pc = pc;
                let active = match instruction.guard {
                    None => self.running,
                    Some(guard) => self.apply_guard(block, guard)?,
                };
                if PROFILE {
                    self.measure(block, instruction, active);
                }
                if let Action::Compute(compute) = &instruction.action {
                    compute(&mut self.registers, active);
                } else if active != 0 && !self.perform(block, instruction, active)? {
                    turn = Some((&instruction.action, active));
                    break;
                }
            }
            block.executed += (self.pc + 1 - start) as u64;
            if block.executed > BUDGET {
                fail!(LAUNCH_TIMEOUT, "the block did not end within {BUDGET} warp instructions");
            }
            match turn {
                Some((&Action::Branch { target, .. }, active)) => self.branch(target, active),
                Some((Action::Barrier, _)) => return Ok(Stop::Barrier(self.pc)),
                Some((_, exiting)) => {
                    (self.pc, self.running) = (self.pc + 1, self.running & !exiting)
                }
                None => self.pc += 1,
            }
        }
    }

    /// The running lanes that the guard lets through.
    #[inline(always)]
    fn apply_guard(&mut self, block: &Block, Guard { predicate, negated }: Guard) -> Result<Mask> {
        let unknown = self.registers.poison(predicate).any() & self.running;
        let holds = self.registers.truth(predicate) ^ if negated { ALL } else { 0 };
        if unknown != 0 {
            if !matches!(block.kernel.instructions[self.pc].action, Action::Compute(_)) {
                self.require_defined(unknown, "the predicate")?;
            }
            for &slot in &block.kernel.sources[self.pc].outputs {
                self.registers.spoil(slot, unknown);
            }
        }
        Ok(self.running & holds & !unknown)
    }

    /// Carries out an instruction, or only checks it and returns false if it changes the flow.
    #[inline(always)]
    fn perform(
        &mut self,
        block: &mut Block,
        instruction: &Instruction,
        active: Mask,
    ) -> Result<bool> {
        match &instruction.action {
            Action::Compute(compute) => compute(&mut self.registers, active),
            Action::Collective(compute) => {
                self.require_lanes(ALL, active, "warp instruction")?;
                compute(&mut self.registers, active);
            }
            Action::Shuffle(shuffle) => {
                self.require_members(shuffle.members, active)?;
                shuffle.run(&mut self.registers, active);
            }
            Action::Load(transfer) => self.load(block, transfer, active)?,
            Action::LoadParameter(transfer) => self.load_parameter(block, transfer, active)?,
            Action::Store(transfer) => self.store(block, transfer, active)?,
            Action::LoadMatrices { transfer, transposed } => {
                self.require_lanes(ALL, active, "warp instruction")?;
                self.load_matrices(block, transfer, *transposed)?;
            }
            Action::CopyAsync(copy) => self.copy_async(block, copy, active)?,
            Action::CommitCopies => lanes(active).for_each(|lane| self.copies[lane].commit()),
            &Action::WaitForCopies { commit, pending } => {
                for lane in lanes(active) {
                    let thread = self.thread(lane);
                    if commit {
                        self.copies[lane].commit();
                    }
                    self.copies[lane].wait(thread, pending, block.shared);
                }
            }
            &Action::WarpBarrier { members } => {
                self.require_members(members, active)?;
                let mut left = active;
                while let Some(lane) = lanes(left).next() {
                    let group = self.registers.row(members)[lane] | !self.present;
                    block.shared.warp_barrier(self.index, group);
                    left &= !group;
                }
            }
            Action::Branch { uniform: true, .. } => {
                self.require_lanes(self.running, active, "bra.uni")?;
                return Ok(false);
            }
            Action::Barrier => {
                self.require_lanes(self.present, active, "barrier")?;
                return Ok(false);
            }
            Action::Branch { .. } | Action::Exit => return Ok(false),
        }
        Ok(true)
    }

    fn branch(&mut self, target: usize, taken: Mask) {
        for (pc, lanes) in [(target, taken), (self.pc + 1, self.running & !taken)] {
            if lanes != 0 {
                self.parked.insert(self.parked.partition_point(|it| it.0 > pc), (pc, lanes));
            }
        }
        self.running = 0;
    }

    #[inline(always)]
    pub(super) fn require_defined(&mut self, poison: Mask, what: &str) -> Result {
        if let Some(lane) = lanes(poison).next() {
            self.culprit = lane;
            fail!(LAUNCH_FAILED, "{what} depends on something uninitialized");
        }
        Ok(())
    }

    #[inline(always)]
    fn require_lanes(&mut self, needed: Mask, active: Mask, what: &str) -> Result {
        let missing = needed & !active;
        if missing != 0 {
            self.culprit = active.trailing_zeros() as usize;
            fail!(LAUNCH_FAILED, "divergent {what}: lanes {missing:#010x} do not reach it");
        }
        Ok(())
    }

    /// Checks the member masks of a `.sync` instruction.
    fn require_members(&mut self, members: Slot, active: Mask) -> Result {
        self.require_defined(self.registers.poison(members).any() & active, "the member mask")?;
        for lane in lanes(active) {
            let named = self.registers.row(members)[lane];
            if named >> lane & 1 == 0 {
                self.culprit = lane;
                fail!(LAUNCH_FAILED, "the thread is not in its own member mask {named:#010x}");
            }
            self.require_lanes(named & self.present, active, "warp instruction")?;
        }
        Ok(())
    }
}
