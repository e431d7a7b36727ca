//! Padding, as concatenation. The input is then computed in its place, or a convolution takes the zeros on.

use monokern::graph::{Op, Trace, Traced, Value};

use super::support::{axes, invalid, read};
use crate::error::Result;
use crate::node::Node;

#[derive(Clone, Copy)]
enum Mode {
    Constant,
    Edge,
    Reflect,
    Wrap,
}

pub fn pad(node: &mut Node) -> Result<Vec<Value>> {
    let modes = [
        ("constant", Mode::Constant),
        ("edge", Mode::Edge),
        ("reflect", Mode::Reflect),
        ("wrap", Mode::Wrap),
    ];
    let mode = node.choice("mode", &modes)?;
    node.attribute_as_input("pads", 1)?;
    let default = node.float("value")?.unwrap_or(0.0);
    node.expand(move |trace, [mut x, amounts], [value, listed]| {
        let amounts = read::<i64>(trace, amounts)?;
        let listed = listed
            .map_or_else(|| Ok((0..x.rank()).collect()), |it| axes(&read(trace, it)?, x.rank()))?;
        if amounts.len() != 2 * listed.len() {
            return invalid("pads", format_args!("two for each of {} axes", listed.len()), amounts);
        }
        let value = match value.filter(|it| !it.is_empty()) {
            Some(value) => trace.reshape(value, &[])?,
            None => trace.scalar(x.dtype(), default)?,
        };
        for (index, &axis) in listed.iter().enumerate() {
            x = padded(
                trace,
                x,
                (axis, [amounts[index], amounts[listed.len() + index]]),
                mode,
                value,
            )?;
        }
        Ok(x)
    })
}

/// Pads each spatial axis with a number. A negative amount crops.
pub fn spatially(
    trace: &mut Trace,
    x: Traced,
    amounts: &[[i64; 2]],
    value: f64,
) -> monokern::Result<Traced> {
    trace.scalar(x.dtype(), value).and_then(|value| spatially_with(trace, x, amounts, value))
}

/// The same with a value of the trace, which has no axes.
pub fn spatially_with(
    trace: &mut Trace,
    x: Traced,
    amounts: &[[i64; 2]],
    value: Traced,
) -> monokern::Result<Traced> {
    amounts.iter().enumerate().try_fold(x, |x, (axis, &amounts)| {
        padded(trace, x, (axis + 2, amounts), Mode::Constant, value)
    })
}

fn padded(
    trace: &mut Trace,
    x: Traced,
    (axis, amounts): (usize, [i64; 2]),
    mode: Mode,
    value: Traced,
) -> monokern::Result<Traced> {
    // A constant that is added at one end may be cropped from the other.
    if matches!(mode, Mode::Constant) && amounts[0].signum() * amounts[1].signum() < 0 {
        let longer = padded(trace, x, (axis, amounts.map(|it| it.max(0))), mode, value)?;
        return padded(trace, longer, (axis, amounts.map(|it| it.min(0))), mode, value);
    }
    let [cut_before, cut_after] = amounts.map(|it| it.min(0).unsigned_abs() as usize);
    let Some(end) = x.shape()[axis].checked_sub(cut_after).filter(|&end| end >= cut_before) else {
        return invalid(
            "pads",
            format_args!("amounts that crop no more than axis {axis} of {x:?} has"),
            amounts,
        );
    };
    let x = trace.slice(x, axis, cut_before..end)?;
    let mut parts = vec![x];
    for (is_end, amount) in [false, true].into_iter().zip(amounts).filter(|it| it.1 > 0) {
        let (len, mut shape) = (x.shape()[axis], x.shape().to_vec());
        shape[axis] = amount as usize;
        let padding = match mode {
            Mode::Constant => trace.expand(value, &shape)?,
            _ if len == 0 => {
                return invalid("data", format_args!("elements on axis {axis} to pad with"), x);
            }
            Mode::Reflect | Mode::Wrap if len > 1 => {
                continuation(trace, x, (axis, is_end, shape[axis]), matches!(mode, Mode::Reflect))?
            }
            _ => trace
                .slice(x, axis, if is_end { len - 1..len } else { 0..1 })
                .and_then(|edge| trace.expand(edge, &shape))?,
        };
        parts.insert(usize::from(is_end) * parts.len(), padding);
    }
    trace.concat(&parts, axis)
}

/// The `amount` elements that mirror or repeat `x` past one end.
fn continuation(
    trace: &mut Trace,
    mut x: Traced,
    (axis, is_end, amount): (usize, bool, usize),
    mirrors: bool,
) -> monokern::Result<Traced> {
    let original = x.shape()[axis];
    // Each turn about doubles it, until the padding is long enough.
    while x.shape()[axis] - original < amount {
        let len = x.shape()[axis];
        let count = (len - usize::from(mirrors)).min(amount - (len - original));
        let (start, step) = match (mirrors, is_end) {
            (true, true) => (len - 2, -1),
            (true, false) => (count, -1),
            (false, true) => (0, 1),
            (false, false) => (len - count, 1),
        };
        let more = trace.apply(Op::slice(axis as isize, start, step, count), &[x])?;
        if count == amount {
            return Ok(more);
        }
        x = trace.concat(&if is_end { [x, more] } else { [more, x] }, axis)?;
    }
    trace.slice(x, axis, if is_end { original..original + amount } else { 0..amount })
}
