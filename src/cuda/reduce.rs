//! Sums over each channel's pixels: partial ones from each block, then a kernel that concludes them.

use std::array::from_fn;
use std::ops::Range;

use monokern_formulas::{Sum, Terms};
use monokern_ptx::arguments::{self, MAX_TENSORS, Partials, Reduce, Slots, Total};
use monokern_ptx::{Kernel, TEAM_THREADS, slot_fields};

use super::Cuda;
use super::memory::DeviceBuffer;
use super::nest::{Nest, Run, address, count, element, per_channel};
use super::team::{Team, starts_packet};
use crate::backend::Update;
use crate::device::{Contents, Memory};
use crate::element::DType;
use crate::error::Result;
use crate::tensor::{Raw, RawMut};

/// The tensor that a reduction's channels step through last.
const SLOTS: usize = MAX_TENSORS - 1;

/// The partial sums of a reduction.
pub(super) struct Sums {
    pub partials: Partials,
    /// It may be dropped once the kernel that concludes the sums is queued.
    _memory: DeviceBuffer,
}

/// The slots of `sum` over tensors of `dtype`, side by side for each output.
pub(super) fn dense_partials(
    address: u64,
    [outputs, slots]: [usize; 2],
    sum: Sum,
    dtype: DType,
) -> Result<Partials> {
    let (outputs, slots) = (count("channels", outputs)?, count("pixels", slots)?);
    let field = dtype.accumulator().size() as u64;
    let slot = u64::from(slot_fields(sum)) * field;
    Ok(Partials {
        address,
        strides: [u64::from(slots) * slot, slot, field],
        outputs,
        slots,
        ..Partials::default()
    })
}

impl Cuda {
    /// Sums over the pixels of each channel. The axes step through the `operands`.
    pub(super) fn reduce(
        &self,
        sum: Sum,
        operands: &[Raw],
        [channels, pixels]: [Nest; 2],
        centre: Option<Raw>,
    ) -> Result<Sums> {
        let dtype = operands[0].dtype();
        let (element, size) = (element(dtype), dtype.size());
        let slot = slot_fields(sum) as usize * dtype.accumulator().size();
        let inputs = if let Sum::Of(terms) = sum { terms.inputs() } else { operands.len() };
        // The elements of a packet share their parameters, so it cannot run across pixels.
        let may_pack = inputs == operands.len() || channels.pitch(0) < pixels.pitch(0);
        let sizes = &[(0, size), (1, size), (2, size)][..if may_pack { inputs } else { 0 }];
        // A bounded number of visits keeps each thread's sum short, and so accurate.
        let mut team = Team::new(self.properties(), [channels, pixels], element, sizes, 8..=256);
        // Each element of a packet of pixels has a slot of its own.
        let block_slots = if team.packs_channels { 1 } else { team.packet };
        let (outputs, slots) = (channels.count(), team.pixel_blocks() * block_slots);
        team.channels = team.channels.dense_in(SLOTS, slots * slot * team.packet / block_slots);

        let memory = self.allocate(outputs.saturating_mul(slots * slot), Contents::Arbitrary)?;
        let partials = dense_partials(memory.address, [outputs, slots], sum, dtype)?;
        let addresses: [_; MAX_TENSORS] =
            from_fn(|i| operands.get(i).map_or(0, |&view| address(view)));
        let is_aligned =
            addresses[..inputs].iter().all(|&first| starts_packet(first, element, size));
        let reduce = Reduce {
            team: team.arguments(is_aligned)?,
            operands: addresses,
            centre: per_channel(centre),
            slots: Slots {
                address: partials.address,
                element_stride: (if team.packs_channels { slots * slot } else { slot }) as u64,
                block_stride: (block_slots * slot) as u64,
            },
        };
        self.launch(Kernel::Reduce(sum, element, team.width), team.blocks(), &reduce)?;
        Ok(Sums { partials, _memory: memory })
    }

    /// Launches a kernel that concludes partial sums, with a warp for each output.
    pub(super) fn conclude(
        &self,
        kernel: Kernel,
        partials: Partials,
        arguments: &impl bytemuck::Pod,
    ) -> Result<()> {
        self.launch(kernel, partials.outputs.div_ceil(TEAM_THREADS / 32) as usize, arguments)
    }

    /// Adds up each output's slots into a tensor of `dtype` at `target`, which `outputs` steps through.
    pub(super) fn total(
        &self,
        partials: Partials,
        dtype: DType,
        target: u64,
        outputs: &Nest,
        update: Update,
    ) -> Result<()> {
        let (outputs, update) = (outputs.index("channels")?, arguments::Update::from(update));
        let total = Total { partials, target, outputs, update };
        self.conclude(Kernel::Total(element(dtype)), partials, &total)
    }

    /// Sums over every axis but the `kept` ones, which are the axes of the `targets`.
    pub(super) fn sum_into(
        &self,
        terms: Terms,
        operands: &[Raw],
        kept: Range<usize>,
        targets: [Option<RawMut>; 2],
        update: Update,
    ) -> Result<()> {
        // One sum of everything is taken by channels all the same, so that it may have more terms
        // than a kernel can count.
        let is_split = kept.is_empty() && terms.parameters() == 0;
        let (channels, order) =
            (if is_split { 1..2 } else { kept.clone() }, operands[0].layout().memory_order().rev());
        let axes = [true, false].map(|wanted| {
            let axes = order.clone().filter(|axis| channels.contains(axis) == wanted);
            Nest::from_iter(axes.map(|axis| Run::along(operands, axis)))
        });
        let sums = self.reduce(Sum::Of(terms), operands, axes, None)?;
        let mut partials = sums.partials;
        if is_split {
            let slots = count("pixels", partials.outputs as usize * partials.slots as usize)?;
            partials = Partials { outputs: 1, slots, ..partials };
        }
        for target in &targets {
            if let Some(target) = target.as_ref().map(RawMut::as_raw) {
                let axes = order.clone().filter(|axis| kept.contains(axis));
                let outputs =
                    Nest::from_iter(axes.map(|axis| Run::along(&[target], axis - kept.start)));
                self.total(partials, target.dtype(), address(target), &outputs, update)?;
            }
            partials.address += partials.strides[2];
        }
        Ok(())
    }
}
