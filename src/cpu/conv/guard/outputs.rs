//! Finds the *suspects*: outputs whose window's values are much smaller than their tile's.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{least_safe, magnitude_cycles};
use crate::cpu::conv::patches::gather;
use crate::cpu::conv::tiling::Tiling;
use crate::cpu::gemm::{Model, ScratchLen, carve, carved_len, try_collect};
use crate::cpu::grid::{Block, fill_block};
use crate::cpu::kernel::{KernelTable, Microkernels, Real};
use crate::cpu::parallel::{self, WorkQueue};
use crate::error::Result;
use crate::lower::axis::{Axis, walked};
use crate::lower::{Correlation, GROUP, volume};
use crate::tensor::{Layout, Raw, RawMut};

/// How many times a tile's largest magnitude may exceed that of one of its windows.
const MOST_CONTRAST: f64 = 16.0;
/// About how many pixels of the source a block has, so that its buffers stay in the cache.
const PIXELS: usize = 16384;

/// One axis of the map of magnitudes that a block of outputs reads, padding included.
#[derive(Clone, Copy)]
struct MapAxis {
    axis: Axis,
    /// The distance between the map's pixels in the source. A pointwise axis skips those not read.
    step: usize,
    /// The distances in the map between two outputs, and between two taps.
    stride: usize,
    dilation: usize,
    /// The pixels that a tile reads, which are as far apart as taps.
    reach: usize,
    /// The outputs in a set of tiles, and the tiles.
    unit: usize,
    interleaved: usize,
}

impl MapAxis {
    /// Where the tile of `output` starts.
    fn tile(&self, output: usize) -> usize {
        (output - output % self.unit + output % self.interleaved) * self.stride
    }

    /// The pixels that the tiles of `outputs` outputs read.
    fn len(&self, outputs: usize) -> usize {
        self.tile(outputs.next_multiple_of(self.unit) - 1) + (self.reach - 1) * self.dilation + 1
    }
}

pub(in crate::cpu::conv) struct OutputGuard {
    axes: [MapAxis; 3],
    extents: [usize; 4],
    /// Whole sets of tiles, so that no verdict depends on it.
    block: [usize; 4],
    /// Where the tile of each of a block's columns starts.
    tiles: Vec<usize>,
    /// With more suspects than this, a sample is best computed directly as a whole.
    most: usize,
    cycles: f32,
}

/// The output pixels that must be computed directly.
#[derive(Clone, Copy)]
pub(in crate::cpu::conv) struct Suspects<'a, A> {
    extents: [usize; 4],
    /// One for a suspect, and zero for the others.
    flags: &'a [A],
    /// For each sample: zero if it has no suspect, one if it has nothing else, and a half otherwise.
    shares: &'a [A],
}

impl OutputGuard {
    /// `most` is the share of a sample's pixels beyond which all of them count as suspects.
    pub fn new(model: &Model, problem: &Correlation, tiling: Tiling, most: f32) -> Result<Self> {
        let (extents, unit) = (problem.extents(), tiling.outputs([1; 4]));
        let axes = [0, 1, 2].map(|i| {
            let (axis, (reach, interleaved)) = (problem.axes[i], tiling.reach(i));
            let [step, stride, dilation] = if axis.kernel == 1 {
                [axis.stride, 1, 1]
            } else {
                [1, axis.stride, axis.dilation]
            };
            MapAxis { axis, step, stride, dilation, reach, unit: unit[1 + i], interleaved }
        });
        let cycles = magnitude_cycles(model, &problem.source);
        // Groups are taken in turn, and may share cache lines.
        let cached = if problem.groups > 1 {
            model.l2 / 2 / volume([problem.groups, problem.inputs])
        } else {
            PIXELS
        };
        let sets = tiling.sets(&extents);
        let most_sets = (cached.min(PIXELS) / problem.spacing() / volume(unit))
            .min(volume(sets).div_ceil(parallel::threads_for(cycles)));
        let block = tiling.outputs(fill_block(sets, most_sets.max(1)));
        let tiles = try_collect(block[3], (0..block[3]).map(|column| Ok(axes[2].tile(column))))?;
        let most = (most * (problem.pixels() / extents[0]) as f32) as usize;
        Ok(Self { axes, extents, block, tiles, most, cycles })
    }

    /// The lengths of the buffers that hold what [`find`](Self::find) returns.
    pub fn result_lens(&self) -> [usize; 2] {
        [volume(self.extents), self.extents[0]]
    }

    /// What [`find`](Self::find) needs besides.
    pub fn scratch(&self) -> ScratchLen {
        let threads = parallel::worthwhile_threads(self.cycles);
        ScratchLen { shared: 0, per_thread: carved_len(&self.buffer_lens()), threads }
    }

    fn map_shape(&self, outputs: &[usize]) -> [usize; 4] {
        let [d, h, w] = [0, 1, 2].map(|i| self.axes[i].len(outputs[1 + i]));
        [outputs[0], d, h, w]
    }

    fn buffer_lens(&self) -> [usize; 5] {
        let map = volume(self.map_shape(&self.block));
        [volume(self.block), map, map, map, map]
    }

    /// The suspects among the outputs for `source`, if there are any.
    pub fn find<'a, A: Real>(
        &self,
        kernels: &KernelTable,
        source: Raw,
        [flags, shares]: [&'a mut [A]; 2],
        scratch: &mut [A],
    ) -> Option<Suspects<'a, A>> {
        let (flags, any) = (&mut flags[..volume(self.extents)], AtomicBool::new(false));
        let queue = WorkQueue::new([(RawMut::dense(flags, &self.extents), &self.block[..])]);
        queue.run_with(self.cycles, scratch, self.scratch().per_thread, |worker, mut scratch| {
            let [found, a, b, c, d] = carve(&mut scratch, self.buffer_lens());
            for (block, [flags]) in worker {
                let found = &mut found[..flags.layout().len()];
                found.fill(A::zero());
                for group in 0..source.shape()[GROUP] {
                    if self.mark(kernels, source.index(GROUP, group), &block, found, [a, b, c, d]) {
                        any.store(true, Relaxed);
                    }
                }
                kernels.copy(Raw::of(found, Layout::dense(flags.shape())), flags);
            }
        });
        if !any.into_inner() {
            return None;
        }
        let (shares, pixels) = (&mut shares[..self.extents[0]], flags.len() / self.extents[0]);
        for (share, flags) in shares.iter_mut().zip(flags.chunks_mut(pixels)) {
            *share = match flags.iter().filter(|flag| !flag.is_zero()).count() {
                0 => A::zero(),
                count if count <= self.most => A::narrow(0.5),
                _ => {
                    flags.fill(A::one());
                    A::one()
                }
            };
        }
        Some(Suspects { extents: self.extents, flags, shares })
    }

    /// Flags the suspects of `block` for one group of the source. Returns whether there are any.
    fn mark<A: Real>(
        &self,
        kernels: &KernelTable,
        source: Raw,
        block: &Block,
        flags: &mut [A],
        [spare, map, windows, tiles]: [&mut [A]; 4],
    ) -> bool {
        let (table, shape) = (A::table(kernels), self.map_shape(&block.len));
        let (mut source, mut walks) = (source.narrow(0, block.range(0)), [(0, 1); 3]);
        for (i, &MapAxis { axis, step, .. }) in self.axes.iter().enumerate() {
            let start = axis.position(block.start[1 + i], 0);
            let real;
            (source, real) = walked(source, 1 + i, (start, step), shape[1 + i]);
            if real.is_empty() {
                return false;
            }
            walks[i].0 = -(real.start as isize);
        }
        let real = Layout::dense(&source.shape()[..4]);
        let magnitudes = &mut spare[..real.len()];
        table.magnitudes(source, RawMut::dense(magnitudes, real.shape()));

        // Most data has no small pixel at all.
        let largest = table.largest(magnitudes);
        let is_even = magnitudes.iter().fold(true, |all, &each| all & is_trusted(each, largest));
        let meets_source =
            |i: usize| self.axes[i].axis.runs(block.range(1 + i)).all(|run| !run.taps.is_empty());
        if is_even && (0..3).all(meets_source) {
            return false;
        }

        gather(kernels, Raw::of(magnitudes, real), 1, walks, RawMut::dense(map, &shape));
        let [_, d, h, w] = shape;
        let (map, pitches) = (&map[..volume(shape)], [h * w, w, 1]);
        let steps = [0, 1, 2].map(|i| pitches[i] * self.axes[i].dilation);
        slide(table, map, self.axes.map(|each| each.axis.kernel), steps, [windows, spare]);
        slide(table, map, self.axes.map(|each| each.reach), steps, [tiles, spare]);

        let ([depth, height, width], mut any) = (&self.axes, false);
        for (row, flags) in flags.chunks_mut(block.len[3]).enumerate() {
            let (plane, y) = (row / block.len[2], row % block.len[2]);
            let (n, z) = (plane / block.len[1], plane % block.len[1]);
            let start = |z: usize, y: usize| ((n * d + z) * h + y) * w;
            let windows = &windows[start(z * depth.stride, y * height.stride)..];
            let tiles = &tiles[start(depth.tile(z), height.tile(y))..];
            for (x, (flag, &tile)) in flags.iter_mut().zip(&self.tiles).enumerate() {
                if !is_trusted(windows[x * width.stride], tiles[tile]) {
                    (*flag, any) = (A::one(), true);
                }
            }
        }
        any
    }
}

/// Whether a window with this largest magnitude may be computed in a tile with that one. The limits
/// keep a transform of sane weights from overflowing or underflowing.
#[inline]
fn is_trusted<A: Real>(window: A, tile: A) -> bool {
    let is_in_range = (tile <= A::max_value().sqrt()) & ((window >= least_safe()) | tile.is_zero());
    is_in_range & (tile <= window * A::narrow(MOST_CONTRAST))
}

/// Gives each place of the first buffer the largest value in the box of `map` that starts there.
/// The box has `counts` values along three axes, `steps` apart. One that would leave the map gives
/// garbage.
fn slide<A: Real>(
    table: &Microkernels<A>,
    map: &[A],
    counts: [usize; 3],
    steps: [usize; 3],
    mut buffers: [&mut [A]; 2],
) {
    let passes = counts.into_iter().zip(steps).filter(|&(count, _)| count > 1);
    // The passes go back and forth, and the last must write to the first buffer.
    if passes.clone().count() % 2 == 0 {
        buffers.reverse();
    }
    let mut len = map.len();
    for (turn, (count, step)) in passes.enumerate() {
        let [to, from] = &mut buffers;
        let from = Raw::flat(if turn == 0 { map } else { &from[..len] });
        len -= (count - 1) * step;
        let windows = from.windows(0, 0, [(len, 1), (count, step)]);
        table.magnitudes(windows, RawMut::flat(&mut to[..len]));
        buffers.reverse();
    }
}

impl<'a, A: Real> Suspects<'a, A> {
    /// Whether any pixel of `sample` is a suspect.
    pub fn touch(&self, sample: usize) -> bool {
        !self.shares[sample].is_zero()
    }

    /// Whether all of them are.
    pub fn cover(&self, sample: usize) -> bool {
        self.shares[sample].is_one()
    }

    pub fn cover_all(&self) -> bool {
        self.shares.iter().all(A::is_one)
    }

    /// For each pixel of `block`, in row-major order, whether it is a suspect.
    pub fn among(&self, block: &Block) -> impl Iterator<Item = bool> + use<'a, A> {
        let ([_, d, h, w], block, flags) = (self.extents, *block, self.flags);
        let planes = block.range(0).flat_map(move |n| block.range(1).map(move |z| n * d + z));
        let rows = planes.flat_map(move |plane| block.range(2).map(move |y| plane * h + y));
        rows.flat_map(move |row| &flags[row * w..][block.range(3)]).map(|flag| !flag.is_zero())
    }
}
