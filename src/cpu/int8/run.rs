//! Runs a layer: each task stages its window, and computes and finishes its sums a chunk at a time.

use bytemuck::cast_slice_mut;

use super::epilogue::{Channels, Epilogue};
use super::pack::{Format, Packed};
use super::plan::Plan;
use super::{conversion, depthwise, direct, winograd};
use crate::backend::Requantization;
use crate::cpu::gemm::carve;
use crate::cpu::grid::Block;
use crate::cpu::parallel::WorkQueue;
use crate::cpu::path::Path;
use crate::element::DType;
use crate::lower::{CHANNEL, GROUP};
use crate::tensor::{Layout, Raw, RawMut};

/// What the threads of a run share.
pub(super) struct Job<'a> {
    pub plan: &'a Plan,
    pub packed: &'a Packed,
    pub x: Raw<'a>,
    /// The bits to invert in `x`, for the type that is multiplied.
    pub flip: u8,
    zero_point: i32,
    channels: Channels<'a>,
    epilogue: Epilogue,
    given: &'a Requantization<'a>,
}

/// What one of them has to itself.
pub(super) struct Buffers<'a> {
    pub window: &'a mut [u8],
    pub sums: &'a mut [i32],
    pub room: &'a mut [i32],
    pub own: [&'a mut [i32]; 3],
}

impl Plan {
    /// `x`, `y` and any residual are `(batch, depth, height, width, group, channel)`, in the groups of `packed`.
    pub fn run(
        &self,
        packed: &Packed,
        (x, zero_point): (Raw, i32),
        given: &Requantization,
        y: RawMut,
        scratch: &mut [u8],
    ) {
        if y.layout().is_empty() {
            return;
        }
        let operand =
            if let Format::Panels(gemm, _) = packed.format { gemm.operand } else { DType::U8 };
        let ((flip, shift), epilogue) =
            (conversion(x.dtype(), operand), Epilogue::new(given, y.dtype()));
        let mut scratch = cast_slice_mut(scratch.as_chunks_mut::<4>().0);
        let channels =
            Channels::new(packed, zero_point + shift, (given, epilogue.unit), &mut scratch);
        let job = Job { plan: self, packed, x, zero_point, flip, channels, epilogue, given };
        let queue = WorkQueue::new([(y, &self.task[..])]);
        queue.run_with(self.cycles, scratch, self.per_thread(), |tasks, mut scratch| {
            let [window, sums, room, own @ ..] = carve(&mut scratch, self.buffers);
            let buffers = Buffers { window: cast_slice_mut(window), sums, room, own };
            match (packed.format, self.path) {
                (Format::Depthwise, _) => depthwise::run(&job, tasks, buffers),
                (Format::Panels(_, nr), Path::Winograd) => winograd::run(&job, nr, tasks, buffers),
                (Format::Panels(gemm, nr), _) => direct::run(&job, (gemm, nr), tasks, buffers),
            }
        });
    }
}

impl Job<'_> {
    /// Copies the window of `block`, with these bits inverted.
    pub fn stage(&self, block: &Block, flip: u8, window: &mut [u8]) {
        self.plan.window.stage(
            self.packed.cpu.kernels,
            (self.x, self.zero_point as u8),
            block,
            window,
        );
        if flip != 0 {
            window.iter_mut().for_each(|byte| *byte ^= flip);
        }
    }

    /// Stores `block`, given its sums. If those leave out the weights' zero points, it needs the
    /// sums of its rows too. The rows of both run to whole vectors.
    pub fn finish(
        &self,
        block: &Block,
        (sums, row_sums): (&[i32], Option<&[i32]>),
        y: RawMut,
        room: &mut [i32],
    ) {
        let (y, gemm, [n, d, h, w, ..]) = (y.join(GROUP), self.packed.cpu.int8().gemm, block.len);
        let columns = y.shape()[GROUP];
        let view = |sums, pitch| Raw::of(sums, Layout::dense(&[n, d, h, w, pitch]));
        let row_sums = row_sums.map(|it| view(it, gemm.lanes).index(4, 0).repeat(4, columns));
        let sums = view(sums, gemm.padded(columns)).narrow(4, 0..columns);
        let channel = block.start[GROUP] * self.packed.outputs + block.start[CHANNEL];
        let residual = self.given.residual.map(|(view, it)| (block.of(view).join(GROUP), it));
        let source = self.channels.source(channel, row_sums.as_ref());
        self.epilogue.store(&self.packed.cpu, (source, &sums), residual, y, room);
    }
}

/// Tells whether a task has another window than the one before. Those that differ only in their
/// channels follow one another.
#[derive(Default)]
pub(super) struct LastWindow(Option<[usize; CHANNEL]>);

impl LastWindow {
    pub fn changes_for(&mut self, block: &Block) -> bool {
        let place = block.start.first_chunk().copied();
        std::mem::replace(&mut self.0, place) != place
    }
}
