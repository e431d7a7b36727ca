//! Runs the gather engine for the operators that are sparse linear maps along some axes.

use monokern_formulas::Formula;

use super::unary::map;
use crate::backend::{Backend, Stage, Taps};
use crate::error::Result;
use crate::tensor::{Raw, RawMut};

/// Which way a map is applied.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    Forward,
    /// From the output's gradient to the input's.
    Backward,
}

/// Maps `source` to `target`. `taps` gives the forward map along each axis that has one, from its number
/// and from its lengths in the forward pass's input and output.
pub(crate) fn gather(
    device: &impl Backend,
    direction: Direction,
    (source, target): (Raw, RawMut),
    mut taps: impl FnMut(usize, [usize; 2]) -> Option<Result<Taps>>,
) -> Result<()> {
    if source.layout().is_empty() || target.layout().is_empty() {
        return map(device, (Formula::Fill, 0.0), &[], target);
    }
    let mut stages = Vec::new();
    for (axis, (&from, &to)) in source.shape().iter().zip(target.shape()).enumerate() {
        let taps = match direction {
            Direction::Forward => taps(axis, [from, to]),
            Direction::Backward => taps(axis, [to, from]).map(|it| it?.transposed()),
        };
        let Some(taps) = taps.transpose()? else { continue };
        // If those that shrink go first, nothing on the way is larger than both ends.
        let grows = |taps: &Taps| taps.outputs() > taps.inputs();
        let place = stages.partition_point(|it: &Stage| grows(&taps) || !grows(&it.taps));
        stages.insert(place, Stage { axis, taps });
    }
    if stages.is_empty() {
        device.copy(source, target)
    } else {
        device.gather(&stages, source, target)
    }
}
