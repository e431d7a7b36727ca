//! A layer's weights, packed once for each of its phases.
//!
//! They are stored for the direct kinds of path alone. A plan that takes Winograd's method transforms
//! them as it goes, which suits any size of input, and reads a quarter as much from memory.

use super::choice::Choice;
use super::forward::{Format, Origin, Output, Stored};
use super::guard::WeightGuard;
use crate::backend::{Pass, Problem};
use crate::cpu::copy::copy;
use crate::cpu::gemm::{Model, try_collect};
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::Real;
use crate::cpu::parallel::available_threads;
use crate::cpu::path::Path;
use crate::device::Contents;
use crate::error::Result;
use crate::lower::Lowering;
use crate::tensor::{HostBuffer, Layout, Raw, TensorDesc};

pub(crate) struct Packed {
    pub(super) cpu: CpuInfo,
    pub(super) pass: Pass,
    /// The example's. It says whether they scatter, and whether these values may be transformed.
    pub(super) lowering: Lowering,
    /// Whether the formats were chosen for the tabulated path.
    pub(super) is_tabulated: bool,
    /// For each phase.
    pub(super) stored: Vec<Stored>,
    /// The type and the layout of `dense`: a channels-last copy, kept in place of the above if the
    /// example's path reads one.
    weight: TensorDesc,
    dense: Option<HostBuffer>,
    /// In the sums' type, if there is room for one. It counts only if the layer `has_bias`.
    bias: Option<HostBuffer>,
    has_bias: bool,
}

/// Room for `len` sums of `example`.
fn allocate(example: &Problem, len: usize) -> Result<HostBuffer> {
    HostBuffer::new(len.saturating_mul(example.dtype.accumulator().size()), Contents::Arbitrary)
}

impl Packed {
    /// Packs for the forward pass of products like `example`.
    pub(in crate::cpu) fn new(
        cpu: CpuInfo,
        example: &Problem,
        weight: Raw,
        bias: Option<Raw>,
    ) -> Result<Self> {
        let mut lowering = Lowering::new(example, Pass::Forward);
        lowering.may_transform &= !weight.layout().is_empty()
            && lowering.windows.iter().any(|axis| axis.kernel > 1)
            && with_real!(example.dtype, |A| {
                let weights = lowering.grouped_weights(weight);
                let mut scratch = allocate(example, WeightGuard::scratch_len(&weights))?;
                WeightGuard::allows::<A>(cpu.kernels, weights, scratch.elements_mut())
            });
        let mut packed = Self::empty(cpu, example, (Pass::Forward, lowering), bias.is_some())?;
        let mut scratch = HostBuffer::new(packed.scratch_size(), Contents::Arbitrary)?;
        packed.fill(weight, bias, &mut scratch);
        Ok(packed)
    }

    /// Room for any weights of `example`, and in the forward pass for a bias. It takes no transform.
    pub(super) fn allocate(cpu: CpuInfo, example: &Problem, pass: Pass) -> Result<Self> {
        let lowering = Lowering::new(example, pass).without_transforms();
        Self::empty(cpu, example, (pass, lowering), pass == Pass::Forward)
    }

    fn empty(
        cpu: CpuInfo,
        example: &Problem,
        (pass, mut lowering): (Pass, Lowering),
        has_bias: bool,
    ) -> Result<Self> {
        let (model, example) = (Model::new(&cpu, example.dtype), &with_dense_weights(example));
        let choice = Choice::for_packing(&model, example, lowering)?;
        lowering.scatters = choice.lowering.scatters;
        let (is_tabulated, count) = (choice.path == Path::Tabulated, choice.phases.len());
        // Widened weights would take twice the room, which only small ones are allowed.
        let stays_narrow = |format: &Format| {
            let is_small = is_tabulated || format.path == Path::Depthwise;
            example.dtype != model.dtype && !is_small && !format.is_interleaved()
        };
        let formats = choice.phases.iter().map(|(_, formats)| formats.fast);
        let formats =
            formats.map(|it| if stays_narrow(&it) { it.from(Origin::Stored) } else { it });
        let stored = try_collect(count, formats.map(|it| Stored::new(it, example.dtype)))?;
        let weight = TensorDesc::of(example.dtype, example.weight);
        let size = weight.layout().len() * example.dtype.size();
        let keeps_dense = stored.iter().any(|it| it.format.path == Path::Dot);
        let dense = keeps_dense.then(|| HostBuffer::new(size, Contents::Arbitrary)).transpose()?;
        let bias_len = Output::<f32>::per_channel_len(example.output_channels());
        let bias = has_bias.then(|| allocate(example, bias_len)).transpose()?;
        Ok(Self { cpu, pass, lowering, is_tabulated, stored, weight, dense, bias, has_bias })
    }

    /// The bytes of scratch that [`fill`](Self::fill) needs.
    pub(super) fn scratch_size(&self) -> usize {
        let lens =
            self.stored.iter().map(|it| it.format.packing_scratch().private(available_threads()));
        lens.max().unwrap_or(0).saturating_mul(self.weight.dtype().accumulator().size())
    }

    /// Packs these values in place of the ones that it has.
    pub(super) fn fill(&mut self, weight: Raw, bias: Option<Raw>, scratch: &mut HostBuffer) {
        let (cpu, lowering) = (&self.cpu, &self.lowering);
        with_real!(weight.dtype(), |A| {
            for (phase, stored) in self.stored.iter_mut().enumerate() {
                if stored.format.packed_len() > 0 {
                    let weights = lowering.weights(weight, &lowering.phase(phase));
                    stored.fill::<A>(cpu, weights, scratch.elements_mut());
                }
            }
            if let (Some(bias), Some(buffer)) = (bias, &mut self.bias) {
                Output::<A>::convert(cpu.kernels, Some(bias), buffer.elements_mut());
            }
        });
        self.has_bias = bias.is_some();
        if let Some(dense) = &mut self.dense {
            copy(cpu.kernels, weight, dense.view_mut(weight.dtype(), *self.weight.layout()));
        }
    }

    #[inline]
    pub(super) fn dense(&self) -> Option<Raw<'_>> {
        self.dense.as_ref().map(|dense| dense.view(self.weight.dtype(), *self.weight.layout()))
    }

    #[inline]
    pub(super) fn bias<A: Real>(&self) -> Option<&[A]> {
        self.bias.as_ref().filter(|_| self.has_bias).map(HostBuffer::elements)
    }
}

/// `product` with the layout that a packed layer's dense weights have.
pub(super) fn with_dense_weights(problem: &Problem) -> Problem {
    let weight = Layout::channels_last(problem.weight.shape());
    Problem { weight: weight.expect("the shape is that of a layout"), ..*problem }
}
