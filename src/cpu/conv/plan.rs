//! A pass of a layer: its lowering, and a plan for each problem that that gives.

use super::forward::{Format, Output, Supply};
use super::guard::WeightGuard;
use super::guarded::{Formats, GuardedCorrelation, GuardedGradient};
use super::{Packed, gradient, packed};
use crate::backend::{Pass, Weights};
use crate::cpu::channelwise;
use crate::cpu::gemm::{Model, try_collect};
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::Real;
use crate::cpu::path::Path;
use crate::error::{Error, Result};
use crate::lower::{Lowering, Phase, volume};
use crate::op::{Product, RawEpilogue, RawGrads};
use crate::tensor::{Raw, RawMut, TensorDesc};

/// How one pass of one layer runs.
pub(crate) struct Plan {
    cpu: CpuInfo,
    lowering: Lowering,
    element_size: usize,
    work: Work,
}

enum Work {
    Correlations {
        channels: usize,
        /// Each with its phase, and the index under which a [`Packed`] holds its weights.
        phases: Vec<(usize, Phase, GuardedCorrelation)>,
        /// The scratch for checking the weights, if each run has to.
        weight_check: Option<usize>,
    },
    /// `None` if the gradient is empty or has no terms.
    Gradient(Option<Box<GuardedGradient>>),
}

/// Chooses between spreading by phases and scattering, and a format for each phase.
pub(super) fn choose(
    model: &Model,
    product: &Product,
    lowering: Lowering,
    is_packed: bool,
) -> Result<(Lowering, Vec<Formats>)> {
    let best = |lowering: &Lowering, index| {
        let problem = lowering.correlation(product, &lowering.phase(index));
        Format::choose(model, &problem, lowering.may_transform, is_packed)
    };
    let (count, mut cycles) =
        (if lowering.target_channels(product) == 0 { 0 } else { lowering.phase_count() }, 0.0);
    let scatter =
        lowering.scattering().and_then(|scattering| Some((scattering, best(&scattering, 0)?)));
    let mut formats = Vec::new();
    formats
        .try_reserve_exact(count)
        .map_err(|_| Error::out_of_memory(volume([count, size_of::<Formats>()])))?;
    for index in 0..count {
        let (format, phase_cycles) =
            best(&lowering, index).expect("the direct path always applies");
        let exact = (format.path() == Path::Winograd).then(|| {
            let direct = lowering.without_transforms();
            best(&direct, index).expect("the direct path always applies").0
        });
        formats.push(Formats { fast: format, exact });
        cycles += phase_cycles;
        if let Some((scattering, (scatter, least))) = scatter
            && model.rank(Path::Scatter, least) < model.rank(format.path(), cycles)
        {
            return Ok((scattering, vec![Formats { fast: scatter, exact: None }]));
        }
    }
    Ok((lowering, formats))
}

impl Plan {
    pub(in crate::cpu) fn new(cpu: CpuInfo, product: &Product, pass: Pass) -> Result<Self> {
        let model = Model::new(&cpu, product.dtype);
        let lowering = Lowering::new(product, pass);
        if pass != Pass::BackwardParams {
            let (lowering, formats) = choose(&model, product, lowering, false)?;
            return Self::correlations(cpu, lowering, product, &formats, false);
        }
        let plan = lowering.gradient(product).map(|problem| {
            GuardedGradient::new(&model, &problem, lowering.may_transform).map(Box::new)
        });
        Ok(Self {
            cpu,
            lowering,
            element_size: model.dtype.size(),
            work: Work::Gradient(plan.transpose()?),
        })
    }

    pub(in crate::cpu) fn packed(product: &Product, packed: &Packed) -> Result<Self> {
        let lowering = Lowering::new(product, Pass::Forward);
        let lowering = lowering.scattering().filter(|_| packed.scatters).unwrap_or(lowering);
        Self::correlations(
            packed.cpu,
            lowering,
            &packed::with_dense_weights(product),
            &packed.formats,
            true,
        )
    }

    fn correlations(
        cpu: CpuInfo,
        lowering: Lowering,
        product: &Product,
        formats: &[Formats],
        is_packed: bool,
    ) -> Result<Self> {
        let (model, channels) =
            (Model::new(&cpu, product.dtype), lowering.target_channels(product));
        let formats = if lowering.source_and_target(product)[1].is_empty() { &[] } else { formats };
        let phases = formats
            .iter()
            .enumerate()
            .map(|(index, format)| (index, lowering.phase(index), format));
        let plans =
            phases.filter(|(_, phase, _)| !phase.is_empty()).map(|(index, phase, &formats)| {
                let problem = lowering.correlation(product, &phase);
                Ok((index, phase, GuardedCorrelation::new(&model, &problem, formats, is_packed)?))
            });
        let weight_check = (!is_packed && formats.iter().any(|it| it.exact.is_some())).then(|| {
            let weights = TensorDesc::of(product.dtype, product.weight);
            WeightGuard::scratch_len(&lowering.grouped_weights(weights))
        });
        let phases = try_collect(formats.len(), plans)?;
        let work = Work::Correlations { channels, phases, weight_check };
        Ok(Self { cpu, lowering, element_size: model.dtype.size(), work })
    }

    /// The path that does most of the work.
    pub(in crate::cpu) fn path(&self) -> Path {
        match &self.work {
            Work::Correlations { phases, .. } => {
                let plans = phases
                    .iter()
                    .map(|(.., plan)| &plan.fast)
                    .filter(|plan| plan.path() != Path::Fill);
                plans
                    .max_by(|a, b| a.cycles().total_cmp(&b.cycles()))
                    .map_or(Path::Fill, |plan| plan.path())
            }
            Work::Gradient(plan) => plan.as_ref().map_or(Path::Fill, |plan| plan.fast.path()),
        }
    }

    pub(in crate::cpu) fn scratch_size(&self, threads: usize) -> usize {
        let len = match &self.work {
            Work::Correlations { channels, phases, weight_check } => {
                let lens = phases.iter().map(|(.., plan)| plan.scratch_len(threads));
                let most = lens.chain(*weight_check).max();
                most.map(|len| len.saturating_add(Output::<f32>::scratch_len(*channels)))
            }
            Work::Gradient(plan) => plan.as_ref().map(|plan| plan.scratch_len(threads)),
        };
        len.unwrap_or(0).saturating_mul(self.element_size)
    }

    /// Runs the forward pass or the input gradient.
    pub(in crate::cpu) fn correlate<A: Real>(
        &self,
        source: Raw,
        weights: Weights<Packed>,
        epilogue: RawEpilogue,
        mut target: RawMut,
        mut scratch: &mut [A],
    ) {
        let Work::Correlations { channels, phases, weight_check } = &self.work else {
            unreachable!("the plan's type says which pass it is for");
        };
        if phases.is_empty() {
            return;
        }
        let (cpu, lowering) = (&self.cpu, &self.lowering);
        let (dense, packed, epilogue) = match weights {
            Weights::Dense(dense) => (Some(dense), None, epilogue),
            Weights::Packed(packed) => {
                (packed.dense(), Some(packed), RawEpilogue { bias: packed.bias(), ..epilogue })
            }
        };
        let output = Output::new(cpu, &epilogue, *channels, lowering.groups, &mut scratch);
        let may_transform = dense.filter(|_| weight_check.is_some()).is_none_or(|dense| {
            WeightGuard::allows(cpu.kernels, lowering.grouped_weights(dense), scratch)
        });
        for outer in 0..lowering.outer_count {
            for (index, phase, plan) in phases {
                let source = lowering.source(source, outer, phase);
                let residual =
                    epilogue.residual.map(|residual| lowering.target(residual, outer, phase));
                let output = Output { residual, ..output };
                let dense =
                    dense.filter(|_| !phase.is_fill).map(|dense| lowering.weights(dense, phase));
                let supplies = [0, 1].map(|which| Supply {
                    dense,
                    panels: packed.map(|packed| packed.panels(*index)[which]),
                });
                let target = lowering.target(target.reborrow(), outer, phase);
                plan.run(cpu, source, (supplies, may_transform), &output, target, scratch);
            }
        }
    }

    /// Computes the parameter gradients, of which the weight's is asked for.
    pub(in crate::cpu) fn gradients<A: Real>(
        &self,
        x: Raw,
        dy: Raw,
        grads: RawGrads,
        scratch: &mut [A],
    ) {
        let Work::Gradient(plan) = &self.work else {
            unreachable!("the plan's type says which pass it is for");
        };
        let (cpu, lowering, update) = (&self.cpu, &self.lowering, grads.update);
        let (dweight, mut dbias) = (grads.weight.expect("the caller has checked"), grads.bias);
        // The weight gradient sums what it multiplies the windows by, which is `x` if transposed.
        if let Some(dbias) = dbias.take_if(|_| plan.is_none() || lowering.is_spread) {
            channelwise::total::<A>(
                cpu,
                dy,
                lowering.channel_axis(dy.layout().rank()),
                dbias,
                update,
            );
        }
        let Some(plan) = plan else {
            if !update.accumulate {
                cpu.kernels.zero(dweight);
            }
            return;
        };
        let operands = gradient::Operands {
            lowering,
            source_and_target: if lowering.is_spread { [dy, x] } else { [x, dy] },
        };
        let (dweight, dbias) =
            (lowering.grouped_weights(dweight), dbias.map(|dbias| dbias.split(0, lowering.groups)));
        plan.run(cpu, operands, dweight, dbias, update, scratch);
    }
}
