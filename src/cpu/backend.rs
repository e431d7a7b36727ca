//! Connects the device seam to the module of each operation.

use std::ops::Range;

use monokern_formulas::{Formula, Terms};

use super::info::CpuInfo;
use super::parallel::WorkQueue;
use super::{arena, attention, conv, copy, gather, gemm, norm, pool, unfold};
use crate::backend::{
    Assignment, AttentionBackward, Backend, Bernoulli, Fusion, GroupBackward, GroupForward,
    Kernels, NormBackward, NormForward, Operators, Pass, Pooling, Problem, RawAttention,
    RawEpilogue, RawGrads, RowGradients, RowJob, ScalarOrTensor, Stage, Update, Variables, Weights,
    Windows, element_type,
};
use crate::device::Cpu;
use crate::error::Result;
use crate::tensor::{HostBuffer, Raw, RawMut};

impl Backend for Cpu {}

/// Runs `work` on this processor, with this thread's arena open.
fn with_arena(work: impl FnOnce(&CpuInfo)) -> Result<()> {
    let cpu = CpuInfo::current()?;
    arena::open(|| work(&cpu))
}

impl Kernels for Cpu {
    type Plan = conv::Plan;
    type Packed = conv::Packed;

    fn plan(&self, problem: &Problem, pass: Pass) -> Result<conv::Plan> {
        if matches!(pass, Pass::BackwardParams) {
            // The bias gradient may need the arena, and a run must not be the one to allocate it.
            arena::open(|| ())?;
        }
        conv::Plan::new(CpuInfo::current()?, problem, pass)
    }

    fn pack(&self, example: &Problem, weight: Raw, bias: Option<Raw>) -> Result<conv::Packed> {
        conv::Packed::new(CpuInfo::current()?, example, weight, bias)
    }

    fn plan_packed(&self, problem: &Problem, packed: &conv::Packed) -> Result<conv::Plan> {
        conv::Plan::packed(problem, packed)
    }

    fn path(plan: &conv::Plan) -> &'static str {
        plan.path().name()
    }

    fn scratch_size(plan: &conv::Plan, threads: Option<usize>) -> usize {
        plan.scratch_size(threads.unwrap_or_else(Cpu::num_threads))
    }

    fn correlate(
        &self,
        plan: &conv::Plan,
        x: Raw,
        weights: Weights<conv::Packed>,
        epilogue: RawEpilogue,
        mut y: RawMut,
        scratch: &mut HostBuffer,
    ) -> Result<()> {
        plan.correlate(&x, &weights, &epilogue, &mut y, scratch);
        Ok(())
    }

    fn backward_params(
        &self,
        plan: &conv::Plan,
        x: Raw,
        dy: Raw,
        grads: RawGrads,
        scratch: &mut HostBuffer,
    ) -> Result<()> {
        arena::open(|| plan.gradients(x, dy, grads, scratch))
    }

    fn copy(&self, source: Raw, destination: RawMut) -> Result<()> {
        CpuInfo::current().map(|cpu| copy::copy(cpu.kernels, source, destination))
    }

    fn upload(&self, source: Raw, destination: RawMut) -> Result<()> {
        self.copy(source, destination)
    }

    fn download(&self, source: Raw, destination: RawMut) -> Result<()> {
        self.copy(source, destination)
    }
}

impl Operators for Cpu {
    fn map(
        &self,
        formula: Formula,
        inputs: &[Raw],
        parameters: &[ScalarOrTensor],
        output: RawMut,
    ) -> Result<()> {
        with_arena(|cpu| {
            with_real!(element_type(inputs, &output), |A| cpu
                .apply::<A>(formula, inputs, parameters, output))
        })
    }

    fn assign(
        &self,
        assignments: &[Assignment],
        variables: Variables,
        inputs: &[Raw],
    ) -> Result<()> {
        with_arena(|cpu| norm::assign(cpu, assignments, variables, inputs))
    }

    fn sum(
        &self,
        terms: Terms,
        operands: &[Raw],
        kept: Range<usize>,
        outputs: [Option<RawMut>; 2],
        update: Update,
    ) -> Result<()> {
        with_arena(|cpu| {
            with_real!(operands[0].dtype(), |A| cpu
                .sum::<A>(terms, operands, kept, outputs, update));
        })
    }

    fn rows(&self, rows: RowJob, fusion: Fusion, output: Option<RawMut>) -> Result<()> {
        with_arena(|cpu| {
            with_real!(rows.x().dtype(), |A| match output {
                Some(output) if fusion.residual.is_some() || fusion.activation.is_some() =>
                    norm::fused_rows::<A>(cpu, rows, fusion, output),
                _ => cpu.rows::<A>(rows, output),
            })
        })
    }

    fn gather(&self, stages: &[Stage], x: Raw, y: RawMut) -> Result<()> {
        let cpu = CpuInfo::current()?;
        arena::open(|| with_real!(y.dtype(), |A| gather::run::<A>(&cpu, stages, x, y)))?
    }

    fn bernoulli(&self, bernoulli: Bernoulli, flags: RawMut) -> Result<()> {
        let (kernels, cycles) = (CpuInfo::current()?.kernels, 2.0 * flags.layout().len() as f32);
        WorkQueue::new([(flags, &[1 << 14][..])]).run(cycles, |worker| {
            worker.for_each(|(block, [flags])| kernels.bernoulli(bernoulli, block.start[0], flags));
        });
        Ok(())
    }

    fn row_norm_backward(&self, norm: RowGradients, dx: Option<RawMut>) -> Result<()> {
        let cpu = CpuInfo::current()?;
        match (norm::gradient_block(&cpu, &norm), dx) {
            (Some(block), Some(dx)) => arena::open(|| {
                with_real!(dx.dtype(), |A| norm::fused_gradients::<A>(&cpu, norm, &block, dx))
            })?,
            (_, dx) => norm.apart(self, dx),
        }
    }

    fn group_norm_forward(&self, norm: GroupForward, fusion: Fusion, y: RawMut) -> Result<()> {
        if !norm::group::suits(&norm.x) {
            return norm.by_rows(self, fusion, y);
        }
        with_arena(|cpu| with_real!(y.dtype(), |A| norm::group::forward::<A>(cpu, norm, fusion, y)))
    }

    fn group_norm_backward(&self, norm: GroupBackward, dx: Option<RawMut>) -> Result<()> {
        if !norm::group::suits(&norm.x) {
            return norm.by_rows(self, dx);
        }
        with_arena(|cpu| with_real!(norm.x.dtype(), |A| norm::group::backward::<A>(cpu, norm, dx)))
    }

    fn attention_forward(
        &self,
        job: &RawAttention,
        statistics: Option<RawMut>,
        y: RawMut,
    ) -> Result<()> {
        with_real!(y.dtype(), |A| attention::forward::<A>(&CpuInfo::current()?, job, statistics, y))
    }

    fn attention_backward(&self, job: &AttentionBackward, gradients: [RawMut; 3]) -> Result<()> {
        with_real!(job.y.dtype(), |A| attention::backward::<A>(
            &CpuInfo::current()?,
            job,
            gradients
        ))
    }

    fn norm_moments(&self, x: Raw, partial: RawMut) -> Result<()> {
        with_arena(|cpu| with_real!(x.dtype(), |A| norm::moments::<A>(cpu, x, partial)))
    }

    fn norm_forward(&self, mut norm: NormForward, x: Raw, mut y: RawMut) -> Result<()> {
        with_arena(|cpu| {
            with_real!(x.dtype(), |A| norm::forward::<A>(cpu, &mut norm, &x, Some(&mut y)))
        })
    }

    fn norm_backward(&self, mut norm: NormBackward, dy: Raw, mut dx: Option<RawMut>) -> Result<()> {
        with_arena(|cpu| {
            with_real!(dy.dtype(), |A| norm::backward::<A>(cpu, &mut norm, &dy, dx.as_mut()))
        })
    }

    fn pool_forward(&self, pooling: &Pooling, x: Raw, y: RawMut) -> Result<()> {
        with_arena(|cpu| pool::average::forward(cpu, pooling, x, y))
    }

    fn pool_backward(&self, pooling: &Pooling, dy: Raw, dx: RawMut) -> Result<()> {
        if pooling.windows.axes.iter().any(|it| it.dilation > 1) && !dx.layout().is_empty() {
            return self.gather(&pool::average::dilated_stages(pooling)?, dy, dx);
        }
        with_arena(|cpu| pool::average::backward(cpu, pooling, dy, dx))
    }

    fn max_pool_forward(
        &self,
        windows: &Windows,
        x: Raw,
        y: RawMut,
        indices: Option<RawMut>,
    ) -> Result<()> {
        with_arena(|cpu| pool::maximum::forward(cpu, windows, x, y, indices))
    }

    fn max_pool_backward(&self, windows: &Windows, x: Raw, dy: Raw, dx: RawMut) -> Result<()> {
        with_arena(|cpu| pool::gradient::with_input(cpu, windows, x, dy, dx))
    }

    fn max_pool_scatter(&self, windows: &Windows, dy: Raw, indices: Raw, dx: RawMut) -> Result<()> {
        with_arena(|cpu| pool::gradient::with_indices(cpu, windows, dy, indices, dx))
    }

    fn im2col(&self, windows: &Windows, image: Raw, columns: RawMut) -> Result<()> {
        CpuInfo::current().map(|cpu| unfold::im2col(cpu.kernels, windows, image, columns))
    }

    fn col2im(&self, windows: &Windows, columns: Raw, image: RawMut) -> Result<()> {
        with_arena(|cpu| unfold::col2im(cpu.kernels, windows, columns, image))
    }

    fn matmul(&self, a: Raw, b: Raw, y: RawMut) -> Result<()> {
        gemm::matmul(&CpuInfo::current()?, a, b, y)
    }
}
