//! A pass of a layer: its lowering, and a plan for each problem that the lowering gives.

use monokern_formulas::Terms;

use super::choice::Choice;
use super::forward::{self, Origin, Output};
use super::guard::WeightGuard;
use super::guarded::{GuardedCorrelation, GuardedGradient};
use super::packed::with_dense_weights;
use super::tabulated::{Draft, Form, PhaseFormats, Tabulated};
use super::{Packed, gradient};
use crate::backend::{Pass, Problem, RawEpilogue, RawGrads, Weights};
use crate::cpu::copy::zero;
use crate::cpu::gemm::{Model, try_collect};
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::Real;
use crate::cpu::path::Path;
use crate::error::Result;
use crate::lower::{Lowering, Phase};
use crate::tensor::{HostBuffer, Raw, RawMut, TensorDesc};

/// How one pass of one layer runs.
pub(crate) struct Plan {
    cpu: CpuInfo,
    lowering: Lowering,
    /// The target's channels, if the pass has an epilogue to apply to them.
    channels: Option<usize>,
    sum_size: usize,
    work: Work,
}

enum Work {
    Correlations {
        /// Each with its phase, and the index under which a [`Packed`] holds its weights.
        phases: Vec<(usize, Phase, GuardedCorrelation)>,
        /// The scratch for checking the weights, if each run has to.
        weight_check: Option<usize>,
    },
    /// With the taps that it computes. The others meet only padding.
    Gradient(Box<Phase>, Box<GuardedGradient>),
    Tabulated(Box<Tabulated>),
    /// The target is empty, or the gradient has no terms.
    Nothing,
}

impl Work {
    /// The `draft` if it beats the `blocked` path, whose estimate comes with the way to plan it.
    fn cheaper<F: FnOnce() -> Result<Self>>(
        model: &Model,
        draft: Option<Box<Draft>>,
        blocked: impl FnOnce() -> Result<(Path, f32, F)>,
    ) -> Result<Self> {
        let draft = match draft {
            Some(draft) if draft.is_unbeatable(model) => draft,
            draft => match (draft, blocked()?) {
                (Some(draft), (path, cycles, _)) if draft.beats(model, path, cycles) => draft,
                (_, (.., plan)) => return plan(),
            },
        };
        Tabulated::new(&draft).map(Self::Tabulated)
    }

    /// The cheaper of `draft` and of what `choose` finds.
    fn correlations(
        model: &Model,
        layer: &Problem,
        draft: Option<Box<Draft>>,
        choose: impl FnOnce() -> Result<Choice>,
    ) -> Result<Self> {
        Self::cheaper(model, draft, || {
            let choice = choose()?;
            Ok((choice.path, choice.cycles, move || Self::in_blocks(model, layer, &choice)))
        })
    }

    fn in_blocks(model: &Model, layer: &Problem, choice: &Choice) -> Result<Self> {
        let Choice { lowering, phases, .. } = choice;
        if lowering.source_and_target(layer)[1].is_empty() {
            return Ok(Self::Nothing);
        }
        let plans = phases.iter().enumerate().filter(|(_, (phase, _))| !phase.is_empty());
        let plans = plans.map(|(index, &(phase, formats))| {
            let problem = lowering.correlation(layer, &phase);
            Ok((index, phase, GuardedCorrelation::new(model, &problem, formats)?))
        });
        let mut exact = phases.iter().filter_map(|(_, formats)| formats.exact);
        let weight_check = exact.any(|format| format.origin == Origin::Dense).then(|| {
            let weights = TensorDesc::of(layer.dtype, layer.weight);
            WeightGuard::scratch_len(&lowering.grouped_weights(weights))
        });
        Ok(Self::Correlations { phases: try_collect(phases.len(), plans)?, weight_check })
    }

    fn gradient(model: &Model, layer: &Problem) -> Result<Self> {
        let lowering = Lowering::gathering(layer);
        if layer.weight.is_empty() || layer.x.is_empty() {
            return Ok(Self::Nothing);
        }
        Self::cheaper(model, Draft::cheapest(model, layer, lowering, Form::GRADIENTS, None), || {
            let phase = lowering.phase(0).trimmed();
            let problem = lowering.correlation(layer, &phase);
            let choice = gradient::Choice::cheapest(model, &problem, lowering.may_transform);
            let (path, cycles) = (choice.path(), choice.cycles());
            let plan = move || GuardedGradient::new(model, &problem, choice).map(Box::new);
            Ok((path, cycles, move || Ok(Self::Gradient(Box::new(phase), plan()?))))
        })
    }
}

impl Plan {
    pub(in crate::cpu) fn new(cpu: CpuInfo, layer: &Problem, pass: Pass) -> Result<Self> {
        let (model, lowering) = (&Model::new(&cpu, layer.dtype), Lowering::new(layer, pass));
        let work = if pass == Pass::BackwardParams {
            Work::gradient(model, layer)?
        } else {
            let draft = Draft::cheapest(model, layer, lowering, Form::CORRELATIONS, None);
            let choose = || Choice::cheapest(model, layer, lowering, Origin::Dense);
            Work::correlations(model, layer, draft, choose)?
        };
        Ok(Self::of(cpu, layer, pass, work))
    }

    pub(in crate::cpu) fn packed(layer: &Problem, packed: &Packed) -> Result<Self> {
        let (&Packed { cpu, pass, .. }, layer) = (packed, &with_dense_weights(layer));
        if packed.dense().is_some() {
            return Self::new(cpu, layer, pass);
        }
        let (model, mut lowering) = (&Model::new(&cpu, layer.dtype), Lowering::new(layer, pass));
        lowering.scatters = packed.lowering.scatters;
        lowering.may_transform = packed.lowering.may_transform;
        let formats: Option<PhaseFormats> = Some(&|phase| packed.stored[phase].format);
        let work = match Draft::cheapest(model, layer, lowering, Form::CORRELATIONS, formats) {
            // The other paths have lost to it already.
            Some(draft) if packed.is_tabulated => Work::Tabulated(Tabulated::new(&draft)?),
            draft => {
                let choose = || Choice::of_stored(model, layer, lowering, &packed.stored);
                Work::correlations(model, layer, draft, choose)?
            }
        };
        Ok(Self::of(cpu, layer, pass, work))
    }

    fn of(cpu: CpuInfo, layer: &Problem, pass: Pass, work: Work) -> Self {
        let lowering = Lowering::new(layer, pass);
        let has_epilogue = pass != Pass::BackwardParams && !matches!(work, Work::Nothing);
        let channels = has_epilogue.then(|| lowering.target_channels(layer));
        Self { cpu, lowering, channels, sum_size: layer.dtype.accumulator().size(), work }
    }

    /// The path that does most of the work.
    pub(in crate::cpu) fn path(&self) -> Path {
        match &self.work {
            Work::Correlations { phases, .. } => {
                let plans = phases.iter().map(|(.., plan)| &plan.fast);
                let plans = plans.filter(|plan| plan.path() != Path::Fill);
                let longest = plans.max_by(|a, b| a.cycles().total_cmp(&b.cycles()));
                longest.map_or(Path::Fill, |plan| plan.path())
            }
            Work::Gradient(_, plan) => plan.fast.path,
            Work::Tabulated(_) => Path::Tabulated,
            Work::Nothing => Path::Fill,
        }
    }

    /// The tasks that threads share, for each problem that runs in blocks.
    #[cfg(test)]
    pub(super) fn tasks(&self, layer: &Problem) -> Vec<crate::cpu::grid::Grid> {
        match &self.work {
            Work::Correlations { phases, .. } => {
                let target = self.lowering.whole(layer)[2];
                phases
                    .iter()
                    .map(|(_, phase, plan)| plan.fast.tasks(phase.target(target).shape()))
                    .collect()
            }
            Work::Gradient(_, plan) => vec![plan.fast.tasks()],
            Work::Tabulated(_) | Work::Nothing => Vec::new(),
        }
    }

    pub(in crate::cpu) fn scratch_size(&self, threads: usize) -> usize {
        let len = match &self.work {
            Work::Correlations { phases, weight_check } => {
                let lens = phases.iter().map(|(.., plan)| plan.scratch_len(threads));
                lens.chain(*weight_check).max().unwrap_or(0)
            }
            Work::Gradient(_, plan) => plan.scratch_len(threads),
            Work::Tabulated(plan) => plan.scratch_len(),
            Work::Nothing => 0,
        };
        let epilogue = self.channels.map_or(0, |it| 2 * Output::<f32>::per_channel_len(it));
        len.saturating_add(epilogue).saturating_mul(self.sum_size)
    }

    /// Runs the forward pass or the input gradient.
    pub(in crate::cpu) fn correlate(
        &self,
        source: &Raw,
        weights: &Weights<Packed>,
        epilogue: &RawEpilogue,
        target: &mut RawMut,
        scratch: &mut HostBuffer,
    ) {
        let Some(channels) = self.channels else { return };
        let packed = if let Weights::Packed(packed) = *weights { Some(packed) } else { None };
        let (kept, kernels) = (packed.and_then(Packed::dense), self.cpu.kernels);
        let dense = if let Weights::Dense(dense) = weights { Some(dense) } else { kept.as_ref() };
        let channels = [channels, self.lowering.groups];
        with_real!(source.dtype(), |A| {
            let (mut scratch, bias) = (scratch.elements_mut::<A>(), packed.and_then(Packed::bias));
            let output = &Output::new(kernels, epilogue, bias, channels, &mut scratch);
            match &self.work {
                Work::Tabulated(it) => {
                    let weights = (dense, packed.map_or(&[][..], |packed| &packed.stored));
                    it.correlate(kernels, source, weights, output, target, scratch);
                }
                _ => self.correlate_in_blocks(source, (dense, packed), output, target, scratch),
            }
        });
    }

    #[inline(never)]
    fn correlate_in_blocks<A: Real>(
        &self,
        source: &Raw,
        (dense, packed): (Option<&Raw>, Option<&Packed>),
        output: &Output<A>,
        target: &mut RawMut,
        scratch: &mut [A],
    ) {
        let Work::Correlations { phases, weight_check } = &self.work else {
            unreachable!("the plan's type says which pass it is for");
        };
        let (cpu, lowering) = (&self.cpu, &self.lowering);
        let may_transform = dense.filter(|_| weight_check.is_some()).is_none_or(|&dense| {
            WeightGuard::allows(cpu.kernels, lowering.grouped_weights(dense), scratch)
        });
        for outer in 0..lowering.outer_count {
            for (index, phase, plan) in phases {
                let source = lowering.source(*source, outer, phase);
                let residual = output.residual.map(|it| lowering.target(it, outer, phase));
                let output = Output { residual, ..*output };
                let weights = (!phase.is_fill).then(|| match (dense, packed) {
                    (None, Some(packed)) => forward::Weights::Stored(&packed.stored[*index]),
                    _ => forward::Weights::Dense(
                        lowering.weights(*dense.expect("it is not packed"), phase),
                    ),
                });
                let target = lowering.target(target.reborrow(), outer, phase);
                plan.run(cpu, source, (weights, may_transform), &output, target, scratch);
            }
        }
    }

    /// Computes the parameter gradients, of which the weight's is asked for. It may have other
    /// strides than were planned. The bias's needs the thread's arena to be open.
    pub(in crate::cpu) fn gradients(
        &self,
        x: Raw,
        dy: Raw,
        grads: RawGrads,
        scratch: &mut HostBuffer,
    ) {
        let (cpu, lowering, update) = (&self.cpu, &self.lowering, grads.update);
        let (dweight, mut dbias) = (grads.weight.expect("the caller has checked"), grads.bias);
        let source_and_target = if lowering.is_spread { [dy, x] } else { [x, dy] };
        with_real!(x.dtype(), |A| {
            // The blocked paths sum their target on the way, but that is `x` if transposed.
            let sums_dy = matches!(self.work, Work::Gradient(..)) && !lowering.is_spread;
            if let Some(dbias) = dbias.take_if(|_| !sums_dy) {
                let axis = lowering.channel_axis(dy.layout().rank());
                cpu.sum::<A>(Terms::Plain, &[dy], axis..axis + 1, [Some(dbias), None], update);
            }
            let scratch = scratch.elements_mut::<A>();
            match &self.work {
                Work::Gradient(phase, plan) => {
                    let operands = gradient::Operands { lowering, source_and_target };
                    let dbias = dbias.map(|dbias| dbias.split(0, lowering.groups));
                    let mut dweight = lowering.grouped_weights(dweight);
                    let is_trimmed = phase.axes().map(|axis| axis.kernel) != dweight.shape()[2..5];
                    if is_trimmed && !update.accumulate {
                        zero(cpu.kernels, dweight.reborrow());
                    }
                    plan.run(cpu, operands, phase.weights(dweight), dbias, update, scratch);
                }
                Work::Tabulated(plan) => {
                    plan.gradient(cpu.kernels, &source_and_target, (dweight, update), scratch)
                }
                _ if update.accumulate => {}
                _ => zero(cpu.kernels, dweight),
            }
        });
    }
}
