//! Reads and writes by index, and the operators that give indices.

use std::cmp::Ordering;

use monokern::DType;
use monokern::graph::{Op, Trace, Traced, Value};

use super::support::{
    Number, axis, compute, fill, invalid, moved_back, moved_last, position, read_one, volume,
    with_room,
};
use crate::error::Result;
use crate::node::Node;

#[derive(Clone, Copy)]
enum Combine {
    Replace,
    Add,
    Mul,
    Max,
    Min,
}

pub fn gather(node: &mut Node) -> Result<Vec<Value>> {
    let along = node.int("axis")?.unwrap_or(0);
    node.apply::<2>(Op::take(along as isize))
}

/// For each of `indices`, the place in the row-major order of `x` of the element that it names along `axis`.
fn element_places(
    trace: &mut Trace,
    x: Traced,
    indices: Traced,
    along: i64,
) -> monokern::Result<Traced> {
    let axis = axis(along, x.rank())?;
    if indices.rank() != x.rank()
        || (0..x.rank()).any(|it| it != axis && indices.shape()[it] > x.shape()[it])
    {
        return invalid(
            "indices",
            format_args!("a shape within that of {x:?}, with any length on axis {axis}"),
            indices,
        );
    }
    compute(trace, ("Indices", indices.shape()), [indices], move |[all]: [&[i64]; 1], y| {
        fill(y, |i| {
            let (mut rest, mut place, mut stride) = (i, 0, 1);
            for (it, (&count, &len)) in indices.shape().iter().zip(x.shape()).enumerate().rev() {
                place += stride
                    * if it == axis { position("indices", all[i], len)? } else { rest % count };
                (rest, stride) = (rest / count, stride * len);
            }
            Ok(place as i64)
        })
    })
}

/// `x` as the rows that tuples of `indices` can name, and the row that each names. The two share their
/// first `batch` axes. The last is the shape of all the rows that are named.
fn tuple_places(
    trace: &mut Trace,
    x: Traced,
    indices: Traced,
    batch: usize,
) -> monokern::Result<(Traced, Traced, Vec<usize>)> {
    let Some((&depth, tuples)) = indices.shape().split_last().filter(|(depth, tuples)| {
        batch <= tuples.len()
            && batch + **depth <= x.rank()
            && tuples[..batch] == x.shape()[..batch]
    }) else {
        return invalid(
            "indices",
            format_args!("tuples that index {x:?} after {batch} shared axes"),
            indices,
        );
    };
    let (indexed, row) = x.shape().split_at(batch + depth);
    let each = volume(&tuples[batch..]);
    let places =
        compute(trace, ("Indices", &[volume(tuples)]), [indices], move |[all]: [&[i64]; 1], y| {
            fill(y, |i| {
                let mut tuple = all[i * depth..][..depth].iter().zip(&x.shape()[batch..]);
                tuple
                    .try_fold(i / each, |place, (&index, &len)| {
                        Ok(place * len + position("indices", index, len)?)
                    })
                    .map(|it| it as i64)
            })
        })?;
    Ok((trace.reshape(x, &[volume(indexed), volume(row)])?, places, [tuples, row].concat()))
}

fn take_elements(
    trace: &mut Trace,
    x: Traced,
    indices: Traced,
    axis: i64,
) -> monokern::Result<Traced> {
    let operands = [trace.reshape(x, &[x.len()])?, element_places(trace, x, indices, axis)?];
    trace.apply(Op::take(0), &operands)
}

pub fn gather_elements(node: &mut Node) -> Result<Vec<Value>> {
    let along = node.int("axis")?.unwrap_or(0);
    node.expand(move |trace, [x, indices], []| take_elements(trace, x, indices, along))
}

pub fn gather_nd(node: &mut Node) -> Result<Vec<Value>> {
    let batch = node.size("batch_dims")?.unwrap_or(0);
    node.expand(move |trace, [x, indices], []| {
        let (rows, places, shape) = tuple_places(trace, x, indices, batch)?;
        trace.apply(Op::take(0), &[rows, places]).and_then(|it| trace.reshape(it, &shape))
    })
}

fn combination(node: &mut Node) -> Result<Combine> {
    use Combine::*;
    node.choice(
        "reduction",
        &[("none", Replace), ("add", Add), ("mul", Mul), ("max", Max), ("min", Min)],
    )
}

/// A copy of `x` in which rows of `len` elements at these `places` are combined with `updates`, in order.
fn scatter(
    trace: &mut Trace,
    [x, places, updates]: [Traced; 3],
    len: usize,
    combine: Combine,
) -> monokern::Result<Traced> {
    let y = with_number!(x.dtype(), |T| {
        let combine: fn(T, T) -> T = match combine {
            Combine::Replace => |_, new| new,
            Combine::Add => T::plus,
            Combine::Mul => T::times,
            Combine::Max => T::larger,
            Combine::Min => T::smaller,
        };
        let op = Op::custom("Scatter", x.shape(), move |inputs, y: &mut [T]| {
            y.copy_from_slice(inputs[0].as_slice()?);
            for (&place, row) in
                inputs[1].as_slice::<i64>()?.iter().zip(inputs[2].as_slice::<T>()?.chunks(len))
            {
                y[place as usize * len..]
                    .iter_mut()
                    .zip(row)
                    .for_each(|(y, &new)| *y = combine(*y, new));
            }
            Ok(())
        });
        let operands =
            [trace.cast(x, DType::of::<T>())?, places, trace.cast(updates, DType::of::<T>())?];
        trace.apply(op, &operands)?
    });
    trace.cast(y, x.dtype())
}

pub fn scatter_elements(node: &mut Node) -> Result<Vec<Value>> {
    let (along, combine) = (node.int("axis")?.unwrap_or(0), combination(node)?);
    node.expand(move |trace, [x, indices, updates], []| {
        match element_places(trace, x, indices, along)? {
            places if updates.shape() == places.shape() => {
                scatter(trace, [x, places, updates], 1, combine)
            }
            _ => invalid("updates", format_args!("shape {:?}", indices.shape()), updates),
        }
    })
}

pub fn scatter_nd(node: &mut Node) -> Result<Vec<Value>> {
    let combine = combination(node)?;
    node.expand(move |trace, [x, indices, updates], []| match tuple_places(trace, x, indices, 0)? {
        (rows, places, shape) if updates.shape() == shape => {
            scatter(trace, [x, places, updates], rows.shape()[1], combine)
        }
        (.., shape) => invalid("updates", format_args!("shape {shape:?}"), updates),
    })
}

pub fn non_zero(node: &mut Node) -> Result<Vec<Value>> {
    node.expand(|trace, [x], []| {
        let flags = trace.cast(x, DType::Bool)?;
        let count = compute(trace, ("Count", &[]), [flags], |[flags]: [&[bool]; 1], y| {
            fill(y, |_| Ok(flags.iter().filter(|&&it| it).count() as i64))
        })?;
        let count = read_one::<i64>(trace, count)? as usize;
        compute(
            trace,
            ("NonZero", &[x.rank(), count]),
            [flags],
            move |[flags]: [&[bool]; 1], y: &mut [i64]| {
                for (column, mut rest) in
                    (0..flags.len()).filter(|&it| flags[it]).enumerate().take(count)
                {
                    for (axis, &len) in x.shape().iter().enumerate().rev() {
                        (y[axis * count + column], rest) = ((rest % len) as i64, rest / len);
                    }
                }
                Ok(())
            },
        )
    })
}

pub fn top_k(node: &mut Node) -> Result<Vec<Value>> {
    // They are always sorted, which serves either way.
    let (along, largest, _) =
        (node.int("axis")?.unwrap_or(-1), node.flag("largest", true)?, node.int("sorted")?);
    node.expand_several(2, move |trace, [x, k], []| {
        let (axis, k) = (axis(along, x.rank())?, read_one::<i64>(trace, k)?);
        let (rows, len) = (trace.permute(x, &moved_last(&[axis], x.rank()))?, x.shape()[axis]);
        let Some(k) = usize::try_from(k).ok().filter(|&k| k <= len) else {
            return invalid("K", format_args!("0 to {len}"), k);
        };
        let shape = [&rows.shape()[..x.rank() - 1], &[k]].concat();
        let indices = with_number!(x.dtype(), |T| compute(
            trace,
            ("TopK", &shape),
            [rows],
            move |[rows]: [&[T]; 1], y| {
                let mut order = with_room(len)?;
                rows.chunks(len)
                    .zip(y.chunks_mut(k))
                    .for_each(|(row, y)| rank(row, largest, &mut order, y));
                Ok(())
            }
        ))?;
        let indices = trace.permute(indices, &moved_back(axis, x.rank()))?;
        Ok(vec![take_elements(trace, x, indices, along)?, indices])
    })
}

/// Fills `first` with the indices that come first. NaN is the largest, and of equals the earlier wins.
fn rank<T: Number>(row: &[T], largest: bool, order: &mut Vec<i64>, first: &mut [i64]) {
    let compare = |&a: &i64, &b: &i64| {
        let (x, y) = (row[a as usize], row[b as usize]);
        let by_value: Ordering = x.partial_cmp(&y).unwrap_or(x.is_nan().cmp(&y.is_nan()));
        if largest { by_value.reverse() } else { by_value }.then(a.cmp(&b))
    };
    order.clear();
    order.extend(0..row.len() as i64);
    order.select_nth_unstable_by(first.len() - 1, compare);
    first.copy_from_slice(&order[..first.len()]);
    first.sort_unstable_by(compare);
}
