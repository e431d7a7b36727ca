//! The operators that rearrange elements. Most become views.

use monokern::graph::{Op, Trace, Traced, Value};

use super::support::{axes, axis, broadcast, invalid, read, read_sizes, volume};
use crate::error::Result;
use crate::node::Node;

pub fn concat(node: &mut Node) -> Result<Vec<Value>> {
    let (along, parts) = (node.required("axis", Node::int)?, node.variadic()?);
    Ok(node.graph.expand(&parts, 1, move |trace, parts| {
        // Exporters give a part with no elements any shape.
        let filled = Vec::from_iter(parts.iter().copied().filter(|it| !it.is_empty()));
        Ok(vec![
            trace.apply(
                Op::concat(along as isize),
                if filled.is_empty() { parts } else { &filled },
            )?,
        ])
    }))
}

pub fn transpose(node: &mut Node) -> Result<Vec<Value>> {
    match node.sizes("perm")? {
        Some(order) => node.apply::<1>(Op::permute(&order)),
        None => {
            node.expand(|trace, [x], []| trace.permute(x, &Vec::from_iter((0..x.rank()).rev())))
        }
    }
}

pub fn reshape(node: &mut Node) -> Result<Vec<Value>> {
    let zero_copies = !node.flag("allowzero", false)?;
    node.expand(move |trace, [x, shape], []| {
        let asked = read::<i64>(trace, shape)?;
        let length = |(index, &len): (usize, &i64)| match len {
            0 if zero_copies => x.shape().get(index).copied(),
            -1 => Some(1),
            _ => len.try_into().ok(),
        };
        let refusal = || invalid("shape", format_args!("one for the elements of {x:?}"), &asked);
        let Some(mut shape) = asked.iter().enumerate().map(length).collect::<Option<Vec<_>>>()
        else {
            return refusal();
        };
        match (
            Vec::from_iter((0..asked.len()).filter(|&it| asked[it] == -1)).as_slice(),
            volume(&shape),
        ) {
            (&[free], known @ 1..) => shape[free] = x.len() / known,
            // A length of zero that is copied says nothing of the others.
            (&[free], 0) if x.is_empty() => {
                let filled =
                    |shape: &[usize]| volume(&Vec::from_iter(shape.iter().map(|&len| len.max(1))));
                shape[free] = filled(x.shape()) / filled(&shape);
            }
            (&[], _) => {}
            _ => return refusal(),
        }
        if volume(&shape) == x.len() { trace.reshape(x, &shape) } else { refusal() }
    })
}

pub fn flatten(node: &mut Node) -> Result<Vec<Value>> {
    let at = node.int("axis")?.unwrap_or(1);
    node.expand(move |trace, [x], []| {
        let (rows, columns) =
            x.shape().split_at(if at == x.rank() as i64 { x.rank() } else { axis(at, x.rank())? });
        trace.reshape(x, &[volume(rows), volume(columns)])
    })
}

pub fn squeeze(node: &mut Node) -> Result<Vec<Value>> {
    node.attribute_as_input("axes", 1)?;
    node.expand(|trace, [x], [listed]| {
        let listed = listed
            .map(|it| axes(&read(trace, it)?, x.rank()))
            .transpose()?
            .filter(|it| !it.is_empty());
        if listed.iter().flatten().any(|&axis| x.shape()[axis] != 1) {
            return invalid(
                "axes",
                format_args!("axes of length one in {x:?}"),
                listed.unwrap_or_default(),
            );
        }
        let stays =
            |&axis: &usize| listed.as_ref().map_or(x.shape()[axis] != 1, |it| !it.contains(&axis));
        trace.reshape(x, &Vec::from_iter((0..x.rank()).filter(stays).map(|axis| x.shape()[axis])))
    })
}

pub fn unsqueeze(node: &mut Node) -> Result<Vec<Value>> {
    node.attribute_as_input("axes", 1)?;
    node.expand(|trace, [x, listed], []| {
        let (rank, mut old) = (x.rank() + listed.len(), x.shape().iter().copied());
        let new = axes(&read(trace, listed)?, rank)?;
        trace.reshape(
            x,
            &Vec::from_iter(
                (0..rank).filter_map(|axis| if new.contains(&axis) { Some(1) } else { old.next() }),
            ),
        )
    })
}

pub fn expand(node: &mut Node) -> Result<Vec<Value>> {
    node.expand(|trace, [x, shape], []| {
        read_sizes(trace, shape).and_then(|shape| trace.expand(x, &broadcast(&shape, x.shape())))
    })
}

/// Repeats all of `x` so many times along `axis`.
fn repeated(trace: &mut Trace, x: Traced, axis: usize, times: usize) -> monokern::Result<Traced> {
    let (outer, inner, mut shape) =
        (volume(&x.shape()[..axis]), volume(&x.shape()[axis..]), x.shape().to_vec());
    shape[axis] = shape[axis].saturating_mul(times);
    let once = trace.reshape(x, &[outer, 1, inner])?;
    trace.expand(once, &[outer, times, inner]).and_then(|it| trace.reshape(it, &shape))
}

pub fn tile(node: &mut Node) -> Result<Vec<Value>> {
    node.expand(|trace, [x, repeats], []| match read_sizes(trace, repeats)? {
        repeats if repeats.len() != x.rank() => {
            invalid("repeats", format_args!("one for each axis of {x:?}"), repeats)
        }
        repeats => repeats
            .into_iter()
            .enumerate()
            .filter(|it| it.1 != 1)
            .try_rfold(x, |x, (axis, times)| repeated(trace, x, axis, times)),
    })
}

pub fn slice(node: &mut Node) -> Result<Vec<Value>> {
    (1..)
        .zip(["starts", "ends", "axes"])
        .try_for_each(|(index, name)| node.attribute_as_input(name, index))?;
    node.expand(|trace, [mut x, starts, ends], [listed, steps]| {
        let (starts, ends) = (read::<i64>(trace, starts)?, read::<i64>(trace, ends)?);
        let listed =
            listed.map_or_else(|| Ok((0..starts.len() as i64).collect()), |it| read(trace, it))?;
        let steps = steps.map_or_else(|| Ok(vec![1i64; starts.len()]), |it| read(trace, it))?;
        if [ends.len(), listed.len(), steps.len()] != [starts.len(); 3] || steps.contains(&0) {
            return invalid(
                "starts",
                "as many ends, axes and steps, and no step of zero",
                [starts, ends, listed, steps],
            );
        }
        for (index, axis) in axes(&listed, x.rank())?.into_iter().enumerate() {
            let (len, step) = (x.shape()[axis] as i64, steps[index]);
            let [start, end] =
                [starts[index], ends[index]].map(|it| if it < 0 { it + len } else { it });
            let (start, span) = match step {
                _ if len == 0 => (0, 0),
                1.. => (start.clamp(0, len), end.clamp(0, len) - start.clamp(0, len)),
                _ => (start.clamp(0, len - 1), start.clamp(0, len - 1) - end.clamp(-1, len - 1)),
            };
            let count = (span.max(0) as u64).div_ceil(step.unsigned_abs()) as usize;
            x = trace.apply(
                Op::slice(
                    axis as isize,
                    start as usize,
                    if count > 1 { step as isize } else { 1 },
                    count,
                ),
                &[x],
            )?;
        }
        Ok(x)
    })
}

pub fn split(node: &mut Node) -> Result<Vec<Value>> {
    let (along, count) =
        (node.int("axis")?.unwrap_or(0), node.size("num_outputs")?.unwrap_or(node.outputs).max(1));
    let outputs = node.outputs;
    node.attribute_as_input("split", 1)?;
    node.expand_several(outputs, move |trace, [x], [lengths]| {
        let axis = axis(along, x.rank())?;
        let (len, mut start) = (x.shape()[axis], 0);
        let lengths = match lengths {
            Some(lengths) => read_sizes(trace, lengths)?,
            None => (0..outputs)
                .map(|part| len.saturating_sub(part * len.div_ceil(count)).min(len.div_ceil(count)))
                .collect(),
        };
        if lengths.len() != outputs
            || lengths.iter().try_fold(0usize, |sum, &it| sum.checked_add(it)) != Some(len)
        {
            return invalid(
                "split",
                format_args!("{outputs} lengths that add up to {len}"),
                lengths,
            );
        }
        let part = |len: usize| {
            start += len;
            trace.slice(x, axis, start - len..start)
        };
        lengths.into_iter().map(part).collect()
    })
}

/// The size of a block, and whether its channels come before its rows and columns.
fn blocks(node: &mut Node) -> Result<(usize, bool)> {
    Ok((
        node.required("blocksize", Node::size)?,
        node.choice("mode", &[("DCR", false), ("CRD", true)])?,
    ))
}

pub fn depth_to_space(node: &mut Node) -> Result<Vec<Value>> {
    let (block, channels_first) = blocks(node)?;
    node.expand(move |trace, [x], []| {
        let (&[batch, depth, height, width], area @ 1..) = (x.shape(), block.saturating_mul(block))
        else {
            return invalid("input", "four axes, and a block that is not empty", x);
        };
        let (shape, order) = match depth / area {
            channels if channels_first => {
                ([batch, channels, block, block, height, width], [0, 1, 4, 2, 5, 3])
            }
            channels => ([batch, block, block, channels, height, width], [0, 3, 4, 1, 5, 2]),
        };
        let moved = trace.reshape(x, &shape).and_then(|it| trace.permute(it, &order))?;
        trace.reshape(moved, &[batch, depth / area, height * block, width * block])
    })
}

pub fn space_to_depth(node: &mut Node) -> Result<Vec<Value>> {
    let (block, channels_first) = blocks(node)?;
    node.expand(move |trace, [x], []| {
        let (&[batch, channels, height, width], 1..) = (x.shape(), block) else {
            return invalid("input", "four axes, and a block that is not empty", x);
        };
        let split =
            trace.reshape(x, &[batch, channels, height / block, block, width / block, block])?;
        let moved = trace.permute(
            split,
            &if channels_first { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] },
        )?;
        trace.reshape(moved, &[batch, channels * block * block, height / block, width / block])
    })
}
