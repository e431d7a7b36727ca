//! Cuts a layer's output into tasks, and sizes their buffers.

use super::epilogue;
use super::pack::{Format, Packed};
use super::window::Window;
use crate::cpu::gemm::{ScratchLen, carved_len};
use crate::cpu::grid::{Grid, even_part, fill_block};
use crate::cpu::kernel::{Depthwise, Segment};
use crate::cpu::parallel::threads_for;
use crate::lower::axis::Axis;
use crate::lower::{CHANNEL, GROUP, volume};
use crate::tensor::gcd;

/// The most pixels of a block.
pub(super) const MOST_PIXELS: usize = 256;
/// About how many sums wait for the epilogue at a time. They stay in the first-level cache.
const SUMS: usize = 6 << 10;
/// The fewest channels that are finished together: a cache line of bytes.
const LINE: usize = 64;
/// A depthwise block is at most this wide if it has other rows, so that it shares few pixels with its neighbours.
const DEPTHWISE_WIDTH: usize = 32;
/// What an output costs in cycles, apart from its products.
const EPILOGUE_CYCLES: f32 = 0.5;
/// With this many tasks for each, threads finish at about the same time.
const TASKS_PER_THREAD: usize = 6;

/// How a layer runs on one shape of input, in any layout.
#[derive(Clone, Copy)]
pub(crate) struct Plan {
    /// The shape of a task: `(batch, depth, height, width, group, channel)`.
    pub(super) task: [usize; 6],
    pub(super) window: Window,
    /// The channels whose sums are computed and finished together.
    pub(super) chunk: usize,
    pub(super) cycles: f32,
    /// A thread's buffers in words: the window, its widened copy, segments, sums, the sums of the
    /// rows, and room for the epilogue.
    pub(super) buffers: [usize; 6],
    scratch: ScratchLen,
}

impl Plan {
    /// For so many samples, with a window on each spatial axis.
    pub fn new(packed: &Packed, batch: usize, axes: [Axis; 3]) -> Self {
        let (&Packed { groups, outputs, pitch, .. }, lanes) = (packed, packed.cpu.int8().lanes());
        let shape = [batch, axes[0].output, axes[1].output, axes[2].output, groups, outputs].map(|it| it.max(1));
        let (room, spacing) = (packed.cpu.l2_bytes / 4, volume(axes.map(|it| it.stride.min(it.kernel))));
        let [n, d, h, w, ..] = shape;
        let (pixels, unit, products_per_cycle) = match packed.format {
            Format::Panels(gemm, nr) => {
                let fitting = room / volume([pitch, spacing, 4 / gemm.kr]).max(1);
                let most = fitting.clamp(2 * gemm.mr(nr), MOST_PIXELS / 2);
                (fill_block([n, d, h, w], most), nr, lanes * gemm.kr * 3 / 2)
            }
            Format::Depthwise => {
                let most = (room / (spacing * LINE * 2)).clamp(4, MOST_PIXELS);
                let width = even_part(w, DEPTHWISE_WIDTH.max(most / h), 1);
                (fill_block([n, d, h, width], most), lanes, lanes * 2)
            }
        };
        let each = packed.terms() as f32 / products_per_cycle as f32 + EPILOGUE_CYCLES;
        let (cycles, rows) = (volume(shape) as f32 * each, volume(pixels));

        // A task takes as many channels as its window has room for, unless that leaves too few tasks.
        let (threads, blocks) = (threads_for(cycles), Grid::new(&shape[..4], &pixels).count());
        let parts = if threads > 1 { (TASKS_PER_THREAD * threads).div_ceil(blocks) } else { 1 };
        let least = if let Format::Depthwise = packed.format { 4 * lanes } else { LINE.next_multiple_of(unit) };
        let channels = (groups * outputs / parts).max(least);
        let fitting = room / volume([rows, spacing, pitch, 2]).max(1);
        let (own_groups, own_outputs) = match packed.format {
            Format::Panels(..) if channels < outputs => (1, even_part(outputs, channels, unit)),
            Format::Panels(..) => (even_part(groups, fitting.min(channels / shape[CHANNEL]), 1), shape[CHANNEL]),
            Format::Depthwise => (even_part(groups, channels.min(fitting).max(least), least).min(groups), 1),
        };
        let [n, d, h, w] = pixels;
        let task = [n, d, h, w, own_groups, own_outputs];
        let own = if let Format::Depthwise = packed.format { own_groups } else { own_outputs };
        let chunk = (SUMS / rows / least * least).max(least).min(own.next_multiple_of(unit));

        let window = Window::new(axes, &task, pitch);
        let (bytes, sums) = (window.len(), (rows + Depthwise::OVERHANG) * chunk);
        let (bytes, widened, segments) = match packed.format {
            Format::Panels(gemm, _) => (bytes, if gemm.kr == 2 { bytes.div_ceil(2) } else { 0 }, volume(packed.kernel)),
            Format::Depthwise => {
                let Pairs { count, per_output, .. } = Pairs::new(&window, w, packed.kernel[2]);
                let lines = volume(window.layout.shape()[..3].iter().copied());
                // The partner of a last odd tap lies past its line, and a last vector past the channels.
                let overhang = window.extents[2].tap_step * task[GROUP] + lanes;
                let pairs = lines.saturating_mul(count).saturating_add(Depthwise::OVERHANG * per_output);
                (bytes.saturating_add(overhang), pairs.saturating_mul(lanes), packed.pairs())
            }
        };
        let segments = segments * size_of::<Segment>() / size_of::<i32>();
        let buffers = [bytes.div_ceil(4), widened, segments, sums, rows * lanes, epilogue::room(rows * chunk)];
        let scratch = ScratchLen {
            shared: carved_len(&[epilogue::Channels::len(packed); 3]),
            per_thread: carved_len(&buffers),
            threads: Grid::new(&shape, &task).count(),
        };
        Self { task, window, chunk, cycles, buffers, scratch }
    }

    /// The bytes of scratch that serve so many threads.
    pub fn scratch_size(&self, threads: usize) -> usize {
        self.scratch.total(threads).saturating_mul(size_of::<i32>())
    }

    pub(super) fn per_thread(&self) -> usize {
        self.scratch.per_thread
    }
}

/// The pairs of pixels that a depthwise layer makes of a line of its window.
pub(super) struct Pairs {
    pub count: usize,
    /// The pixels from one to the next.
    pub step: usize,
    /// The pairs from one output to the next, and from one pair of taps to the next.
    pub per_output: usize,
    pub per_taps: usize,
}

impl Pairs {
    pub fn new(window: &Window, outputs: usize, kernel: usize) -> Self {
        let (extent, later_pairs) = (window.extents[2], (kernel - 1) / 2);
        let two_taps = if later_pairs > 0 { 2 * extent.tap_step } else { 0 };
        let step = gcd(extent.output_step, two_taps);
        let (per_output, per_taps) = (extent.output_step / step, two_taps / step);
        Self { count: (outputs - 1) * per_output + later_pairs * per_taps + 1, step, per_output, per_taps }
    }
}
