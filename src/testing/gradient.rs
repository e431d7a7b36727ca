//! Holds a gradient against the slope of the forward pass in a random direction.

use super::array::{Array, sum};
use super::case::Case;
use super::failure::Verdict;
use super::inputs::Pass;
use super::kernel::Kernel;
use super::operands::Operands;
use super::setup::{Setup, Source};
use crate::{Cpu, Element};

/// The distance between the values of an `x` that must not cross a kink or each other.
const SPACING: f64 = 1.0 / 16.0;
/// The error of a central difference is at most about this, times the step squared.
const CURVATURE: f64 = 800.0;

pub(super) fn check<C: Case, T: Element>(
    kernel: &impl Kernel<C>,
    case: &C,
    setup: Setup,
    pass: Pass,
) -> Verdict {
    let Some(variable) = pass.variable() else {
        return Ok(false);
    };
    let [mut forward, mut backward] = [Pass::Forward, pass]
        .map(|pass| Operands::<T>::new(case, &case.tensors(), pass, &mut Source::new(&Cpu, setup)));
    let mut source = Source::new(&Cpu, Setup { seed: !setup.seed, ..setup });
    if C::HAS_KINKS {
        let mut ranks = Vec::from_iter(0..forward.input_mut("x").layout().len());
        source.random.shuffle(&mut ranks);
        let spaced = |flat: usize| (ranks[flat] as f64 - (ranks.len() / 2) as f64 + 0.5) * SPACING;
        [&mut forward, &mut backward].into_iter().for_each(|it| it.input_mut("x").fill(spaced));
    }
    let Some(gradient) = backward.result(kernel, case, pass)? else {
        return Ok(false);
    };

    let epsilon = T::epsilon().widen();
    let (step, point) = (epsilon.cbrt(), forward.input_mut(variable).read());
    let direction = source.array(&point.shape);
    // The moved values are read back, because they are rounded and may share addresses.
    let mut probe = |step: f64| {
        let input = forward.input_mut(variable);
        input.fill(|flat| point.values[flat] + step * direction.values[flat]);
        let moved = input.read();
        Ok::<_, String>(forward.result(kernel, case, Pass::Forward)?.map(|y| (moved, y)))
    };
    let (Some((ahead, y_ahead)), Some((behind, y_behind))) = (probe(step)?, probe(-step)?) else {
        return Ok(false);
    };

    let dy = backward.input_mut("dy").read();
    let slopes = |factors: &Array, ahead: &Array, behind: &Array| {
        // A window of nothing but padding has the same infinite maximum on both sides.
        ahead.zip(behind, |a, b| if a == b { 0.0 } else { (a - b) / (2.0 * step) }).times(factors)
    };
    let terms = slopes(&dy, &y_ahead, &y_behind);
    let (measured, claimed) =
        (sum(terms.values.clone()), sum(slopes(&gradient, &ahead, &behind).values));
    let truncation = CURVATURE * step * step * (1.0 + sum(terms.magnitudes().values));
    let rounding = 8.0 * epsilon / step * y_ahead.largest() * sum(dy.magnitudes().values);
    if (claimed - measured).abs() <= truncation + rounding {
        return Ok(true);
    }
    Err(format!(
        "{} gives a slope of {claimed}, and finite differences {measured}",
        pass.result_name()
    ))
}
