//! Hands tensors of one shape to a caller's loop as contiguous runs, whatever their layouts.
//!
//! The work is cut into tiles in the target's order of memory. An operand that is not contiguous in
//! that order is staged: the copy kernels gather each of its tiles into a buffer on the stack.

use std::{array, iter};

use super::grid::{block_of, even_part, fill_block_in_order};
use super::info::CpuInfo;
use super::kernel::KernelTable;
use super::parallel::WorkQueue;
use crate::error::Result;
use crate::tensor::{Layout, MAX_RANK, Raw, RawMut, Strided};

/// A guess at the caller's loop, between a sum and a `tanh`.
const CYCLES_PER_ELEMENT: f32 = 4.0;

/// The elements of a tile when nothing is staged.
const TILE: usize = 16 << 10;

/// The bytes that the staged operands share. They fit the first cache, and a small stack.
const STAGE_BYTES: usize = 16 << 10;

#[repr(align(64))]
struct Stage([u8; STAGE_BYTES]);

/// The fewest elements for which a call of the loop costs less than staging them.
const SHORTEST_RUN: usize = 32;

/// The addresses of `len` adjacent elements of each operand, which have the same indices.
#[derive(Clone, Copy)]
pub(super) struct Run<const N: usize> {
    pub target: *mut u8,
    pub sources: [*const u8; N],
    pub len: usize,
}

type Visit<'a, const N: usize> = &'a (dyn Fn(Run<N>) + Sync);

/// Shows `visit` each element once, on any thread. During a call, it may read the run's elements,
/// and has the target's to itself.
pub(super) fn for_each_run<const N: usize>(
    target: RawMut,
    sources: [Raw; N],
    visit: Visit<N>,
) -> Result<()> {
    assert!(sources.iter().all(|source| source.shape() == target.shape()));
    let (kernels, len) = (CpuInfo::current()?.kernels, target.layout().len());
    if len == 0 {
        return Ok(());
    }
    let (target, sources) = simplify(target, sources);
    let tiling = Tiling::new(target.as_raw(), &sources);
    let tile = &tiling.tile[..target.layout().rank()];
    WorkQueue::new([(target, tile)]).run(len as f32 * CYCLES_PER_ELEMENT, |worker| {
        let stage: &mut [u8] =
            if tiling.share == 0 { &mut [] } else { &mut Stage([0; STAGE_BYTES]).0 };
        for (block, [target]) in worker {
            tiling.visit(kernels, target, sources.map(|source| block.of(source)), stage, visit);
        }
    });
    Ok(())
}

/// Puts the axes in the target's order of memory, forwards, and joins those that all the views can.
fn simplify<'t, 's, const N: usize>(
    target: RawMut<'t>,
    sources: [Raw<'s>; N],
) -> (RawMut<'t>, [Raw<'s>; N]) {
    let layout = *target.layout();
    let mut target = in_order_of(&layout, target);
    let mut sources = sources.map(|source| in_order_of(&layout, source));
    for axis in (0..layout.rank().saturating_sub(1)).rev() {
        if target.can_join(axis) && sources.iter().all(|source| source.can_join(axis)) {
            (target, sources) = (target.join(axis), sources.map(|source| source.join(axis)));
        }
    }
    (target, sources)
}

fn in_order_of<B>(leader: &Layout, view: Strided<B>) -> Strided<B> {
    let backwards = leader.axes().enumerate().filter(|(_, (_, stride))| *stride < 0);
    backwards
        .fold(view, |view, (axis, (len, _))| view.step(axis, len - 1, -1, len))
        .permute(leader.memory_order())
}

struct Tiling<const N: usize> {
    tile: [usize; MAX_RANK],
    stages_target: bool,
    stages_source: [bool; N],
    /// The bytes of the stage that a staged operand gets, or zero if there is none.
    share: usize,
}

impl<const N: usize> Tiling<N> {
    fn new(target: Raw, sources: &[Raw; N]) -> Self {
        let (shape, axes) = (target.shape(), 0..target.layout().rank());
        let is_staged = |view: &Raw| run_of(view.layout()) < SHORTEST_RUN.min(view.layout().len());
        let (stages_target, stages_source) =
            (is_staged(&target), sources.each_ref().map(is_staged));
        let staged = || iter::once(&target).chain(sources).filter(|view| is_staged(view));
        let Some(widest) = staged().map(|view| view.dtype().size()).max() else {
            let tile = block_of(shape, axes, TILE);
            return Self { tile, stages_target, stages_source, share: 0 };
        };
        let share = STAGE_BYTES / staged().count().next_power_of_two();
        let most = share / widest;
        let mut tile = block_of(shape, axes.clone(), most);
        // A transposed operand needs several elements of its own fastest axis in each tile.
        if let Some(across) = staged()
            .filter_map(|view| fastest_axis(view.layout()))
            .find(|&axis| tile[axis] < shape[axis].min(SHORTEST_RUN))
        {
            tile[across] = even_part(shape[across], SHORTEST_RUN, 1);
            let others = axes.filter(|&axis| axis != across);
            fill_block_in_order(shape, others, most / tile[across], &mut tile);
        }
        Self { tile, stages_target, stages_source, share }
    }

    fn visit<'a>(
        &self,
        kernels: &KernelTable,
        target: RawMut,
        sources: [Raw<'a>; N],
        stage: &'a mut [u8],
        visit: Visit<N>,
    ) {
        let mut shares = stage.chunks_mut(self.share.max(1));
        let mut gather = |view: Raw| {
            let share = shares.next().expect("each staged operand has one");
            let mut staged = RawMut::in_bytes(share, view.dtype(), view.shape());
            kernels.fetch(view, staged.reborrow());
            staged
        };
        let staged: [_; N] = array::from_fn(|i| self.stages_source[i].then(|| gather(sources[i])));
        let sources = array::from_fn(|i| staged[i].as_ref().map_or(sources[i], RawMut::as_raw));
        if self.stages_target {
            let mut staged = gather(target.as_raw());
            Tile { target: staged.reborrow(), sources }.visit(visit);
            kernels.copy(staged.as_raw(), target);
        } else {
            Tile { target, sources }.visit(visit);
        }
    }
}

struct Tile<'a, const N: usize> {
    target: RawMut<'a>,
    sources: [Raw<'a>; N],
}

impl<const N: usize> Tile<'_, N> {
    fn visit(self, visit: Visit<N>) {
        let Self { target, sources } = &self;
        let runs = sources.iter().map(|source| run_of(source.layout()));
        let first = Run {
            target: target.first(),
            sources: sources.each_ref().map(|source| source.first().cast_const()),
            len: runs.fold(run_of(target.layout()), usize::min),
        };
        self.walk(0, target.layout().len(), first, visit);
    }

    /// Visits the `count` elements that the axes from `axis` on reach from the start of `run`.
    fn walk(&self, axis: usize, count: usize, mut run: Run<N>, visit: Visit<N>) {
        if count == run.len {
            return visit(run);
        }
        let step = |view: &Raw| view.strides()[axis].wrapping_mul(view.dtype().size() as isize);
        let (target_step, source_steps) =
            (step(&self.target.as_raw()), self.sources.each_ref().map(step));
        let len = self.target.shape()[axis];
        for _ in 0..len {
            self.walk(axis + 1, count / len, run, visit);
            run.target = run.target.wrapping_offset(target_step);
            run.sources = array::from_fn(|i| run.sources[i].wrapping_offset(source_steps[i]));
        }
    }
}

/// How many elements the last axes have that lie side by side, in row-major order.
fn run_of(layout: &Layout) -> usize {
    let mut run = 1;
    for (len, stride) in layout.axes().rev() {
        if len > 1 && stride != run as isize {
            break;
        }
        run *= len;
    }
    run
}

/// The axis along which the elements are nearest to each other, without being the same.
fn fastest_axis(layout: &Layout) -> Option<usize> {
    layout.memory_order().rfind(|&axis| layout.shape()[axis] > 1 && layout.strides()[axis] != 0)
}
