//! `im2col` and `col2im`.
//!
//! In a region where the same taps meet the image, the windows are one strided view with axes
//! `(batch, channel, depth, taps, height, taps, width, taps)`. Each operation is a copy or a sum
//! to or from that view.

use super::arena::with_tile;
use super::grid::{block_of, planes};
use super::kernel::{KernelTable, Real};
use super::parallel::WorkQueue;
use crate::backend::Windows;
use crate::element::DType;
use crate::lower::axis::{Axis, Run, for_each_region};
use crate::tensor::{Raw, RawMut, Strided};

/// The sums that a thread holds at a time.
const BLOCK: usize = 4096;
/// Longer sums are kept in `f64`.
const MOST_NARROW_TERMS: usize = 4096;

pub(super) fn im2col(kernels: &KernelTable, windows: &Windows, image: Raw, columns: RawMut) {
    let (axes, image) = (windows.axes.map(Axis::from), image.with_three_spatial_axes());
    if columns.layout().is_empty() {
        return;
    }
    let (cycles, columns) = (columns.layout().len() as f32, unflatten(columns, windows));
    let mut task = block_of(columns.shape(), 0..8, 16 * BLOCK);
    task[2..].copy_from_slice(&columns.shape()[2..]);
    let queue = WorkQueue::new([(columns, &task[..])]);
    queue.run(cycles, |worker| {
        for (block, [mut columns]) in worker {
            if axes.iter().any(Axis::is_padded) {
                kernels.zero(columns.reborrow());
            }
            for_each_region(axes.map(|axis| axis.runs(0..axis.output)), |runs| {
                if runs.iter().all(|run| !run.taps.is_empty()) {
                    kernels.copy(
                        windows_of(planes(image, &block), &axes, runs),
                        region(columns.reborrow(), runs),
                    );
                }
            });
        }
    });
}

pub(super) fn col2im(kernels: &KernelTable, windows: &Windows, columns: Raw, image: RawMut) {
    if columns.layout().is_empty() {
        return;
    }
    let taps: usize = windows.axes.iter().map(|window| window.kernel).product();
    let dtype = if taps > MOST_NARROW_TERMS { DType::F64 } else { image.dtype() };
    let (columns, image) = (unflatten(columns, windows), image.with_three_spatial_axes());
    with_real!(dtype, |A| sum_windows::<A>(kernels, windows, columns, image));
}

/// Sums each block of `image` in `A`, and rounds the result once.
fn sum_windows<A: Real>(kernels: &KernelTable, windows: &Windows, columns: Raw, image: RawMut) {
    let layout = *image.layout();
    let task = block_of(layout.shape(), layout.memory_order(), BLOCK);
    WorkQueue::new([(image, &task[..5])]).run(0.3 * columns.layout().len() as f32, |worker| {
        for (block, [image]) in worker {
            let axes = [0, 1, 2].map(|i| Axis::from(windows.axes[i]).within(block.range(2 + i)));
            with_tile::<A>(&block.len[..5], layout.memory_order(), |mut tile| {
                kernels.zero(tile.reborrow());
                let sums = tile.reborrow().into_sums();
                for_each_region(axes.map(|axis| axis.runs(axis.live_outputs())), |runs| {
                    if runs.iter().all(|run| !run.taps.is_empty()) {
                        let values = planes(region(columns, runs), &block);
                        kernels.add(values, windows_of(sums, &axes, runs), 1.0);
                    }
                });
                kernels.copy(tile.as_raw(), image);
            });
        }
    });
}

/// A region's windows in `image`.
pub(super) fn windows_of<B: Copy>(
    image: Strided<B>,
    axes: &[Axis; 3],
    runs: [&Run; 3],
) -> Strided<B> {
    (0..3).rev().fold(image, |image, i| {
        let (axis, Run { outputs, taps }) = (axes[i], runs[i]);
        let start = axis.position(outputs.start, taps.start) as usize;
        image.windows(2 + i, start, [(outputs.len(), axis.stride), (taps.len(), axis.dilation)])
    })
}

/// Columns with the axes that windows have.
fn unflatten<B>(columns: Strided<B>, windows: &Windows) -> Strided<B> {
    let [d, h, w] = windows.axes;
    let channels = columns.shape()[1] / (d.kernel * h.kernel * w.kernel);
    let split = columns
        .split(2, d.positions)
        .split(3, h.positions)
        .split(1, channels)
        .split(2, d.kernel)
        .split(3, h.kernel);
    split.permute([0, 1, 5, 2, 6, 3, 7, 4])
}

fn region<B>(windows: Strided<B>, runs: [&Run; 3]) -> Strided<B> {
    (0..3).fold(windows, |windows, i| {
        windows.narrow(2 + 2 * i, runs[i].outputs.clone()).narrow(3 + 2 * i, runs[i].taps.clone())
    })
}
