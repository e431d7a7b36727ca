//! Packs a panel of B in the order that a microkernel reads it.

use crate::cpu::kernel::{KernelTable, Microkernel, Real};
use crate::tensor::{MAX_RANK, Raw, RawMut};

/// The spare elements that [`pack_b`] needs for a panel of `len` groups.
pub fn packing_spare(kernel: &Microkernel, len: usize) -> usize {
    if kernel.kr > 1 { len.saturating_mul(kernel.kr) } else { 0 }
}

/// Packs `b`, whose last axes are K and N, into `panel`, with room for `kc × nr` values for each
/// index of its other axes. The columns that `b` lacks are zeros. K is a multiple of KR.
pub fn pack_b<A: Real>(
    (kernels, kernel): (&KernelTable, &Microkernel),
    b: Raw,
    [kc, nr]: [usize; 2],
    panel: &mut [A],
    spare: &mut [A],
) {
    let (rank, mut shape) = (b.shape().len(), [0; MAX_RANK]);
    shape[..rank].copy_from_slice(b.shape());
    shape[rank - 2..rank].copy_from_slice(&[kc, nr]);
    let rows = if kernel.kr > 1 { &mut *spare } else { &mut *panel };
    if b.shape()[rank - 1] < nr {
        rows.fill(A::zero());
    }
    kernels.fetch(b, RawMut::dense(rows, &shape[..rank]).block(&[0; MAX_RANK], b.shape()));
    if kernel.kr > 1 {
        for (groups, rows) in panel.chunks_exact_mut(nr).zip(spare.chunks_exact(kernel.kr * nr)) {
            groups.copy_from_slice(&rows[..nr]);
            kernel.interleave(groups, &rows[nr..]);
        }
    }
}
