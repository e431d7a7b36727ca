//! What slots are packed from: the caller's tensor, or the slots that a packed layer stores.

use std::ops::Range;

use super::format::{Format, Origin, Part};
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::Real;
use crate::device::Contents;
use crate::element::DType;
use crate::error::Result;
use crate::lower::CHANNEL;
use crate::tensor::{HostBuffer, Layout, Raw, RawMut};

/// One correlation's weights in a packed layer. They are never transformed, so they take about the
/// room that they had.
pub(in crate::cpu::conv) struct Stored {
    pub format: Format,
    /// The sums' type if the slots are [ready](Origin::Ready), and otherwise the weights' own.
    dtype: DType,
    slots: HostBuffer,
}

impl Stored {
    /// Room for weights of `dtype`.
    pub fn new(format: Format, dtype: DType) -> Result<Self> {
        let dtype = if format.origin == Origin::Ready { dtype.accumulator() } else { dtype };
        let bytes = format.packed_len().saturating_mul(dtype.size());
        Ok(Self { format, dtype, slots: HostBuffer::new(bytes, Contents::Zeros)? })
    }

    pub fn fill<A: Real>(&mut self, cpu: &CpuInfo, weights: Raw, scratch: &mut [A]) {
        let (format, weights) = (&self.format, Weights::Dense(weights));
        if format.origin == Origin::Ready {
            return format.pack_all(cpu, weights, self.slots.elements_mut(), scratch);
        }
        let slots = self.slots.bytes_mut().chunks_mut(format.slot_len() * self.dtype.size());
        for (index, slot) in slots.enumerate() {
            let part = format.part(index);
            let slot = RawMut::in_bytes(slot, self.dtype, &[format.slot_len()]);
            cpu.kernels.fetch(weights.front(format, &part), format.unfold(slot, &part));
        }
    }

    /// The slots, if they are ready.
    #[inline]
    pub fn ready<A: Real>(&self) -> &[A] {
        self.slots.elements()
    }
}

#[derive(Clone, Copy)]
pub(in crate::cpu::conv) enum Weights<'a> {
    /// In the [common form](crate::lower).
    Dense(Raw<'a>),
    Stored(&'a Stored),
}

impl<'a> Weights<'a> {
    /// `part` as `(depth, height, width, input, output)`, with as many of its first inputs as one
    /// view can hold. Its outputs must lie in one stored panel.
    pub(super) fn front(&self, format: &Format, part: &Part) -> Raw<'a> {
        let Part { group, outputs, inputs } = part.clone();
        match *self {
            Self::Dense(weights) => {
                let weights = format.orient(weights).narrow(1, outputs).narrow(CHANNEL, inputs);
                weights.index(0, group).permute([1, 2, 3, 4, 0])
            }
            Self::Stored(Stored { format, dtype, slots }) => {
                let all = slots.view(*dtype, Layout::dense(&[format.slots(), format.slot_len()]));
                let index = format.slot_of(part);
                let held = format.part(index);
                let inputs = inputs.start..inputs.end.min(held.inputs.end);
                let within = |it: Range<usize>, start: usize| it.start - start..it.end - start;
                format
                    .unfold(all.index(0, index), &held)
                    .narrow(3, within(inputs, held.inputs.start))
                    .narrow(4, within(outputs, held.outputs.start))
            }
        }
    }

    /// All of `part`, in [views](Self::front) of at most `most` inputs. Each comes with the number of
    /// inputs before it.
    pub(super) fn pieces(
        self,
        format: &Format,
        part: Part,
        most: usize,
    ) -> impl Iterator<Item = (usize, Raw<'a>)> {
        let mut done = 0;
        std::iter::from_fn(move || {
            let (before, start) = (done, part.inputs.start + done);
            let inputs = start..part.inputs.end.min(start.saturating_add(most));
            let piece = (!inputs.is_empty())
                .then(|| self.front(format, &Part { inputs, ..part.clone() }))?;
            done += piece.shape()[3];
            Some((before, piece))
        })
    }
}
