//! A problem's fastest plan and, if that is a transform, its [guard](super::guard) and a direct plan
//! for what the guard holds back.

use super::forward::{self, Formats, Output, Weights};
use super::gradient;
use super::guard::{GradientGuard, OutputGuard};
use crate::backend::Update;
use crate::cpu::gemm::{Model, carve, carved_len};
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::Real;
use crate::cpu::path::Path;
use crate::error::Result;
use crate::lower::Correlation;
use crate::tensor::{Raw, RawMut};

pub(super) struct GuardedCorrelation {
    // Boxed, as planning would hold several copies on the stack.
    pub fast: Box<forward::Plan>,
    exact: Option<(OutputGuard, Box<forward::Plan>)>,
}

impl GuardedCorrelation {
    pub fn new(model: &Model, problem: &Correlation, formats: Formats) -> Result<Self> {
        let plan = |format| forward::Plan::new(model, problem, format).map(Box::new);
        let fast = plan(formats.fast)?;
        let Some(exact) = formats.exact else { return Ok(Self { fast, exact: None }) };
        let exact = plan(exact)?;
        // Suspects are computed twice, which must not cost more than the transform saves.
        let spent = if model.insists_on(Path::Winograd) { 0.0 } else { fast.cycles() };
        let most = 0.75 * exact.share_within(problem, exact.cycles() - spent);
        let guard = OutputGuard::new(model, problem, fast.tiling(), most)?;
        Ok(Self { fast, exact: Some((guard, exact)) })
    }

    pub fn scratch_len(&self, threads: usize) -> usize {
        let fast = self.fast.scratch().total(threads);
        self.exact.as_ref().map_or(fast, |(guard, exact)| {
            let most = fast.max(exact.scratch().total(threads)).max(guard.scratch().total(threads));
            most.saturating_add(carved_len(&guard.result_lens()))
        })
    }

    /// The weights come with whether they may be transformed.
    pub fn run<A: Real>(
        &self,
        cpu: &CpuInfo,
        source: Raw,
        (weights, may_transform): (Option<Weights>, bool),
        output: &Output<A>,
        mut target: RawMut,
        mut scratch: &mut [A],
    ) {
        let Some((guard, exact)) = &self.exact else {
            self.fast.run(cpu, (source, None), weights, output, target, scratch);
            return;
        };
        let (verdicts, mut left) = (carve(&mut scratch, guard.result_lens()), None);
        if may_transform {
            let suspects = guard.find(cpu.kernels, source, verdicts, scratch);
            let (source, target) = ((source, suspects), target.reborrow());
            if !suspects.is_some_and(|suspects| suspects.cover_all())
                && self.fast.run(cpu, source, weights, output, target, scratch)
            {
                let Some(suspects) = suspects else { return };
                left = Some(suspects);
            }
        }
        exact.run(cpu, (source, left), weights, output, target, scratch);
    }
}

pub(super) struct GuardedGradient {
    pub fast: Box<gradient::Plan>,
    exact: Option<(GradientGuard, Box<gradient::Plan>)>,
}

impl GuardedGradient {
    pub fn new(model: &Model, problem: &Correlation, choice: gradient::Choice) -> Result<Self> {
        let plan = |choice| gradient::Plan::new(model, problem, choice).map(Box::new);
        let fast = plan(choice)?;
        let exact = (fast.path == Path::Winograd).then(|| {
            let direct = gradient::Choice::cheapest(model, problem, false);
            Ok((GradientGuard::new(model, problem), plan(direct)?))
        });
        Ok(Self { fast, exact: exact.transpose()? })
    }

    pub fn scratch_len(&self, threads: usize) -> usize {
        let exact = self.exact.as_ref();
        let exact =
            exact.map_or(0, |(guard, plan)| plan.scratch().total(threads).max(guard.scratch_len()));
        exact.max(self.fast.scratch().total(threads))
    }

    pub fn run<A: Real>(
        &self,
        cpu: &CpuInfo,
        operands: gradient::Operands,
        mut dweight: RawMut,
        mut dbias: Option<RawMut>,
        update: Update,
        scratch: &mut [A],
    ) {
        let is_allowed = self.exact.as_ref().is_none_or(|(guard, _)| {
            let views = operands.source_and_target.map(|it| operands.lowering.activations(it, 0));
            guard.allows(cpu.kernels, views, scratch)
        });
        let exact = self.exact.as_ref().map(|(_, plan)| plan);
        // A transform also gives up if it overflows.
        for plan in is_allowed.then_some(&self.fast).into_iter().chain(exact) {
            let dbias = dbias.as_mut().map(RawMut::reborrow);
            if plan.run(cpu, operands, dweight.reborrow(), dbias, update, scratch) {
                return;
            }
        }
    }
}
