//! Convolution and linear layers.
//!
//! [`lower`] reduces every pass to correlations, or to the gradient of one correlation's weights.
//! [`forward`] and [`gradient`] each have several paths, among which [`cost`] decides.

mod cost;
mod forward;
mod gradient;
mod lanes;
mod lower;
mod packed;
mod patches;
#[cfg(test)]
mod tests;
mod tiling;

pub(crate) use packed::Packed;

use self::cost::Model;
use self::forward::{Format, Output, Supply};
use self::lower::{Lowering, Phase};
use super::channelwise;
use super::kernel::Real;
use super::machine::Machine;
use crate::error::{Error, Result};
use crate::op::{Product, RawEpilogue, RawGrads};
use crate::plan::{Pass, Weights};
use crate::tensor::{Raw, RawMut};

/// A way to compute a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Path {
    Direct,
    Planar,
    Depthwise,
    Winograd,
    Dot,
    Stream,
    /// There are no terms to sum.
    Fill,
}

impl Path {
    /// The paths that compete.
    #[cfg(test)]
    pub const CHOICES: [Self; 6] =
        [Self::Direct, Self::Planar, Self::Depthwise, Self::Winograd, Self::Dot, Self::Stream];

    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Planar => "planar",
            Self::Depthwise => "depthwise",
            Self::Winograd => "winograd",
            Self::Dot => "dot",
            Self::Stream => "stream",
            Self::Fill => "fill",
        }
    }
}

/// The scratch that some work needs, in elements of the sums' type.
#[derive(Clone, Copy, Debug, Default)]
struct Needs {
    shared: usize,
    per_thread: usize,
    /// The most threads that it can use.
    threads: usize,
}

impl Needs {
    fn with(&self, threads: usize) -> usize {
        self.per_thread.saturating_mul(threads.min(self.threads).max(1)).saturating_add(self.shared)
    }
}

/// Buffers start on cache lines: this many elements are a whole number of them.
const LINE: usize = 16;

fn aligned(len: usize) -> usize {
    len.checked_next_multiple_of(LINE).unwrap_or(usize::MAX)
}

/// A product of lengths that saturates, so that a size beyond any memory fails to allocate.
fn volume(lengths: impl IntoIterator<Item = usize>) -> usize {
    lengths.into_iter().fold(1, usize::saturating_mul)
}

/// The room that [`carve`] needs.
fn carved_len(lengths: &[usize]) -> usize {
    lengths.iter().map(|&len| aligned(len)).fold(0, usize::saturating_add)
}

/// Cuts aligned buffers of the given lengths off the front of `scratch`.
fn carve<'a, A, const N: usize>(
    scratch: &mut &'a mut [A],
    lengths: [usize; N],
) -> [&'a mut [A]; N] {
    lengths.map(|len| {
        scratch.split_off_mut(..aligned(len)).expect("the scratch was sized by the plan")
    })
}

fn try_collect<T>(count: usize, items: impl Iterator<Item = Result<T>>) -> Result<Vec<T>> {
    let mut list = Vec::new();
    list.try_reserve_exact(count)
        .map_err(|_| Error::out_of_memory(count.saturating_mul(size_of::<T>())))?;
    for item in items {
        list.push(item?);
    }
    Ok(list)
}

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

impl Plan {
    pub(super) fn new(machine: Machine, product: &Product, pass: Pass) -> Result<Self> {
        let (lowering, model) = (Lowering::new(product, pass), Model::new(&machine, product.dtype));
        let work = match pass {
            Pass::BackwardParams => Work::Gradient(
                lowering
                    .gradient(product)
                    .map(|problem| {
                        let fast = gradient::Plan::new(&model, &problem, lowering.may_transform)?;
                        let exact = (fast.path() == Path::Winograd)
                            .then(|| gradient::Plan::new(&model, &problem, false));
                        Ok(Box::new(Guarded { fast, exact: exact.transpose()? }))
                    })
                    .transpose()?,
            ),
            _ => Self::correlations(&model, &lowering, product, None)?,
        };
        Ok(Self { machine, lowering, element_size: product.dtype.accumulator().size(), work })
    }

    pub(super) fn packed(product: &Product, packed: &Packed) -> Result<Self> {
        let (machine, lowering) = (packed.machine, Lowering::new(product, Pass::Forward));
        let work = Self::correlations(
            &Model::new(&machine, product.dtype),
            &lowering,
            &packed.describe(product),
            Some(packed),
        )?;
        Ok(Self { machine, lowering, element_size: product.dtype.accumulator().size(), work })
    }

    fn correlations(
        model: &Model,
        lowering: &Lowering,
        product: &Product,
        packed: Option<&Packed>,
    ) -> Result<Work> {
        let channels = lowering.target_channels(product);
        let is_empty = lowering.source_and_target(product)[1].is_empty();
        let count = if is_empty { 0 } else { lowering.phase_count() };
        let phases = (0..count)
            .map(|index| (index, lowering.phase(index)))
            .filter(|(_, phase)| !phase.is_empty());
        let plans = phases.map(|(index, phase)| {
            let problem = lowering.correlation(product, &phase);
            let unpacked = |may_transform| {
                forward::Plan::new(
                    model,
                    &problem,
                    Format::choose(model, &problem, may_transform, false),
                    false,
                )
            };
            let fast = match packed {
                Some(packed) => forward::Plan::new(model, &problem, packed.format(index), true)?,
                None => unpacked(lowering.may_transform)?,
            };
            let exact = (fast.path() == Path::Winograd).then(|| unpacked(false)).transpose()?;
            Ok((index, phase, Guarded { fast, exact }))
        });
        Ok(Work::Correlations { channels, phases: try_collect(count, plans)? })
    }

    /// The path that does most of the work.
    pub(super) fn path(&self) -> Path {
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

    pub(super) fn scratch_size(&self, threads: usize) -> usize {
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
    pub(super) fn correlate<A: Real>(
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
    pub(super) fn gradients<A: Real>(&self, x: Raw, dy: Raw, grads: RawGrads, scratch: &mut [A]) {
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
