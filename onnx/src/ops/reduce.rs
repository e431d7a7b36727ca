//! Reductions along axes.

use monokern::graph::{Op, Trace, Traced, Value};
use monokern::{ArgMax, Binary, DType, Reduce, Unary};

use super::support::{
    Number, axes, axis, compute, fill, full, invalid, moved_last, read, read_one, volume,
    with_scalar,
};
use crate::error::Result;
use crate::node::Node;

#[derive(Clone, Copy, PartialEq)]
pub enum Reduction {
    Sum,
    Mean,
    Max,
    Min,
    Product,
    L1,
    L2,
}

pub fn reduce(node: &mut Node, reduction: Reduction) -> Result<Vec<Value>> {
    let (keeps_axes, none_means_none) =
        (node.flag("keepdims", true)?, node.flag("noop_with_empty_axes", false)?);
    node.attribute_as_input("axes", 1)?;
    node.expand(move |trace, [x], [listed]| {
        let mut listed = axes(&listed.map_or(Ok(Vec::new()), |it| read(trace, it))?, x.rank())?;
        if listed.is_empty() && !none_means_none {
            listed.extend(0..x.rank());
        }
        let y = along(trace, reduction, x, &listed)?;
        let stays = |axis: &usize| keeps_axes || !listed.contains(axis);
        trace.reshape(y, &Vec::from_iter((0..x.rank()).filter(stays).map(|axis| y.shape()[axis])))
    })
}

pub fn global(node: &mut Node, reduction: Reduction) -> Result<Vec<Value>> {
    node.expand(move |trace, [x], []| along(trace, reduction, x, &Vec::from_iter(2..x.rank())))
}

/// Reduces `x` along some axes, which stay one long.
pub fn along(
    trace: &mut Trace,
    reduction: Reduction,
    x: Traced,
    axes: &[usize],
) -> monokern::Result<Traced> {
    let (dtype, len) =
        (x.dtype(), volume(&Vec::from_iter(axes.iter().map(|&axis| x.shape()[axis]))));
    let shape = Vec::from_iter(
        (0..x.rank()).map(|axis| if axes.contains(&axis) { 1 } else { x.shape()[axis] }),
    );
    let kernel = match reduction {
        Reduction::L1 => {
            return trace
                .apply(Unary::Abs, &[x])
                .and_then(|it| along(trace, Reduction::Sum, it, axes));
        }
        Reduction::L2 => {
            let wide =
                trace.cast(x, if dtype.is_float() { dtype.accumulator() } else { DType::F64 })?;
            let sum =
                trace.mul(wide, wide).and_then(|it| along(trace, Reduction::Sum, it, axes))?;
            return trace.apply(Unary::Sqrt, &[sum]).and_then(|it| trace.cast(it, dtype));
        }
        _ if axes.is_empty() => return Ok(x),
        // A cast takes an infinity to an integer's limit.
        Reduction::Max if len == 0 => {
            return full(
                trace,
                dtype,
                if dtype == DType::Bool { 0.0 } else { f64::NEG_INFINITY },
                &shape,
            );
        }
        Reduction::Min if len == 0 => return full(trace, dtype, f64::INFINITY, &shape),
        Reduction::Product if len == 0 => return full(trace, dtype, 1.0, &shape),
        Reduction::Mean if !dtype.is_float() => {
            let sum =
                trace.cast(x, DType::I64).and_then(|it| along(trace, Reduction::Sum, it, axes))?;
            return with_scalar(trace, Binary::Div, sum, len.max(1) as f64)
                .and_then(|it| trace.cast(it, dtype));
        }
        Reduction::Sum => Some(Reduce::sum()),
        Reduction::Mean => Some(Reduce::mean()),
        Reduction::Max => Some(Reduce::max()),
        Reduction::Min => Some(Reduce::min()),
        Reduction::Product => None,
    };
    if let Some(kernel) = kernel.filter(|_| dtype.is_float()) {
        return trace.apply(
            kernel.axes(&Vec::from_iter(axes.iter().map(|&it| it as isize))).keepdim(true),
            &[x],
        );
    }
    let rows = trace.permute(x, &moved_last(axes, x.rank()))?;
    let y = with_number!(dtype, |T| {
        let combine = match reduction {
            Reduction::Max => T::larger,
            Reduction::Min => T::smaller,
            Reduction::Product => T::times,
            _ => T::plus,
        };
        compute(trace, ("Reduce", &shape), [rows], move |[rows]: [&[T]; 1], y| {
            fill(y, |i| {
                Ok(rows[i * len..][..len].iter().copied().reduce(combine).unwrap_or_default())
            })
        })
    })?;
    trace.cast(y, dtype)
}

pub fn arg_extreme(node: &mut Node, is_max: bool) -> Result<Vec<Value>> {
    let (at, keeps_axis, takes_last) = (
        node.int("axis")?.unwrap_or(0),
        node.flag("keepdims", true)?,
        node.flag("select_last_index", false)?,
    );
    node.expand(move |trace, [x], []| {
        let axis = axis(at, x.rank())?;
        let (len, mut shape) = (x.shape()[axis], x.shape().to_vec());
        shape.splice(axis..=axis, keeps_axis.then_some(1));
        let Some(last) = len.checked_sub(1) else {
            return invalid("data", "elements along the axis", x);
        };
        let x = if takes_last {
            trace.apply(Op::slice(axis as isize, last, -1, len), &[x])?
        } else {
            x
        };
        let first = if x.dtype().is_float() {
            let x = if is_max { x } else { trace.apply(Unary::Neg, &[x])? };
            trace.apply(ArgMax::new(axis as isize).keepdim(keeps_axis), &[x])?
        } else {
            let rows = trace.permute(x, &moved_last(&[axis], x.rank()))?;
            compute(trace, ("ArgMax", &shape), [rows], move |[rows]: [&[i64]; 1], y| {
                // The complement reverses the order, and of equal minima the first is found.
                fill(y, |i| {
                    Ok((0..len)
                        .min_by_key(|&it| rows[i * len + it] ^ -i64::from(is_max))
                        .unwrap_or(0) as i64)
                })
            })?
        };
        if takes_last {
            trace.scalar(DType::I64, last as f64).and_then(|last| trace.sub(last, first))
        } else {
            Ok(first)
        }
    })
}

pub fn cumulative_sum(node: &mut Node) -> Result<Vec<Value>> {
    let (is_exclusive, is_reversed) =
        (node.flag("exclusive", false)?, node.flag("reverse", false)?);
    node.expand(move |trace, [x, at], []| {
        let axis = axis(read_one(trace, at)?, x.rank())?;
        let (len, inner) = (x.shape()[axis], volume(&x.shape()[axis + 1..]));
        // Long sums of floats would drift in their own type.
        let y = with_number!(if x.dtype().is_float() { DType::F64 } else { DType::I64 }, |T| {
            compute(trace, ("CumSum", x.shape()), [x], move |[x]: [&[T]; 1], y: &mut [T]| {
                for line in 0..y.len() / len {
                    let mut sum = T::default();
                    for step in 0..len {
                        let i = (line / inner * len
                            + if is_reversed { len - 1 - step } else { step })
                            * inner
                            + line % inner;
                        (y[i], sum) =
                            (if is_exclusive { sum } else { sum.plus(x[i]) }, sum.plus(x[i]));
                    }
                }
                Ok(())
            })
        })?;
        trace.cast(y, x.dtype())
    })
}
