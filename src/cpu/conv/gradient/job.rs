//! One task of the weight gradient, as its path sees it.

use crate::cpu::conv::patches::window_ahead;
use crate::cpu::grid::{Block, Grid};
use crate::cpu::kernel::{KernelTable, Microkernels, Prefetch, Real};
use crate::lower::axis::Axis;
use crate::lower::{CHANNEL, GROUP, Lowering};
use crate::tensor::{Raw, RawMut};

/// The source and the target, before they are lowered for a repeat of the correlation.
#[derive(Clone, Copy)]
pub(in crate::cpu::conv) struct Operands<'a> {
    pub lowering: &'a Lowering,
    pub source_and_target: [Raw<'a>; 2],
}

/// What a method has to compute one task with.
pub(super) struct Job<'a, A: 'static> {
    pub kernels: &'a KernelTable,
    pub table: &'a Microkernels<A>,
    pub operands: Operands<'a>,
    pub boxes: &'a Grid,
    /// The split's boxes, numbered through all the repeats.
    pub indices: std::ops::Range<usize>,
    /// Where the task lies in the sums.
    pub task: Block,
    /// Receives the sum of the target for each of the task's groups and outputs, if that is wanted.
    pub bias: Option<RawMut<'a>>,
}

/// One box of a task.
pub(super) struct Step<'a> {
    pub source: Raw<'a>,
    pub target: Raw<'a>,
    /// The box with the task's groups and inputs.
    pub window: Block,
    /// The box with the task's groups and outputs.
    pub positions: Block,
    pub is_first: bool,
    /// The next box's pixels.
    pub upcoming: Option<Block>,
}

impl<'a> Step<'a> {
    /// The task's channels of the whole source and target.
    pub fn channels(&self) -> [Raw<'a>; 2] {
        [(self.source, &self.window), (self.target, &self.positions)].map(|(view, block)| {
            view.narrow(GROUP, block.range(GROUP)).narrow(CHANNEL, block.range(CHANNEL))
        })
    }

    /// The next box's part of the source and of the target, if the task reads most of each.
    pub fn ahead(&self, axes: [&[Axis; 3]; 2]) -> [Prefetch; 2] {
        let (Some(next), views) = (&self.upcoming, self.channels()) else {
            return [Prefetch::NOTHING; 2];
        };
        [0, 1].map(|i| window_ahead(views[i], axes[i], &self.positions, next))
    }
}

impl<'a, A: Real> Job<'a, A> {
    /// The task's groups, outputs and inputs.
    pub fn channels(&self) -> [usize; 3] {
        let [_, groups, outputs, _, _, _, inputs, _] = self.task.len;
        [groups, outputs, inputs]
    }

    pub fn steps(&self) -> impl Iterator<Item = Step<'a>> + use<'a, A> {
        let (operands, boxes, task, first) =
            (self.operands, self.boxes, self.task, self.indices.start);
        self.indices.clone().map(move |index| {
            let [source, target] = operands
                .source_and_target
                .map(|view| operands.lowering.activations(view, index / boxes.count()));
            let pixels = boxes.block(index % boxes.count());
            let with_channels = |axis: usize| pixels.extended([task.range(1), task.range(axis)]);
            Step {
                source,
                target,
                window: with_channels(6),
                positions: with_channels(2),
                is_first: index == first,
                upcoming: (!(index + 1).is_multiple_of(boxes.count()))
                    .then(|| boxes.block((index + 1) % boxes.count())),
            }
        })
    }

    /// Adds to the bias's sums a box of the target: four pixel axes, groups, and the outputs in panels.
    pub fn add_to_bias(&mut self, values: Raw, spare: &mut [A]) {
        let (Some(bias), &[n, d, h, w, groups, panels, panel]) = (&mut self.bias, values.shape())
        else {
            return;
        };
        // A box is summed apart, so that a long sum has two levels and keeps its precision.
        spare[..groups * panels * panel].fill(A::zero());
        let mut sums = RawMut::dense(spare, &[groups, panels, panel]);
        let for_each_pixel = sums.reborrow().into_sums().repeat(0, w).repeat(0, h).repeat(0, d);
        self.kernels.add(values, for_each_pixel.repeat(0, n), 1.0);
        let sums = sums.as_raw().join(1).narrow(1, 0..bias.shape()[1]);
        self.kernels.add(sums, bias.reborrow().into_sums(), 1.0);
    }
}
