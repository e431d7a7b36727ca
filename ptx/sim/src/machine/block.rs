//! Runs the blocks of a launch, and brings the warps of each together at barriers.

use std::array::from_fn;
use std::ops::Range;
use std::sync::Arc;

use super::global::Global;
use super::profile::{Profile, Tally};
use super::program::{Input, Kernel};
use super::registers::{ALL, LANES, Poison, Row};
use super::shared::Shared;
use super::vector::with_best_vectors;
use super::warp::{Stop, Warp};
use crate::fault::{Fault, Result, Status};
use crate::footprint::Footprint;
use crate::heap::Heap;

#[derive(Clone)]
pub struct Launch {
    pub kernel: Arc<Kernel>,
    pub device: usize,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: usize,
    pub parameters: Vec<u8>,
    /// The allocations that the parameters point to.
    pub buffers: Vec<Range<u64>>,
}

/// What the warps of a block have in common.
pub(super) struct Block<'a> {
    pub kernel: &'a Kernel,
    pub parameters: &'a [u8],
    pub shared: &'a mut Shared,
    pub global: Global<'a>,
    pub executed: u64,
    /// One for each instruction, or none if no profile is being taken.
    pub tallies: Vec<Tally>,
}

/// The registers and shared memory, which are kept from one launch to the next to save time.
#[derive(Default)]
pub struct Machine {
    warps: Vec<Warp>,
    shared: Shared,
    pub profile: Option<Profile>,
}

impl Machine {
    /// Runs `launch`. The footprint is empty unless it is asked for.
    pub fn run(&mut self, launch: &Launch, heap: &mut Heap, traced: bool) -> Result<Footprint> {
        let kernel = &*launch.kernel;
        let threads = launch.block.iter().product::<u32>() as usize;
        if self.warps.len() < threads.div_ceil(LANES) {
            self.warps.resize_with(threads.div_ceil(LANES), Warp::default);
        }
        let warps = &mut self.warps[..threads.div_ceil(LANES)];
        for (index, warp) in warps.iter_mut().enumerate() {
            warp.index = index;
            warp.present = ALL >> ((index + 1) * LANES).saturating_sub(threads);
        }
        let tallied = if self.profile.is_some() { kernel.instructions.len() } else { 0 };
        let mut block = Block {
            kernel,
            parameters: &launch.parameters,
            shared: &mut self.shared,
            global: Global::new(heap, launch.device, &launch.buffers),
            executed: 0,
            tallies: vec![Tally::default(); tallied],
        };
        for index in 0..launch.grid.iter().map(|&len| u64::from(len)).product() {
            block.start(launch, index, warps);
            block.run(warps).map_err(|(warp, fault)| launch.locate(index, &warps[warp], fault))?;
        }
        if let Some(profile) = &mut self.profile {
            profile.add(kernel, &block.tallies);
        }
        Ok(if traced { block.global.footprint() } else { Footprint::default() })
    }
}

impl Block<'_> {
    fn start(&mut self, launch: &Launch, index: u64, warps: &mut [Warp]) {
        self.executed = 0;
        self.global.next_block();
        self.shared.reset(launch.shared_bytes);
        for warp in warps {
            warp.restart();
            warp.registers.reset(&self.kernel.poison);
            for &(slot, input) in &self.kernel.inputs {
                if index == 0 || matches!(input, Input::BlockIndex(_)) {
                    let values = launch.values(input, index, warp);
                    warp.registers.write(slot, ALL, &values, Poison::default());
                }
            }
        }
    }

    /// A fault comes with the index of its warp.
    fn run(&mut self, warps: &mut [Warp]) -> std::result::Result<(), (usize, Fault)> {
        loop {
            let first = self.resume(&mut warps[0]).map_err(|fault| (0, fault))?;
            for (index, warp) in warps.iter_mut().enumerate().skip(1) {
                let stop = self.resume(warp).map_err(|fault| (index, fault))?;
                if stop != first {
                    let (waiting, absent) =
                        if first == Stop::Finished { (index, 0) } else { (0, index) };
                    let cause = format_args!("divergent barrier: warp {absent} does not reach it");
                    return Err((waiting, Fault::new(Status::LAUNCH_FAILED, cause)));
                }
            }
            if first == Stop::Finished {
                return Ok(());
            }
            self.shared.barrier();
            warps.iter_mut().for_each(|warp| warp.pc += 1);
        }
    }

    fn resume(&mut self, warp: &mut Warp) -> Result<Stop> {
        if !self.tallies.is_empty() {
            return warp.run::<true>(self);
        }
        with_best_vectors(
            #[inline(always)]
            || warp.run::<false>(self),
        )
    }
}

impl Launch {
    fn values(&self, input: Input, block: u64, warp: &Warp) -> Row {
        match input {
            Input::Constant(value) => [value; LANES],
            Input::Parameter { offset, len } => {
                let mut bytes = [0; 4];
                bytes[..len].copy_from_slice(&self.parameters[offset..][..len]);
                [u32::from_le_bytes(bytes); LANES]
            }
            Input::ThreadIndex(axis) => {
                from_fn(|lane| coordinates(warp.thread(lane).into(), self.block)[axis])
            }
            Input::BlockSize(axis) => [self.block[axis]; LANES],
            Input::BlockIndex(axis) => [coordinates(block, self.grid)[axis]; LANES],
            Input::GridSize(axis) => [self.grid[axis]; LANES],
            Input::Lane => from_fn(|lane| lane as u32),
        }
    }

    fn locate(&self, block: u64, warp: &Warp, fault: Fault) -> Fault {
        let (source, thread) = (&self.kernel.sources[warp.pc], warp.thread(warp.culprit));
        fault.at(format_args!(
            "kernel {}, line {}, {}, block {block} {:?}, thread {thread} {:?}",
            self.kernel.name,
            source.line,
            source.opcode,
            coordinates(block, self.grid),
            coordinates(thread.into(), self.block),
        ))
    }
}

fn coordinates(index: u64, size: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = size.map(u64::from);
    // Most launches have one axis, and the divisions would be most of the cost of a small one.
    if index < x {
        return [index as u32, 0, 0];
    }
    [index % x, index / x % y, index / x / y].map(|it| it as u32)
}
