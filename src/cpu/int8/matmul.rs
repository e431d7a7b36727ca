//! The batched product, as a layer with a group for each matrix.

use super::{Packed, Plan, Role};
use crate::backend::Requantization;
use crate::cpu::gemm::try_collect;
use crate::cpu::grid::{Block, Grid};
use crate::device::{Contents, Cpu};
use crate::error::Result;
use crate::lower::axis::Axis;
use crate::tensor::{HostBuffer, Raw, RawMut, Strided};

/// The matrices are the last two axes, and all the views have the same others, of which there is at
/// least one. `b` comes with the zero point of each column, given its index among all of them. `y` has
/// elements, and there is nothing to apply to each channel.
pub(crate) fn matmul(
    (a, a_zero): (Raw, i32),
    (b, b_zero): (Raw, impl Fn(usize) -> i32),
    given: &Requantization,
    mut y: RawMut,
) -> Result<()> {
    let (outer, &[groups, rows, columns]) = y.shape().split_last_chunk().expect("there is a batch");
    let stacks = Grid::new(outer, &[1; 8]);
    // All are packed first, so that nothing is written if one is refused.
    let pack = |(index, stack): (usize, Block)| {
        let weight = (2..5).fold(part(b, &stack).transposed(), |view, axis| view.insert(axis));
        Packed::new(weight, |column| b_zero(index * groups * columns + column), Role::Matrices)
    };
    let packed = try_collect(stacks.count(), stacks.blocks().enumerate().map(pack))?;
    for (stack, packed) in stacks.blocks().zip(&packed) {
        let plan = Plan::new(packed, 1, [1, 1, rows].map(Axis::pointwise));
        let mut scratch =
            HostBuffer::new(plan.scratch_size(Cpu::num_threads()), Contents::Leftovers)?;
        let residual = given.residual.map(|(view, it)| (pixels(view, &stack), it));
        let (given, y) = (Requantization { residual, ..*given }, pixels(y.reborrow(), &stack));
        plan.run(packed, (pixels(a, &stack), a_zero), &given, y, scratch.bytes_mut());
    }
    Ok(())
}

/// The last three axes, at one index of the others.
fn part<B>(view: Strided<B>, stack: &Block) -> Strided<B> {
    (0..view.shape().len() - 3).fold(view, |view, axis| view.index(0, stack.start[axis]))
}

/// The same, with the rows as pixels and the matrices as groups.
fn pixels<B>(view: Strided<B>, stack: &Block) -> Strided<B> {
    (0..3).fold(part(view, stack).permute([1, 0, 2]), |view, _| view.insert(0))
}
