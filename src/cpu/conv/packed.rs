//! A layer's weights, packed once for each of its phases.

use super::choice::Choice;
use super::forward::{Format, Output};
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
    pub(super) choice: Choice,
    /// For each phase, in each of its formats.
    pub(super) panels: Vec<[HostBuffer; 2]>,
    /// The type and the layout of `dense`, which is a channels-last copy if a path reads one.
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
        let (model, example) = (Model::new(&cpu, example.dtype), &with_dense_weights(example));
        let lowering = Lowering::new(example, Pass::Forward);
        let mut choice = Choice::for_packing(&model, example, lowering)?;
        if choice.formats.iter().any(|formats| formats.exact.is_some()) {
            let weights = lowering.grouped_weights(weight);
            let mut scratch = allocate(example, WeightGuard::scratch_len(&weights))?;
            with_real!(model.dtype, |A| {
                if !WeightGuard::allows::<A>(cpu.kernels, weights, scratch.elements_mut()) {
                    choice = Choice::for_packing(&model, example, lowering.without_transforms())?;
                }
            });
        }
        let mut packed = Self::with_choice(cpu, example, (Pass::Forward, choice), bias.is_some())?;
        let mut scratch = HostBuffer::new(packed.scratch_size(), Contents::Arbitrary)?;
        packed.fill(weight, bias, &mut scratch);
        Ok(packed)
    }

    /// Room for any weights of `example`, and in the forward pass for a bias. It takes no transform.
    pub(super) fn allocate(cpu: CpuInfo, example: &Problem, pass: Pass) -> Result<Self> {
        let (model, example) = (Model::new(&cpu, example.dtype), &with_dense_weights(example));
        let lowering = Lowering::new(example, pass).without_transforms();
        let choice = Choice::for_packing(&model, example, lowering)?;
        Self::with_choice(cpu, example, (pass, choice), pass == Pass::Forward)
    }

    fn with_choice(
        cpu: CpuInfo,
        example: &Problem,
        (pass, choice): (Pass, Choice),
        has_bias: bool,
    ) -> Result<Self> {
        let room =
            |format: Option<Format>| allocate(example, format.map_or(0, |it| it.packed_len()));
        let panels = choice.formats.iter().map(|it| Ok([room(Some(it.fast))?, room(it.exact)?]));
        let panels = try_collect(choice.formats.len(), panels)?;
        let weight = TensorDesc::of(example.dtype, example.weight);
        let size = weight.layout().len() * example.dtype.size();
        let keeps_dense = choice.formats.iter().any(|formats| formats.fast.path() == Path::Dot);
        let dense = keeps_dense.then(|| HostBuffer::new(size, Contents::Arbitrary)).transpose()?;
        let bias_len = Output::<f32>::per_channel_len(example.output_channels());
        let bias = has_bias.then(|| allocate(example, bias_len)).transpose()?;
        Ok(Self { cpu, pass, choice, panels, weight, dense, bias, has_bias })
    }

    /// The bytes of scratch that [`fill`](Self::fill) needs.
    pub(super) fn scratch_size(&self) -> usize {
        let formats = self.choice.formats.iter().flat_map(|it| [Some(it.fast), it.exact]).flatten();
        let lens = formats.map(|it| it.packing_scratch().private(available_threads()));
        lens.max().unwrap_or(0).saturating_mul(self.weight.dtype().accumulator().size())
    }

    /// Packs these values in place of the ones that it has.
    pub(super) fn fill(&mut self, weight: Raw, bias: Option<Raw>, scratch: &mut HostBuffer) {
        let (cpu, Choice { lowering, formats, .. }) = (&self.cpu, &self.choice);
        with_real!(weight.dtype(), |A| {
            for (phase, (formats, panels)) in formats.iter().zip(&mut self.panels).enumerate() {
                for (format, panels) in [Some(formats.fast), formats.exact].iter().zip(panels) {
                    if let Some(format) = format.filter(|format| format.packed_len() > 0) {
                        let weights = lowering.weights(weight, &lowering.phase(phase));
                        let (panels, scratch) = (panels.elements_mut(), scratch.elements_mut());
                        format.pack_all::<A>(cpu, weights, panels, scratch);
                    }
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
