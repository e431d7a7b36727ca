//! Finds the weights that promise something exact, which a transform would not keep.
//!
//! A filter of one sign never turns inputs of one sign into the other. A filter with a tap of zeros,
//! as in a masked convolution, ignores the pixel there. Tiny weights count as zeros, because their
//! transforms would underflow.

use super::{Signs, least_safe};
use crate::cpu::grid::Grid;
use crate::cpu::kernel::{KernelTable, Real};
use crate::lower::{CHANNEL, volume};
use crate::tensor::{Raw, RawMut, Strided};

/// About how many weights of each filter are looked at first. They settle nearly every case.
const GLIMPSE: usize = 24;
/// About how many weights are copied at a time for that.
const BATCH: usize = 4096;

/// Checks weights of the form `(group, output, depth, height, width, input)`.
pub(in crate::cpu::conv) struct WeightGuard;

impl WeightGuard {
    /// The elements of scratch that [`allows`](Self::allows) needs.
    pub fn scratch_len<B>(weights: &Strided<B>) -> usize {
        let (shape, taps) = (weights.shape(), taps(weights));
        volume([taps, shape[1].max(shape[CHANNEL])]) + BATCH.max(taps * glimpsed(taps))
    }

    /// Whether the weights may be transformed. Those that one output reads are a filter, and so are
    /// those that one input feeds, which the input gradient reads.
    pub fn allows<A: Real>(kernels: &KernelTable, weights: Raw, scratch: &mut [A]) -> bool {
        [weights, weights.permute([0, 5, 2, 3, 4, 1])]
            .into_iter()
            .all(|filters| are_ordinary(kernels, filters, scratch))
    }
}

fn taps<B>(weights: &Strided<B>) -> usize {
    volume(weights.shape()[2..CHANNEL].iter().copied())
}

/// The channels of each filter that are looked at first.
fn glimpsed(taps: usize) -> usize {
    GLIMPSE.div_ceil(taps).max(2)
}

fn are_ordinary<A: Real>(kernels: &KernelTable, filters: Raw, scratch: &mut [A]) -> bool {
    let &[groups, count, .., channels] = filters.shape() else { unreachable!("it has six axes") };
    let taps = taps(&filters);
    let (whole, glimpses) = scratch.split_at_mut(taps * channels);
    let first = filters.narrow(CHANNEL, 0..glimpsed(taps).min(channels));
    let len = taps * first.shape()[CHANNEL];
    let together = (BATCH / len).max(1);
    Grid::new(&[groups, count], &[together / count, together]).blocks().all(|block| {
        let first = block.of(first);
        kernels.fetch(first, RawMut::dense(glimpses, first.shape()));
        glimpses[..first.layout().len()].chunks(len).enumerate().all(|(index, glimpse)| {
            is_ordinary(glimpse, taps) || {
                let filter = block.of(filters).index(0, index / block.len[1]);
                let filter = filter.index(0, index % block.len[1]);
                kernels.fetch(filter, RawMut::dense(whole, filter.shape()));
                // A transform of zeros is exact.
                is_ordinary(whole, taps) || A::table(kernels).largest(whole) == A::zero()
            }
        })
    })
}

/// Whether `filter` has both signs, and a weight that is neither NaN nor near zero at each tap.
fn is_ordinary<A: Real>(filter: &[A], taps: usize) -> bool {
    let is_live = |tap: &[A]| tap.iter().any(|weight| weight.abs() >= least_safe());
    filter.chunks(filter.len() / taps).all(is_live) && Signs::default().see(filter)
}
