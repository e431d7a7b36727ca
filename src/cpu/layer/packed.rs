//! A layer's weights, packed once for each of its phases.

use super::cost::Model;
use super::forward::Format;
use super::lower::Lowering;
use super::try_collect;
use crate::cpu::channelwise;
use crate::cpu::kernel::Real;
use crate::cpu::machine::Machine;
use crate::device::Contents;
use crate::element::DType;
use crate::error::Result;
use crate::op::Product;
use crate::plan::Pass;
use crate::tensor::{HostBuffer, Layout, Raw, reinterpret, reinterpret_mut};

pub(crate) struct Packed {
    pub(super) machine: Machine,
    phases: Vec<(Format, HostBuffer)>,
    /// A channels-last copy, if a path reads that or may have to fall back on it.
    dense: Option<Copied>,
    bias: Option<Copied>,
}

/// A dense tensor whose type is a run-time value.
struct Copied {
    buffer: HostBuffer,
    dtype: DType,
    layout: Layout,
}

impl Copied {
    fn new(machine: &Machine, source: Raw, dtype: DType) -> Result<Self> {
        let layout = Layout::channels_last(source.shape())?;
        let mut buffer = HostBuffer::new(layout.len() * dtype.size(), Contents::Arbitrary)?;
        channelwise::copy(machine.family, source, buffer.view_mut(dtype, layout));
        Ok(Self { buffer, dtype, layout })
    }

    fn view(&self) -> Raw<'_> {
        self.buffer.view(self.dtype, self.layout)
    }
}

impl Packed {
    pub(in crate::cpu) fn new<A: Real>(
        machine: Machine,
        example: &Product,
        weight: Raw,
        bias: Option<Raw>,
    ) -> Result<Self> {
        let example = with_dense_weights(example);
        let (lowering, model) =
            (Lowering::new(&example, Pass::Forward), Model::new(&machine, example.dtype));
        let count = if example.output_channels() == 0 { 0 } else { lowering.phase_count() };
        let phases = (0..count).map(|index| {
            let phase = lowering.phase(index);
            let problem = lowering.correlation(&example, &phase);
            let format = Format::choose(&model, &problem, lowering.may_transform, true);
            let needs = format.packing_needs();
            let allocate = |len: usize| {
                HostBuffer::new(len.saturating_mul(size_of::<A>()), Contents::Arbitrary)
            };
            let (mut panels, mut scratch) = (
                allocate(needs.shared)?,
                allocate(needs.with(crate::Cpu::num_threads()) - needs.shared)?,
            );
            if needs.shared > 0 {
                let [panels, scratch] = [&mut panels, &mut scratch]
                    .map(|buffer| reinterpret_mut::<A>(buffer.bytes_mut()));
                format.pack_all(&machine, lowering.weights(weight, &phase), panels, scratch);
            }
            Ok((format, panels))
        });
        let phases = try_collect(count, phases)?;
        let keeps_dense = phases.iter().any(|(format, _)| format.needs_dense_weights());
        let dense =
            keeps_dense.then(|| Copied::new(&machine, weight, weight.dtype())).transpose()?;
        let bias = bias.map(|bias| Copied::new(&machine, bias, A::DTYPE)).transpose()?;
        Ok(Self { machine, phases, dense, bias })
    }

    /// `product` with the layout that the weights have here.
    pub(super) fn describe(&self, product: &Product) -> Product {
        with_dense_weights(product)
    }

    pub(super) fn format(&self, phase: usize) -> Format {
        self.phases[phase].0
    }

    pub(super) fn panels<A: Real>(&self, phase: usize) -> &[A] {
        reinterpret(self.phases[phase].1.bytes())
    }

    pub(super) fn dense(&self) -> Option<Raw<'_>> {
        self.dense.as_ref().map(Copied::view)
    }

    pub(super) fn bias(&self) -> Option<Raw<'_>> {
        self.bias.as_ref().map(Copied::view)
    }
}

fn with_dense_weights(product: &Product) -> Product {
    Product {
        weight: Layout::channels_last(product.weight.shape())
            .expect("the shape is that of a layout"),
        ..*product
    }
}
