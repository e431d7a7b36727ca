//! Correlations: the forward pass and the input gradient.
//!
//! Every path has one outline. The target is cut into blocks, which threads take in turn. A thread
//! prepares the source for its block, and multiplies it by one panel of weights after another.

mod depthwise;
mod direct;
mod format;
mod gemv;
mod output;
mod panels;
mod planar;
mod scatter;
mod schedule;
mod segments;
mod weights;
mod winograd;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub(super) use format::{Format, Formats, Origin};
pub(super) use output::Output;
pub(super) use weights::{Stored, Weights};

use self::format::Part;
use self::panels::Panels;
use self::schedule::{Estimate, Packing, Schedule};
use super::guard::Suspects;
use super::patches::window_ahead;
use super::tiling::Tiling;
use crate::cpu::gemm::{CALL, Model, ScratchLen, carve, carved_len, cheapest};
use crate::cpu::grid::{Block, runs};
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::{KernelTable, Microkernels, Prefetch, Real};
use crate::cpu::parallel::{self, WorkQueue};
use crate::cpu::path::Path;
use crate::error::Result;
use crate::lower::axis::Axis;
use crate::lower::{CHANNEL, Correlation, GROUP};
use crate::tensor::{Raw, RawMut};

/// The best of the formats that it has been shown, with its rank.
struct Contest<'a> {
    model: &'a Model,
    problem: &'a Correlation,
    best: Option<(Format, (bool, f32))>,
}

impl Contest<'_> {
    fn enter(&mut self, format: Format) {
        let rank = self.model.rank(format.path, format.schedule(self.model, self.problem).cycles);
        if self.best.as_ref().is_none_or(|(_, best)| rank < *best) {
            self.best = Some((format, rank));
        }
    }

    /// The winner, and its cycles.
    fn winner(self) -> Option<(Format, f32)> {
        self.best.map(|(format, (_, cycles))| (format, cycles))
    }
}

impl Format {
    /// The format of the cheapest path, and its cycles. The `origin` is dense or ready.
    pub fn choose(
        model: &Model,
        problem: &Correlation,
        may_transform: bool,
        origin: Origin,
    ) -> Option<(Self, f32)> {
        let mut contest = Contest { model, problem, best: None };
        let mut enter = |format: Self| contest.enter(format.from(origin));
        if problem.inputs == 0 {
            enter(Self::unpacked(Path::Fill, model));
        } else if problem.scatters {
            enter(scatter::format(model, problem)?);
        } else {
            enter(direct::format(model, problem, origin));
            for format in [planar::format, depthwise::format] {
                format(model, problem).into_iter().for_each(&mut enter);
            }
            gemv::formats(model, problem, origin).for_each(&mut enter);
            if may_transform {
                winograd::formats(model, problem, None).for_each(enter);
            }
        }
        contest.winner()
    }

    /// The same among this format, which a packed layer stores, and those that can be made from it.
    pub fn or_transformed(
        self,
        model: &Model,
        problem: &Correlation,
        may_transform: bool,
    ) -> (Self, f32) {
        let mut contest = Contest { model, problem, best: None };
        contest.enter(self);
        let has_taps = matches!(self.path, Path::Direct | Path::Planar) && !self.is_interleaved();
        if may_transform && has_taps {
            let formats = winograd::formats(model, problem, Some(self.width));
            formats.for_each(|format| contest.enter(format.from(Origin::Stored)));
        }
        contest.winner().expect("there is this one")
    }

    fn schedule(&self, model: &Model, problem: &Correlation) -> Schedule {
        let schedule = |estimate| Schedule::new(model, problem, self, estimate);
        let best = |estimates: &mut dyn Iterator<Item = Estimate>| {
            let schedules = estimates.map(schedule).map(|schedule| (schedule, schedule.cycles));
            cheapest(schedules).expect("each path has a block size").0
        };
        match self.path {
            Path::Direct => best(&mut direct::estimates(model, problem, self)),
            Path::Winograd => best(&mut winograd::estimates(model, problem, self)),
            Path::Planar => schedule(planar::estimate(model, problem, self)),
            Path::Scatter => best(&mut scatter::estimates(model, problem, self)),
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
    fn compute<A: Real>(&self, job: Job<A>, buffers: Buffers<A>, target: RawMut) -> Option<()> {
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
    buffers: [usize; 4],
}

type Buffers<'a, A> = [&'a mut [A]; 4];
/// A method, with the lengths of the buffers that each thread gives it.
type Planned = Result<(Method, [usize; 4])>;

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
    fn upcoming_source(&self, axes: &[Axis; 3]) -> Prefetch {
        let next = self.upcoming.filter(|next| next.start[..GROUP] != self.block.start[..GROUP]);
        next.map_or(Prefetch::NOTHING, |next| window_ahead(self.source, axes, &self.block, &next))
    }
}

impl Plan {
    pub fn new(model: &Model, problem: &Correlation, format: Format) -> Result<Self> {
        let schedule = format.schedule(model, problem);
        let format = schedule.narrowed(problem, format);
        let schedule = schedule.divided(problem, &format);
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

    pub fn scratch(&self) -> ScratchLen {
        let (packing, own) = (self.format.packing_scratch(), carved_len(&self.buffers));
        let threads = parallel::worthwhile_threads(self.schedule.cycles);
        let (shared, per_thread) = match self.schedule.packing {
            Packing::Done => (0, own),
            Packing::First => (packing.shared, own.max(packing.per_thread)),
            Packing::PerBlock => (0, own.saturating_add(self.format.private_len())),
        };
        ScratchLen { shared, per_thread, threads }
    }

    #[cfg(test)]
    pub fn tasks(&self, target: &[usize]) -> crate::cpu::grid::Grid {
        crate::cpu::grid::Grid::new(target, &self.schedule.block)
    }

    pub fn tiling(&self) -> Tiling {
        self.format.tiling
    }

    /// The share of `problem`'s pixels that it can compute within `cycles`, leaving the others
    /// alone. Only the direct path can pick pixels out of a sample.
    pub fn share_within(&self, problem: &Correlation, cycles: f32) -> f32 {
        let Schedule { cycles: whole, work, .. } = self.schedule;
        let copies = if problem.has_native_target() { 0.0 } else { CALL * problem.pixels() as f32 };
        let picks_pixels = self.path() == Path::Direct;
        if picks_pixels { (cycles - (whole - work)) / (work + copies) } else { 0.0 }
    }

    /// The runs of `samples` to compute. Each run fetches the weights again, so Winograd's method
    /// and the direct path take one run, even across samples that they are not needed for.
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
        let bridges = is_transform || self.path() == Path::Direct;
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
        weights: Option<Weights>,
        output: &Output<A>,
        target: RawMut,
        mut scratch: &mut [A],
    ) -> bool {
        let (ScratchLen { shared, per_thread, .. }, schedule) = (self.scratch(), &self.schedule);
        let [shared] = carve(&mut scratch, [shared]);
        let packed = match (schedule.packing, weights) {
            (Packing::Done, Some(Weights::Stored(stored))) => Some(stored.ready()),
            (Packing::First, Some(weights)) => {
                self.format.pack_all(cpu, weights, shared, scratch);
                Some(&*shared)
            }
            _ => None,
        };
        let (queue, gave_up) =
            (WorkQueue::new([(target, &schedule.block[..])]), AtomicBool::new(false));
        queue.run_with(schedule.cycles, scratch, per_thread, |mut worker, mut scratch| {
            let (mut buffers, mut previous) = (carve(&mut scratch, self.buffers), None::<Block>);
            let mut panels = Panels::new(cpu, &self.format, (weights, packed), scratch);
            while let Some((whole, [mut target])) = worker.next().filter(|_| !gave_up.load(Relaxed))
            {
                for samples in self.runs(whole.range(0), suspects) {
                    let (block, target) = whole.part(0, samples, target.reborrow());
                    let has_same_source = |it: Block| it.start[..CHANNEL] == block.start[..CHANNEL];
                    let job = Job {
                        kernels: cpu.kernels,
                        table: cpu.table(),
                        source,
                        output,
                        panels: &mut panels,
                        block,
                        is_first: previous.is_none(),
                        is_prepared: previous.replace(block).is_some_and(has_same_source),
                        upcoming: worker.upcoming(),
                        suspects,
                    };
                    let buffers = buffers.each_mut().map(|buffer| &mut **buffer);
                    if self.method.compute(job, buffers, target).is_none() {
                        gave_up.store(true, Relaxed);
                    }
                }
            }
        });
        !gave_up.into_inner()
    }
}
