//! Attention that is spelled out: two products with a softmax between them.

use super::pattern::Pattern::{self, Any, Call, Number};
use crate::element::with_element;
use crate::graph::array::Array;
use crate::graph::function::Function;
use crate::graph::op::{Kind, Undefined};
use crate::graph::trace::{Node, Trace, Traced};
use crate::graph::view::View;
use crate::op::{Attention, Binary, Compare, resolve_axis};

/// A score this low is not changed by adding another to it, so putting it in a score's place is adding it.
const ABSORBING: f64 = -1e30;
/// The most operators between the first product and the softmax.
const MOST_ADJUSTMENTS: usize = 8;

/// PyTorch gives zeros for a query that sees no key.
const ZEROS_FOR_NAN: Pattern = Call(
    Function::Select,
    &[Call(Function::Compare(Compare::Ne), &[Any(0), Any(0)]), Number(0.0), Any(0)],
);

/// What happens to the scores on their way to the softmax.
enum Adjustment {
    Scale(f64),
    Add(Traced),
    /// They stay where the condition is as given. Elsewhere they are replaced.
    Mask {
        condition: Traced,
        stays_if: bool,
        replacement: Traced,
    },
    /// Their batch axes are split or joined.
    Reshape,
}

pub(super) fn spelled_out(trace: &mut Trace, y: Traced) -> Option<Traced> {
    let Node { kind: Kind::MatMul, inputs, .. } = &trace.nodes[y] else { return None };
    let (mut weights, value) = (inputs[0], inputs[1]);
    let batch_of_value = weights;
    while let Some((Adjustment::Reshape, before)) = adjustment(trace, weights) {
        weights = before;
    }
    let guarded = trace
        .sole(weights)
        .and(ZEROS_FOR_NAN.find(trace, weights))
        .and_then(|found| found.values[0]);
    let (softmax, undefined) = match guarded {
        Some(&weights) => {
            (Some(&trace.nodes[weights]).filter(|it| it.uses == 3)?, Undefined::Zeros)
        }
        None => (trace.sole(weights)?, Undefined::Nan),
    };
    let (Kind::Softmax(along), &[mut scores]) = (&softmax.kind, &softmax.inputs[..]) else {
        return None;
    };
    resolve_axis(along.axis, scores.shape()).ok().filter(|axis| axis + 1 == scores.rank())?;
    let mut adjustments = Vec::new();
    while adjustments.len() < MOST_ADJUSTMENTS
        && let Some((adjustment, before)) = adjustment(trace, scores)
    {
        adjustments.push((adjustment, scores));
        scores = before;
    }
    let Node { kind: Kind::MatMul, inputs, .. } = trace.sole(scores)? else { return None };
    let (query, key) = (inputs[0], inputs[1]);

    // The scores are taken in the shape in which a bias is added to them.
    let ((query, first), (key, second)) = (unscaled(trace, query)?, unscaled(trace, key)?);
    let (mut scale, mut bias, mut shaped) = (first * second, None, scores);
    for (adjustment, result) in adjustments.into_iter().rev() {
        if matches!(adjustment, Adjustment::Add(_) | Adjustment::Mask { .. }) {
            shaped = Some(result).filter(|it| bias.is_none() || it.shape() == shaped.shape())?;
        }
        bias = match (adjustment, bias) {
            (Adjustment::Reshape, bias) => bias,
            (Adjustment::Scale(factor), bias) => {
                scale *= factor;
                bias.map(|bias| trace.scalar(y.dtype(), factor).and_then(|it| trace.mul(bias, it)))
                    .transpose()
                    .ok()?
            }
            (Adjustment::Add(term), None) if is_zero(trace, term) => None,
            (Adjustment::Add(term), bias) => {
                Some(bias.map_or(Ok(term), |bias| trace.add(bias, term)).ok()?)
            }
            (Adjustment::Mask { condition, stays_if, replacement }, bias) => {
                let kept = bias.map_or_else(|| trace.scalar(y.dtype(), 0.0), Ok).ok()?;
                let (a, b) = if stays_if { (kept, replacement) } else { (replacement, kept) };
                Some(trace.select(condition, a, b).ok()?)
            }
        };
    }
    if shaped.rank() > 4 || !scale.is_finite() || [query, key, value].iter().any(Traced::is_empty) {
        return None;
    }
    let key = trace.transpose(key).ok()?;
    let mut rebatched = |operand: Traced, like: Traced| {
        let with_batch = |of: Traced| {
            [&of.shape()[..of.rank() - 2], &operand.shape()[operand.rank() - 2..]].concat()
        };
        trace
            .expand(operand, &with_batch(like))
            .and_then(|it| trace.reshape(it, &with_batch(shaped)))
            .ok()
    };
    let operands =
        [rebatched(query, scores)?, rebatched(key, scores)?, rebatched(value, batch_of_value)?];
    let inputs = Vec::from_iter(operands.into_iter().chain(bias));
    let fused =
        trace.lower(Kind::Attention(Attention::new().scale(scale), undefined), &inputs).ok()?;
    trace.reshape(fused, y.shape()).ok()
}

/// What made these scores, and of which, if nothing else reads them.
fn adjustment(trace: &Trace, scores: Traced) -> Option<(Adjustment, Traced)> {
    let Node { kind, inputs, .. } = trace.sole(scores)?;
    let is_whole = |it: &Traced| it.shape() == scores.shape();
    match (kind, &inputs[..]) {
        (Kind::View(View::Reshape(_)), &[before]) => (before.shape().last_chunk::<2>()?
            == scores.shape().last_chunk()?)
        .then_some((Adjustment::Reshape, before)),
        (Kind::Map(Function::Binary(Binary::Add)), &[a, b]) => {
            let is_product =
                |it: Traced| trace.sole(it).is_some_and(|it| matches!(it.kind, Kind::MatMul));
            let (before, term) =
                if is_whole(&a) && (is_product(a) || !is_product(b) || !is_whole(&b)) {
                    (a, b)
                } else {
                    (b, a)
                };
            is_whole(&before).then_some((Adjustment::Add(term), before))
        }
        (Kind::Map(Function::Select), &[condition, a, b]) => {
            [(a, b, true), (b, a, false)].into_iter().find_map(|(before, replacement, stays_if)| {
                let absorbs = trace.number(replacement).is_some_and(|it| {
                    it <= ABSORBING && (it.is_infinite() || scores.dtype().size() < 8)
                });
                (absorbs && is_whole(&before))
                    .then_some((Adjustment::Mask { condition, stays_if, replacement }, before))
            })
        }
        _ => scaled(trace, scores).map(|(before, factor)| (Adjustment::Scale(factor), before)),
    }
}

/// What a value is a multiple of, and the factor, if nothing else reads it.
fn scaled(trace: &Trace, value: Traced) -> Option<(Traced, f64)> {
    let Node { kind: Kind::Map(Function::Binary(binary)), inputs, .. } = trace.sole(value)? else {
        return None;
    };
    let (before, factor) = match (binary, trace.number(inputs[0]), trace.number(inputs[1])) {
        (Binary::Mul, _, Some(factor)) => (inputs[0], factor),
        (Binary::Mul, Some(factor), _) => (inputs[1], factor),
        (Binary::Div, _, Some(divisor)) => (inputs[0], divisor.recip()),
        _ => return None,
    };
    (before.shape() == value.shape()).then_some((before, factor))
}

/// The queries or the keys without a factor that they have been given, and that factor.
fn unscaled(trace: &mut Trace, operand: Traced) -> Option<(Traced, f64)> {
    let (source, views) = trace.behind_views(operand);
    match scaled(trace, source) {
        Some((before, factor)) => Some((trace.through_views(before, views)?, factor)),
        None => Some((operand, 1.0)),
    }
}

fn is_zero(trace: &Trace, value: Traced) -> bool {
    let is_zero = |array: &Array| {
        with_element!(array.dtype(), |T| {
            array.view::<T>().is_ok_and(|view| view.iter().all(|it| it == T::default()))
        })
    };
    trace
        .number(value)
        .map_or_else(|| trace.known(value).is_some_and(is_zero), |number| number == 0.0)
}
