//! Norms and softmax. A norm's weight and bias are applied after it, and fusion moves them in.

use monokern::graph::{Op, Trace, Traced, Value};
use monokern::{BatchNorm, Binary, DType, GroupNorm, LayerNorm, RmsNorm, Unary};

use super::reduce::{Reduction, along};
use super::support::{axis, invalid, volume, with_scalar};
use crate::error::Result;
use crate::node::Node;

/// The epsilon, and the type of the statistics. Those are computed in that type or a wider one.
fn attributes(node: &mut Node) -> Result<(f64, DType)> {
    Ok((
        node.float("epsilon")?.unwrap_or(1e-5f32.into()),
        node.dtype("stash_type")?.unwrap_or(DType::F32),
    ))
}

/// `norm(x) × weight + bias`, in the weight's type.
fn normalized(
    trace: &mut Trace,
    (norm, stash): (Op, DType),
    x: Traced,
    weight: Traced,
    bias: Option<Traced>,
) -> monokern::Result<Traced> {
    let wide = trace.cast(x, if stash == DType::F64 { stash } else { x.dtype() })?;
    let y = trace.apply(norm, &[wide]).and_then(|it| trace.cast(it, weight.dtype()))?;
    let y = trace.mul(y, weight).and_then(|y| bias.map_or(Ok(y), |bias| trace.add(y, bias)))?;
    if y.shape() == x.shape() {
        Ok(y)
    } else {
        invalid("scale", format_args!("a shape that broadcasts to {x:?}"), weight)
    }
}

pub fn batch(node: &mut Node) -> Result<Vec<Value>> {
    // The momentum is for training alone.
    let ((eps, _), _) = (attributes(node)?, node.float("momentum")?);
    if node.flag("training_mode", false)? || node.outputs > 1 {
        node.lacks("training_mode");
    }
    node.apply::<5>(BatchNorm::new().eps(eps))
}

pub fn layer(node: &mut Node) -> Result<Vec<Value>> {
    let (at, (eps, stash), has_statistics) =
        (node.int("axis")?.unwrap_or(-1), attributes(node)?, node.outputs > 1);
    node.expand_several(3, move |trace, [x, weight], [bias]| {
        let row = Vec::from_iter(axis(at, x.rank())?..x.rank());
        let y = normalized(
            trace,
            (LayerNorm::new().axes(row.len()).eps(eps).into(), stash),
            x,
            weight,
            bias,
        )?;
        if !has_statistics {
            return Ok(vec![y]);
        }
        let (x, one) = (trace.cast(x, stash)?, trace.scalar(stash, 1.0)?);
        let mean = along(trace, Reduction::Mean, x, &row)?;
        let squares = trace.sub(x, mean).and_then(|it| trace.mul(it, it))?;
        let variance = along(trace, Reduction::Mean, squares, &row)
            .and_then(|it| with_scalar(trace, Binary::Add, it, eps))?;
        Ok(vec![y, mean, trace.apply(Unary::Sqrt, &[variance]).and_then(|it| trace.div(one, it))?])
    })
}

pub fn rms(node: &mut Node) -> Result<Vec<Value>> {
    let (at, (eps, stash)) = (node.int("axis")?.unwrap_or(-1), attributes(node)?);
    node.expand(move |trace, [x, weight], []| {
        let norm = RmsNorm::new().axes(x.rank() - axis(at, x.rank())?).eps(eps);
        normalized(trace, (norm.into(), stash), x, weight, None)
    })
}

pub fn instance(node: &mut Node) -> Result<Vec<Value>> {
    by_groups(node, GroupNorm::instance())
}

pub fn group(node: &mut Node) -> Result<Vec<Value>> {
    let groups = node.required("num_groups", Node::size)?;
    by_groups(node, GroupNorm::new(groups))
}

fn by_groups(node: &mut Node, norm: GroupNorm) -> Result<Vec<Value>> {
    let ((eps, stash), opset) = (attributes(node)?, node.opset);
    node.expand(move |trace, [x, weight, bias], []| {
        let &[_, channels, ..] = x.shape() else { return invalid("X", "a batch of channels", x) };
        let mut per_channel = |it: Traced| {
            // Before opset 21, group norm has them for each group.
            let each = if opset < 21 && norm != GroupNorm::instance() {
                channels / it.len().max(1)
            } else {
                1
            };
            let repeated = trace
                .reshape(it, &[it.len(), 1])
                .and_then(|column| trace.expand(column, &[it.len(), each]))?;
            trace.reshape(repeated, &[vec![channels], vec![1; x.rank() - 2]].concat())
        };
        let (weight, bias) = (per_channel(weight)?, per_channel(bias)?);
        normalized(trace, (norm.eps(eps).into(), stash), x, weight, Some(bias))
    })
}

pub fn softmax(node: &mut Node, along: fn(isize) -> Op) -> Result<Vec<Value>> {
    if node.opset >= 13 {
        let at = node.int("axis")?.unwrap_or(-1);
        return node.apply::<1>(along(at as isize));
    }
    // It used to take all the axes from that one on.
    let at = node.int("axis")?.unwrap_or(1);
    node.expand(move |trace, [x], []| {
        let (rows, row) = x.shape().split_at(axis(at, x.rank())?);
        let flat = trace.reshape(x, &[rows, &[volume(row)]].concat())?;
        trace.apply(along(-1), &[flat]).and_then(|it| trace.reshape(it, x.shape()))
    })
}
