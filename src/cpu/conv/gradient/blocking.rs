//! How the weight gradient is cut into boxes of pixels, blocks of channels and splits.

use crate::cpu::conv::patches::memory_wait;
use crate::cpu::gemm::{CALL, Model, cheapest};
use crate::cpu::grid::{Grid, even_part};
use crate::cpu::kernel::Microkernel;
use crate::cpu::parallel;
use crate::lower::{Correlation, volume};

/// The tasks to aim for by splitting, each with the share of the time that it may add. Further
/// threads get [narrower blocks](Blocking::divided).
const TASKS: [(usize, f32); 2] = [(16, 0.03), (64, 0.01)];
/// Staging or transforming a channel costs about as much as multiplying it by so many others.
const PREPARING: f32 = 24.0;
/// The most boxes that one split adds up, so that a long sum neither drifts nor stalls.
const MOST_BOXES: usize = 1 << 14;
/// Beyond so many splits, they grow longer instead.
const MOST_SPLITS: usize = 1 << 12;

/// How a path would cut the work.
#[derive(Clone, Copy, Debug)]
pub(super) struct Blocking {
    /// A box's batch, depth, height and width.
    pub pixels: [usize; 4],
    /// A block's groups, outputs and inputs.
    pub channels: [usize; 3],
    /// The axes of the sums, `(split, group, output, depth, height, width, input)`, in memory order.
    pub order: [usize; 7],
    /// Whether the sums could be the gradient itself.
    pub can_be_gradient: bool,
    /// The estimate for the whole gradient. Those of the splits are added once they are chosen.
    pub cycles: f32,
    /// The cycles that each split of the sum (split-K) adds.
    pub per_split: f32,
}

/// Sums whose inputs are contiguous, as in a channels-last weight.
pub(super) const INPUTS_LAST: [usize; 7] = [0, 1, 2, 3, 4, 5, 6];
pub(super) const OUTPUTS_LAST: [usize; 7] = [0, 1, 6, 3, 4, 5, 2];
pub(super) const GROUPS_LAST: [usize; 7] = [0, 2, 6, 3, 4, 5, 1];

/// The microkernel that multiplies two boxes at once, with each pixel of one paired with the same
/// pixel of the other.
pub(super) fn interleaving(model: &Model) -> Option<&'static Microkernel> {
    model.narrow.filter(|kernel| kernel.kr == 2)
}

impl Blocking {
    /// A blocking whose cycles are yet to be estimated.
    pub fn new(
        pixels: [usize; 4],
        channels: [usize; 3],
        order: [usize; 7],
        can_be_gradient: bool,
    ) -> Self {
        Self { pixels, channels, order, can_be_gradient, cycles: 0.0, per_split: 0.0 }
    }

    pub fn boxes(&self, problem: &Correlation) -> usize {
        Grid::new(&problem.extents(), &self.pixels).count()
    }

    /// The blocks, with a partial one counted as a fraction.
    pub fn whole_blocks(&self, problem: &Correlation) -> f32 {
        (problem.weights() / problem.taps()) as f32 / volume(self.channels) as f32
    }

    /// The cycles that the blocks wait for the source and for the target to come from memory, if
    /// they copy at most `run` channels at a time.
    pub fn memory_waits(&self, model: &Model, problem: &Correlation, run: usize) -> [f32; 2] {
        let [groups, outputs, inputs] = self.channels;
        [
            problem.outputs.div_ceil(outputs) as f32
                * memory_wait(model, &problem.source, run.min(groups * inputs)),
            problem.inputs.div_ceil(inputs) as f32
                * memory_wait(model, &problem.target, run.min(groups * outputs)),
        ]
    }

    pub fn blocks(&self, problem: &Correlation) -> usize {
        Grid::new(&[problem.groups, problem.outputs, problem.inputs], &self.channels).count()
    }

    /// Chooses the splits, and adds their cycles and those of storing the gradient.
    pub fn with_splits(mut self, model: &Model, problem: &Correlation) -> (Self, usize) {
        let (weights, blocks) = (problem.weights() as f32, self.blocks(problem));
        let boxes = volume([self.boxes(problem), problem.repeats]);
        let per_split = self.per_split + model.far(weights) + blocks as f32 * 4.0 * CALL;
        let wanted = TASKS.map(|(tasks, share)| {
            // Two tasks are worth much more than any further ones.
            let affordable =
                ((share * self.cycles / per_split) as usize).max(2usize.div_ceil(blocks));
            let tasks = tasks.min(2 * parallel::worthwhile_threads(self.cycles) - 1);
            tasks.div_ceil(blocks).min(affordable)
        });
        let possible = boxes.div_ceil(if interleaving(model).is_some() { 2 } else { 1 });
        let needed = boxes.div_ceil(MOST_BOXES).min(MOST_SPLITS);
        let splits = needed.max(1 << wanted[0].max(wanted[1]).min(possible).ilog2());
        self.can_be_gradient &= splits == 1;
        let innermost = self.order[6] - 1;
        let store = weights
            * model.copy(&problem.weight, innermost, problem.weight.shape()[innermost])
            + 6.0 * model.revisit(weights, 0.0);
        self.cycles += splits as f32 * per_split + if self.can_be_gradient { 0.0 } else { store };
        (self, splits)
    }

    /// Narrows the blocks if that balances the threads. It changes no sum.
    pub fn divided(self, model: &Model, problem: &Correlation, splits: usize) -> Self {
        let threads = parallel::threads_for(self.cycles);
        let lens = [problem.groups, problem.outputs, problem.inputs];
        let narrowed = |blocking: &Self| {
            // Groups share no work. Of the others, the wider repeats less of it when it is cut.
            let [groups, outputs, inputs] = blocking.channels;
            let axis = if groups > 1 { 0 } else { 1 + usize::from(inputs >= outputs) };
            let unit = if axis == 0 && self.order != GROUPS_LAST { 1 } else { model.lanes };
            let (mut channels, len) = (blocking.channels, blocking.channels[axis]);
            channels[axis] = even_part(lens[axis], (len - len.div_ceil(5)).max(unit), unit);
            let is_wanted = splits * blocking.blocks(problem) < 6 * threads && threads > 1;
            (is_wanted && channels[axis] < len).then_some(Self { channels, ..self })
        };
        let makespans = std::iter::successors(Some(self), narrowed).map(|blocking| {
            let [groups, outputs, inputs] = blocking.channels.map(|len| len as f32);
            let task = groups * (outputs * inputs + PREPARING * (outputs + inputs)) + PREPARING;
            let tasks = splits * blocking.blocks(problem);
            let mean = task * blocking.whole_blocks(problem) / blocking.blocks(problem) as f32;
            (blocking, (tasks.div_ceil(threads) - 1) as f32 * mean + 1.05 * task)
        });
        cheapest(makespans).expect("the blocking itself is a candidate").0
    }
}
