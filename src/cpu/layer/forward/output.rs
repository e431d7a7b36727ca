//! The epilogue, and the way from a block's sums to the target.

use std::ops::Range;

use crate::cpu::grid::Block;
use crate::cpu::kernel::{Addend, Along, Family, Finish, Formula, Real};
use crate::cpu::layer::{LINE, carve, carved_len};
use crate::cpu::machine::Machine;
use crate::op::{Activation, RawEpilogue};
use crate::tensor::{Raw, RawMut};

/// An epilogue with its per-channel values in the kernels' type.
#[derive(Clone, Copy)]
pub(in crate::cpu::layer) struct Output<'a, A> {
    /// Present whenever there is an activation.
    pub bias: Option<&'a [A]>,
    pub activation: Activation<&'a [A]>,
    pub residual: Option<Raw<'a>>,
    /// The output channels of one group.
    pub group_len: usize,
}

impl<'a, A: Real> Output<'a, A> {
    pub fn scratch_len(channels: usize) -> usize {
        carved_len(&[channels + LINE; 2])
    }

    /// The residual is left for the caller to fill in, for each phase.
    pub fn new(
        machine: &Machine,
        epilogue: &RawEpilogue,
        channels: usize,
        groups: usize,
        scratch: &mut &'a mut [A],
    ) -> Self {
        let [bias, slopes] = carve(scratch, [channels + LINE; 2]);
        let convert = |values: Option<Raw>, buffer: &'a mut [A]| {
            // Adding negative zero changes nothing.
            buffer[if values.is_some() { channels } else { 0 }..].fill(A::neg_zero());
            if let Some(values) = values {
                machine.family.copy(values, RawMut::dense(buffer, &[channels]));
            }
            &*buffer
        };
        let is_plain =
            epilogue.bias.is_none() && matches!(epilogue.activation, Activation::Identity);
        let activation = epilogue.activation.map(|values| convert(Some(values), slopes));
        Self {
            bias: (!is_plain).then(|| convert(epilogue.bias, bias)),
            activation,
            residual: None,
            group_len: channels / groups,
        }
    }

    /// The epilogue of tiles whose first column is the target's `channel`.
    #[inline]
    pub(super) fn finish<'b>(&self, channel: usize, addend: Addend<'b>) -> Finish<'b, A>
    where
        'a: 'b,
    {
        Finish {
            addend,
            bias: self.bias.map(|bias| &bias[channel..]),
            activation: self.activation.map(|slopes| &slopes[channel..]),
        }
    }

    /// Lets tiles compute `target`, which is `block`: in place if it is in their type and layout,
    /// else in `buffer`. `compute` gets `(batch, depth, height, width, channel)`, and the residual
    /// that it must add: `Some(None)` if that is in the view already.
    pub(super) fn in_tiles(
        &self,
        family: &Family,
        block: &Block,
        target: RawMut,
        buffer: &mut [A],
        compute: impl FnOnce(RawMut, Option<Option<Raw>>),
    ) {
        let (target, residual) =
            (target.join(4), self.residual.map(|residual| block.of(residual).join(4)));
        let run = |mut view: RawMut| match residual {
            Some(residual)
                if residual.dtype() != A::DTYPE
                    || !residual.layout().same_addresses(view.layout()) =>
            {
                family.copy(residual, view.reborrow());
                compute(view, Some(None));
            }
            _ => compute(view, residual.map(Some)),
        };
        if buffer.is_empty() {
            return run(target);
        }
        let mut staged = RawMut::dense(buffer, target.shape());
        run(staged.reborrow());
        family.copy(staged.as_raw(), target);
    }

    /// Applies the epilogue to finished `sums` for `columns` of one group of `block`, and stores
    /// them in `target`, which is the block. `sums` is a matrix with the channels `along` it, and
    /// `unfold` gives it the axes `(batch, depth, height, width, channel)`, each at least as long.
    pub(super) fn store(
        &self,
        family: &Family,
        (block, group, columns): (&Block, usize, &Range<usize>),
        (mut sums, along): (RawMut, Along),
        unfold: impl Fn(RawMut) -> RawMut,
        target: &mut RawMut,
    ) {
        let shape = [block.len[0], block.len[1], block.len[2], block.len[3], columns.len()];
        let within = columns.start - block.start[5]..columns.end - block.start[5];
        let group_in_block = group - block.start[4];
        if let Some(residual) = self.residual {
            let residual = block.of(residual).index(4, group_in_block).narrow(4, within.clone());
            family.add(residual, unfold(sums.reborrow()).block(&[0; 5], &shape).into_sums(), 1.0);
        }
        if let Some(bias) = self.bias {
            let channel = group * self.group_len + columns.start;
            let slopes =
                if let Activation::PRelu(slopes) = self.activation { slopes } else { bias };
            let coefficients = [bias, slopes, bias, bias].map(|values| &values[channel..]);
            A::table(family).map(
                Formula::Activate(self.activation.map(|_| ())),
                along,
                [None; 2],
                coefficients,
                sums.reborrow(),
            );
        }
        let target = target.reborrow().index(4, group_in_block).narrow(4, within);
        family.copy(unfold(sums).block(&[0; 5], &shape).as_raw(), target);
    }
}
