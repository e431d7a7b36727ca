//! Winograd's method for 3×3 kernels, which takes 16 products for 2×2 outputs in place of 36.
//!
//! It reads the panels of the direct path, and transforms each just before it is multiplied.

use bytemuck::{cast_slice, cast_slice_mut};

use super::pack::{Format, Packed};
use super::plan::{MOST_PIXELS, Plan, Proposal};
use super::run::{Buffers, Job, LastWindow};
use super::window::Window;
use crate::cpu::gemm::odd_lines;
use crate::cpu::grid::{fill_block, pieces};
use crate::cpu::kernel::int8_winograd::{POINTS, Transform};
use crate::cpu::kernel::{
    KLoop, Loop, MatrixA, MatrixB, MatrixC, Nest, Prefetch, PrefetchQueue, Rows, TileEpilogue,
};
use crate::cpu::parallel::Worker;
use crate::cpu::path::Path;
use crate::lower::{CHANNEL, GROUP, volume};

const MOST_TILES: usize = MOST_PIXELS / 4;
/// The widest panel of any microkernel.
const MOST_NR: usize = 64;
/// What transforming a panel costs, as the tiles that could be multiplied by it meanwhile.
const WEIGHTS_COST: f32 = 2.0;
/// What a tile's own two transforms cost, as that many more channels on the other side.
const TILE_COST: f32 = 8.0;

pub(super) fn propose(
    packed: &Packed,
    [n, d, h, w]: [usize; 4],
    direct: &Proposal,
) -> Option<Proposal> {
    packed.winograd?;
    let (tiles, fitting) =
        ([n, d, h.div_ceil(2), w.div_ceil(2)], packed.cpu.l2_bytes / (2 * POINTS * packed.pitch));
    let block @ [images, slices, down, across] =
        fill_block(tiles, fitting.clamp(MOST_TILES / 4, MOST_TILES));
    let share = (POINTS * tiles[2] * tiles[3]) as f32 / (9 * h * w) as f32;
    let transforms = WEIGHTS_COST / volume(block) as f32
        + TILE_COST / packed.pitch as f32
        + TILE_COST / packed.outputs as f32;
    let cycles = direct.cycles * share * (1.0 + transforms);
    Some(Proposal {
        path: Path::Winograd,
        pixels: [images, slices, 2 * down, 2 * across],
        cycles,
        ..*direct
    })
}

/// The bytes of the window, and then the words of the transformed pixels, weights and sums.
pub(super) fn buffers(packed: &Packed, window: &Window, pixels: usize) -> [usize; 4] {
    let Format::Panels(_, nr) = packed.format else { unreachable!("it has panels") };
    let [pixels, weights, sums] =
        matrices(pixels / 4, packed.pitch / 2, nr).map(|each| POINTS * each);
    [window.len(), pixels, weights, sums]
}

/// The words from one point's matrix to the next in each of those, which keeps them off each other's cache sets.
fn matrices(tiles: usize, pairs: usize, nr: usize) -> [usize; 3] {
    [tiles * pairs, pairs * nr, tiles * nr].map(odd_lines)
}

pub(super) fn run(job: &Job, nr: usize, tasks: Worker, buffers: Buffers) {
    let &Job { plan: Plan { window, chunk, .. }, packed, flip, .. } = job;
    let Buffers { window: bytes, sums, room, own: [pixels, weights, products] } = buffers;
    let (kernels, pairs) = (packed.winograd.expect("the plan has chosen it"), packed.pitch / 2);
    let gemm = kernels.gemm;

    let (mut starts, mut last) = ([0; MOST_TILES], LastWindow::default());
    for (block, [mut y]) in tasks {
        let ([n, d, h, w, ..], group) = (block.len, block.start[GROUP]);
        let grid = [(n, 1), (d, 1), (h.div_ceil(2), 2), (w.div_ceil(2), 2)];
        let tiles = volume(grid.map(|it| it.0));
        let each = matrices(tiles, pairs, nr);
        let (pixels, weights) = (&mut pixels[..POINTS * each[0]], &mut weights[..POINTS * each[1]]);
        let products = &mut products[..POINTS * each[2]];
        if last.changes_for(&block) {
            job.stage(&block, 0, bytes);
            let level = |axis: usize| Loop {
                len: grid[axis].0,
                steps: [(grid[axis].1 * window.stride(axis)) as isize],
            };
            let mut places = starts.iter_mut();
            Nest::new([0, 1, 2, 3].map(level))
                .for_each(|[start]| *places.next().expect("it has room") = start);
            let (starts, line, points) =
                (&starts[..tiles], window.stride(2), cast_slice_mut(pixels));
            kernels.transform(Transform::Input {
                window: bytes,
                starts,
                line,
                channels: packed.pitch,
                flip,
                points,
            });
        }
        for channels in pieces(block.range(CHANNEL), *chunk) {
            let pitch = gemm.padded(channels.len());
            for part in pieces(0..pitch, nr) {
                let (first, len) = (channels.start + part.start, packed.terms() * nr);
                let panel = &packed.weights.bytes()
                    [(group * packed.panels(nr) + first / nr) * len..][..len];
                // The weights lose their zero points here, so no sums of rows are needed.
                let mut offsets = [[0; 2]; MOST_NR];
                for (pair, factor) in offsets.iter_mut().zip(
                    packed.row_factors.iter().flat_map(|it| &it[group * packed.outputs + first..]),
                ) {
                    *pair = [*factor as i16; 2];
                }
                let (offsets, points) = (offsets[..nr].as_flattened(), cast_slice_mut(weights));
                kernels.transform(Transform::Weights { panel: cast_slice(panel), offsets, points });

                let mut next =
                    PrefetchQueue::new([Prefetch::after(panel), Prefetch::NOTHING], POINTS);
                for (point, c) in products.chunks_mut(each[2]).enumerate() {
                    let [a, b] = gemm.integers(
                        [&pixels[point * each[0]..], &weights[point * each[1]..]].map(cast_slice),
                    );
                    let (a, k) = (
                        MatrixA::new(a, Rows::strided(tiles, pairs), 1),
                        KLoop::run(pairs).fetching(next.share_of_each()),
                    );
                    let c = MatrixC::in_slice(c, Rows::strided(tiles, nr), part.len());
                    gemm.multiply(nr, (a, MatrixB::new(b, nr), k), c, TileEpilogue::plain(false));
                }
                let (shape, columns, sums) = ([n * d, h, w], part.len(), &mut sums[part.start..]);
                kernels.transform(Transform::Output {
                    points: products,
                    nr,
                    shape,
                    columns,
                    pitch,
                    sums,
                });
            }
            let (block, y) = block.part(CHANNEL, channels, y.reborrow());
            job.finish(&block, (sums, None), y, room);
        }
    }
}
