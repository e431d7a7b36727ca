//! The path for one channel in each group.

use bytemuck::{cast_slice, cast_slice_mut};

use super::pack::Packed;
use super::plan::{MOST_PIXELS, Plan, Proposal};
use super::run::{Buffers, Job};
use super::window::Window;
use crate::cpu::grid::{even_part, fill_block, pieces};
use crate::cpu::kernel::{Depthwise, KLoop, Loop, Nest, Rows, Segment};
use crate::cpu::parallel::Worker;
use crate::cpu::path::Path;
use crate::lower::{GROUP, volume};
use crate::tensor::gcd;

/// A task is at most this wide if it has other rows, so that it shares few pixels with its neighbours.
const WIDTH: usize = 32;
/// A task's window has room for at least so many channels.
const CHANNELS: usize = 128;

/// The pixels of a task may have `room` bytes together, not counting those that a stride skips.
pub(super) fn propose(packed: &Packed, [n, d, h, w]: [usize; 4], room: usize) -> Proposal {
    let (most, lanes) = ((room / CHANNELS).clamp(4, MOST_PIXELS), packed.cpu.int8().lanes());
    Proposal {
        path: Path::Depthwise,
        pixels: fill_block([n, d, h, even_part(w, WIDTH.max(most / h), 1)], most),
        channels: 4 * lanes,
        cycles: (packed.pairs() + 4) as f32 / lanes as f32,
    }
}

/// The bytes of the window, and then the words of its pairs and of the segments.
pub(super) fn buffers(packed: &Packed, window: &Window, task: &[usize; 6]) -> [usize; 4] {
    let (Pairs { count, per_output, .. }, lanes) =
        (Pairs::new(window, task[3], packed.kernel[2]), packed.cpu.int8().lanes());
    let lines = volume(window.layout.shape()[..3].iter().copied());
    // The partner of a last odd tap lies past its line, and a last vector past the channels.
    let overhang = window.extents[2].tap_step * task[GROUP] + lanes;
    let pairs = lines.saturating_mul(count).saturating_add(Depthwise::OVERHANG * per_output);
    let segments = packed.pairs() * size_of::<Segment>() / size_of::<i32>();
    [window.len().saturating_add(overhang), pairs.saturating_mul(lanes), segments, 0]
}

pub(super) fn run(job: &Job, tasks: Worker, buffers: Buffers) {
    let &Job { plan: Plan { window, chunk, task, .. }, packed, flip, .. } = job;
    let Buffers { window: bytes, sums, room, own: [room_for_pairs, segments, _] } = buffers;
    let (pairs, [depth, height, width]) =
        (Pairs::new(window, task[3], packed.kernel[2]), window.extents);
    let ([kd, kh, kw], kernels) = (packed.kernel, packed.cpu.int8());
    let [sample, slice, line] = [depth.len * height.len, height.len, 1].map(|it| it * pairs.count);
    let (segments, mut b) = (&mut cast_slice_mut::<i32, Segment>(segments)[..packed.pairs()], 0);
    let steps = [
        (kd, depth.tap_step * slice),
        (kh, height.tap_step * line),
        (kw.div_ceil(2), pairs.per_taps),
    ];
    Nest::new(steps.map(|(len, step)| Loop { len, steps: [step as isize] })).for_each(|[a]| {
        (segments[b], b) = (Segment { a: a as usize, b }, b + 1);
    });
    let (taps, weights) = (KLoop::new(segments, 1), cast_slice::<u8, i32>(packed.weights.bytes()));
    let steps = [sample, depth.output_step * slice, height.output_step * line];

    let mut list = [0; MOST_PIXELS];
    for (block, [mut y]) in tasks {
        job.stage(&block, flip, bytes);
        let geometry = Depthwise {
            lines: (block.len[0] * depth.len * height.len, window.stride(2)),
            pairs: (pairs.count, pairs.step * window.stride(3)),
            partner: width.tap_step * window.stride(3),
            starts: Rows::grid((0..3).map(|i| (block.len[i], steps[i] as isize)), &mut list),
            outputs: (block.len[3], pairs.per_output),
            taps,
        };
        for groups in pieces(block.range(GROUP), *chunk) {
            let operands = (
                &bytes[groups.start - block.start[GROUP]..],
                &weights[groups.start * packed.pairs()..],
            );
            kernels.depthwise(
                &geometry,
                operands,
                groups.len().div_ceil(kernels.lanes()),
                [room_for_pairs, sums],
            );
            let (block, y) = block.part(GROUP, groups, y.reborrow());
            job.finish(&block, (sums, None), y, room);
        }
    }
}

/// The pairs of pixels that are made of a line of the window.
struct Pairs {
    count: usize,
    /// The pixels from one to the next.
    step: usize,
    /// The pairs from one output to the next, and from one pair of taps to the next.
    per_output: usize,
    per_taps: usize,
}

impl Pairs {
    fn new(window: &Window, outputs: usize, kernel: usize) -> Self {
        let (extent, later_pairs) = (window.extents[2], (kernel - 1) / 2);
        let two_taps = if later_pairs > 0 { 2 * extent.tap_step } else { 0 };
        let step = gcd(extent.output_step, two_taps);
        let (per_output, per_taps) = (extent.output_step / step, two_taps / step);
        Self {
            count: (outputs - 1) * per_output + later_pairs * per_taps + 1,
            step,
            per_output,
            per_taps,
        }
    }
}
