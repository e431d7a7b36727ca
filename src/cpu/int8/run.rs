//! Runs a layer: each task stages its window, and computes and finishes its sums a chunk at a time.

use bytemuck::{cast_slice, cast_slice_mut};

use super::conversion;
use super::epilogue::{Channels, Epilogue};
use super::pack::{Format, Packed};
use super::plan::{MOST_PIXELS, Pairs, Plan};
use crate::backend::Requantization;
use crate::cpu::gemm::carve;
use crate::cpu::grid::{Block, pieces};
use crate::cpu::kernel::{
    Depthwise, KLoop, Loop, MatrixA, MatrixB, MatrixC, Microkernel, Nest, Prefetch, Rows, Segment,
    TileEpilogue,
};
use crate::cpu::parallel::{WorkQueue, Worker};
use crate::element::DType;
use crate::lower::{CHANNEL, GROUP};
use crate::tensor::{Layout, Raw, RawMut};

/// With this many terms, a panel is worth a call of its own, which prefetches the next.
const LONG_PANEL: usize = 256;

struct Job<'a> {
    plan: &'a Plan,
    packed: &'a Packed,
    x: Raw<'a>,
    zero_point: i32,
    /// The bits to invert in `x`, for the type that is multiplied.
    flip: u8,
    channels: Channels<'a>,
    epilogue: Epilogue,
    given: &'a Requantization<'a>,
}

impl Plan {
    /// `x`, `y` and any residual are `(batch, depth, height, width, group, channel)`, in the groups of `packed`.
    pub fn run(&self, packed: &Packed, (x, zero_point): (Raw, i32), given: &Requantization, y: RawMut, scratch: &mut [u8]) {
        if y.layout().is_empty() {
            return;
        }
        let operand = if let Format::Panels(gemm, _) = packed.format { gemm.operand } else { DType::U8 };
        let ((flip, shift), epilogue) = (conversion(x.dtype(), operand), Epilogue::new(given, y.dtype()));
        let mut scratch = cast_slice_mut(scratch.as_chunks_mut::<4>().0);
        let channels = Channels::new(packed, zero_point + shift, (given, epilogue.unit), &mut scratch);
        let job = Job { plan: self, packed, x, zero_point, flip, channels, epilogue, given };
        let queue = WorkQueue::new([(y, &self.task[..])]);
        queue.run_with(self.cycles, scratch, self.per_thread(), |tasks, mut scratch| {
            let buffers = carve(&mut scratch, self.buffers);
            match packed.format {
                Format::Panels(gemm, nr) => job.multiply((gemm, nr), tasks, buffers),
                Format::Depthwise => job.depthwise(tasks, buffers),
            }
        });
    }
}

impl Job<'_> {
    fn multiply(&self, (gemm, nr): (&Microkernel, usize), tasks: Worker, buffers: [&mut [i32]; 6]) {
        let (Plan { window, chunk, .. }, packed) = (self.plan, self.packed);
        let [bytes, words, segments, sums, row_sums, room] = buffers;
        let (bytes, words) = (cast_slice_mut::<i32, u8>(bytes), cast_slice_mut::<i32, u8>(words));
        let (stride, depth) = (|axis| window.stride(axis) / gemm.kr, packed.pitch / gemm.kr);
        let taps = [0, 1, 2].map(|i| {
            let later = packed.kernel[i + 1..].iter().product::<usize>();
            Loop::new(packed.kernel[i], window.extents[i].tap_step * stride(1 + i), later * depth * nr)
        });
        let terms = Nest::new(taps.into_iter().chain([Loop::new(depth, 1, nr)]));
        let (k, [a_step, b_step]) = KLoop::of(terms, cast_slice_mut(segments));
        let (panel, weights) = (packed.terms() * nr, packed.weights.bytes());
        let is_far = weights.len() > packed.cpu.l2_bytes / 4;
        let together = if is_far && packed.terms() >= LONG_PANEL { nr } else { *chunk };

        let (mut list, mut staged) = ([0; MOST_PIXELS / 2], None);
        for (block, [mut y]) in tasks {
            let own = window.within(self.x, &block).filter(|_| self.flip == 0 || gemm.kr == 2);
            // Tasks that differ only in their channels follow one another.
            let is_new = {
                let place = block.start.first_chunk::<CHANNEL>().copied();
                std::mem::replace(&mut staged, place) != place
            };
            if is_new && own.is_none() {
                window.stage(packed.cpu.kernels, (self.x, self.zero_point as u8), &block, bytes);
            }
            if is_new && gemm.kr == 2 {
                packed.cpu.int8().widen(own.unwrap_or(&bytes[..window.len()]), self.flip, words);
            } else if is_new && self.flip != 0 {
                bytes.iter_mut().for_each(|byte| *byte ^= self.flip);
            }
            let source = if gemm.kr == 2 { &*words } else { own.unwrap_or(bytes) };
            let steps = [0, 1, 2, 3].map(|i| stride(i) * if i == 0 { 1 } else { window.extents[i - 1].output_step });
            let rows = Rows::grid((0..4).map(|i| (block.len[i], steps[i] as isize)), &mut list);

            for (index, group) in block.range(GROUP).enumerate() {
                // Multiplies by the panels from this one on, into a matrix with this pitch.
                let product = |first: usize, sums: &mut [i32], columns: usize, pitch: usize| {
                    let b = &weights[(group * packed.panels(nr) + first) * panel..][..columns.div_ceil(nr) * panel];
                    let ahead = [if is_far { Prefetch::after(b) } else { Prefetch::NOTHING }, Prefetch::NOTHING];
                    let [a, b] = gemm.integers([&source[index * depth * size_of::<i32>()..], b]);
                    let b = MatrixB::new(b, b_step).in_panels((panel > 0).then_some(panel / gemm.kr));
                    let c = MatrixC::in_slice(sums, Rows::strided(rows.count(), pitch), columns);
                    let operands = (MatrixA::new(a, rows, a_step), b, k.fetching(ahead));
                    gemm.multiply(nr, operands, c, TileEpilogue::plain(false));
                };
                if packed.row_factors.is_some() {
                    product(packed.panels(nr) - 1, row_sums, gemm.lanes, gemm.lanes);
                }
                for channels in pieces(block.range(CHANNEL), *chunk) {
                    let pitch = gemm.padded(channels.len());
                    for part in pieces(0..pitch, together) {
                        product((channels.start + part.start) / nr, &mut sums[part.start..], part.len(), pitch);
                    }
                    let (block, y) = block.part(GROUP, group..group + 1, y.reborrow());
                    let (block, y) = block.part(CHANNEL, channels, y);
                    self.finish(&block, [sums, row_sums], y, room);
                }
            }
        }
    }

    fn depthwise(&self, tasks: Worker, buffers: [&mut [i32]; 6]) {
        let (Plan { window, chunk, task, .. }, packed) = (self.plan, self.packed);
        let [bytes, room_for_pairs, segments, sums, _, room] = buffers;
        let (bytes, kernels) = (cast_slice_mut::<i32, u8>(bytes), packed.cpu.int8());
        let (pairs, [depth, height, width]) = (Pairs::new(window, task[3], packed.kernel[2]), window.extents);
        let [kd, kh, kw] = packed.kernel;
        let [sample, slice, line] = [depth.len * height.len, height.len, 1].map(|it| it * pairs.count);
        let segments = &mut cast_slice_mut::<i32, Segment>(segments)[..packed.pairs()];
        let steps = [(kd, depth.tap_step * slice), (kh, height.tap_step * line), (kw.div_ceil(2), pairs.per_taps)];
        let mut b = 0;
        Nest::new(steps.map(|(len, step)| Loop { len, steps: [step as isize] })).for_each(|[a]| {
            (segments[b], b) = (Segment { a: a as usize, b }, b + 1);
        });
        let (taps, weights) = (KLoop::new(segments, 1), cast_slice::<u8, i32>(packed.weights.bytes()));

        let mut list = [0; MOST_PIXELS];
        for (block, [mut y]) in tasks {
            window.stage(packed.cpu.kernels, (self.x, self.zero_point as u8), &block, bytes);
            let steps = [sample, depth.output_step * slice, height.output_step * line];
            let geometry = Depthwise {
                lines: (block.len[0] * depth.len * height.len, window.stride(2)),
                pairs: (pairs.count, pairs.step * window.stride(3)),
                partner: width.tap_step * window.stride(3),
                flip: self.flip,
                starts: Rows::grid((0..3).map(|i| (block.len[i], steps[i] as isize)), &mut list),
                outputs: (block.len[3], pairs.per_output),
                taps,
            };
            for groups in pieces(block.range(GROUP), *chunk) {
                let operands = (&bytes[groups.start - block.start[GROUP]..], &weights[groups.start * packed.pairs()..]);
                kernels.depthwise(&geometry, operands, groups.len().div_ceil(kernels.lanes()), [room_for_pairs, sums]);
                let (block, y) = block.part(GROUP, groups, y.reborrow());
                self.finish(&block, [sums, sums], y, room);
            }
        }
    }

    /// Stores `block`, given its sums and those of its rows. The rows of both run to whole vectors.
    fn finish(&self, block: &Block, sums: [&[i32]; 2], y: RawMut, room: &mut [i32]) {
        let (y, gemm, [n, d, h, w, ..]) = (y.join(GROUP), self.packed.cpu.int8().gemm, block.len);
        let columns = y.shape()[GROUP];
        let view = |sums, pitch| Raw::of(sums, Layout::dense(&[n, d, h, w, pitch]));
        let row_sums = view(sums[1], gemm.lanes).index(4, 0).repeat(4, columns);
        let sums = view(sums[0], gemm.padded(columns)).narrow(4, 0..columns);
        let source = self.channels.source(block.start[GROUP] * self.packed.outputs + block.start[CHANNEL], &row_sums);
        let residual = self.given.residual.map(|(view, it)| (block.of(view).join(GROUP), it));
        self.epilogue.store(&self.packed.cpu, (source, &sums), residual, y, room);
    }
}
