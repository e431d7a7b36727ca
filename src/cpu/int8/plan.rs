//! Chooses how to compute a layer, cuts its output into tasks, and sizes their buffers.

use super::epilogue::{self, Channels};
use super::pack::{Format, Packed};
use super::window::Window;
use super::{depthwise, direct, winograd};
use crate::cpu::gemm::{ScratchLen, carved_len};
use crate::cpu::grid::{Grid, even_part};
use crate::cpu::kernel::Depthwise;
use crate::cpu::parallel::threads_for;
use crate::cpu::path::Path;
use crate::lower::axis::Axis;
use crate::lower::{CHANNEL, GROUP, volume};

/// The most pixels of a task.
pub(super) const MOST_PIXELS: usize = 256;
/// About how many sums wait for the epilogue at a time. They stay in the first-level cache.
const SUMS: usize = 8 << 10;
/// What an output costs in cycles, apart from its products.
const EPILOGUE_CYCLES: f32 = 0.5;
/// With this many tasks for each, threads finish at about the same time.
const TASKS_PER_THREAD: usize = 6;

/// What a path would make of a layer.
pub(super) struct Proposal {
    pub path: Path,
    /// The pixels of a task: `(batch, depth, height, width)`.
    pub pixels: [usize; 4],
    /// The fewest channels that are computed and finished together. A task has a multiple of them.
    pub channels: usize,
    /// What it costs for each output.
    pub cycles: f32,
}

/// How a layer runs on one shape of input, in any layout.
#[derive(Clone, Copy)]
pub(crate) struct Plan {
    pub(super) path: Path,
    /// The shape of a task: `(batch, depth, height, width, group, channel)`.
    pub(super) task: [usize; 6],
    pub(super) window: Window,
    /// The channels whose sums are computed and finished together.
    pub(super) chunk: usize,
    pub(super) cycles: f32,
    /// A thread's buffers in words: the window, the sums, room for the epilogue, and three of the path's own.
    pub(super) buffers: [usize; 6],
    scratch: ScratchLen,
}

impl Plan {
    /// For so many samples, with a window on each spatial axis.
    pub fn new(packed: &Packed, batch: usize, axes: [Axis; 3]) -> Self {
        let &Packed { groups, outputs, pitch, .. } = packed;
        let shape = [batch, axes[0].output, axes[1].output, axes[2].output, groups, outputs]
            .map(|it| it.max(1));
        let extents = *shape.first_chunk().expect("it has pixels");
        // A window takes about a quarter of the cache.
        let room = packed.cpu.l2_bytes / 4 / volume(axes.map(|it| it.stride.min(it.kernel)));
        let Proposal { path, pixels: pixels @ [n, d, h, w], channels: least, cycles } = match packed
            .format
        {
            Format::Depthwise => depthwise::propose(packed, extents, room),
            Format::Panels(gemm, nr) => {
                let direct = direct::propose(packed, (gemm, nr), extents, room);
                let is_better = |it: &Proposal| {
                    packed.cpu.preferred.map_or(it.cycles < direct.cycles, |path| path == it.path)
                };
                winograd::propose(packed, extents, &direct).filter(is_better).unwrap_or(direct)
            }
        };
        let (cycles, rows) = (volume(shape) as f32 * (cycles + EPILOGUE_CYCLES), volume(pixels));

        // A task takes as many channels as its window has room for, unless that leaves too few tasks.
        let (threads, blocks) = (threads_for(cycles), Grid::new(&extents, &pixels).count());
        let parts = if threads > 1 { (TASKS_PER_THREAD * threads).div_ceil(blocks) } else { 1 };
        let channels = (groups * outputs / parts).max(least);
        let most_groups = (room / volume([rows, pitch, 2]).max(1)).min(channels / shape[CHANNEL]);
        let task = match path {
            Path::Depthwise => [n, d, h, w, even_part(groups, most_groups, least).min(groups), 1],
            _ if channels < outputs => [n, d, h, w, 1, even_part(outputs, channels, least)],
            Path::Winograd => [n, d, h, w, 1, shape[CHANNEL]],
            _ => [n, d, h, w, even_part(groups, most_groups, 1), shape[CHANNEL]],
        };
        let own = task[if path == Path::Depthwise { GROUP } else { CHANNEL }];
        let chunk = (SUMS / rows).min(own).max(1).next_multiple_of(least);

        let window = Window::new(axes, &task, pitch);
        let [bytes, first, second, third] = match path {
            Path::Depthwise => depthwise::buffers(packed, &window, &task),
            Path::Winograd => winograd::buffers(packed, &window, rows),
            _ => direct::buffers(packed, &window, rows),
        };
        let sums = (rows + Depthwise::OVERHANG) * chunk;
        let buffers = [bytes.div_ceil(4), sums, epilogue::room(rows * chunk), first, second, third];
        let scratch = ScratchLen {
            shared: carved_len(&[Channels::len(packed); 3]),
            per_thread: carved_len(&buffers),
            threads: Grid::new(&shape, &task).count(),
        };
        Self { path, task, window, chunk, cycles, buffers, scratch }
    }

    /// The name of its path, or for the direct one of its kernels.
    pub fn path(&self, packed: &Packed) -> &'static str {
        if self.path == Path::Direct { packed.cpu.int8().name } else { self.path.name() }
    }

    /// The bytes of scratch that serve so many threads.
    pub fn scratch_size(&self, threads: usize) -> usize {
        self.scratch.total(threads).saturating_mul(size_of::<i32>())
    }

    pub(super) fn per_thread(&self) -> usize {
        self.scratch.per_thread
    }
}
