//! A layer's weights, packed once for each of its phases.

use super::forward::Format;
use super::guard::WeightGuard;
use super::guarded::Formats;
use super::plan::choose;
use crate::backend::Pass;
use crate::cpu::channelwise;
use crate::cpu::gemm::{Model, try_collect};
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::Real;
use crate::device::Contents;
use crate::element::DType;
use crate::error::Result;
use crate::lower::Lowering;
use crate::op::Product;
use crate::tensor::{HostBuffer, Layout, Raw};

pub(crate) struct Packed {
    pub(super) cpu: CpuInfo,
    pub(super) scatters: bool,
    /// For each phase.
    pub(super) formats: Vec<Formats>,
    /// For each phase, in each of its formats.
    panels: Vec<[HostBuffer; 2]>,
    /// A channels-last copy, if a path reads that.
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
    fn new(cpu: &CpuInfo, source: Raw, dtype: DType) -> Result<Self> {
        let layout = Layout::channels_last(source.shape())?;
        let mut buffer = HostBuffer::new(layout.len() * dtype.size(), Contents::Arbitrary)?;
        channelwise::copy(cpu.kernels, source, buffer.view_mut(dtype, layout));
        Ok(Self { buffer, dtype, layout })
    }

    fn view(&self) -> Raw<'_> {
        self.buffer.view(self.dtype, self.layout)
    }
}

impl Packed {
    pub(in crate::cpu) fn new<A: Real>(
        cpu: CpuInfo,
        example: &Product,
        weight: Raw,
        bias: Option<Raw>,
    ) -> Result<Self> {
        let allocate =
            |len: usize| HostBuffer::new(len.saturating_mul(size_of::<A>()), Contents::Arbitrary);
        let (model, example) = (Model::new(&cpu, example.dtype), with_dense_weights(example));
        let lowering = Lowering::new(&example, Pass::Forward);
        let mut choice = choose(&model, &example, lowering, true)?;
        if choice.1.iter().any(|formats| formats.exact.is_some()) {
            let weights = lowering.grouped_weights(weight);
            let mut scratch = allocate(WeightGuard::scratch_len(&weights))?;
            let scratch = scratch.elements_mut::<A>();
            if !WeightGuard::allows(cpu.kernels, weights, scratch) {
                choice = choose(&model, &example, lowering.without_transforms(), true)?;
            }
        }
        let (lowering, formats) = choice;
        let pack = |phase: usize, format: Option<Format>| {
            let Some(format) = format else { return allocate(0) };
            let needs = format.packing_needs();
            let mut panels = allocate(needs.shared)?;
            let mut scratch = allocate(needs.with(crate::Cpu::num_threads()) - needs.shared)?;
            if needs.shared > 0 {
                let [panels, scratch] =
                    [&mut panels, &mut scratch].map(|buffer| buffer.elements_mut::<A>());
                let weights = lowering.weights(weight, &lowering.phase(phase));
                format.pack_all(&cpu, weights, panels, scratch);
            }
            Ok(panels)
        };
        let panels = formats.iter().enumerate().map(|(phase, &Formats { fast, exact })| {
            Ok([pack(phase, Some(fast))?, pack(phase, exact)?])
        });
        let panels = try_collect(formats.len(), panels)?;
        let keeps_dense = formats
            .iter()
            .any(|formats| formats.exact.unwrap_or(formats.fast).needs_dense_weights());
        let dense = keeps_dense.then(|| Copied::new(&cpu, weight, weight.dtype())).transpose()?;
        let bias = bias.map(|bias| Copied::new(&cpu, bias, A::DTYPE)).transpose()?;
        Ok(Self { cpu, scatters: lowering.scatters, formats, panels, dense, bias })
    }

    pub(super) fn panels<A: Real>(&self, phase: usize) -> [&[A]; 2] {
        self.panels[phase].each_ref().map(|panels| panels.elements())
    }

    pub(super) fn dense(&self) -> Option<Raw<'_>> {
        self.dense.as_ref().map(Copied::view)
    }

    pub(super) fn bias(&self) -> Option<Raw<'_>> {
        self.bias.as_ref().map(Copied::view)
    }
}

/// `product` with the layout that a packed layer's dense weights have.
pub(super) fn with_dense_weights(product: &Product) -> Product {
    Product {
        weight: Layout::channels_last(product.weight.shape())
            .expect("the shape is that of a layout"),
        ..*product
    }
}
