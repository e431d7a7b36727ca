//! Counts instructions, bank conflicts and the sectors that global accesses touch.

use std::collections::BTreeMap;
use std::fmt;

use super::block::Block;
use super::program::{Action, Instruction, Kernel, Space};
use super::registers::{ALL, LANES, Mask, lanes};
use super::warp::Warp;

const BANKS: usize = 32;
const BANK_WIDTH: u64 = 4;
const SECTOR: u64 = 32;

/// What one instruction cost in one space.
#[derive(Clone, Copy, Default)]
struct Cost {
    executions: u64,
    ideal: u64,
    actual: u64,
}

impl Cost {
    fn add(&mut self, other: Self) {
        self.executions += other.executions;
        self.ideal += other.ideal;
        self.actual += other.actual;
    }
}

/// The counts of one instruction in one launch.
#[derive(Clone, Default)]
pub(super) struct Tally {
    executions: u64,
    global: Cost,
    shared: Cost,
}

impl Warp {
    /// Counts an instruction that is about to run.
    pub(super) fn measure(&self, block: &mut Block, instruction: &Instruction, active: Mask) {
        let tally = &mut block.tallies[self.pc];
        tally.executions += 1;
        match &instruction.action {
            _ if active == 0 => {}
            Action::Load(it) | Action::Store(it) if it.space == Space::Shared => {
                tally.shared.add(wavefronts(&self.addresses(it.address), it.bytes, active));
            }
            Action::Load(it) | Action::Store(it) => {
                tally.global.add(sectors(&self.addresses(it.address), active, |_| it.bytes.into()));
            }
            Action::LoadMatrices { transfer: it, .. } => {
                tally.shared.add(wavefronts(&self.addresses(it.address), it.bytes, it.row_lanes()));
            }
            Action::CopyAsync(copy) => {
                let (sizes, reading) =
                    (self.registers.row(copy.source_bytes), self.reading(copy, active));
                tally.global.add(sectors(&self.addresses(copy.from), reading, |lane| sizes[lane]));
                tally.shared.add(wavefronts(&self.addresses(copy.to), copy.bytes, active));
            }
            _ => {}
        }
    }
}

/// Lanes are served in groups that ask for at most one word per bank. A group takes as many
/// wavefronts as its busiest bank has different words.
fn wavefronts(addresses: &[u64; LANES], bytes: u8, active: Mask) -> Cost {
    let words_per_lane = u64::from(bytes).div_ceil(BANK_WIDTH);
    let group_size = LANES / words_per_lane as usize;
    let mut cost = Cost { executions: 1, ideal: 0, actual: 0 };
    for first in (0..LANES).step_by(group_size) {
        let mut words: Vec<u64> = lanes(active & (ALL >> (LANES - group_size)) << first)
            .flat_map(|lane| (addresses[lane] / BANK_WIDTH..).take(words_per_lane as usize))
            .collect();
        words.sort_unstable();
        words.dedup();
        let mut load = [0; BANKS];
        words.iter().for_each(|&word| load[word as usize % BANKS] += 1);
        cost.ideal += u64::from(!words.is_empty());
        cost.actual += load.into_iter().max().unwrap_or(0);
    }
    cost
}

/// Accesses are aligned, so each lies in one sector, and two overlap only if they start together.
fn sectors(addresses: &[u64; LANES], active: Mask, bytes: impl Fn(usize) -> u32) -> Cost {
    let mut asked = BTreeMap::new();
    for lane in lanes(active) {
        let most = asked.entry(addresses[lane]).or_insert(0);
        *most = u64::from(bytes(lane)).max(*most);
    }
    let mut touched: Vec<_> = asked.keys().map(|address| address / SECTOR).collect();
    touched.dedup();
    let ideal = asked.values().sum::<u64>().div_ceil(SECTOR);
    Cost { executions: 1, ideal, actual: touched.len() as u64 }
}

/// The counts of every kernel that has run, by name.
#[derive(Default)]
pub struct Profile {
    kernels: BTreeMap<String, KernelProfile>,
}

#[derive(Default)]
struct KernelProfile {
    /// By line, opcode, and whether the instruction is in a loop.
    accesses: BTreeMap<(usize, String, bool), Cost>,
    instructions: u64,
    multiply_adds: u64,
}

impl Profile {
    pub(super) fn add(&mut self, kernel: &Kernel, tallies: &[Tally]) {
        let profile = self.kernels.entry(kernel.name.clone()).or_default();
        for (pc, (tally, source)) in tallies.iter().zip(&kernel.sources).enumerate() {
            profile.instructions += tally.executions;
            if source.opcode.starts_with("fma.") || source.opcode.starts_with("mma.") {
                profile.multiply_adds += tally.executions;
            }
            let suffix = if tally.global.executions > 0 { " (destination)" } else { "" };
            for (cost, suffix) in [(tally.global, ""), (tally.shared, suffix)] {
                if cost.executions > 0 {
                    let key =
                        (source.line, format!("{}{suffix}", source.opcode), kernel.in_loop(pc));
                    profile.accesses.entry(key).or_default().add(cost);
                }
            }
        }
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (name, kernel) in &self.kernels {
            for ((line, opcode, in_loop), Cost { executions, ideal, actual }) in &kernel.accesses {
                writeln!(
                    f,
                    "{name}\t{line}\t{opcode}\t{in_loop}\t{executions}\t{ideal}\t{actual}"
                )?;
            }
            writeln!(f, "{name}\ttotal\t{}\t{}", kernel.instructions, kernel.multiply_adds)?;
        }
        Ok(())
    }
}
