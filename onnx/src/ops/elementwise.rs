//! The elementwise operators that have attributes, or take more than one of monokern's.

use monokern::graph::{Op, Value};
use monokern::{
    Binary, Clamp, Compare, DType, Elu, Gelu, GeluTanh, Hardsigmoid, LeakyRelu, Nonlinearity,
    PRelu, Unary,
};

use super::support::{broadcast, compute, fill, full, invalid, read_one, with_scalar};
use crate::error::Result;
use crate::node::Node;

pub fn elu(node: &mut Node) -> Result<Vec<Value>> {
    let alpha = node.float("alpha")?.unwrap_or(1.0);
    node.apply::<1>(Elu::new().alpha(alpha))
}

pub fn leaky_relu(node: &mut Node) -> Result<Vec<Value>> {
    let alpha = node.float("alpha")?.unwrap_or(0.01f32.into());
    node.apply::<1>(LeakyRelu::new().negative_slope(alpha))
}

pub fn gelu(node: &mut Node) -> Result<Vec<Value>> {
    let gelu: Nonlinearity = node
        .choice("approximate", &[("none", Gelu::new().into()), ("tanh", GeluTanh::new().into())])?;
    node.apply::<1>(gelu)
}

pub fn hard_sigmoid(node: &mut Node) -> Result<Vec<Value>> {
    let (alpha, beta) =
        (node.float("alpha")?.unwrap_or(0.2f32.into()), node.float("beta")?.unwrap_or(0.5));
    if (alpha as f32, beta) == (1.0 / 6.0, 0.5) {
        return node.apply::<1>(Hardsigmoid::new());
    }
    node.expand(move |trace, [x], []| {
        let scaled = with_scalar(trace, Binary::Mul, x, alpha)?;
        let shifted = with_scalar(trace, Binary::Add, scaled, beta)?;
        trace.apply(Clamp::new().min(0.0).max(1.0), &[shifted])
    })
}

pub fn clip(node: &mut Node) -> Result<Vec<Value>> {
    if node.opset < 11 {
        let limits = [
            node.float("min")?.unwrap_or(f32::MIN.into()),
            node.float("max")?.unwrap_or(f32::MAX.into()),
        ];
        return node.apply::<1>(Clamp::new().min(limits[0].min(limits[1])).max(limits[1]));
    }
    node.expand(|trace, [x], [min, max]| {
        let limit = |limit: Option<_>, default| match limit {
            Some(limit) => {
                trace.known(limit).filter(|_| limit.len() == 1)?.to_vec::<f64>().ok()?.pop()
            }
            None => Some(default),
        };
        match (limit(min, f64::NEG_INFINITY), limit(max, f64::INFINITY)) {
            (Some(min), Some(max)) if min <= max && x.dtype().is_float() => {
                trace.apply(Clamp::new().min(min).max(max), &[x])
            }
            _ => [(Binary::Maximum, min), (Binary::Minimum, max)].into_iter().try_fold(
                x,
                |x, (op, limit)| {
                    limit.map_or(Ok(x), |limit| {
                        trace.reshape(limit, &[]).and_then(|limit| trace.apply(op, &[x, limit]))
                    })
                },
            ),
        }
    })
}

pub fn prelu(node: &mut Node) -> Result<Vec<Value>> {
    node.expand(|trace, [x, slope], []| {
        let channels = x
            .rank()
            .checked_sub(1)
            .and_then(|back| slope.shape().get(slope.rank().checked_sub(back)?));
        let is_per_channel =
            slope.len() == 1 || channels == Some(&slope.len()) && x.shape()[1] == slope.len();
        if x.dtype().is_float() && is_per_channel && slope.rank() <= x.rank() {
            let slopes = trace.reshape(slope, &[slope.len()])?;
            return trace.apply(PRelu::new(), &[x, slopes]);
        }
        let (is_negative, sloped) =
            (with_scalar(trace, Compare::Lt, x, 0.0)?, trace.mul(x, slope)?);
        trace.select(is_negative, sloped, x)
    })
}

pub fn reciprocal(node: &mut Node) -> Result<Vec<Value>> {
    node.expand(|trace, [x], []| trace.scalar(x.dtype(), 1.0).and_then(|one| trace.div(one, x)))
}

pub fn sign(node: &mut Node) -> Result<Vec<Value>> {
    node.expand(|trace, [x], []| {
        [(Compare::Gt, 1.0), (Compare::Lt, -1.0)].into_iter().try_fold(x, |y, (compare, sign)| {
            let (holds, sign) =
                (with_scalar(trace, compare, x, 0.0)?, trace.scalar(x.dtype(), sign)?);
            trace.select(holds, sign, y)
        })
    })
}

pub fn is_inf(node: &mut Node) -> Result<Vec<Value>> {
    let signs = (node.flag("detect_negative", true)?, node.flag("detect_positive", true)?);
    node.expand(move |trace, [x], []| {
        let x = match signs {
            (true, true) => trace.apply(Unary::Abs, &[x])?,
            (true, false) => trace.apply(Unary::Neg, &[x])?,
            (false, true) => x,
            (false, false) => return full(trace, DType::Bool, 0.0, x.shape()),
        };
        with_scalar(trace, Compare::Eq, x, f64::INFINITY)
    })
}

pub fn pow(node: &mut Node) -> Result<Vec<Value>> {
    node.expand(|trace, [base, exponent], []| {
        // A narrower exponent loses nothing in the type of the base.
        let dtype = match (base.dtype(), exponent.dtype()) {
            (base, exponent)
                if base == exponent || base == DType::F32 && exponent != DType::F64 =>
            {
                base
            }
            (base, exponent) if !base.is_float() && !exponent.is_float() => DType::I64,
            (DType::F16 | DType::Bf16, exponent) if exponent != DType::F64 => DType::F32,
            _ => DType::F64,
        };
        let operands = [trace.cast(base, dtype)?, trace.cast(exponent, dtype)?];
        trace.apply(Binary::Pow, &operands).and_then(|it| trace.cast(it, base.dtype()))
    })
}

pub fn modulo(node: &mut Node) -> Result<Vec<Value>> {
    // The remainder has the sign of the dividend, or else that of the divisor.
    let truncates = node.flag("fmod", false)?;
    node.expand(move |trace, [a, b], []| {
        let shape = broadcast(a.shape(), b.shape());
        let operands = [trace.expand(a, &shape)?, trace.expand(b, &shape)?];
        let y = if a.dtype().is_float() {
            compute(trace, ("Mod", &shape), operands, move |[a, b]: [&[f64]; 2], y| {
                fill(y, |i| {
                    Ok(match a[i] % b[i] {
                        rest if truncates => rest,
                        0.0 => 0f64.copysign(b[i]),
                        rest => {
                            if (rest < 0.0) == (b[i] < 0.0) {
                                rest
                            } else {
                                rest + b[i]
                            }
                        }
                    })
                })
            })
        } else {
            compute(trace, ("Mod", &shape), operands, move |[a, b]: [&[i64]; 2], y| {
                fill(y, |i| match (b[i] != 0).then(|| a[i].wrapping_rem(b[i])) {
                    Some(rest) if truncates || rest == 0 || (rest < 0) == (b[i] < 0) => Ok(rest),
                    Some(rest) => Ok(rest + b[i]),
                    None => invalid("divisor", "an integer other than zero", 0),
                })
            })
        };
        trace.cast(y?, a.dtype())
    })
}

/// A function for which monokern has no kernel.
pub fn on_host(
    node: &mut Node,
    name: &'static str,
    function: fn(f64) -> f64,
) -> Result<Vec<Value>> {
    node.expand(move |trace, [x], []| {
        let y = compute(trace, (name, x.shape()), [x], move |[x]: [&[f64]; 1], y| {
            fill(y, |i| Ok(function(x[i])))
        })?;
        trace.cast(y, x.dtype())
    })
}

pub fn variadic(node: &mut Node, op: Binary) -> Result<Vec<Value>> {
    Ok(node
        .variadic()?
        .into_iter()
        .reduce(|a, b| node.graph.apply(op, &[a, b]))
        .into_iter()
        .collect())
}

/// These attributes are about floats of eight bits alone, which no cast here takes or gives.
fn skip_narrow_options(node: &mut Node) -> Result<()> {
    node.int("saturate").and(node.text("round_mode")).map(drop)
}

pub fn cast(node: &mut Node) -> Result<Vec<Value>> {
    skip_narrow_options(node)?;
    let dtype = node.required("to", Node::dtype)?;
    node.apply::<1>(Op::cast(dtype))
}

pub fn cast_like(node: &mut Node) -> Result<Vec<Value>> {
    skip_narrow_options(node)?;
    node.expand(|trace, [x, like], []| trace.cast(x, like.dtype()))
}

/// Outside training it passes everything on, whatever its ratio and its seed are.
pub fn dropout(node: &mut Node) -> Result<Vec<Value>> {
    node.float("ratio").and(node.int("seed"))?;
    let (_, [_, is_training]) = node.operands::<1, 2>()?;
    if is_training
        .and_then(|it| node.graph.known(it))
        .is_some_and(|it| it.shape().is_empty() && it.to_vec::<bool>() == Ok(vec![true]))
    {
        node.lacks("training_mode");
    }
    node.expand_several(2, |trace, [x], [_, is_training]| {
        if is_training.map(|it| read_one(trace, it)).transpose()? == Some(true) {
            return invalid("training_mode", "false", true);
        }
        Ok(vec![x, full(trace, DType::Bool, 1.0, x.shape())?])
    })
}
