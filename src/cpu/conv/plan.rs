//! A pass of a layer: its lowering, and a plan for each problem that the lowering gives.

use monokern_formulas::Terms;

use super::forward::{Format, Output, Supply};
use super::guard::WeightGuard;
use super::guarded::{Formats, GuardedCorrelation, GuardedGradient};
use super::tabulated::{Draft, Form, Tabulated};
use super::{Packed, gradient, packed};
use crate::backend::{Pass, Weights};
use crate::cpu::gemm::{Model, try_collect};
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::Real;
use crate::cpu::path::Path;
use crate::error::Result;
use crate::lower::{Lowering, Phase};
use crate::op::{Product, RawEpilogue, RawGrads};
use crate::tensor::{HostBuffer, Raw, RawMut, TensorDesc};

/// How one pass of one layer runs.
pub(crate) struct Plan {
    cpu: CpuInfo,
    lowering: Lowering,
    /// The target's channels, unless the pass is the weight gradient.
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
    Gradient(Box<GuardedGradient>),
    Tabulated(Box<Tabulated>),
    /// The target is empty, or the gradient has no terms.
    Nothing,
}

/// A lowering of the forward pass or of the input gradient, and the formats for each of its phases.
pub(super) struct Choice {
    pub lowering: Lowering,
    pub formats: Vec<Formats>,
    /// The path of the last phase, and the estimate for all of them.
    pub path: Path,
    pub cycles: f32,
}

impl Choice {
    /// Chooses between spreading by phases and scattering, and a format for each phase.
    pub fn cheapest(
        model: &Model,
        product: &Product,
        lowering: Lowering,
        is_packed: bool,
    ) -> Result<Self> {
        let best = |lowering: &Lowering, index| {
            let problem = lowering.correlation(product, &lowering.phase(index));
            Format::choose(model, &problem, lowering.may_transform, is_packed)
        };
        let count = if lowering.target_channels(product) == 0 { 0 } else { lowering.phase_count() };
        let scatter = lowering.scattering().and_then(|it| Some((it, best(&it, 0)?)));
        let formats = try_collect(count, std::iter::empty())?;
        let mut choice = Self { lowering, formats, path: Path::Fill, cycles: 0.0 };
        for index in 0..count {
            let best = |lowering| best(&lowering, index).expect("the direct path always applies");
            let (fast, cycles) = best(lowering);
            (choice.path, choice.cycles) = (fast.path(), choice.cycles + cycles);
            let exact =
                (fast.path() == Path::Winograd).then(|| best(lowering.without_transforms()).0);
            choice.formats.push(Formats { fast, exact });
            if let Some((lowering, (fast, cycles))) = scatter
                && model.rank(Path::Scatter, cycles) < model.rank(choice.path, choice.cycles)
            {
                let formats = vec![Formats { fast, exact: None }];
                return Ok(Self { lowering, formats, path: Path::Scatter, cycles });
            }
        }
        Ok(choice)
    }
}

impl Work {
    fn tabulated(draft: Draft) -> Result<Self> {
        Ok(Self::Tabulated(Box::new(Tabulated::new(draft)?)))
    }

    fn correlations(
        model: &Model,
        product: &Product,
        (lowering, formats): (Lowering, &[Formats]),
        is_packed: bool,
    ) -> Result<Self> {
        if lowering.source_and_target(product)[1].is_empty() {
            return Ok(Self::Nothing);
        }
        let phases = (0..formats.len()).map(|index| (index, lowering.phase(index)));
        let plans = phases.filter(|(_, phase)| !phase.is_empty()).map(|(index, phase)| {
            let problem = lowering.correlation(product, &phase);
            Ok((index, phase, GuardedCorrelation::new(model, &problem, formats[index], is_packed)?))
        });
        let weight_check = (!is_packed && formats.iter().any(|it| it.exact.is_some())).then(|| {
            let weights = TensorDesc::of(product.dtype, product.weight);
            WeightGuard::scratch_len(&lowering.grouped_weights(weights))
        });
        Ok(Self::Correlations { phases: try_collect(formats.len(), plans)?, weight_check })
    }

    fn gradient(model: &Model, product: &Product) -> Result<Self> {
        let lowering = Lowering::gathering(product);
        if product.weight.is_empty() || product.x.is_empty() {
            return Ok(Self::Nothing);
        }
        let draft = match Draft::cheapest(model, product, lowering, Form::GRADIENTS, None) {
            Some(draft) if draft.is_unbeatable(model) => return Self::tabulated(draft),
            draft => draft,
        };
        let problem = lowering.correlation(product, &lowering.phase(0));
        let choice = gradient::Choice::cheapest(model, &problem, lowering.may_transform);
        match draft.filter(|draft| draft.beats(model, choice.path(), choice.cycles())) {
            Some(draft) => Self::tabulated(draft),
            None => Ok(Self::Gradient(Box::new(GuardedGradient::new(model, &problem, choice)?))),
        }
    }
}

impl Plan {
    pub(in crate::cpu) fn new(cpu: CpuInfo, product: &Product, pass: Pass) -> Result<Self> {
        let (model, lowering) = (Model::new(&cpu, product.dtype), Lowering::new(product, pass));
        let plan = |lowering, work| Self::with_work(cpu, product, (pass, lowering), work);
        if pass == Pass::BackwardParams {
            return Ok(plan(lowering, Work::gradient(&model, product)?));
        }
        let draft = match Draft::cheapest(&model, product, lowering, Form::CORRELATIONS, None) {
            Some(draft) if draft.is_unbeatable(&model) => {
                return Ok(plan(lowering, Work::tabulated(draft)?));
            }
            draft => draft,
        };
        let Choice { lowering: chosen, formats, path, cycles } =
            Choice::cheapest(&model, product, lowering, false)?;
        Ok(match draft.filter(|draft| draft.beats(&model, path, cycles)) {
            Some(draft) => plan(lowering, Work::tabulated(draft)?),
            None => plan(chosen, Work::correlations(&model, product, (chosen, &formats), false)?),
        })
    }

    pub(in crate::cpu) fn packed(product: &Product, packed: &Packed) -> Result<Self> {
        let (model, product) =
            (Model::new(&packed.cpu, product.dtype), &packed::with_dense_weights(product));
        let (lowering, formats) = (Lowering::new(product, packed.pass), &packed.choice.formats[..]);
        let lowering =
            lowering.scattering().filter(|_| packed.choice.lowering.scatters).unwrap_or(lowering);
        let wins = |draft: &Draft| {
            let phases = formats.iter().enumerate().map(|(index, formats)| {
                let problem = lowering.correlation(product, &lowering.phase(index));
                formats.fast.cycles(&model, &problem, true)
            });
            draft.is_unbeatable(&model) || draft.beats(&model, formats[0].fast.path(), phases.sum())
        };
        let work =
            match Draft::cheapest(&model, product, lowering, Form::CORRELATIONS, Some(formats))
                .filter(wins)
            {
                Some(draft) => Work::tabulated(draft)?,
                None => Work::correlations(&model, product, (lowering, formats), true)?,
            };
        Ok(Self::with_work(packed.cpu, product, (packed.pass, lowering), work))
    }

    fn with_work(
        cpu: CpuInfo,
        product: &Product,
        (pass, lowering): (Pass, Lowering),
        work: Work,
    ) -> Self {
        let channels = (pass != Pass::BackwardParams).then(|| lowering.target_channels(product));
        Self { cpu, lowering, channels, sum_size: product.dtype.accumulator().size(), work }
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
            Work::Gradient(plan) => plan.fast.path,
            Work::Tabulated(_) => Path::Tabulated,
            Work::Nothing => Path::Fill,
        }
    }

    pub(in crate::cpu) fn scratch_size(&self, threads: usize) -> usize {
        let len = match &self.work {
            Work::Correlations { phases, weight_check } => {
                let lens = phases.iter().map(|(.., plan)| plan.scratch_len(threads));
                lens.chain(*weight_check).max().unwrap_or(0)
            }
            Work::Gradient(plan) => plan.scratch_len(threads),
            Work::Tabulated(plan) => plan.scratch_len(),
            Work::Nothing => return 0,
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
        target: RawMut,
        scratch: &mut HostBuffer,
    ) {
        let (Some(channels), false) = (self.channels, matches!(self.work, Work::Nothing)) else {
            return;
        };
        let weights = match *weights {
            Weights::Dense(ref dense) => (Some(dense), None),
            Weights::Packed(packed) => (None, Some(packed)),
        };
        let kept = weights.1.and_then(Packed::dense);
        let (weights, kernels) = ((weights.0.or(kept.as_ref()), weights.1), self.cpu.kernels);
        with_real!(source.dtype(), |A| {
            let (mut scratch, bias) =
                (scratch.elements_mut::<A>(), weights.1.and_then(Packed::bias));
            let output = Output::new(
                kernels,
                epilogue,
                bias,
                [channels, self.lowering.groups],
                &mut scratch,
            );
            match &self.work {
                Work::Tabulated(plan) => {
                    plan.correlate(kernels, source, weights, &output, target, scratch)
                }
                _ => self.correlate_in_blocks(source, weights, &output, target, scratch),
            }
        });
    }

    #[inline(never)]
    fn correlate_in_blocks<A: Real>(
        &self,
        source: &Raw,
        (dense, packed): (Option<&Raw>, Option<&Packed>),
        output: &Output<A>,
        mut target: RawMut,
        scratch: &mut [A],
    ) {
        let (Work::Correlations { phases, weight_check }, Self { cpu, lowering, .. }) =
            (&self.work, self)
        else {
            unreachable!("the plan's type says which pass it is for");
        };
        let may_transform = dense.filter(|_| weight_check.is_some()).is_none_or(|&dense| {
            WeightGuard::allows(cpu.kernels, lowering.grouped_weights(dense), scratch)
        });
        for outer in 0..lowering.outer_count {
            for (index, phase, plan) in phases {
                let source = lowering.source(*source, outer, phase);
                let residual = output.residual.map(|it| lowering.target(it, outer, phase));
                let output = Output { residual, ..*output };
                let dense = dense.filter(|_| !phase.is_fill).map(|&it| lowering.weights(it, phase));
                let panels = |which: usize| packed.map(|packed| packed.panels(*index)[which]);
                let supplies = [0, 1].map(|which| Supply { dense, panels: panels(which) });
                let target = lowering.target(target.reborrow(), outer, phase);
                plan.run(cpu, source, (supplies, may_transform), &output, target, scratch);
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
            let sums_dy = matches!(self.work, Work::Gradient(_)) && !lowering.is_spread;
            if let Some(dbias) = dbias.take_if(|_| !sums_dy) {
                let axis = lowering.channel_axis(dy.layout().rank());
                cpu.sum::<A>(Terms::Plain, &[dy], axis..axis + 1, [Some(dbias), None], update);
            }
            let scratch = scratch.elements_mut::<A>();
            match &self.work {
                Work::Gradient(plan) => {
                    let operands = gradient::Operands { lowering, source_and_target };
                    let dbias = dbias.map(|dbias| dbias.split(0, lowering.groups));
                    plan.run(
                        cpu,
                        operands,
                        lowering.grouped_weights(dweight),
                        dbias,
                        update,
                        scratch,
                    );
                }
                Work::Tabulated(plan) => {
                    plan.gradient(cpu.kernels, &source_and_target, (dweight, update), scratch)
                }
                _ if update.accumulate => {}
                _ => cpu.kernels.zero(dweight),
            }
        });
    }
}
