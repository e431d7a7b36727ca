//! A layer that owns its plans, its packed weights and its scratch, and keeps to one thread.

use super::{Packed, Plan};
use crate::backend::{Pass, Problem, RawEpilogue, RawGrads, Weights};
use crate::cpu::info::CpuInfo;
use crate::device::Contents;
use crate::error::Result;
use crate::op::{Conv, ConvOrLinear};
use crate::tensor::{HostBuffer, Layout, Raw, RawMut};

/// Once it is made, nothing that it does allocates or takes a lock.
pub(crate) struct SerialLayer {
    cpu: CpuInfo,
    /// For the forward pass and for the input gradient.
    correlations: [(Packed, Plan); 2],
    dweight: Plan,
    /// The bias is the weight of a pointwise layer whose input is all ones. A plan's own bias
    /// gradient may need the thread's arena, which a new thread would have to allocate.
    dbias: (Plan, Problem),
    one: HostBuffer,
    scratch: HostBuffer,
}

impl SerialLayer {
    /// A layer whose weights are yet to be set. Its activations are row-major.
    pub fn new(problem: &Problem) -> Result<Self> {
        let cpu = CpuInfo { is_serial: true, ..CpuInfo::current()? };
        cpu.scope(|| {
            let correlation = |pass| {
                let packed = Packed::allocate(cpu, problem, pass)?;
                Plan::packed(problem, &packed).map(|plan| (packed, plan))
            };
            let correlations = [correlation(Pass::Forward)?, correlation(Pass::BackwardInput)?];
            let (batch, channels) = (problem.y.shape()[0], problem.output_channels());
            let pixels = problem.y.len() / batch / channels;
            let ones = Layout::from_axes([(batch, 0), (1, 0), (pixels, 0)]);
            let [bias, dy] =
                [[channels, 1, 1], [batch, channels, pixels]].map(|it| Layout::dense(&it));
            let pointwise = ConvOrLinear::Conv(Conv::new());
            let summing = pointwise.problem(problem.dtype, [&ones, &bias, &dy], "dy")?;
            let dweight = Plan::new(cpu, problem, Pass::BackwardParams)?;
            let dbias = Plan::new(cpu, &summing, Pass::BackwardParams)?;
            let sizes = correlations.iter().map(|it| it.0.scratch_size().max(it.1.scratch_size(1)));
            let size = sizes.fold(dweight.scratch_size(1).max(dbias.scratch_size(1)), usize::max);
            let mut one = HostBuffer::new(problem.dtype.size(), Contents::Zeros)?;
            cpu.kernels
                .copy(Raw::flat(&[1.0f32]), one.view_mut(problem.dtype, Layout::dense(&[1])));
            let scratch = HostBuffer::new(size, Contents::Arbitrary)?;
            Ok(Self { cpu, correlations, dweight, dbias: (dbias, summing), one, scratch })
        })
    }

    pub fn set_weights(&mut self, weight: Raw, bias: Option<Raw>) {
        self.cpu.scope(|| {
            for ((packed, _), bias) in self.correlations.iter_mut().zip([bias, None]) {
                packed.fill(weight, bias, &mut self.scratch);
            }
        });
    }

    /// Runs the forward pass or the input gradient.
    pub fn correlate(&mut self, pass: Pass, source: &Raw, target: &mut RawMut) {
        let (packed, plan) = &self.correlations[usize::from(pass == Pass::BackwardInput)];
        let (weights, epilogue) = (Weights::Packed(packed), RawEpilogue::default());
        self.cpu.scope(|| plan.correlate(source, &weights, &epilogue, target, &mut self.scratch));
    }

    /// The gradients may have any strides.
    pub fn backward_params(
        &mut self,
        x: Raw,
        dy: Raw,
        RawGrads { weight, bias, update }: RawGrads,
    ) {
        let grads = |weight| RawGrads { weight: Some(weight), bias: None, update };
        self.cpu.scope(|| {
            if let Some(dweight) = weight {
                self.dweight.gradients(x, dy, grads(dweight), &mut self.scratch);
            }
            if let (Some(dbias), (plan, Problem { x: ones, y, dtype, .. })) = (bias, &self.dbias) {
                let one = self.one.view(*dtype, Layout::dense(&[1]));
                let ones = one.repeat(0, ones.shape()[0]).repeat(2, ones.shape()[2]);
                let grads = grads(dbias.insert(1).insert(2));
                plan.gradients(ones, dy.reshape(*y), grads, &mut self.scratch);
            }
        });
    }
}
