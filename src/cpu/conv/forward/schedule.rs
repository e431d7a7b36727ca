//! Chooses when weights are packed, and how blocks are divided among threads.

use super::Format;
use super::segments::Bands;
use crate::cpu::gemm::{CALL, Model, cheapest};
use crate::cpu::grid::fill_block;
use crate::cpu::parallel;
use crate::cpu::path::Path;
use crate::lower::{CHANNEL, Correlation, GROUP, volume};

/// A path's costs with one size of block, in cycles.
#[derive(Clone, Copy, Debug)]
pub(super) struct Estimate {
    /// Batch, depth, height, width, groups and output channels.
    pub block: [usize; 6],
    /// To prepare the source for every block once.
    pub prepare: f32,
    /// Everything else but fetching the weights.
    pub work: f32,
    /// The elements of a thread's buffers that compete with the weights for its cache.
    pub resident: f32,
}

/// When the weights are packed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Packing {
    /// Before the call, or never.
    Done,
    /// All at once, into scratch that the threads share.
    First,
    /// A panel at a time as each block needs it, so that it never leaves the cache.
    PerBlock,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Schedule {
    pub block: [usize; 6],
    /// The bands of the block before it was [divided](Self::divided), if the path has any.
    pub bands: Option<Bands>,
    pub packing: Packing,
    /// The estimate for one thread.
    pub cycles: f32,
    /// The part of it that goes on products and their results, not on the weights or the source.
    pub work: f32,
    prepare: f32,
    /// What each further box costs.
    per_box: f32,
}

/// The number of *boxes* that cover the target. A box is the pixels of a block.
pub(super) fn boxes(problem: &Correlation, block: &[usize]) -> usize {
    volume(problem.extents().into_iter().zip(block).map(|(len, &block)| len.div_ceil(block).max(1)))
}

/// A block of the given pixels, groups and output channels.
pub(super) fn block([n, d, h, w]: [usize; 4], groups: usize, outputs: usize) -> [usize; 6] {
    [n, d, h, w, groups, outputs]
}

impl Schedule {
    pub fn new(
        model: &Model,
        problem: &Correlation,
        format: &Format,
        estimate: Estimate,
        is_packed: bool,
    ) -> Self {
        let Estimate { block, prepare, work, resident } = estimate;
        let boxes = boxes(problem, &block) as f32;
        let (dense, packed) = (problem.weights() as f32, format.packed_len() as f32);
        // Fetching packed weights hides behind the arithmetic only as far as that lasts.
        let unhidden = model.missing(packed, resident) * model.far(packed) - 0.7 * work / boxes;
        let fetch = model.revisit(packed, resident).max(unhidden);
        // Each way to pack, with what it costs once and what for each box.
        let options = if is_packed || packed == 0.0 {
            [(Packing::Done, 0.0, fetch); 2]
        } else {
            let pack = format.packing_cycles(model, problem);
            let written = packed * if packed > model.l2 as f32 / 2.0 { 2.0 } else { 0.5 };
            let first = pack + model.far(dense + written) + 20.0 * CALL;
            // A thread keeps its last slot, so an only one is packed once.
            let repack = if format.slots() == 1 {
                pack / boxes
            } else {
                pack + 3.0 * model.revisit(dense, resident)
            };
            let overflow =
                2.0 * model.missing(format.private_len() as f32, 0.0) * model.far(packed);
            [(Packing::First, first, fetch), (Packing::PerBlock, 0.0, repack + overflow)]
        };
        let has_bands = matches!(format.path, Path::Direct | Path::Planar);
        let bands = has_bands.then(|| Bands::new(problem, &block)).flatten();
        let schedules = options.map(|(packing, once, per_box)| {
            let per_box = per_box + 4.0 * CALL;
            let cycles = once + boxes * per_box + prepare + work;
            (Self { block, bands, packing, cycles, work, prepare, per_box }, cycles)
        });
        cheapest(schedules).expect("there are two").0
    }

    /// Makes blocks smaller if that balances the threads. It changes no sum.
    pub fn divided(self, problem: &Correlation, format: &Format) -> Self {
        let threads = parallel::threads_for(self.cycles);
        let (own_boxes, group_blocks) =
            (boxes(problem, &self.block), problem.groups.div_ceil(self.block[GROUP]));
        let tasks =
            volume([own_boxes, group_blocks, problem.outputs.div_ceil(self.block[CHANNEL])]);
        if threads == 1 || tasks >= 12 * threads {
            return self;
        }
        let sets = format.tiling.sets(&self.block);
        let least_sets = match format.path {
            Path::Planar => 96,
            Path::Scatter => 48 * volume(problem.axes.map(|axis| axis.stride)),
            _ => 12usize,
        }
        .div_ceil(format.tiling.interleaved());
        let cuts = || [1, threads, 2 * threads, 4 * threads].into_iter();
        let row_cuts = cuts().filter(|&cut| cut == 1 || volume(sets) / cut >= least_sets);
        let [.., groups, outputs] = self.block;
        let candidates = row_cuts.flat_map(|cut| {
            let pixels = format.tiling.outputs(fill_block(sets, volume(sets).div_ceil(cut)));
            let columns =
                move |cut| outputs.div_ceil(cut).next_multiple_of(format.width).min(outputs);
            cuts()
                .filter(move |&it| it == 1 || groups == 1)
                .map(move |it| block(pixels, groups, columns(it)))
        });
        let candidates = candidates.filter(|it| self.bands.is_none_or(|bands| bands.hold(it)));
        let makespans = candidates.map(|block| {
            let (boxes, columns) =
                (boxes(problem, &block), problem.outputs.div_ceil(block[CHANNEL]));
            let (windows, tasks) = (boxes * group_blocks, boxes * group_blocks * columns);
            let work =
                self.cycles - self.prepare + (boxes as f32 - own_boxes as f32) * self.per_box;
            // Threads do not start together or run equally fast, so part of a task is lost.
            let turns = tasks.div_ceil(threads);
            let prepared = turns.min(windows) as f32 * self.prepare / windows as f32;
            (block, (turns as f32 + 0.2) * (work / tasks as f32 + 2.0 * CALL) + prepared)
        });
        Self { block: cheapest(makespans).expect("the block itself is a candidate").0, ..self }
    }
}
