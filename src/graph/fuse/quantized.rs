//! Keeps values in 8 bits: what follows an integer product or a dequantization joins it, up to the
//! next quantization.

use crate::backend::Quantization;
use crate::element::DType;
use crate::graph::function::Function;
use crate::graph::host::only_integer;
use crate::graph::op::Kind;
use crate::graph::quantized::Int8;
use crate::graph::trace::{Node, Trace, Traced};
use crate::op::Binary;

/// The most operators that a quantization is moved back through.
const MOST_DEPTH: usize = 4;

/// What a step can take on, in the order in which its kernel does it.
#[derive(PartialEq, PartialOrd)]
enum Part {
    Sums,
    Cast,
    Scale,
    Bias,
    Residual,
    Activation,
    Quantize,
}

fn last_part(step: &Int8) -> Part {
    match step {
        _ if step.dtype.size() == 1 => Part::Quantize,
        Int8 { activation: Some(_), .. } => Part::Activation,
        Int8 { residual: Some(_), .. } => Part::Residual,
        Int8 { has_bias: true, .. } => Part::Bias,
        Int8 { has_scale: true, .. } => Part::Scale,
        Int8 { dtype: DType::F32, .. } => Part::Cast,
        _ => Part::Sums,
    }
}

pub(super) fn epilogue(trace: &mut Trace, y: Traced) -> Option<Traced> {
    let Node { kind, inputs, .. } = &trace.nodes[y];
    match (kind, &inputs[..]) {
        (Kind::Cast(DType::F32), &[x]) => extend(trace, x, Part::Cast, |_, step, _| {
            step.dtype = DType::F32;
            Some(())
        }),
        (&Kind::Map(Function::Activation(activation)), &[x]) => {
            let (source, views) = trace.behind_views(x);
            let fused = extend(trace, source, Part::Activation, |_, step, _| {
                step.activation = Some(activation);
                Some(())
            })?;
            trace.through_views(fused, views)
        }
        (&Kind::Map(Function::Binary(binary @ (Binary::Add | Binary::Mul))), &[a, b]) => {
            // A product that is done apart would cost more than a dequantization.
            let sides =
                if dequantized(trace, a).is_some() { [(b, a), (a, b)] } else { [(a, b), (b, a)] };
            sides.into_iter().filter(|(x, _)| x.shape() == y.shape()).find_map(|(x, other)| {
                match binary {
                    Binary::Mul => {
                        scale(trace, x, other).or_else(|| residual(trace, x, other, true))
                    }
                    _ => bias(trace, x, other).or_else(|| residual(trace, x, other, false)),
                }
            })
        }
        (Kind::Quantize, &[x, scale, zero]) => {
            let output =
                constant(trace, scale, zero).filter(|it| it.check("y", y.dtype()).is_ok())?;
            requantized(trace, x, (output, [scale, zero]), MOST_DEPTH)
        }
        _ => None,
    }
}

/// The step that computes `x`, with one more part, if it has room for that.
fn extend(
    trace: &mut Trace,
    x: Traced,
    part: Part,
    add: impl FnOnce(&mut Trace, &mut Int8, &mut Vec<Traced>) -> Option<()>,
) -> Option<Traced> {
    let Node { kind: Kind::Int8(step), inputs, uses, .. } = &trace.nodes[x] else { return None };
    // Each reader of a dequantization does it again, which is cheaper than reading floats.
    if last_part(step) >= part
        || (part == Part::Cast) != (step.dtype == DType::I32)
        || *uses > 1 && !is_dequantization(step)
    {
        return None;
    }
    let (mut step, mut inputs) = (step.clone(), inputs.clone());
    add(trace, &mut step, &mut inputs)?;
    trace.lower(Kind::Int8(step), &inputs).ok()
}

fn scale(trace: &mut Trace, x: Traced, factor: Traced) -> Option<Traced> {
    extend(trace, x, Part::Scale, |trace, step, inputs| {
        inputs.push(if factor.len() == 1 {
            factor
        } else {
            per_channel(trace, (step, inputs), x, factor)?
        });
        step.has_scale = true;
        Some(())
    })
}

fn bias(trace: &mut Trace, x: Traced, term: Traced) -> Option<Traced> {
    extend(trace, x, Part::Bias, |trace, step, inputs| {
        inputs.push(per_channel(trace, (step, inputs), x, term)?);
        step.has_bias = true;
        Some(())
    })
}

fn residual(trace: &mut Trace, x: Traced, term: Traced, multiplies: bool) -> Option<Traced> {
    extend(trace, x, Part::Residual, |trace, step, inputs| {
        let (residual, quantization) =
            dequantized(trace, term).unwrap_or((term, Quantization::NONE));
        inputs.push(trace.expand(residual, x.shape()).ok()?);
        (step.residual, step.multiplies) = (Some(quantization), multiplies);
        Some(())
    })
}

/// `values` as a list, if they vary only with the channels of the product that computes `x`.
fn per_channel(
    trace: &mut Trace,
    (step, inputs): (&Int8, &[Traced]),
    x: Traced,
    values: Traced,
) -> Option<Traced> {
    let axis = match step.weight(inputs)? {
        _ if step.is_conv() => 1,
        [_, _] => x.rank() - 1,
        _ => return None,
    };
    let (len, mut shape) = (x.shape()[axis], vec![1; x.rank()]);
    shape[axis] = len;
    trace.expand(values, &shape).and_then(|it| trace.reshape(it, &[len])).ok()
}

/// The bytes that quantizing `x` gives, if there is a way to them that stores no floats.
fn requantized(
    trace: &mut Trace,
    x: Traced,
    target: (Quantization, [Traced; 2]),
    depth: usize,
) -> Option<Traced> {
    let (output, [scale, zero]) = target;
    if let Some((bytes, _)) =
        dequantized(trace, x).filter(|it| it.0.dtype() == zero.dtype() && it.1 == output)
    {
        return Some(bytes);
    }
    let Node { kind, inputs, uses, .. } = &trace.nodes[x];
    match kind {
        Kind::Int8(_) => extend(trace, x, Part::Quantize, |_, step, _| {
            (step.dtype, step.output) = (zero.dtype(), output);
            Some(())
        }),
        // Quantizing keeps the order of numbers, so it may come before these. Max pooling would pass
        // NaN on, which bytes never stand for.
        Kind::MaxPool(_) if dequantized(trace, inputs[0]).is_none() => None,
        Kind::View(_) | Kind::MaxPool(_) | Kind::Concat(_) if *uses == 1 && depth > 0 => {
            let (kind, mut inputs, mut gains) = (kind.clone(), inputs.clone(), false);
            for input in &mut inputs {
                let bytes = requantized(trace, *input, target, depth - 1);
                gains |= bytes.is_some();
                *input =
                    bytes.or_else(|| trace.lower(Kind::Quantize, &[*input, scale, zero]).ok())?;
            }
            gains.then(|| trace.lower(kind, &inputs).ok())?
        }
        _ => None,
    }
}

fn is_dequantization(step: &Int8) -> bool {
    step.product.is_none() && last_part(step) == Part::Scale
}

/// The bytes that `x` is dequantized from, if their quantization is constant.
fn dequantized(trace: &Trace, x: Traced) -> Option<(Traced, Quantization)> {
    match (&trace.nodes[x].kind, &trace.nodes[x].inputs[..]) {
        (Kind::Int8(step), &[bytes, zero, scale]) if is_dequantization(step) => {
            Some((bytes, constant(trace, scale, zero).filter(|it| it.scale.is_normal())?))
        }
        _ => None,
    }
}

fn constant(trace: &Trace, scale: Traced, zero: Traced) -> Option<Quantization> {
    Some(Quantization::new(
        trace.number(scale)? as f32,
        only_integer(trace.known(zero)?.raw()) as i32,
    ))
}
