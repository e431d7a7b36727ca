//! Average pooling, `im2col` and `col2im`.
//!
//! In a region where the same taps meet the image, the windows are one strided view with axes
//! `(batch, channel, depth, taps, height, taps, width, taps)`. Each operation is a copy or a sum
//! to or from that view.

use std::ops::Range;

use super::arena::with_buffer;
use super::grid::{Block, block_of};
use super::kernel::{KernelTable, Real};
use super::parallel::{WorkQueue, Worker};
use crate::backend::{Divisor, Pooling, Windows};
use crate::element::DType;
use crate::lower::axis::{Axis, Run, for_each_region};
use crate::tensor::{Raw, RawMut, RawSums, Strided};

/// The sums that a thread holds at a time.
const BLOCK: usize = 4096;
/// Longer sums are kept in `f64`.
const MOST_NARROW_TERMS: usize = 4096;

pub(super) fn pool_forward(kernels: &KernelTable, pooling: &Pooling, x: Raw, y: RawMut) {
    let (axes, x) = (pooling.windows.axes.map(Axis::from), x.with_three_spatial_axes());
    sum_blocks(kernels, &pooling.windows, y, |block, sums| {
        for_each_region([0, 1, 2].map(|i| axes[i].runs(block.range(2 + i))), |runs| {
            let start = |i: usize| block.start[2 + i];
            let sums = (0..3).fold(sums, |sums, i| {
                sums.narrow(2 + i, runs[i].outputs.start - start(i)..runs[i].outputs.end - start(i))
            });
            kernels.add(windows_of(planes(x, block), &axes, runs), over_taps(sums, runs), 1.0);
            kernels.divide(sums, divisor(pooling, runs));
        });
    });
}

pub(super) fn pool_backward(kernels: &KernelTable, pooling: &Pooling, dy: Raw, dx: RawMut) {
    let dy = dy.with_three_spatial_axes();
    scatter(kernels, &pooling.windows, dx, |runs| {
        let dy = (0..3).fold(dy, |dy, i| dy.narrow(2 + i, runs[i].outputs.clone()));
        (over_taps(dy, runs), divisor(pooling, runs).recip())
    });
}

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
    if !columns.layout().is_empty() {
        let columns = unflatten(columns, windows);
        scatter(kernels, windows, image, |runs| (region(columns, runs), 1.0));
    }
}

/// Fills `image` with the sum of its windows. `source` gives a region's, and a factor for them.
fn scatter<'a>(
    kernels: &KernelTable,
    windows: &Windows,
    image: RawMut,
    source: impl Fn([&Run; 3]) -> (Raw<'a>, f64) + Sync,
) {
    let whole = windows.axes.map(Axis::from);
    sum_blocks(kernels, windows, image, |block, sums| {
        let axes = [0, 1, 2].map(|i| whole[i].within(block.range(2 + i)));
        // Windows that are cut by the image come first, because that decides their divisor.
        for_each_region([0, 1, 2].map(|i| whole[i].runs(axes[i].live_outputs())), |outer| {
            for_each_region([0, 1, 2].map(|i| axes[i].runs(outer[i].outputs.clone())), |runs| {
                if runs.iter().all(|run| !run.taps.is_empty()) {
                    let (values, scale) = source(runs);
                    kernels.add(planes(values, block), windows_of(sums, &axes, runs), scale);
                }
            });
        });
    });
}

/// Lets `sum` fill each block of `output`, starting from zero, and rounds the result once.
fn sum_blocks(
    kernels: &KernelTable,
    windows: &Windows,
    output: RawMut,
    sum: impl Fn(&Block, RawSums) + Sync,
) {
    let output = output.with_three_spatial_axes();
    let taps = windows.axes.iter().map(|window| window.kernel).fold(1, usize::saturating_mul);
    let is_wide = output.dtype() == DType::F64 || taps > MOST_NARROW_TERMS;
    let (layout, mut order) = (*output.layout(), [0; 5]);
    order.iter_mut().zip(layout.memory_order()).for_each(|(slot, axis)| *slot = axis);
    let positions: f32 = windows.axes.iter().map(|window| window.positions as f32).product();
    let cycles = 0.3 * (layout.shape()[0] * layout.shape()[1]) as f32 * positions * taps as f32;
    let queue =
        WorkQueue::new([(output, &block_of(layout.shape(), order.into_iter(), BLOCK)[..5])]);

    fn work<A: Real>(
        kernels: &KernelTable,
        worker: Worker,
        order: &[usize],
        sum: &dyn Fn(&Block, RawSums),
    ) {
        with_buffer::<A, _>(BLOCK, |buffer| {
            for (block, [output]) in worker {
                buffer[..output.layout().len()].fill(A::zero());
                let mut sums = RawMut::dense_in_order(buffer, output.shape(), order);
                sum(&block, sums.reborrow().into_sums());
                kernels.copy(sums.as_raw(), output);
            }
        });
    }
    let work = if is_wide { work::<f64> } else { work::<f32> };
    queue.run(cycles, |worker| work(kernels, worker, &order, &sum));
}

/// The divisor of a region's windows, which is the same for all.
fn divisor(pooling: &Pooling, runs: [&Run; 3]) -> f64 {
    let taps = |pad: fn(&crate::backend::Window) -> Range<isize>| {
        let axes = pooling.windows.axes.iter().zip(runs).map(|(window, run)| {
            let (start, limits) = (Axis::from(*window).position(run.outputs.start, 0), pad(window));
            ((start + window.kernel as isize).min(limits.end) - start.max(limits.start)) as f64
        });
        axes.product()
    };
    match pooling.divisor {
        Divisor::Fixed(divisor) => divisor as f64,
        Divisor::Inside => taps(|window| 0..window.image as isize),
        Divisor::Padded => taps(|window| isize::MIN..(window.image + window.pad_end) as isize),
    }
}

/// The images and channels of `block`.
fn planes<B>(view: Strided<B>, block: &Block) -> Strided<B> {
    view.block(&block.start[..2], &block.len[..2])
}

/// A region's windows in `image`.
fn windows_of<B: Copy>(image: Strided<B>, axes: &[Axis; 3], runs: [&Run; 3]) -> Strided<B> {
    (0..3).rev().fold(image, |image, i| {
        let (axis, Run { outputs, taps }) = (axes[i], runs[i]);
        let start = axis.position(outputs.start, taps.start) as usize;
        image.windows(2 + i, start, [(outputs.len(), axis.stride), (taps.len(), axis.dilation)])
    })
}

/// Repeats each of a region's outputs for each tap.
fn over_taps<B: Copy>(outputs: Strided<B>, runs: [&Run; 3]) -> Strided<B> {
    (0..3).rev().fold(outputs, |outputs, i| outputs.repeat(3 + i, runs[i].taps.len()))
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
