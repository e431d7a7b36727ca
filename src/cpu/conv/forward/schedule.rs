//! Chooses when weights are packed, and how blocks are divided among threads.

use super::segments::Bands;
use super::{Format, Origin};
use crate::cpu::gemm::{CALL, Model, cheapest, fetched_len};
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
    /// Each way to pack, with what it costs once and what for each box.
    options: [(Packing, f32, f32); 2],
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
    pub fn new(model: &Model, problem: &Correlation, format: &Format, estimate: Estimate) -> Self {
        let Estimate { block, prepare, work, resident } = estimate;
        let boxes = boxes(problem, &block);
        let dense = match format.origin {
            Origin::Dense => fetched_len(&problem.weight),
            _ => problem.weights() as f32,
        };
        let packed = format.packed_len() as f32;
        // Fetching weights hides behind the arithmetic only as far as that lasts.
        let fetch = |len: f32, beside: f32| {
            let unhidden = model.missing(len, beside) * model.far(len) - 0.9 * work / boxes as f32;
            model.revisit(len, beside).max(unhidden)
        };
        let options = if format.origin == Origin::Ready || packed == 0.0 {
            [(Packing::Done, 0.0, fetch(packed, resident)); 2]
        } else {
            let (pack, private) =
                (format.packing_cycles(model, problem), format.private_len() as f32);
            let written = packed * if packed > model.l2 as f32 / 2.0 { 1.3 } else { 0.8 };
            let first = pack + model.far(dense + written) + 20.0 * CALL;
            let overflow = 3.0 * model.missing(private, 0.0) * model.far(packed);
            // A thread keeps its last slot, so an only one is packed once.
            let (once, repack) = match format.slots() {
                1 => (pack, 0.0),
                _ => (0.0, pack + 2.1 * fetch(dense, resident + private)),
            };
            [
                (Packing::First, first, fetch(packed, resident)),
                (Packing::PerBlock, once, repack + overflow),
            ]
        };
        let has_bands = matches!(format.path, Path::Direct | Path::Planar);
        let bands = has_bands.then(|| Bands::new(problem, &block)).flatten();
        let (packing, weights) = cheapest_packing(options, boxes);
        Self { block, bands, packing, cycles: weights + prepare + work, work, prepare, options }
    }

    /// Gives a transform narrower panels if its sets of tiles are too few for the threads. It changes
    /// no sum.
    pub fn narrowed(&self, problem: &Correlation, mut format: Format) -> Format {
        if format.path == Path::Winograd && problem.groups == 1 {
            let sets = volume(format.tiling.sets(&problem.extents()));
            let wanted = parallel::threads_for(self.cycles).div_ceil(sets);
            // A panel must lie within one that is stored.
            let widths = format
                .kernel
                .useful_nrs(format.width)
                .filter(|&it| format.width.is_multiple_of(it));
            let enough = widths.filter(|&it| problem.outputs.div_ceil(it) >= wanted).last();
            format.width = enough.unwrap_or(format.kernel.lanes);
        }
        format
    }

    /// Makes blocks smaller if that balances the threads. It changes no sum.
    pub fn divided(self, problem: &Correlation, format: &Format) -> Self {
        let (threads, own_tasks) =
            (parallel::threads_for(self.cycles), tasks(problem, &self.block));
        if threads == 1 || own_tasks >= 8 * threads {
            return self;
        }
        // A stream is best kept to long runs of each row.
        let wanted = if format.path == Path::Stream { threads } else { 4 * threads };
        let most = wanted.div_ceil(own_tasks).max(2);
        let cuts = |most: usize| {
            let all = std::iter::successors(Some(1), |&cut| Some(cut + 1 + cut / 4));
            all.take_while(move |&cut| cut <= most)
        };
        let (sets, [.., groups, outputs]) = (format.tiling.sets(&self.block), self.block);
        let channels = |cut: usize| match format.path {
            Path::Depthwise => (groups, outputs),
            _ if groups > 1 => (groups.div_ceil(cut), outputs),
            _ => (1, outputs.div_ceil(cut).next_multiple_of(format.width).min(outputs)),
        };
        let blocks = cuts(most.min(volume(sets))).flat_map(|cut| {
            let pixels = format.tiling.outputs(fill_block(sets, volume(sets).div_ceil(cut)));
            cuts(most / cut).map(channels).map(move |it| block(pixels, it.0, it.1))
        });
        let blocks = blocks.filter(|it| self.bands.is_none_or(|bands| bands.hold(it)));
        let schedules = blocks.map(|block| self.with_block(problem, format, block, threads));
        cheapest(schedules).expect("the block itself is a candidate").0
    }

    /// This schedule with a smaller block, and the cycles that the busiest thread then takes.
    fn with_block(
        self,
        problem: &Correlation,
        format: &Format,
        block: [usize; 6],
        threads: usize,
    ) -> (Self, f32) {
        let (packing, weights) = cheapest_packing(self.options, boxes(problem, &block));
        // The pixels or tiles with which a product is half as fast as with any number.
        let few = match format.path {
            Path::Planar => 24,
            Path::Scatter => 8 * volume(problem.axes.map(|axis| axis.stride)).min(512),
            _ => 2,
        };
        let slowdown = |block: &[usize]| {
            1.0 + few as f32 / format.tiling.tiles(format.tiling.sets(block)) as f32
        };
        let work = self.work * slowdown(&block) / slowdown(&self.block);

        // A whole block's shares of the source and of the target.
        let share =
            |axis: usize| (block[axis] as f32 / problem.target.shape()[axis] as f32).min(1.0);
        let source: f32 = (0..CHANNEL).map(share).product();
        let (target, tasks) = (source * share(CHANNEL), tasks(problem, &block));
        // Threads do not start together or run equally fast, so part of a task is lost.
        let turns = tasks.div_ceil(threads);
        let busiest = (turns - 1) as f32 / tasks as f32 + 1.2 * target;
        let windows = turns.div_ceil(problem.outputs.div_ceil(block[CHANNEL])) as f32;
        let cycles = busiest * (work + weights) + windows * source * self.prepare;
        (Self { block, packing, ..self }, cycles + turns as f32 * 8.0 * CALL)
    }
}

/// The best of `options` for so many boxes, and its cycles.
fn cheapest_packing(options: [(Packing, f32, f32); 2], boxes: usize) -> (Packing, f32) {
    let total = |(packing, once, per_box)| (packing, once + boxes as f32 * (per_box + 4.0 * CALL));
    cheapest(options.map(total)).expect("there are two")
}

/// The number of blocks that cover the target.
fn tasks(problem: &Correlation, block: &[usize; 6]) -> usize {
    let channels =
        [problem.groups.div_ceil(block[GROUP]), problem.outputs.div_ceil(block[CHANNEL])];
    volume([boxes(problem, block), channels[0], channels[1]])
}
