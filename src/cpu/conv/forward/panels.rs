//! Packs slots of weights, all at once or as a thread needs them.

use std::ops::Range;

use super::format::{Format, Origin, Part};
use super::weights::Weights;
use crate::cpu::conv::winograd_transform::WinogradTransform;
use crate::cpu::gemm::{CALL, Model, ScratchLen, carve, carved_len, pack_b, packing_spare};
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::{Pitches, Prefetch, Real, Stage};
use crate::cpu::parallel::WorkQueue;
use crate::cpu::path::Path;
use crate::lower::Correlation;
use crate::tensor::{Raw, RawMut};

impl Format {
    /// The buffers that transforming or interleaving a slot takes.
    fn spare_lens(&self) -> [usize; 2] {
        match self.path {
            Path::Winograd => {
                [self.taps() * self.transformed_rows() * self.width, self.tiling.spare_len()]
            }
            _ => [packing_spare(self.kernel, self.slot_len()), 0],
        }
    }

    /// The input channels that are staged together, few enough for the first-level cache.
    fn transformed_rows(&self) -> usize {
        self.kc.min(1024 / self.width)
    }

    /// What a thread needs to pack for itself.
    pub(super) fn private_len(&self) -> usize {
        carved_len(&self.spare_lens()).saturating_add(self.slot_len())
    }

    /// What [`pack_all`](Self::pack_all) needs. The shared part receives the weights.
    pub fn packing_scratch(&self) -> ScratchLen {
        let per_thread = carved_len(&self.spare_lens());
        ScratchLen { shared: self.packed_len(), per_thread, threads: self.slots() }
    }

    /// The cycles that packing all the weights takes, when they are in the cache.
    pub(super) fn packing_cycles(&self, model: &Model, problem: &Correlation) -> f32 {
        let weight = self.orient(problem.weight);
        let each = match self.origin {
            Origin::Dense => model.copy(&weight, 1, weight.shape()[1].min(self.width)),
            _ if self.path == Path::Winograd && weight.dtype() == model.dtype => 0.0,
            _ => model.sweep(),
        };
        let per_slot = if self.path == Path::Winograd {
            let rows = self.transformed_rows();
            let fold = self.tiling.cycles(model, Stage::Weight, rows, self.width);
            self.kc as f32 / rows as f32 * (self.tiling.folds() as f32 * fold + 2.0 * CALL)
        } else {
            0.0
        };
        problem.weights() as f32 * each + self.slots() as f32 * (per_slot + 2.0 * CALL)
    }

    /// Packs every slot, on as many threads as pay.
    pub(super) fn pack_all<A: Real>(
        &self,
        cpu: &CpuInfo,
        weights: Weights,
        packed: &mut [A],
        scratch: &mut [A],
    ) {
        let (slots, len) = (self.slots(), self.slot_len());
        let pack = |indices: Range<usize>, packed: &mut [A], spare: &mut [A]| {
            let slots = indices.zip(packed.chunks_mut(len));
            slots.for_each(|(index, slot)| self.pack(cpu, weights, index, slot, spare));
        };
        let (cycles, block) = (0.5 * self.packed_len() as f32, [(8192 / len).max(1), len]);
        if slots <= block[0] {
            return pack(0..slots, packed, scratch);
        }
        let queue = WorkQueue::new([(RawMut::dense(packed, &[slots, len]), &block[..])]);
        queue.run_with(cycles, scratch, self.packing_scratch().per_thread, |worker, spare| {
            for (block, [packed]) in worker {
                let packed = packed.into_dense_slice().expect("it is a run of slots");
                pack(block.range(0), packed, spare);
            }
        });
    }

    fn pack<A: Real>(
        &self,
        cpu: &CpuInfo,
        weights: Weights,
        index: usize,
        slot: &mut [A],
        mut spare: &mut [A],
    ) {
        let (kernels, part) = (cpu.kernels, self.part(index));
        let [first, second] = carve(&mut spare, self.spare_lens());
        if self.path == Path::Winograd {
            let mut transform = WinogradTransform::of_taps(kernels, self.tiling, [first, second]);
            let (width, fold_pitch) = (self.width, self.kc * self.width);
            let pitches = Pitches { point: self.point_pitch(), tile: width };
            for (before, piece) in weights.pieces(self, part, self.transformed_rows()) {
                let (piece, points) = (piece.permute([3, 0, 1, 2, 4]), &mut slot[before * width..]);
                transform.expand_weights((piece, width), fold_pitch, (points, pitches));
            }
        } else if self.path == Path::Scatter {
            let weights = weights.front(self, &part);
            if !(weights.shape()[2] * part.outputs.len()).is_multiple_of(self.kernel.lanes) {
                slot.fill(A::zero());
            }
            kernels.fetch(weights, self.unfold(RawMut::flat(slot), &part));
        } else {
            let weights = weights.front(self, &part);
            pack_b((kernels, self.kernel), weights, [self.kc, self.width], slot, first);
        }
    }
}

/// One thread's access to the weights.
pub(super) struct Panels<'a, A> {
    cpu: &'a CpuInfo,
    pub format: &'a Format,
    /// The fill path has none.
    weights: Option<Weights<'a>>,
    /// All the slots, if they have been packed.
    packed: Option<&'a [A]>,
    /// Room to pack one slot, and which slot is there.
    private: &'a mut [A],
    held: Option<usize>,
    /// The length of a slot, and how many there are. A product of few rows would feel working them out.
    slots: [usize; 2],
}

impl<'a, A: Real> Panels<'a, A> {
    pub fn new(
        cpu: &'a CpuInfo,
        format: &'a Format,
        (weights, packed): (Option<Weights<'a>>, Option<&'a [A]>),
        private: &'a mut [A],
    ) -> Self {
        Self {
            cpu,
            format,
            weights,
            packed,
            private,
            held: None,
            slots: [format.slot_len(), format.slots()],
        }
    }

    pub fn dense(&self) -> Raw<'a> {
        let Some(Weights::Dense(dense)) = self.weights else {
            unreachable!("the format keeps dense weights");
        };
        dense
    }

    /// The slot that holds `part`. If the weights are too many for the cache, it comes with what the
    /// next slot will need of them.
    pub fn slot(&mut self, part: &Part) -> (&[A], [Prefetch; 2]) {
        let (format, [len, slots]) = (self.format, self.slots);
        let (index, mut ahead) = (format.slot_of(part), [Prefetch::NOTHING; 2]);
        let is_far = index + 1 < slots && slots * len * size_of::<A>() > self.cpu.l2_bytes / 2;
        if let Some(packed) = self.packed {
            let slot = &packed[index * len..][..len];
            ahead[0] = if is_far { Prefetch::after(slot) } else { ahead[0] };
            return (slot, ahead);
        }
        let weights = self.weights.expect("a slot has weights");
        let (slot, spare) = self.private.split_at_mut(len);
        if self.held.replace(index) != Some(index) {
            format.pack(self.cpu, weights, index, slot, spare);
        }
        if is_far {
            let next = weights.pieces(format, format.part(index + 1), usize::MAX);
            ahead.iter_mut().zip(next).for_each(|(ahead, (_, it))| *ahead = Prefetch::of(&it));
        }
        (slot, ahead)
    }
}
