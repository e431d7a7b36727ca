//! Packed weights.
//!
//! They are a list of *slots*: one for each group, each panel of `width` output channels and each
//! block of `kc` input channels, in that order. A slot has the shape `(depth, kc, width)`, so that a
//! tile reads it as one stream. Its depth is the taps, or for Winograd's method the points and
//! folds. On the scatter path a row of taps is part of the width instead.

use std::ops::Range;

use crate::cpu::conv::tiling::{Pitches, Tiling};
use crate::cpu::conv::winograd_transform::WinogradTransform;
use crate::cpu::gemm::{
    CALL, Model, ScratchLen, aligned, carve, carved_len, pack_b, packing_spare,
};
use crate::cpu::grid::pieces;
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::{Microkernel, Real, Stage};
use crate::cpu::parallel::WorkQueue;
use crate::cpu::path::Path;
use crate::lower::{CHANNEL, Correlation, volume};
use crate::tensor::{Raw, RawMut, Strided};

/// A path, with all that decides how its weights are packed. It serves any shape of input.
#[derive(Clone, Copy)]
pub(in crate::cpu::conv) struct Format {
    pub(super) path: Path,
    pub(super) tiling: Tiling,
    pub(super) kernel: &'static Microkernel,
    /// The output channels of a slot. It is NR, except where the weights are A.
    pub(super) width: usize,
    /// The input channels of a slot.
    pub(super) kc: usize,
    depth: usize,
    /// The slots along the groups, the outputs and the inputs.
    counts: [usize; 3],
}

/// How a correlation's weights are packed for its fastest plan and, if that is a transform,
/// for the direct plan that backs it up.
#[derive(Clone, Copy)]
pub(in crate::cpu::conv) struct Formats {
    pub fast: Format,
    pub exact: Option<Format>,
}

/// The forms in which a run has its weights.
#[derive(Clone, Copy)]
pub(in crate::cpu::conv) struct WeightForms<'a, A> {
    pub dense: Option<Raw<'a>>,
    pub panels: Option<&'a [A]>,
}

impl Format {
    pub(super) fn new(
        (path, tiling): (Path, Tiling),
        kernel: &'static Microkernel,
        problem: &Correlation,
        [width, kc]: [usize; 2],
    ) -> Self {
        let depth = match path {
            Path::Winograd => tiling.points() * tiling.folds(),
            Path::Scatter => problem.taps() / problem.axes[2].kernel,
            _ => problem.taps(),
        };
        let mut format = Self { path, tiling, kernel, width, kc, depth, counts: [0; 3] };
        let weight = format.orient(problem.weight);
        format.counts =
            [weight.shape()[0], weight.shape()[1].div_ceil(width), problem.inputs.div_ceil(kc)];
        format
    }

    /// The format of a path that reads the weights where they lie.
    pub(super) fn unpacked(path: Path, model: &Model) -> Self {
        // A stream is best kept to half a page or more of each row.
        let width = if path == Path::Stream { 512 } else { 16 };
        let (tiling, kernel) = (Tiling::NONE, model.kernel);
        Self { path, tiling, kernel, width, kc: 1, depth: 0, counts: [0; 3] }
    }

    /// A [whole](Self::is_whole) format for the direct or the planar path.
    pub fn whole(path: Path, model: &Model, problem: &Correlation) -> Self {
        if problem.inputs == 0 {
            return Self::unpacked(Path::Fill, model);
        }
        let shape = [problem.pixels(), problem.outputs, problem.taps() * problem.inputs];
        let width = if path == Path::Direct { model.kernel.best_nr(shape, 1).0 } else { shape[1] };
        Self::new((path, Tiling::NONE), model.kernel, problem, [width, problem.inputs])
    }

    pub fn path(&self) -> Path {
        self.path
    }

    /// Whether it is a format of `path` in which the tabulated path can find each weight by strides.
    pub fn is_whole(&self, path: Path) -> bool {
        let [_, panels, blocks] = self.counts;
        let is_plain = self.kernel.operand == self.kernel.sum;
        let is_strided = blocks <= 1 && (path != Path::Planar || panels == 1);
        self.path == Path::Fill || (self.path == path && is_plain && is_strided)
    }

    /// Those strides, within a panel, for a kernel of this shape.
    pub fn strides(&self, [_, h, w]: [usize; 3]) -> [isize; 6] {
        let tap = self.kc * self.width;
        [self.counts[1] * self.slot_len(), 1, h * w * tap, w * tap, tap, self.width]
            .map(|it| it as _)
    }

    /// The width of the panels, and the distance between them.
    pub fn panels(&self) -> (usize, usize) {
        (self.width, self.slot_len())
    }

    /// A depthwise layer's columns are its groups.
    fn orient<B>(&self, weights: Strided<B>) -> Strided<B> {
        if self.path == Path::Depthwise { weights.permute([1, 0, 2, 3, 4, 5]) } else { weights }
    }

    pub(super) fn slots(&self) -> usize {
        volume(self.counts)
    }

    fn slot_len(&self) -> usize {
        aligned(volume([self.depth, self.kc / self.kernel.kr, self.width]))
    }

    pub fn packed_len(&self) -> usize {
        volume([self.slots(), self.slot_len()])
    }

    /// The buffers that transforming or interleaving a slot takes.
    fn spare_lens(&self) -> [usize; 2] {
        match self.path {
            Path::Winograd => [self.tiling.points() * self.transformed_rows() * self.width; 2],
            _ => [packing_spare(self.kernel, self.slot_len()), 0],
        }
    }

    /// The input channels that are transformed together, few enough for the first-level cache.
    fn transformed_rows(&self) -> usize {
        self.kc.min(16)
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
        if self.slots() == 0 {
            return 0.0;
        }
        let weight = self.orient(problem.weight);
        let copy =
            problem.weights() as f32 * model.copy(&weight, 1, weight.shape()[1].min(self.width));
        let per_slot = if self.path == Path::Winograd {
            let (rows, tiling) = (self.transformed_rows(), self.tiling.single());
            (self.kc.div_ceil(rows) * tiling.folds()) as f32
                * (tiling.cycles(model, Stage::Weight, [1; 4], rows * self.width) + 2.0 * CALL)
        } else {
            0.0
        };
        copy + self.slots() as f32 * (per_slot + 2.0 * CALL)
    }

    /// Packs every slot, on as many threads as pay.
    pub fn pack_all<A: Real>(
        &self,
        cpu: &CpuInfo,
        weights: Raw,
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
                pack(
                    block.range(0),
                    packed.into_dense_slice().expect("it is a run of slots"),
                    spare,
                );
            }
        });
    }

    fn pack<A: Real>(
        &self,
        cpu: &CpuInfo,
        weights: Raw,
        index: usize,
        slot: &mut [A],
        mut spare: &mut [A],
    ) {
        let (kernels, weights, [_, panels, blocks]) =
            (cpu.kernels, self.orient(weights), self.counts);
        let part = |index: usize, len: usize, axis: usize| {
            index * len..weights.shape()[axis].min((index + 1) * len)
        };
        let outputs = part(index / blocks % panels, self.width, 1);
        let inputs = part(index % blocks, self.kc, CHANNEL);
        // The axes become depth, height, width, inputs and outputs.
        let weights = weights.narrow(1, outputs).narrow(CHANNEL, inputs);
        let weights = weights.index(0, index / blocks / panels).permute([1, 2, 3, 4, 0]);
        let [first, second] = carve(&mut spare, self.spare_lens());
        if self.path == Path::Winograd {
            let transform = WinogradTransform::of_taps(kernels, self.tiling, [first, second]);
            self.transform(transform, weights, slot);
        } else if let (Path::Scatter, &[d, h, w, _, outputs]) = (self.path, weights.shape()) {
            slot.fill(A::zero());
            let rows = RawMut::dense(slot, &[d, h, self.kc, self.width]).narrow(3, 0..w * outputs);
            kernels.fetch(weights, rows.split(3, w).permute([0, 1, 3, 2, 4]));
        } else {
            pack_b((kernels, self.kernel), weights, [self.kc, self.width], slot, first);
        }
    }

    fn transform<A: Real>(
        &self,
        mut transform: WinogradTransform<A>,
        weights: Raw,
        slot: &mut [A],
    ) {
        let pitches = Pitches { point: self.tiling.folds() * self.kc * self.width, tile: 0 };
        for inputs in pieces(0..weights.shape()[3], self.transformed_rows()) {
            for fold in 0..self.tiling.folds() {
                transform.stage_weights(weights.narrow(3, inputs.clone()), fold, self.width);
                let first = (fold * self.kc + inputs.start) * self.width;
                transform.expand(Stage::Weight, &mut slot[first..], pitches);
            }
        }
    }
}

/// One thread's access to the weights.
pub(super) struct Panels<'a, A> {
    cpu: &'a CpuInfo,
    pub format: &'a Format,
    forms: WeightForms<'a, A>,
    /// Room to pack one slot, and which slot is there.
    private: &'a mut [A],
    held: Option<usize>,
}

impl<'a, A: Real> Panels<'a, A> {
    pub fn new(
        cpu: &'a CpuInfo,
        format: &'a Format,
        forms: WeightForms<'a, A>,
        private: &'a mut [A],
    ) -> Self {
        Self { cpu, format, forms, private, held: None }
    }

    pub fn dense(&self) -> Raw<'a> {
        self.forms.dense.expect("the format keeps dense weights")
    }

    /// Whether products with `rows` rows should prefetch the next slot: the slots lie one after
    /// another, are too many for the cache, and are each used long enough to hide a fetch.
    pub fn are_far(&self, rows: usize) -> bool {
        rows > self.format.kernel.mr(self.format.width)
            && self.forms.panels.is_some_and(|panels| size_of_val(panels) > self.cpu.l2_bytes / 2)
    }

    /// The slot that starts at the given output channels and input channels of `group`.
    pub fn slot(&mut self, group: usize, columns: &Range<usize>, channels: &Range<usize>) -> &[A] {
        let (format, len) = (self.format, self.format.slot_len());
        let index = (group * format.counts[1] + columns.start / format.width) * format.counts[2]
            + channels.start / format.kc;
        if let Some(panels) = self.forms.panels {
            return &panels[index * len..][..len];
        }
        let dense = self.dense();
        let (slot, spare) = self.private.split_at_mut(len);
        if self.held.replace(index) != Some(index) {
            format.pack(self.cpu, dense, index, slot, spare);
        }
        slot
    }
}
