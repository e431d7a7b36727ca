//! The backward pass. A task owns a block of `dx`, and searches every window that touches it.

use super::search::{ELSEWHERE, STRIP, Search, Strip, row, span};
use super::{BLOCK, CHANNELS, within};
use crate::backend::Windows;
use crate::cpu::arena::with_buffer;
use crate::cpu::grid::{Block, even_part};
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::Real;
use crate::cpu::parallel::WorkQueue;
use crate::tensor::{Raw, RawMut};

/// A label is exact below this.
const EXACT: usize = 1 << 24;

pub(in crate::cpu) fn backward<A: Real>(
    cpu: &CpuInfo,
    windows: &Windows,
    x: Raw,
    dy: Raw,
    dx: RawMut,
) {
    let (search, dy) = (Search::new(cpu, windows, x), dy.with_three_spatial_axes());
    let (dx, extents) = (dx.with_three_spatial_axes(), search.extents());
    let are_apart = search.axes.iter().all(|&axis| axis.output == 1 || axis.stride >= span(axis));
    if extents.iter().product::<usize>() > BLOCK && are_apart {
        return backward_of_large_windows::<A>(&search, dy, dx);
    }
    let queue = WorkQueue::new([(dx, &block_shape(&search)[..])]);
    queue.run(4.0 * search.cycles(), |worker| {
        with_buffer::<A, _>(BLOCK, |sums| {
            for (block, [dx]) in worker {
                sums[..dx.layout().len()].fill(A::zero());
                for strip in search.touching(&block) {
                    add_to_winners(&search, &strip, dy, &block, sums);
                }
                let sums = RawMut::dense_in_order(sums, dx.shape(), &[0, 2, 3, 4, 1]);
                cpu.kernels.copy(sums.as_raw(), dx);
            }
        });
    });
}

/// The shape of the blocks of `dx`. A window on the edge between two is searched for both, so
/// they are as many windows long on one axis as on another.
fn block_shape(search: &Search) -> [usize; 5] {
    let extents = search.extents();
    let roomy = BLOCK / extents.iter().product::<usize>();
    let channels = even_part(search.x.shape()[1], roomy.clamp(1, CHANNELS), 1);
    let mut pixels = [1; 3];
    loop {
        let room = BLOCK / channels / pixels.iter().product::<usize>();
        let windows = |axis: &usize| pixels[*axis] as f32 / extents[*axis] as f32;
        let growing = (0..3).rev().filter(|&axis| pixels[axis] < search.axes[axis].input);
        match growing.min_by(|a, b| windows(a).total_cmp(&windows(b))) {
            Some(axis) if room > 1 => pixels[axis] = search.axes[axis].input.min(2 * pixels[axis]),
            _ => return [1, channels, pixels[0], pixels[1], pixels[2]],
        }
    }
}

/// For windows that share no pixel. A block is as large as a window, so each is searched a few
/// times at most, and a winner's gradient is a copy that needs no sums.
fn backward_of_large_windows<A: Real>(search: &Search, dy: Raw, dx: RawMut) {
    let ([depths, heights, widths], kernels) = (search.extents(), search.cpu.kernels);
    let shape = [1, even_part(dx.shape()[1], CHANNELS, 1), depths, heights, widths];
    WorkQueue::new([(dx, &shape[..])]).run(4.0 * search.cycles(), |worker| {
        for (block, [mut dx]) in worker {
            kernels.zero(dx.reborrow());
            for strip in search.touching(&block) {
                for_each_winner::<A>(search, &strip, &block, |window, channel, [d, h, w]| {
                    let share = strip.of(dy).block(&[window, channel], &[1, 1]);
                    kernels.copy(share, row(dx.reborrow(), [0, channel, d, h, w], [1, 1]));
                });
            }
        }
    });
}

/// Visits each window and channel of the strip whose winner lies in `block`, with its place there.
fn for_each_winner<A: Real>(
    search: &Search,
    strip: &Strip,
    block: &Block,
    mut visit: impl FnMut(usize, usize, [usize; 3]),
) {
    let [_, channels, depths, heights, widths, ..] = block.len;
    let label = |pixel, digit: fn(usize) -> usize| {
        A::narrow(place_in(block, pixel).map_or(ELSEWHERE, |place| digit(place) as f64))
    };
    with_buffer::<A, _>(2 * STRIP, |buffer| {
        let (low, high) = buffer.split_at_mut(STRIP);
        search.find_winners(strip, |pixel| label(pixel, |place| place % EXACT), low);
        high.fill(A::zero());
        if depths * heights * widths > EXACT {
            search.find_winners(strip, |pixel| label(pixel, |place| place / EXACT), high);
        }
        for i in (0..strip.len()).filter(|&i| low[i].widen() != ELSEWHERE) {
            let place = high[i].widen() as usize * EXACT + low[i].widen() as usize;
            let pixel = [place / widths / heights, place / widths % heights, place % widths];
            visit(i / channels, i % channels, pixel);
        }
    });
}

/// Adds the strip's part of `dy` to the channels-last `sums` of the winners that lie in `block`.
fn add_to_winners<A: Real>(search: &Search, strip: &Strip, dy: Raw, block: &Block, sums: &mut [A]) {
    let channels = block.len[1];
    let label = |pixel| {
        A::narrow(place_in(block, pixel).map_or(ELSEWHERE, |place| (place * channels) as f64))
    };
    with_buffer::<A, _>(2 * STRIP, |buffer| {
        let (winners, shares) = buffer.split_at_mut(STRIP);
        search.find_winners(strip, label, winners);
        search.cpu.kernels.copy(strip.of(dy), RawMut::dense(shares, &strip.shape()));
        for (winners, shares) in
            winners[..strip.len()].chunks(channels).zip(shares.chunks(channels))
        {
            for (channel, (&winner, &share)) in winners.iter().zip(shares).enumerate() {
                if let Ok(place) = usize::try_from(winner.widen() as i32) {
                    sums[place + channel] = sums[place + channel] + share;
                }
            }
        }
    });
}

/// A pixel's number in `block`, if it lies there.
fn place_in(block: &Block, pixel: [usize; 3]) -> Option<usize> {
    let ([_, _, depths, heights, widths, ..], [depth, height, width]) =
        (block.len, within(block, pixel));
    let is_inside = depth < depths && height < heights && width < widths;
    is_inside.then(|| (depth * heights + height) * widths + width)
}
