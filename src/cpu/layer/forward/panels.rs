//! Packed weights.
//!
//! They are a list of slots, by group, then by *panel* of output channels, then by *chunk* of input
//! channels. A slot is `(depth, chunk, width)`, where depth is the taps or, for Winograd, the points
//! and folds. So a tile reads its weights as one stream.

use std::ops::Range;

use crate::cpu::grid::pieces;
use crate::cpu::kernel::{Real, Stage};
use crate::cpu::layer::cost::{CALL, Model};
use crate::cpu::layer::lower::Correlation;
use crate::cpu::layer::patches::gather;
use crate::cpu::layer::tiling::{Pitches, Tiling};
use crate::cpu::layer::{Needs, Path, aligned, carve, carved_len, volume};
use crate::cpu::machine::Machine;
use crate::cpu::parallel::{self, Dealer};
use crate::tensor::{Raw, RawMut, Strided};

/// A path, with all that decides how its weights are packed. It serves any shape of input.
#[derive(Clone, Copy, Debug)]
pub(in crate::cpu::layer) struct Format {
    pub(super) path: Path,
    pub(super) tiling: Tiling,
    pub(super) width: usize,
    pub(super) chunk: usize,
    depth: usize,
    /// Groups, panels and chunks.
    counts: [usize; 3],
}

/// The forms in which a run has its weights.
#[derive(Clone, Copy)]
pub(in crate::cpu::layer) struct Supply<'a, A> {
    pub dense: Option<Raw<'a>>,
    pub panels: Option<&'a [A]>,
}

impl Format {
    pub(super) fn new(
        path: Path,
        problem: &Correlation,
        tiling: Tiling,
        width: usize,
        chunk: usize,
    ) -> Self {
        let depth =
            if path == Path::Winograd { tiling.points() * tiling.folds() } else { problem.taps() };
        let mut format = Self { path, tiling, width, chunk, depth, counts: [0; 3] };
        let weight = format.orient(problem.weight);
        format.counts =
            [weight.shape()[0], weight.shape()[1].div_ceil(width), problem.inputs.div_ceil(chunk)];
        format
    }

    /// The format of a path that reads the weights where they lie.
    pub(super) fn unpacked(path: Path) -> Self {
        Self { path, tiling: Tiling::NONE, width: 16, chunk: 1, depth: 0, counts: [0; 3] }
    }

    pub fn needs_dense_weights(&self) -> bool {
        matches!(self.path, Path::Winograd | Path::Dot)
    }

    /// A depthwise layer's columns are its groups.
    fn orient<B>(&self, weights: Strided<B>) -> Strided<B> {
        if self.path == Path::Depthwise { weights.permute([1, 0, 2, 3, 4, 5]) } else { weights }
    }

    pub(super) fn slots(&self) -> usize {
        volume(self.counts)
    }

    fn slot_len(&self) -> usize {
        aligned(volume([self.depth, self.chunk, self.width]))
    }

    pub(super) fn packed_len(&self) -> usize {
        volume([self.slots(), self.slot_len()])
    }

    /// The buffers that transforming a slot takes.
    fn spare_lens(&self) -> [usize; 2] {
        [if self.path == Path::Winograd {
            self.tiling.points() * self.transformed_rows() * self.width
        } else {
            0
        }; 2]
    }

    /// The input channels that are transformed together, few enough for the first-level cache.
    fn transformed_rows(&self) -> usize {
        self.chunk.min(16)
    }

    /// What a thread needs to pack for itself.
    pub(super) fn private_len(&self) -> usize {
        carved_len(&self.spare_lens()).saturating_add(self.slot_len())
    }

    /// What [`pack_all`](Self::pack_all) needs. The shared part receives the weights.
    pub fn packing_needs(&self) -> Needs {
        Needs {
            shared: self.packed_len(),
            per_thread: carved_len(&self.spare_lens()),
            threads: self.slots(),
        }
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
            (self.chunk.div_ceil(rows) * tiling.folds()) as f32
                * (tiling.cycles(model, Stage::Weight, [1; 4], rows * self.width) + 2.0 * CALL)
        } else {
            0.0
        };
        copy + self.slots() as f32 * (per_slot + 2.0 * CALL)
    }

    /// Packs every slot, on as many threads as pay.
    pub fn pack_all<A: Real>(
        &self,
        machine: &Machine,
        weights: Raw,
        packed: &mut [A],
        scratch: &mut [A],
    ) {
        let (slots, len) = (self.slots(), self.slot_len());
        let threads = parallel::threads_for(0.5 * self.packed_len() as f32).min(slots);
        let dealer = Dealer::new([(
            RawMut::dense(packed, &[slots, len]),
            &[slots.div_ceil(8 * threads), len][..],
        )]);
        parallel::run_with(threads, scratch, self.packing_needs().per_thread, |spare| {
            while let Some((block, [packed])) = dealer.deal() {
                let packed = packed.into_dense_slice().expect("slots are consecutive");
                for (index, slot) in block.range(0).zip(packed.chunks_mut(len)) {
                    self.pack(machine, weights, index, slot, spare);
                }
            }
        });
    }

    fn pack<A: Real>(
        &self,
        machine: &Machine,
        weights: Raw,
        index: usize,
        slot: &mut [A],
        mut spare: &mut [A],
    ) {
        let (family, weights, [_, panels, chunks]) =
            (machine.family, self.orient(weights), self.counts);
        let part = |index: usize, len: usize, axis: usize| {
            index * len..weights.shape()[axis].min((index + 1) * len)
        };
        let (columns, channels) =
            (part(index / chunks % panels, self.width, 1), part(index % chunks, self.chunk, 5));
        let weights = weights
            .index(0, index / chunks / panels)
            .narrow(0, columns.clone())
            .narrow(4, channels.clone());
        let weights = weights.permute([1, 2, 3, 4, 0]);
        if self.path != Path::Winograd {
            let &[d, h, w, ..] = weights.shape() else { unreachable!("there are five axes") };
            if columns.len() < self.width {
                slot.fill(A::zero());
            }
            return family.copy(
                weights,
                RawMut::dense(slot, &[d, h, w, self.chunk, self.width])
                    .block(&[0; 5], weights.shape()),
            );
        }
        let (tiling, [first, second]) =
            (self.tiling.single(), carve(&mut spare, self.spare_lens()));
        let ([_, d, h, w], folds) = (tiling.pixels(Stage::Weight, [1; 4]), tiling.folds());
        let pitches = Pitches { point: folds * self.chunk * self.width, tile: 0 };
        for rows in pieces(0..channels.len(), self.transformed_rows()) {
            for fold in 0..folds {
                if columns.len() < self.width {
                    first.fill(A::zero());
                }
                let staged = RawMut::dense(first, &[d, h, w, rows.len(), self.width])
                    .narrow(4, 0..columns.len());
                gather(family, weights.narrow(3, rows.clone()), 0, tiling.taps_of(fold), staged);
                let points = &mut slot[(fold * self.chunk + rows.start) * self.width..];
                tiling.expand(
                    machine.table(),
                    Stage::Weight,
                    ([1; 4], rows.len() * self.width),
                    [first, second],
                    points,
                    pitches,
                );
            }
        }
    }
}

/// One thread's access to the weights.
pub(super) struct Panels<'a, A> {
    machine: &'a Machine,
    pub format: &'a Format,
    supply: Supply<'a, A>,
    /// Room to pack one slot, and which slot is there.
    private: &'a mut [A],
    held: Option<usize>,
}

impl<'a, A: Real> Panels<'a, A> {
    pub fn new(
        machine: &'a Machine,
        format: &'a Format,
        supply: Supply<'a, A>,
        private: &'a mut [A],
    ) -> Self {
        Self { machine, format, supply, private, held: None }
    }

    pub fn dense(&self) -> Raw<'a> {
        self.supply.dense.expect("the format keeps dense weights")
    }

    /// The slot that starts at the given output channels and input channels of `group`.
    pub fn slot(&mut self, group: usize, columns: &Range<usize>, channels: &Range<usize>) -> &[A] {
        let (format, len) = (self.format, self.format.slot_len());
        let index = (group * format.counts[1] + columns.start / format.width) * format.counts[2]
            + channels.start / format.chunk;
        if let Some(panels) = self.supply.panels {
            return &panels[index * len..][..len];
        }
        let dense = self.dense();
        let (slot, spare) = self.private.split_at_mut(len);
        if self.held.replace(index) != Some(index) {
            format.pack(self.machine, dense, index, slot, spare);
        }
        slot
    }
}
