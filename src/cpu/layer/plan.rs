//! A pass of a layer: its lowering, and a plan for each problem that that gives.

use super::cost::Model;
use super::forward::{Format, Output, Supply};
use super::{Packed, Path, forward, gradient, packed, try_collect, volume};
use crate::cpu::channelwise;
use crate::cpu::kernel::Real;
use crate::cpu::machine::Machine;
use crate::error::{Error, Result};
use crate::lower::{Lowering, Phase};
use crate::op::{Product, RawEpilogue, RawGrads};
use crate::plan::{Pass, Weights};
use crate::tensor::{Raw, RawMut};

/// One way to compute something, and a direct way to redo it if that way is a transform.
///
/// A transform spreads a non-finite input over its whole tile. It notices that in its sums, and
/// the direct way then gives each window its own result.
struct Guarded<P> {
    fast: P,
    exact: Option<P>,
}

impl<P> Guarded<P> {
    fn both(&self) -> impl Iterator<Item = &P> {
        std::iter::once(&self.fast).chain(&self.exact)
    }
}

/// How one pass of one layer runs.
pub(crate) struct Plan {
    machine: Machine,
    lowering: Lowering,
    element_size: usize,
    work: Work,
}

enum Work {
    /// Each with its phase, and the index under which a [`Packed`] holds its weights.
    Correlations { channels: usize, phases: Vec<(usize, Phase, Guarded<forward::Plan>)> },
    /// `None` if the gradient is empty or has no terms.
    Gradient(Option<Box<Guarded<gradient::Plan>>>),
}

/// Chooses between spreading by phases and scattering, and a format for each phase.
pub(super) fn choose(
    model: &Model,
    product: &Product,
    pass: Pass,
    is_packed: bool,
) -> Result<(Lowering, Vec<Format>)> {
    let lowering = Lowering::new(product, pass);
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
        .map_err(|_| Error::out_of_memory(volume([count, size_of::<Format>()])))?;
    for index in 0..count {
        let (format, phase_cycles) =
            best(&lowering, index).expect("the direct path always applies");
        formats.push(format);
        cycles += phase_cycles;
        if let Some((scattering, (scatter, least))) = scatter
            && model.rank(Path::Scatter, least) < model.rank(format.path(), cycles)
        {
            return Ok((scattering, vec![scatter]));
        }
    }
    Ok((lowering, formats))
}

impl Plan {
    pub(in crate::cpu) fn new(machine: Machine, product: &Product, pass: Pass) -> Result<Self> {
        let model = Model::new(&machine, product.dtype);
        if pass != Pass::BackwardParams {
            let (lowering, formats) = choose(&model, product, pass, false)?;
            return Self::correlations(machine, lowering, product, &formats, false);
        }
        let lowering = Lowering::new(product, pass);
        let plan = lowering.gradient(product).map(|problem| {
            let fast = gradient::Plan::new(&model, &problem, lowering.may_transform)?;
            let exact = (fast.path() == Path::Winograd)
                .then(|| gradient::Plan::new(&model, &problem, false));
            Ok(Box::new(Guarded { fast, exact: exact.transpose()? }))
        });
        Ok(Self {
            machine,
            lowering,
            element_size: model.dtype.size(),
            work: Work::Gradient(plan.transpose()?),
        })
    }

    pub(in crate::cpu) fn packed(product: &Product, packed: &Packed) -> Result<Self> {
        let lowering = Lowering::new(product, Pass::Forward);
        let lowering = lowering.scattering().filter(|_| packed.scatters).unwrap_or(lowering);
        Self::correlations(
            packed.machine,
            lowering,
            &packed::with_dense_weights(product),
            &packed.formats,
            true,
        )
    }

    fn correlations(
        machine: Machine,
        lowering: Lowering,
        product: &Product,
        formats: &[Format],
        is_packed: bool,
    ) -> Result<Self> {
        let (model, channels) =
            (Model::new(&machine, product.dtype), lowering.target_channels(product));
        let formats = if lowering.source_and_target(product)[1].is_empty() { &[] } else { formats };
        let phases = formats
            .iter()
            .enumerate()
            .map(|(index, format)| (index, lowering.phase(index), format));
        let plans =
            phases.filter(|(_, phase, _)| !phase.is_empty()).map(|(index, phase, &format)| {
                let problem = lowering.correlation(product, &phase);
                let exact = (format.path() == Path::Winograd).then(|| {
                    let (format, _) = Format::choose(&model, &problem, false, false)
                        .expect("the direct path always applies");
                    forward::Plan::new(&model, &problem, format, false)
                });
                Ok((
                    index,
                    phase,
                    Guarded {
                        fast: forward::Plan::new(&model, &problem, format, is_packed)?,
                        exact: exact.transpose()?,
                    },
                ))
            });
        let work = Work::Correlations { channels, phases: try_collect(formats.len(), plans)? };
        Ok(Self { machine, lowering, element_size: model.dtype.size(), work })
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
                    .map_or(Path::Fill, forward::Plan::path)
            }
            Work::Gradient(plan) => plan.as_ref().map_or(Path::Fill, |plan| plan.fast.path()),
        }
    }

    pub(in crate::cpu) fn scratch_size(&self, threads: usize) -> usize {
        let len = match &self.work {
            Work::Correlations { channels, phases } => {
                let plans = phases.iter().flat_map(|(.., plan)| plan.both());
                plans
                    .map(|plan| {
                        plan.needs()
                            .with(threads)
                            .saturating_add(Output::<f32>::scratch_len(*channels))
                    })
                    .max()
            }
            Work::Gradient(plan) => plan
                .iter()
                .flat_map(|plan| plan.both())
                .map(|plan| plan.needs().with(threads))
                .max(),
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
        let Work::Correlations { channels, phases } = &self.work else {
            unreachable!("the plan's type says which pass it is for");
        };
        if phases.is_empty() {
            return;
        }
        let (machine, lowering) = (&self.machine, &self.lowering);
        let (dense, packed, epilogue) = match weights {
            Weights::Dense(dense) => (Some(dense), None, epilogue),
            Weights::Packed(packed) => {
                (packed.dense(), Some(packed), RawEpilogue { bias: packed.bias(), ..epilogue })
            }
        };
        let output = Output::new(machine, &epilogue, *channels, lowering.groups, &mut scratch);
        for outer in 0..lowering.outer_count {
            for (index, phase, plan) in phases {
                let source = lowering.source(source, outer, phase);
                let residual =
                    epilogue.residual.map(|residual| lowering.target(residual, outer, phase));
                let output = Output { residual, ..output };
                let dense =
                    dense.filter(|_| !phase.is_fill).map(|dense| lowering.weights(dense, phase));
                let mut run = |plan: &forward::Plan, panels| {
                    let target = lowering.target(target.reborrow(), outer, phase);
                    plan.run(machine, source, Supply { dense, panels }, &output, target, scratch)
                };
                if !run(&plan.fast, packed.map(|packed| packed.panels(*index))) {
                    run(plan.exact.as_ref().expect("only a transform gives up"), None);
                }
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
        let (machine, lowering, update) = (&self.machine, &self.lowering, grads.update);
        let (dweight, mut dbias) = (grads.weight.expect("the caller has checked"), grads.bias);
        // The weight gradient sums what it multiplies the windows by, which is `x` if transposed.
        if let Some(dbias) = dbias.take_if(|_| plan.is_none() || lowering.is_spread) {
            channelwise::total::<A>(
                machine,
                dy,
                lowering.channel_axis(dy.layout().rank()),
                dbias,
                update,
            );
        }
        let Some(plan) = plan else {
            if !update.accumulate {
                machine.family.zero(dweight);
            }
            return;
        };
        let operands = gradient::Operands {
            lowering,
            source_and_target: if lowering.is_spread { [dy, x] } else { [x, dy] },
        };
        let (mut dweight, mut dbias) =
            (lowering.grouped_weights(dweight), dbias.map(|dbias| dbias.split(0, lowering.groups)));
        for plan in plan.both() {
            if plan.run(
                machine,
                operands,
                dweight.reborrow(),
                dbias.as_mut().map(RawMut::reborrow),
                update,
                scratch,
            ) {
                return;
            }
        }
    }
}
