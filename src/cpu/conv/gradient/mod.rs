//! The gradient of a correlation's weights, and with it the sum of its target for the bias.
//!
//! The pixels are the product's K. They are cut into *boxes* that fit the cache, and the boxes are
//! divided into *splits* (split-K). A task owns a block of the gradient, and sums one split into it.
//! The splits are fixed by the shape, and are added in order at the end.

mod blocking;
mod depthwise;
mod direct;
mod job;
mod planar;
mod stream;
mod winograd;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub(super) use job::Operands;

use self::blocking::{Blocking, GROUPS_LAST, INPUTS_LAST, OUTPUTS_LAST};
use self::job::{Job, Step};
use super::tiling::Tiling;
use crate::backend::Update;
use crate::cpu::gemm::{Model, ScratchLen, aligned, carve, carved_len, cheapest};
use crate::cpu::grid::{Grid, even_part};
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::{KernelTable, Real};
use crate::cpu::parallel::{self, WorkQueue};
use crate::cpu::path::Path;
use crate::error::Result;
use crate::lower::{CHANNEL, Correlation, volume};
use crate::tensor::RawMut;

#[expect(clippy::large_enum_variant, reason = "a plan has only one")]
enum Method {
    Direct(direct::Direct),
    Planar(planar::Planar),
    Stream(stream::Stream),
    Depthwise(depthwise::Depthwise),
    Winograd(winograd::Winograd),
}

type Buffers<'a, A> = [&'a mut [A]; 6];
/// A method, with the lengths of the buffers that each thread gives it.
type Planned = Result<(Method, [usize; 6])>;

pub(super) struct Plan {
    pub path: Path,
    blocking: Blocking,
    method: Method,
    buffers: [usize; 6],
    /// Splits, groups, outputs, the kernel and inputs.
    shape: [usize; 7],
    boxes: Grid,
    repeats: usize,
}

enum Kind {
    Direct(direct::Columns),
    Planar,
    Stream,
    Depthwise,
    Winograd(Tiling),
}

/// A path, with its blocking and its splits.
pub(super) struct Choice(Kind, (Blocking, usize));

impl Choice {
    /// It is not inlined, to spare the stack.
    #[inline(never)]
    pub fn cheapest(model: &Model, problem: &Correlation, may_transform: bool) -> Self {
        let direct =
            direct::blockings(model, problem).map(|(it, blocking)| (Kind::Direct(it), blocking));
        let depthwise = depthwise::blocking(model, problem).map(|it| (Kind::Depthwise, it));
        let planar = planar::blocking(model, problem).map(|it| (Kind::Planar, it));
        let stream = stream::blocking(model, problem).map(|it| (Kind::Stream, it));
        let transforms =
            Tiling::candidates(model, problem).filter(|_| may_transform).flat_map(|tiling| {
                winograd::blockings(model, problem, tiling).map(|it| (Kind::Winograd(tiling), it))
            });
        let ranked =
            direct.into_iter().chain(planar).chain(stream).chain(depthwise).chain(transforms).map(
                |(kind, blocking)| {
                    let choice = Self(kind, blocking.with_splits(model, problem));
                    let rank = model.rank(choice.path(), choice.cycles());
                    (choice, rank)
                },
            );
        cheapest(ranked).expect("the direct path always applies").0
    }

    pub fn path(&self) -> Path {
        match self.0 {
            Kind::Direct(_) => Path::Direct,
            Kind::Planar => Path::Planar,
            Kind::Stream => Path::Stream,
            Kind::Depthwise => Path::Depthwise,
            Kind::Winograd(_) => Path::Winograd,
        }
    }

    pub fn cycles(&self) -> f32 {
        self.1.0.cycles
    }
}

impl Plan {
    pub fn new(model: &Model, problem: &Correlation, choice: Choice) -> Result<Self> {
        let (path, Choice(kind, (blocking, splits))) = (choice.path(), choice);
        let blocking = blocking.divided(model, problem, splits);
        let (method, buffers) = match kind {
            Kind::Direct(columns) => direct::new(model, problem, columns, &blocking),
            Kind::Planar => planar::new(model, problem, &blocking),
            Kind::Stream => stream::new(model, problem, &blocking),
            Kind::Depthwise => depthwise::new(model, problem, &blocking),
            Kind::Winograd(tiling) => winograd::new(model, problem, tiling, &blocking),
        }?;
        let [d, h, w] = problem.kernel();
        let shape = [splits, problem.groups, problem.outputs, d, h, w, problem.inputs];
        let boxes = Grid::new(&problem.extents(), &blocking.pixels);
        Ok(Self { path, blocking, method, buffers, shape, boxes, repeats: problem.repeats })
    }

    /// The part of the sums that a task owns.
    fn block(&self) -> [usize; 7] {
        let ([_, _, _, d, h, w, _], [groups, outputs, inputs]) =
            (self.shape, self.blocking.channels);
        [1, groups, outputs, d, h, w, inputs]
    }

    #[cfg(test)]
    pub fn tasks(&self) -> Grid {
        Grid::new(&self.shape, &self.block())
    }

    /// The bias's sums have a place for each task, though only those of the first inputs fill it.
    fn bias_shape(&self) -> [usize; 4] {
        let [splits, groups, outputs, .., inputs] = self.shape;
        [splits, groups, outputs, inputs.div_ceil(self.blocking.channels[2])]
    }

    /// Whether all the sums wait in the scratch until they are stored. Splits must be added first,
    /// and a transform may yet give up.
    fn keeps_sums(&self) -> bool {
        self.shape[0] > 1 || self.path == Path::Winograd
    }

    fn shared_lens(&self) -> [usize; 2] {
        [if self.keeps_sums() { volume(self.shape) } else { 0 }, volume(self.bias_shape())]
    }

    /// The room for a task's own sums, which it stores when they are finished.
    fn own_len(&self) -> usize {
        if self.keeps_sums() { 0 } else { volume(self.block()) }
    }

    pub fn scratch(&self) -> ScratchLen {
        ScratchLen {
            shared: carved_len(&self.shared_lens()),
            per_thread: carved_len(&self.buffers).saturating_add(aligned(self.own_len())),
            threads: parallel::worthwhile_threads(self.blocking.cycles),
        }
    }

    /// Returns `false` if a transform met a value that is not finite. Gradients that were to be
    /// added to are then unchanged.
    pub fn run<A: Real>(
        &self,
        cpu: &CpuInfo,
        operands: Operands,
        mut dweight: RawMut,
        dbias: Option<RawMut>,
        update: Update,
        mut scratch: &mut [A],
    ) -> bool {
        let [sums, bias] = carve(&mut scratch, self.shared_lens());
        let mut bias = RawMut::dense_in_order(bias, &self.bias_shape(), &[3, 0, 1, 2]);
        let is_native = self.path != Path::Direct || dweight.is_contiguous(CHANNEL, A::DTYPE);
        let is_in_place = self.blocking.can_be_gradient && is_native && update == Update::STORE;
        let mut sums = (self.keeps_sums() && !is_in_place)
            .then(|| RawMut::dense_in_order(sums, &self.shape, &self.blocking.order));
        let destination = match &mut sums {
            Some(sums) => (sums.reborrow(), None),
            None => (dweight.reborrow().insert(0), (!is_in_place).then_some(update)),
        };
        if !self.sum(cpu, operands, destination, (bias.reborrow(), dbias.is_some()), scratch) {
            return false;
        }
        if let Some(dbias) = dbias {
            store(cpu.kernels, bias.index(3, 0), dbias, update);
        }
        if let Some(sums) = sums {
            self.store_weights(cpu.kernels, sums, dweight, update);
        }
        true
    }

    /// Tasks sum into `destination`, or else by themselves, if they are to `update` it.
    fn sum<A: Real>(
        &self,
        cpu: &CpuInfo,
        operands: Operands,
        (destination, update): (RawMut, Option<Update>),
        (bias, wants_bias): (RawMut, bool),
        scratch: &mut [A],
    ) -> bool {
        let ([splits, ..], [groups, outputs, _]) = (self.shape, self.blocking.channels);
        let queue = WorkQueue::new([
            (destination, &self.block()[..]),
            (bias, &[1, groups, outputs, 1][..]),
        ]);
        let (count, gave_up) = (self.boxes.count() * self.repeats, AtomicBool::new(false));
        let (kernels, table, boxes) = (cpu.kernels, cpu.table(), &self.boxes);
        let per_thread = self.scratch().per_thread;
        queue.run_with(self.blocking.cycles, scratch, per_thread, |worker, mut scratch| {
            let mut buffers = carve(&mut scratch, self.buffers);
            for (task, [mut part, bias]) in worker.take_while(|_| !gave_up.load(Relaxed)) {
                let [split, .., first_input, _] = task.start;
                let mut bias =
                    (wants_bias && first_input == 0).then(|| bias.index(0, 0).index(2, 0));
                bias.iter_mut().for_each(|bias| kernels.zero(bias.reborrow()));
                let indices = split * count / splits..(split + 1) * count / splits;
                let job = Job { kernels, table, operands, boxes, indices, task, bias };
                let (room, order) = (&mut *scratch, &self.blocking.order);
                let mut own = update.map(|_| RawMut::dense_in_order(room, part.shape(), order));
                let sums = own.as_mut().unwrap_or(&mut part).reborrow().index(0, 0);
                let buffers = buffers.each_mut().map(|it| &mut **it);
                match &self.method {
                    Method::Direct(method) => method.compute(job, buffers, sums),
                    Method::Planar(method) => method.compute(job, buffers, sums),
                    Method::Stream(method) => method.compute(job, buffers, sums),
                    Method::Depthwise(method) => method.compute(job, buffers, sums),
                    Method::Winograd(method) => {
                        if method.compute(job, buffers, sums).is_none() {
                            gave_up.store(true, Relaxed);
                        }
                    }
                }
                if let Some((own, update)) = own.zip(update) {
                    kernels.update(own.as_raw(), part, update);
                }
            }
        });
        !gave_up.into_inner()
    }

    fn store_weights(&self, kernels: &KernelTable, sums: RawMut, dweight: RawMut, update: Update) {
        let [splits, groups, outputs, d, h, w, inputs] = self.shape;
        let cycles = 0.5 * volume(self.shape) as f32;
        let threads = parallel::threads_for(cycles);
        let block = match (threads, groups) {
            (1, _) => [splits, groups, outputs, d, h, w, inputs],
            (_, 1) => {
                let inputs = even_part(inputs, (512 / (d * h * w)).max(16), 16).min(inputs);
                let sums = volume([splits, d, h, w, inputs]);
                [splits, 1, ((1 << 15) / sums).max(1).next_multiple_of(16), d, h, w, inputs]
            }
            _ => [splits, groups.div_ceil(4 * threads), outputs, d, h, w, inputs],
        };
        let queue = WorkQueue::new([(sums, &block[..]), (dweight, &block[1..])]);
        queue.run(cycles, |worker| {
            for (_, [sums, dweight]) in worker {
                store(kernels, sums, dweight, update);
            }
        });
    }
}

/// Adds the splits along the first axis of `sums`, in order, and stores the result.
fn store(kernels: &KernelTable, sums: RawMut, target: RawMut, update: Update) {
    let (first, rest) = sums.split_at(0, 1);
    let mut total = first.index(0, 0);
    for split in 0..rest.shape()[0] {
        kernels.add(rest.as_raw().index(0, split), total.reborrow().into_sums(), 1.0);
    }
    kernels.update(total.as_raw(), target, update);
}
