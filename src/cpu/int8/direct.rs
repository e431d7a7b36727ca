//! The direct path: a microkernel multiplies the pixels of a window by panels of weights.

use bytemuck::cast_slice_mut;

use super::pack::Packed;
use super::plan::{MOST_PIXELS, Plan, Proposal};
use super::run::{Buffers, Job, LastWindow};
use super::window::Window;
use crate::cpu::grid::{fill_block, pieces};
use crate::cpu::kernel::{
    KLoop, Loop, MatrixA, MatrixB, MatrixC, Microkernel, Nest, Prefetch, Rows, Segment,
    TileEpilogue,
};
use crate::cpu::parallel::Worker;
use crate::cpu::path::Path;
use crate::lower::{CHANNEL, GROUP, volume};

/// The fewest channels that are finished together: a cache line of bytes.
const LINE: usize = 64;
/// With this many terms, a panel is worth a call of its own, which prefetches the next.
const LONG_PANEL: usize = 256;

/// The pixels of a task may have `room` bytes together, not counting those that a stride skips.
pub(super) fn propose(
    packed: &Packed,
    (gemm, nr): (&Microkernel, usize),
    extents: [usize; 4],
    room: usize,
) -> Proposal {
    let fitting = room / (packed.pitch * size_of::<i32>() / gemm.kr).max(1);
    Proposal {
        path: Path::Direct,
        pixels: fill_block(extents, fitting.clamp(2 * gemm.mr(nr), MOST_PIXELS)),
        channels: (LINE / nr).max(1) * nr,
        cycles: packed.terms() as f32 / (gemm.lanes * gemm.kr) as f32 * 2.0 / 3.0,
    }
}

/// The bytes of the window. Then the words of its widened copy, of the segments, and of the sums of so many `rows`.
pub(super) fn buffers(packed: &Packed, window: &Window, rows: usize) -> [usize; 4] {
    let (gemm, segments) =
        (packed.cpu.int8().gemm, volume(packed.kernel) * size_of::<Segment>() / size_of::<i32>());
    [
        window.len(),
        if gemm.kr == 2 { window.len().div_ceil(2) } else { 0 },
        segments,
        rows * gemm.lanes,
    ]
}

pub(super) fn run(job: &Job, (gemm, nr): (&Microkernel, usize), tasks: Worker, buffers: Buffers) {
    let &Job { plan: Plan { window, chunk, .. }, packed, flip, .. } = job;
    let Buffers { window: bytes, sums, room, own: [words, segments, row_sums] } = buffers;
    let (words, widens) = (cast_slice_mut::<i32, u8>(words), gemm.kr == 2);
    let (stride, depth) = (|axis| window.stride(axis) / gemm.kr, packed.pitch / gemm.kr);
    let taps = [0, 1, 2].map(|i| {
        let later = packed.kernel[i + 1..].iter().product::<usize>();
        Loop::new(packed.kernel[i], window.extents[i].tap_step * stride(1 + i), later * depth * nr)
    });
    let terms = Nest::new(taps.into_iter().chain([Loop::new(depth, 1, nr)]));
    let (k, [a_step, b_step]) = KLoop::of(terms, cast_slice_mut(segments));
    let steps = [0, 1, 2, 3]
        .map(|i| stride(i) * if i == 0 { 1 } else { window.extents[i - 1].output_step });
    let (panel, weights) = (packed.terms() * nr, packed.weights.bytes());
    let is_far = weights.len() > packed.cpu.l2_bytes / 4;
    let together = if is_far && packed.terms() >= LONG_PANEL { nr } else { *chunk };

    let (mut list, mut last) = ([0; MOST_PIXELS], LastWindow::default());
    for (block, [mut y]) in tasks {
        let own = window.within(job.x, &block).filter(|_| flip == 0 || widens);
        if last.changes_for(&block) {
            if own.is_none() {
                job.stage(&block, if widens { 0 } else { flip }, bytes);
            }
            if widens {
                packed.cpu.int8().widen(own.unwrap_or(&bytes[..window.len()]), flip, words);
            }
        }
        let source = if widens { &*words } else { own.unwrap_or(bytes) };
        let rows = Rows::grid((0..4).map(|i| (block.len[i], steps[i] as isize)), &mut list);

        for (index, group) in block.range(GROUP).enumerate() {
            // Multiplies by the panels from this one on, into a matrix with this pitch.
            let product = |first: usize, sums: &mut [i32], columns: usize, pitch: usize| {
                let b = &weights[(group * packed.panels(nr) + first) * panel..]
                    [..columns.div_ceil(nr) * panel];
                let ahead = [
                    if is_far { Prefetch::after(b) } else { Prefetch::NOTHING },
                    Prefetch::NOTHING,
                ];
                let [a, b] = gemm.integers([&source[index * depth * size_of::<i32>()..], b]);
                let b = MatrixB::new(b, b_step).in_panels((panel > 0).then_some(panel / gemm.kr));
                let c = MatrixC::in_slice(sums, Rows::strided(rows.count(), pitch), columns);
                gemm.multiply(
                    nr,
                    (MatrixA::new(a, rows, a_step), b, k.fetching(ahead)),
                    c,
                    TileEpilogue::plain(false),
                );
            };
            if packed.row_factors.is_some() {
                product(packed.panels(nr) - 1, row_sums, gemm.lanes, gemm.lanes);
            }
            for channels in pieces(block.range(CHANNEL), *chunk) {
                let pitch = gemm.padded(channels.len());
                for part in pieces(0..pitch, together) {
                    product(
                        (channels.start + part.start) / nr,
                        &mut sums[part.start..],
                        part.len(),
                        pitch,
                    );
                }
                let (block, y) = block.part(GROUP, group..group + 1, y.reborrow());
                let (block, y) = block.part(CHANNEL, channels, y);
                job.finish(
                    &block,
                    (sums, packed.row_factors.as_ref().map(|_| &*row_sums)),
                    y,
                    room,
                );
            }
        }
    }
}
