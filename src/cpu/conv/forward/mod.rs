//! Correlations: the forward pass and the input gradient.
//!
//! Every path has one outline. The target is cut into blocks, which threads take in turn. A thread
//! prepares the source for its block, and multiplies it by one panel of weights after another.

mod depthwise;
mod direct;
mod gemv;
mod output;
mod panels;
mod planar;
mod scatter;
mod schedule;
mod segments;
mod winograd;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub(super) use output::Output;
pub(super) use panels::{Format, Supply};

use self::panels::Panels;
use self::schedule::{Estimate, Packing, Schedule};
use super::guard::Suspects;
use super::patches::window_ahead;
use super::tiling::Tiling;
use crate::cpu::gemm::{CALL, Model, ScratchLen, carve, carved_len, cheapest};
use crate::cpu::grid::{Block, runs};
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::{Ahead, KernelTable, Microkernels, Real};
use crate::cpu::parallel::{self, WorkQueue};
use crate::cpu::path::Path;
use crate::error::Result;
use crate::lower::axis::Axis;
use crate::lower::{CHANNEL, Correlation, GROUP};
use crate::tensor::{Raw, RawMut};

impl Format {
    /// The format of the cheapest path, and its cycles. If `is_packed`, packing is free.
    pub fn choose(
        model: &Model,
        problem: &Correlation,
        may_transform: bool,
        is_packed: bool,
    ) -> Option<(Self, f32)> {
        let rank = |it: Self| (it, model.rank(it.path, it.cycles(model, problem, is_packed)));
        let best = if problem.inputs == 0 {
            Some(rank(Self::unpacked(Path::Fill, model)))
        } else if problem.scatters {
            scatter::format(model, problem).map(rank)
        } else {
            let plain = [
                Some(direct::format(model, problem)),
                planar::format(model, problem),
                depthwise::format(model, problem),
            ];
            let transforms =
                may_transform.then(|| winograd::formats(model, problem)).into_iter().flatten();
            cheapest(
                plain
                    .into_iter()
                    .flatten()
                    .chain(gemv::formats(model, problem, is_packed))
                    .chain(transforms)
                    .map(rank),
            )
        };
        best.map(|(format, (_, cycles))| (format, cycles))
    }

    pub fn cycles(&self, model: &Model, problem: &Correlation, is_packed: bool) -> f32 {
        self.schedule(model, problem, is_packed).cycles
    }

    fn schedule(&self, model: &Model, problem: &Correlation, is_packed: bool) -> Schedule {
        let schedule = |estimate| Schedule::new(model, problem, self, estimate, is_packed);
        let best = |estimates: &mut dyn Iterator<Item = Estimate>| {
            let schedules = estimates.map(schedule).map(|schedule| (schedule, schedule.cycles));
            cheapest(schedules).expect("each path has a block size").0
        };
        match self.path {
            Path::Direct => best(&mut direct::estimates(model, problem, self)),
            Path::Winograd => best(&mut winograd::estimates(model, problem, self)),
            Path::Planar => schedule(planar::estimate(model, problem, self)),
            Path::Scatter => schedule(scatter::estimate(model, problem)),
            Path::Depthwise => schedule(depthwise::estimate(model, problem, self)),
            _ => schedule(gemv::estimate(model, problem, self)),
        }
    }
}

enum Method {
    Direct(direct::Direct),
    Planar(planar::Planar),
    Scatter(scatter::Scatter),
    Depthwise(depthwise::Depthwise),
    Winograd(winograd::Winograd),
    Gemv(gemv::Gemv),
}

impl Method {
    /// Only a transform gives up. The methods are not inlined, so that their frames do not add up.
    fn compute<A: Real>(
        &self,
        job: Job<A>,
        buffers: Buffers<&mut [A]>,
        target: RawMut,
    ) -> Option<()> {
        match self {
            Self::Direct(method) => method.compute(job, buffers, target),
            Self::Planar(method) => method.compute(job, buffers, target),
            Self::Scatter(method) => method.compute(job, buffers, target),
            Self::Depthwise(method) => method.compute(job, buffers, target),
            Self::Gemv(method) => method.compute(job, buffers, target),
            Self::Winograd(method) => return method.compute(job, buffers, target),
        }
        Some(())
    }
}

/// How one correlation runs.
pub(super) struct Plan {
    format: Format,
    schedule: Schedule,
    method: Method,
    buffers: Buffers<usize>,
}

type Buffers<T> = [T; 4];
/// A method, with the lengths of the buffers that each thread gives it.
type Planned = Result<(Method, Buffers<usize>)>;

/// What a method has to compute one block with.
struct Job<'a, 'b, A: 'static> {
    kernels: &'a KernelTable,
    table: &'a Microkernels<A>,
    source: Raw<'a>,
    output: &'a Output<'a, A>,
    panels: &'b mut Panels<'a, A>,
    block: Block,
    /// Whether this is the thread's first block.
    is_first: bool,
    /// Whether the buffers were prepared for these pixels and groups by the previous block.
    is_prepared: bool,
    /// The block that this thread will probably take next.
    upcoming: Option<Block>,
    suspects: Option<Suspects<'a, A>>,
}

impl<A> Job<'_, '_, A> {
    /// The input channels of one group.
    fn inputs(&self) -> usize {
        self.source.shape()[CHANNEL]
    }

    /// The block with all the source's channels in place of the target's.
    fn window(&self) -> Block {
        let mut window = self.block;
        (window.start[CHANNEL], window.len[CHANNEL]) = (0, self.inputs());
        window
    }

    /// What the next block's pixels need of the source, if they are not this block's.
    fn upcoming_source(&self, axes: &[Axis; 3]) -> Ahead {
        let next = self.upcoming.filter(|next| next.start[..GROUP] != self.block.start[..GROUP]);
        next.map_or(Ahead::NOTHING, |next| window_ahead(self.source, axes, &self.block, &next))
    }
}

impl Plan {
    pub fn new(
        model: &Model,
        problem: &Correlation,
        format: Format,
        is_packed: bool,
    ) -> Result<Self> {
        let schedule = format.schedule(model, problem, is_packed).divided(problem, &format);
        let new = match format.path {
            Path::Direct => direct::new,
            Path::Planar => planar::new,
            Path::Scatter => scatter::new,
            Path::Depthwise => depthwise::new,
            Path::Winograd => winograd::new,
            _ => gemv::new,
        };
        let (method, buffers) = new(model, problem, &format, &schedule)?;
        Ok(Self { format, schedule, method, buffers })
    }

    pub fn path(&self) -> Path {
        self.format.path
    }

    pub fn cycles(&self) -> f32 {
        self.schedule.cycles
    }

    pub fn needs(&self) -> ScratchLen {
        let (packing, own) = (self.format.packing_scratch(), carved_len(&self.buffers));
        let threads = parallel::worthwhile_threads(self.schedule.cycles);
        match self.schedule.packing {
            Packing::Done => ScratchLen { shared: 0, per_thread: own, threads },
            Packing::First => ScratchLen {
                shared: packing.shared,
                per_thread: own.max(packing.per_thread),
                threads,
            },
            Packing::PerBlock => ScratchLen {
                shared: 0,
                per_thread: own.saturating_add(self.format.private_len()),
                threads,
            },
        }
    }

    pub fn tiling(&self) -> Tiling {
        self.format.tiling
    }

    /// Whether it can compute some pixels of a sample and leave the others alone.
    fn picks_pixels(&self) -> bool {
        self.format.path == Path::Direct
    }

    /// The share of `problem`'s pixels that it can pick and compute within `cycles`.
    pub fn share_within(&self, problem: &Correlation, cycles: f32) -> f32 {
        let Schedule { cycles: whole, work, .. } = self.schedule;
        let copies = if problem.has_native_target() { 0.0 } else { CALL * problem.pixels() as f32 };
        if self.picks_pixels() { (cycles - (whole - work)) / (work + copies) } else { 0.0 }
    }

    /// The runs of `samples` to compute. Winograd's method and the direct path pass over samples
    /// that they are not needed for, because each run would fetch the weights again.
    fn runs<A: Real>(
        &self,
        samples: Range<usize>,
        suspects: Option<Suspects<A>>,
    ) -> impl Iterator<Item = Range<usize>> {
        let is_transform = self.path() == Path::Winograd;
        let is_needed = move |sample| {
            suspects
                .is_none_or(|it| if is_transform { !it.cover(sample) } else { it.touch(sample) })
        };
        let end = samples.clone().rfind(|&sample| is_needed(sample)).map_or(0, |last| last + 1);
        let start = samples.clone().find(|&sample| is_needed(sample)).unwrap_or(end);
        let bridges = is_transform || self.picks_pixels();
        runs(start..end, move |sample| bridges || is_needed(sample))
    }

    /// Computes the target. If there are `suspects`, Winograd's method may leave garbage in them,
    /// and any other path computes nothing else.
    ///
    /// Returns `false`, with the target unfinished, if a transform overflowed or met a weight that
    /// is not finite.
    pub fn run<A: Real>(
        &self,
        cpu: &CpuInfo,
        (source, suspects): (Raw, Option<Suspects<A>>),
        supply: Supply<A>,
        output: &Output<A>,
        target: RawMut,
        mut scratch: &mut [A],
    ) -> bool {
        let needs = self.needs();
        let [shared] = carve(&mut scratch, [needs.shared]);
        let mut supply = supply;
        if self.schedule.packing == Packing::First {
            self.format.pack_all(
                cpu,
                supply.dense.expect("the weights are not packed"),
                shared,
                scratch,
            );
            supply.panels = Some(shared);
        }
        let (queue, is_finite) =
            (WorkQueue::new([(target, &self.schedule.block[..])]), AtomicBool::new(true));
        queue.run_with(
            self.schedule.cycles,
            scratch,
            needs.per_thread,
            |mut worker, mut scratch| {
                let mut buffers = carve(&mut scratch, self.buffers);
                let (mut panels, mut previous) =
                    (Panels::new(cpu, &self.format, supply, scratch), None::<Block>);
                while let Some((whole, [mut target])) =
                    worker.next().filter(|_| is_finite.load(Relaxed))
                {
                    for samples in self.runs(whole.range(0), suspects) {
                        let (block, target) = whole.part(0, samples, target.reborrow());
                        let is_prepared = previous.is_some_and(|previous| {
                            previous.start[..CHANNEL] == block.start[..CHANNEL]
                        });
                        let job = Job {
                            kernels: cpu.kernels,
                            table: cpu.table(),
                            source,
                            output,
                            panels: &mut panels,
                            block,
                            is_first: previous.is_none(),
                            is_prepared,
                            upcoming: worker.upcoming(),
                            suspects,
                        };
                        let buffers = buffers.each_mut().map(|buffer| &mut **buffer);
                        if self.method.compute(job, buffers, target).is_none() {
                            is_finite.store(false, Relaxed);
                        }
                        previous = Some(block);
                    }
                }
            },
        );
        is_finite.into_inner()
    }
}
