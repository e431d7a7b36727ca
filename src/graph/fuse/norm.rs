//! Norms that are spelled out, and what a norm takes on after it.

use super::pattern::Pattern::{self, Any, Call, Mean, Over, Product, Sum};
use crate::graph::function::Function;
use crate::graph::op::{Kind, Norm};
use crate::graph::trace::{Node, Trace, Traced};
use crate::graph::view::View;
use crate::op::{Binary, LayerNorm, RmsNorm, Unary};

const X: Pattern = Any(0);
const EPS: Pattern = Any(1);
const SQRT: Function = Function::Unary(Unary::Sqrt);
const CENTRED: Pattern = Call(Function::Binary(Binary::Sub), &[X, Mean(&X)]);

const LAYER_NORM: Pattern = Product(
    1.0,
    &[CENTRED, Over(&Call(SQRT, &[Sum(&Mean(&Product(1.0, &[CENTRED, CENTRED])), &EPS)]))],
);
const RMS_NORM: Pattern =
    Product(1.0, &[X, Over(&Call(SQRT, &[Sum(&Mean(&Product(1.0, &[X, X])), &EPS)]))]);

/// Layer norm or RMS norm, over any axes.
pub(super) fn spelled_out(trace: &mut Trace, y: Traced) -> Option<Traced> {
    let centred = LAYER_NORM.find(trace, y);
    let found = centred.or_else(|| RMS_NORM.find(trace, y))?;
    let (x, mean) = (*found.values[0]?, *found.mean?);
    let eps = trace.number(*found.values[1]?).filter(|it| (0.0..f64::INFINITY).contains(it))?;
    let (others, row): (Vec<_>, Vec<_>) =
        (0..x.rank()).partition(|&axis| mean.shape().get(axis) == x.shape().get(axis));
    let norm = match centred {
        Some(_) => Norm::Layer(LayerNorm::new().axes(row.len()).eps(eps)),
        None => Norm::Rms(RmsNorm::new().axes(row.len()).eps(eps)),
    };
    let rows_last = View::Permute([others, row].concat());
    let back = rows_last.inverse(x.shape())?;
    [Kind::View(rows_last), Kind::Norm(norm, None), Kind::View(back)]
        .into_iter()
        .try_fold(x, |x, kind| trace.lower(kind, &[x]).ok())
}

/// Group norm as exporters write it: instance norm between a reshape to the groups and one back.
pub(super) fn regrouped(trace: &mut Trace, y: Traced) -> Option<Traced> {
    let Node { kind: Kind::View(View::Reshape(_)), inputs, .. } = &trace.nodes[y] else {
        return None;
    };
    let Node { kind: Kind::Norm(Norm::Group(norm), None), inputs, .. } = trace.sole(inputs[0])?
    else {
        return None;
    };
    let (norm, mut inputs, grouped) = (*norm, inputs.clone(), inputs[0]);
    let Node { kind: Kind::View(View::Reshape(_)), inputs: source, .. } = &trace.nodes[grouped]
    else {
        return None;
    };
    let (x, &[batch, parts, ..]) = (source[0], grouped.shape()) else { return None };
    let channels = *x.shape().get(1).filter(|it| {
        x.shape() == y.shape() && x.shape()[0] == batch && !x.is_empty() && it.is_multiple_of(parts)
    })?;
    inputs[0] = x;
    for parameter in &mut inputs[1..] {
        let column = trace.reshape(*parameter, &[parts, 1]).ok()?;
        *parameter = trace
            .expand(column, &[parts, channels / parts])
            .and_then(|it| trace.reshape(it, &[channels]))
            .ok()?;
    }
    let groups = norm.statistics(grouped.shape()).ok()?.shape()[1];
    trace.lower(Kind::Norm(Norm::Group(norm.regrouped(groups)), None), &inputs).ok()
}

/// A factor or a term after a norm joins its weight and its bias, if it varies only as they do.
pub(super) fn affine(trace: &mut Trace, y: Traced) -> Option<Traced> {
    let Node {
        kind: Kind::Map(Function::Binary(binary @ (Binary::Mul | Binary::Add))),
        inputs,
        ..
    } = &trace.nodes[y]
    else {
        return None;
    };
    let (binary, (norm, mut inputs, other)) = (
        *binary,
        [0, 1].into_iter().find_map(|side| match trace.sole(inputs[side])? {
            Node { kind: Kind::Norm(norm, None), inputs: own, value, .. }
                if value.shape() == y.shape() =>
            {
                Some((*norm, own.clone(), inputs[1 - side]))
            }
            _ => None,
        })?,
    );
    let (axes, wide) = (norm.parameter_axes(y.shape()).ok()?, y.dtype().accumulator());
    let aligned = [&vec![1; y.rank() - other.rank()], other.shape()].concat();
    if aligned[axes.clone()].iter().product::<usize>() != other.len() || other.is_empty() {
        return None;
    }
    let other =
        trace.reshape(other, &aligned[axes.clone()]).and_then(|it| trace.cast(it, wide)).ok()?;
    let other = trace.expand(other, &y.shape()[axes]).ok()?;
    if binary == Binary::Add && inputs.len() == 1 {
        inputs.push(trace.scalar(wide, 1.0).and_then(|one| trace.expand(one, other.shape())).ok()?);
    }
    let first = if binary == Binary::Mul { 1 } else { 2 };
    for parameter in &mut inputs[first..] {
        *parameter = trace.apply(binary, &[*parameter, other]).ok()?;
    }
    if inputs.len() == first {
        inputs.push(other);
    }
    // RMS norm refuses a bias here.
    trace.lower(Kind::Norm(norm, None), &inputs).ok()
}

pub(super) fn activation(trace: &mut Trace, y: Traced) -> Option<Traced> {
    let Node { kind: Kind::Map(Function::Activation(activation)), inputs, .. } = &trace.nodes[y]
    else {
        return None;
    };
    let Node { kind: Kind::Norm(norm, None), inputs, .. } = trace.sole(inputs[0])? else {
        return None;
    };
    trace.lower(Kind::Norm(*norm, Some(*activation)), &inputs.clone()).ok()
}
