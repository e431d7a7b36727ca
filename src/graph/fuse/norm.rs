//! Norms and softmax that are spelled out, and what a norm takes on after it.

use super::pattern::Pattern::{self, Any, Call, Over, Product, Reduced, Sum};
use crate::graph::function::Function;
use crate::graph::op::{Kind, Norm};
use crate::graph::trace::{Node, Trace, Traced};
use crate::graph::view::View;
use crate::op::{Binary, LayerNorm, LogSoftmax, Reduce, RmsNorm, Softmax, Unary};

const X: Pattern = Any(0);
const EPS: Pattern = Any(1);
const MEAN: &Reduce = &Reduce::mean();
const SUB: Function = Function::Binary(Binary::Sub);
const SQRT: Function = Function::Unary(Unary::Sqrt);

const CENTRED: Pattern = Call(SUB, &[X, Reduced(MEAN, &X)]);
const VARIANCE: Pattern = Reduced(MEAN, &Product(1.0, &[CENTRED, CENTRED]));
const LAYER_NORM: Pattern = Product(1.0, &[CENTRED, Over(&Call(SQRT, &[Sum(&VARIANCE, &EPS)]))]);
const MEAN_SQUARE: Pattern = Reduced(MEAN, &Product(1.0, &[X, X]));
const RMS_NORM: Pattern = Product(1.0, &[X, Over(&Call(SQRT, &[Sum(&MEAN_SQUARE, &EPS)]))]);

const SHIFTED: Pattern = Call(SUB, &[X, Reduced(&Reduce::max(), &X)]);
const POWERS: Pattern = Call(Function::Unary(Unary::Exp), &[SHIFTED]);
const TOTAL: Pattern = Reduced(&Reduce::sum(), &POWERS);
const SOFTMAX: Pattern = Product(1.0, &[POWERS, Over(&TOTAL)]);
const LOG_SOFTMAX: Pattern = Call(SUB, &[SHIFTED, Call(Function::Unary(Unary::Log), &[TOTAL])]);

/// The operator over so many last axes, given any epsilon, if there is one.
type RowOperator = fn(usize, f64) -> Option<Kind>;

const FORMS: [(Pattern, RowOperator); 4] = [
    (LAYER_NORM, |axes, eps| {
        Some(Kind::Norm(Norm::Layer(LayerNorm::new().axes(axes).eps(eps)), None))
    }),
    (RMS_NORM, |axes, eps| Some(Kind::Norm(Norm::Rms(RmsNorm::new().axes(axes).eps(eps)), None))),
    (SOFTMAX, |axes, _| (axes == 1).then_some(Kind::Softmax(Softmax::new(-1)))),
    (LOG_SOFTMAX, |axes, _| (axes == 1).then_some(Kind::LogSoftmax(LogSoftmax::new(-1)))),
];

/// A norm or a softmax, over any axes.
pub(super) fn spelled_out(trace: &mut Trace, y: Traced) -> Option<Traced> {
    let (found, operator) =
        FORMS.iter().find_map(|(form, operator)| Some((form.find(trace, y)?, operator)))?;
    let (x, reduced, eps) = (
        *found.values[0]?,
        *found.reduced?,
        found.values[1].map_or(Some(0.0), |&it| trace.number(it))?,
    );
    let (others, row): (Vec<_>, Vec<_>) =
        (0..x.rank()).partition(|&axis| reduced.shape().get(axis) == x.shape().get(axis));
    let (operator, rows_last) = (operator(row.len(), eps)?, View::Permute([others, row].concat()));
    let back = rows_last.inverse(x.shape())?;
    [Kind::View(rows_last), operator, Kind::View(back)]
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
