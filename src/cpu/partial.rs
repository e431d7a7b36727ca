//! Batch norm's partial statistics: a count and two rows of sums for each part of a batch.

use std::ops::Range;

use super::arena::with_buffer;
use super::channelwise::{SLAB, load, per_channel};
use super::kernel::KernelTable;
use crate::tensor::{Layout, Raw, RawMut};

pub(super) fn store(
    kernels: &KernelTable,
    count: f64,
    [first, second]: [&[f64]; 2],
    slab: &Range<usize>,
    mut target: RawMut,
) {
    let (count, row) = ([count], Layout::dense(&[slab.len()]));
    let counts = Raw::of(&count, Layout::dense(&[])).repeat(0, slab.len());
    for (index, values) in
        [counts, Raw::of(first, row), Raw::of(second, row)].into_iter().enumerate()
    {
        kernels.copy(values, target.reborrow().index(0, index).narrow(0, slab.clone()));
    }
}

/// The mean and the sum of squared deviations of two sets of values together, by the update of
/// Chan, Golub and LeVeque.
#[inline]
pub(super) fn pooled_moments(
    [count, other_count]: [f64; 2],
    [mean, squares]: [f64; 2],
    [other_mean, other_squares]: [f64; 2],
) -> [f64; 2] {
    let (gap, share) = (other_mean - mean, other_count / (count + other_count));
    [mean + gap * share, squares + (other_squares + gap * (gap * (count * share)))]
}

/// Merges means and sums of squares. Returns the count.
pub(super) fn merge_moments(
    kernels: &KernelTable,
    parts: Raw,
    slab: &Range<usize>,
    merged: [&mut [f64]; 2],
) -> f64 {
    merge(kernels, parts, slab, merged, pooled_moments)
}

/// Adds up plain sums. Returns the count.
pub(super) fn merge_sums(
    kernels: &KernelTable,
    parts: Raw,
    slab: &Range<usize>,
    merged: [&mut [f64]; 2],
) -> f64 {
    merge(kernels, parts, slab, merged, |_, own, other| [own[0] + other[0], own[1] + other[1]])
}

/// `combine` takes the two counts, the sums so far, and those of a part that is not empty.
fn merge(
    kernels: &KernelTable,
    parts: Raw,
    slab: &Range<usize>,
    [first, second]: [&mut [f64]; 2],
    combine: impl Fn([f64; 2], [f64; 2], [f64; 2]) -> [f64; 2],
) -> f64 {
    [&mut *first, &mut *second].into_iter().for_each(|sums| sums[..slab.len()].fill(0.0));
    with_buffer::<f64, _>(3 * SLAB, |buffer| {
        let (mut rows, mut count) = (per_channel::<_, 3>(buffer), 0.0);
        for part in (0..parts.shape()[0]).map(|part| parts.index(0, part)) {
            for (index, row) in rows.iter_mut().enumerate() {
                load(kernels, Some(part.index(0, index)), slab, 0.0, row);
            }
            let [counts, other_first, other_second] = &rows;
            for c in (0..slab.len()).filter(|&c| counts[c] > 0.0) {
                let (own, other) = ([first[c], second[c]], [other_first[c], other_second[c]]);
                [first[c], second[c]] = combine([count, counts[c]], own, other);
            }
            count += counts[0];
        }
        count
    })
}
