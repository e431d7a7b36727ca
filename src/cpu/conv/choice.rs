//! Chooses the paths of a forward pass or an input gradient, and with them the weights' formats.

use super::forward::{Format, Formats};
use super::tabulated::{Draft, Form};
use crate::backend::Problem;
use crate::cpu::gemm::{Model, try_collect};
use crate::cpu::path::Path;
use crate::error::Result;
use crate::lower::Lowering;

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
        layer: &Problem,
        lowering: Lowering,
        is_packed: bool,
    ) -> Result<Self> {
        let best = |lowering: &Lowering, index| {
            let problem = lowering.correlation(layer, &lowering.phase(index));
            Format::choose(model, &problem, lowering.may_transform, is_packed)
        };
        let count = if lowering.target_channels(layer) == 0 { 0 } else { lowering.phase_count() };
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

    /// The same for weights that will be packed. If the tabulated path is cheaper, they get formats
    /// that the direct or the planar path can use on a larger input.
    pub fn for_packing(model: &Model, example: &Problem, lowering: Lowering) -> Result<Self> {
        let mut best = Self::cheapest(model, example, lowering, true)?;
        let (blocked, mut least) = ((best.path, best.cycles), f32::INFINITY);
        let paths = [Path::Direct, Path::Planar].into_iter();
        for path in paths.filter(|_| Draft::may_apply(model, example, &lowering)) {
            let phases = (0..lowering.phase_count()).map(|index| {
                let problem = lowering.correlation(example, &lowering.phase(index));
                Ok(Formats { fast: Format::whole(path, model, &problem), exact: None })
            });
            let formats = try_collect(lowering.phase_count(), phases)?;
            let draft =
                Draft::cheapest(model, example, lowering, Form::CORRELATIONS, Some(&formats));
            if let Some(draft) =
                draft.filter(|it| it.cycles < least && it.beats(model, blocked.0, blocked.1))
            {
                least = draft.cycles;
                best = Self { lowering, formats, path: Path::Tabulated, cycles: least };
            }
        }
        Ok(best)
    }
}
