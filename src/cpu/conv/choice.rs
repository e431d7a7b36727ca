//! Chooses the paths of a forward pass or an input gradient, and with them the weights' formats.

use super::forward::{Format, Formats, Origin, Stored};
use super::tabulated::{Draft, Form};
use crate::backend::Problem;
use crate::cpu::gemm::{CALL, Model};
use crate::cpu::path::Path;
use crate::error::{Error, Result};
use crate::lower::{Lowering, Phase};

/// What each phase after the first adds, to plan it and to start its threads.
const PHASE: f32 = 240.0 * CALL;

/// A lowering of the forward pass or of the input gradient, and the formats for each of its phases.
pub(super) struct Choice {
    pub lowering: Lowering,
    pub phases: Vec<(Phase, Formats)>,
    /// The path of the last phase, and the estimate for all of them.
    pub path: Path,
    pub cycles: f32,
}

impl Choice {
    fn empty(lowering: Lowering) -> Self {
        Self { lowering, phases: Vec::new(), path: Path::Fill, cycles: -PHASE }
    }

    fn push(&mut self, phase: Phase, formats: Formats, cycles: f32) -> Result<()> {
        let bytes = size_of::<(Phase, Formats)>().saturating_mul(self.phases.len());
        self.phases.try_reserve(1).map_err(|_| Error::out_of_memory(bytes))?;
        self.phases.push((phase, formats));
        (self.path, self.cycles) = (formats.fast.path, self.cycles + PHASE + cycles);
        Ok(())
    }

    /// Chooses between spreading by phases and scattering, and a format for each phase. The weights
    /// are dense, or will be ready.
    pub fn cheapest(
        model: &Model,
        layer: &Problem,
        lowering: Lowering,
        origin: Origin,
    ) -> Result<Self> {
        let best = |lowering: Lowering, index| {
            // Weights that are packed keep all their taps, for inputs of other sizes.
            let phase = lowering.phase(index);
            let phase = if origin == Origin::Dense { phase.trimmed() } else { phase };
            let problem = lowering.correlation(layer, &phase);
            let (fast, cycles) = Format::choose(model, &problem, lowering.may_transform, origin)?;
            let exact = (fast.path == Path::Winograd)
                .then(|| Format::choose(model, &problem, false, origin));
            Some((phase, Formats { fast, exact: exact.flatten().map(|it| it.0) }, cycles))
        };
        let count = if lowering.target_channels(layer) == 0 { 0 } else { lowering.phase_count() };
        let scatter = lowering.scattering().and_then(|it| Some((it, best(it, 0)?)));
        let mut choice = Self::empty(lowering);
        for index in 0..count {
            let (phase, formats, cycles) = best(lowering, index).expect("the direct path applies");
            choice.push(phase, formats, cycles)?;
            let least = choice.cycles + (count - 1 - index) as f32 * PHASE;
            if let Some((lowering, (phase, formats, cycles))) = scatter
                && model.rank(Path::Scatter, cycles) < model.rank(choice.path, least)
            {
                let mut choice = Self::empty(lowering);
                return choice.push(phase, formats, cycles).map(|()| choice);
            }
        }
        Ok(choice)
    }

    /// The formats in which to store weights, none of which is a transform. If the tabulated path
    /// is the cheapest, they are ones that the direct or the planar path can use on a larger input.
    pub fn for_packing(model: &Model, example: &Problem, lowering: Lowering) -> Result<Self> {
        // Interleaved weights could not be transformed later.
        let transforms = model.narrow.is_some()
            && Self::cheapest(model, example, lowering, Origin::Dense)?.path == Path::Winograd;
        let model = &if transforms { model.widened() } else { *model };
        let lowering = lowering.without_transforms();
        let blocked = Self::cheapest(model, example, lowering, Origin::Ready)?;
        Self::or_tabulated(blocked, model, example, lowering)
    }

    // Out of line, it takes no stack from `cheapest`.
    #[inline(never)]
    fn or_tabulated(
        mut best: Self,
        model: &Model,
        example: &Problem,
        lowering: Lowering,
    ) -> Result<Self> {
        let (blocked, mut least) = ((best.path, best.cycles), f32::INFINITY);
        let paths = [Path::Direct, Path::Planar].into_iter();
        for path in paths.filter(|_| Draft::may_apply(model, example, &lowering)) {
            let mut whole = Self::empty(lowering);
            for phase in (0..lowering.phase_count()).map(|index| lowering.phase(index)) {
                let fast = Format::whole(path, model, &lowering.correlation(example, &phase));
                whole.push(phase, Formats { fast, exact: None }, 0.0)?;
            }
            let formats = |phase: usize| whole.phases[phase].1.fast;
            let draft =
                Draft::cheapest(model, example, lowering, Form::CORRELATIONS, Some(&formats));
            if let Some(draft) =
                draft.filter(|it| it.cycles < least && it.beats(model, blocked.0, blocked.1))
            {
                least = draft.cycles;
                best = Self { path: Path::Tabulated, cycles: least, ..whole };
            }
        }
        Ok(best)
    }

    /// For each phase, the format that is `stored` or a transform of it.
    pub fn of_stored(
        model: &Model,
        layer: &Problem,
        lowering: Lowering,
        stored: &[Stored],
    ) -> Result<Self> {
        let mut choice = Self::empty(lowering);
        for (index, &Stored { format, .. }) in stored.iter().enumerate() {
            let phase = lowering.phase(index);
            let problem = lowering.correlation(layer, &phase);
            let (fast, cycles) = format.or_transformed(model, &problem, lowering.may_transform);
            let exact = (fast.path == Path::Winograd).then_some(format);
            choice.push(phase, Formats { fast, exact }, cycles)?;
        }
        Ok(choice)
    }
}
