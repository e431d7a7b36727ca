//! Takes several steps on a block while that is in the cache: a norm with a sum before it and an
//! activation after it, all the gradients of a norm, an optimizer's step, or a chain of elementwise operators.
#![expect(unsafe_code, reason = "each task borrows its own block of the outputs")]

use monokern_formulas::{Formula, Terms};

use crate::backend::{
    Assignment, Fusion, RawGrads, RowGradients, RowJob, ScalarOrTensor, Temporary, Update,
    Variables,
};
use crate::cpu::grid::{Block, Grid, fill_block_in_order};
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::Real;
use crate::cpu::parallel::{WorkQueue, threads_for};
use crate::device::Cpu;
use crate::error::Result;
use crate::tensor::{Layout, MAX_RANK, Raw, RawMut, Strided};

/// Roughly what a norm costs for each element.
const CYCLES_PER_ELEMENT: f32 = 1.0;

/// The shape of blocks of about `most` elements, which are whole from `axis` on. If `least` of what
/// lies between them is side by side in memory, each has that many.
pub(super) fn block_before<B>(
    view: &Strided<B>,
    axis: usize,
    [least, most]: [usize; 2],
) -> [usize; MAX_RANK] {
    let (mut block, order) = ([1; MAX_RANK], view.layout().memory_order());
    block[axis..view.shape().len()].copy_from_slice(&view.shape()[axis..]);
    let is_across = order
        .clone()
        .rev()
        .take_while(|&it| it < axis || view.strides()[it].unsigned_abs() < 16)
        .any(|it| it < axis);
    let count = (most / block.iter().product::<usize>()).max(if is_across { least } else { 1 });
    fill_block_in_order(view.shape(), order.filter(|&it| it < axis), count, &mut block);
    block
}

/// Hands `visit` each block of `shape`, with its part of the `outputs`. Each of those has the first axes
/// of the shape, and all along which it is cut. Few blocks are taken in turn, each by all the threads.
pub(super) fn for_each_block<const N: usize>(
    cpu: &CpuInfo,
    (shape, block): (&[usize], &[usize]),
    outputs: [Option<RawMut>; N],
    visit: impl Fn(&CpuInfo, &Block, [Option<RawMut>; N]) + Sync,
) {
    let grid = Grid::new(shape, block);
    let run = |cpu: &CpuInfo, index: usize| {
        let block = grid.block(index);
        // SAFETY: each index is drawn once, and the blocks of each output are disjoint.
        visit(
            cpu,
            &block,
            outputs.each_ref().map(|it| it.as_ref().map(|it| part(&block, unsafe { it.alias() }))),
        );
    };
    let cycles = CYCLES_PER_ELEMENT * shape.iter().product::<usize>() as f32;
    let threads = threads_for(cycles);
    if grid.count() < 2 * threads && grid.count() != threads {
        return (0..grid.count()).for_each(|index| run(cpu, index));
    }
    let alone = CpuInfo { is_serial: true, ..*cpu };
    WorkQueue::of_tasks(grid.count())
        .run(cycles, |worker| alone.scope(|| worker.tasks().for_each(|index| run(&alone, index))));
}

/// The part of a view that has the first axes of `block`.
pub(super) fn part<B>(block: &Block, view: Strided<B>) -> Strided<B> {
    let rank = view.shape().len();
    view.block(&block.start[..rank], &block.len[..rank])
}

impl Fusion<'_> {
    /// Computes `y`, given a function that writes the norm of its first argument to its second.
    pub(super) fn around<A: Real>(
        self,
        cpu: &CpuInfo,
        x: Raw,
        mut y: RawMut,
        norm: impl FnOnce(Raw, RawMut),
    ) {
        // SAFETY: the kernels reach both through pointers alone, and the thread that writes an element
        // is the last to read it.
        let (output, mut sum): (Raw, _) = (unsafe { y.alias() }, self.sum);
        if let Some(residual) = self.residual {
            let target = sum.as_mut().map_or_else(|| y.reborrow(), RawMut::reborrow);
            cpu.apply::<A>(
                Formula::WeightedSum,
                &[x, residual],
                &[ScalarOrTensor::Scalar(1.0); 2],
                target,
            );
            norm(sum.as_ref().map_or(output, RawMut::as_raw), y.reborrow());
        } else {
            norm(x, y.reborrow());
        }
        if let Some(activation) = self.activation {
            let parameters = activation.parameters.map(ScalarOrTensor::Scalar);
            cpu.apply::<A>(
                activation.formula,
                &[output],
                &parameters[..activation.formula.parameters()],
                y,
            );
        }
    }
}

pub(in crate::cpu) fn fused_rows<A: Real>(cpu: &CpuInfo, job: RowJob, fusion: Fusion, y: RawMut) {
    let (x, RowJob { formula, axis, operands, given, saved: [first, second] }) = (job.x(), job);
    let (block, Fusion { residual, sum, activation }) =
        (block_before(&y, axis, [64, cpu.l2_bytes / 32]), fusion);
    for_each_block(
        cpu,
        (x.shape(), &block),
        [Some(y), sum, first, second],
        |cpu, block, [y, sum, saved @ ..]| {
            let fusion = Fusion { residual: residual.map(|it| block.of(it)), sum, activation };
            fusion.around::<A>(cpu, block.of(x), y.expect("it was given"), |x, y| {
                let mut operands = operands.map(|it| it.map(|it| block.of(it)));
                operands[0] = ScalarOrTensor::Tensor(x);
                let given = given.map(|it| it.map(|it| part(block, it)));
                cpu.rows::<A>(RowJob { formula, axis, operands, given, saved }, Some(y));
            });
        },
    );
}

/// The blocks in which to take all the gradients, if that pays.
pub(in crate::cpu) fn gradient_block(
    cpu: &CpuInfo,
    norm: &RowGradients,
) -> Option<[usize; MAX_RANK]> {
    /// A block's own sums must be small beside it.
    const LEAST_ROWS: usize = 16;
    let (x, axis, RawGrads { weight, bias, .. }) = (norm.job.x(), norm.job.axis, &norm.grads);
    if x.layout().is_empty() || weight.is_none() && bias.is_none() {
        return None;
    }
    let block = block_before(&x, axis, [64, cpu.l2_bytes / 16]);
    let is_worth = block[..axis].iter().product::<usize>() >= LEAST_ROWS
        && Grid::new(x.shape(), &block).count() >= 4;
    is_worth.then_some(block)
}

/// Each block has sums of its own, which are added up in the end.
pub(in crate::cpu) fn fused_gradients<A: Real>(
    cpu: &CpuInfo,
    norm: RowGradients,
    block: &[usize],
    dx: RawMut,
) -> Result<()> {
    let RowGradients { job, terms, operands, grads: RawGrads { weight, bias, update } } = norm;
    let (x, RowJob { formula, axis, operands: inputs, given, .. }) = (job.x(), job);
    let (rank, count) = (x.shape().len(), Grid::new(x.shape(), block).count());
    let (row, mut shape) = (axis..rank, [count; MAX_RANK]);
    shape[1..=row.len()].copy_from_slice(&x.shape()[row.clone()]);
    let room = |wanted: &Option<RawMut>| {
        wanted
            .as_ref()
            .map(|_| Temporary::new(&Cpu, A::DTYPE, Layout::dense(&shape[..=row.len()])))
            .transpose()
    };
    let mut partial = [room(&weight)?, room(&bias)?];
    let is_in_place = dx.first() == operands[0].first();
    let sums = partial.each_mut().map(|it| it.as_mut().map(Temporary::raw_mut));
    for_each_block(cpu, (x.shape(), block), [Some(dx)], |cpu, own, [dx]| {
        let index = (0..axis).fold(0, |index, it| {
            index * x.shape()[it].div_ceil(block[it]) + own.start[it] / block[it]
        });
        // SAFETY: each block has an index of its own.
        let claim = |all: &RawMut| -> RawMut { unsafe { all.alias() }.index(0, index) };
        let sums = sums.each_ref().map(|it| it.as_ref().map(claim));
        let parts: [Raw; 4] =
            std::array::from_fn(|it| own.of(operands[it.min(operands.len() - 1)]));
        let (inputs, given) =
            (inputs.map(|it| it.map(|it| own.of(it))), given.map(|it| it.map(|it| part(own, it))));
        // The rows have more arithmetic to hide a wait for memory, so they go first, unless they overwrite `dy`.
        let (first, last) = if is_in_place { (None, dx) } else { (dx, None) };
        let rows = |dx: Option<RawMut>| {
            let job = RowJob { formula, axis, operands: inputs, given, saved: [None, None] };
            if dx.is_some() {
                cpu.rows::<A>(job, dx)
            }
        };
        rows(first);
        cpu.sum::<A>(terms, &parts[..operands.len()], row.clone(), sums, Update::STORE);
        rows(last);
    });
    for (partial, total) in partial.iter().flatten().zip([weight, bias].into_iter().flatten()) {
        cpu.sum::<A>(Terms::Plain, &[partial.raw()], 1..1 + row.len(), [Some(total), None], update);
    }
    Ok(())
}

pub(in crate::cpu) fn assign(
    cpu: &CpuInfo,
    assignments: &[Assignment],
    variables: Variables,
    inputs: &[Raw],
) {
    /// The elements of a block. Those of four variables stay in the second-level cache.
    const BLOCK: usize = 1 << 13;
    let first = variables[0].as_ref().expect("the first is given");
    let (layout, dtype, block) =
        (*first.layout(), first.dtype(), block_before(first, first.shape().len(), [1, BLOCK]));
    for_each_block(cpu, (layout.shape(), &block), variables, |cpu, block, mut parts| {
        for assignment in assignments {
            assignment.run(
                &mut parts,
                |index| block.of(inputs[index]),
                |formula, inputs, parameters, output| {
                    with_real!(dtype, |A| cpu.apply::<A>(formula, inputs, parameters, output));
                },
            );
        }
    });
}
