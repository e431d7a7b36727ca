//! The operators that make a tensor of attributes, of shapes or of chance.

use std::f64::consts::TAU;
use std::sync::{Arc, Mutex, PoisonError};

use fastrand::Rng;
use monokern::graph::{Array, Op, Traced, Value};
use monokern::{Compare, DType};

use super::support::{compute, constant as list, fill, invalid, iota, read_one, read_sizes};
use crate::error::{Error, Result};
use crate::node::Node;

pub fn constant(node: &mut Node) -> Result<Vec<Value>> {
    node.operands::<0, 0>()?;
    let forms = [
        node.tensor("value")?.map(Ok),
        node.float("value_float")?.map(|it| Array::from_slice(&[it as f32], &[])),
        node.int("value_int")?.map(|it| Array::from_slice(&[it], &[])),
        node.floats("value_floats")?.map(|it| Array::from_slice(&it, &[it.len()])),
        node.ints("value_ints")?.map(|it| Array::from_slice(&it, &[it.len()])),
    ];
    let array = forms
        .into_iter()
        .flatten()
        .next()
        .ok_or_else(|| Error::lacks("Constant with strings or a sparse value"))?;
    Ok(vec![node.graph.constant(array?)])
}

pub fn constant_of_shape(node: &mut Node) -> Result<Vec<Value>> {
    let value = node.tensor("value")?.map_or_else(|| Array::from_slice(&[0f32], &[]), Ok)?;
    node.expand(move |trace, [shape], []| {
        let (value, shape) = (trace.constant(value.clone())?, read_sizes(trace, shape)?);
        trace.reshape(value, &[]).and_then(|it| trace.expand(it, &shape))
    })
}

pub fn shape(node: &mut Node) -> Result<Vec<Value>> {
    let ends = [node.int("start")?.unwrap_or(0), node.int("end")?.unwrap_or(i64::MAX)];
    node.expand(move |trace, [x], []| {
        let rank = x.rank() as i64;
        let [start, end] =
            ends.map(|it| if it < 0 { it + rank } else { it }.clamp(0, rank) as usize);
        let lengths = Vec::from_iter(x.shape()[start.min(end)..end].iter().map(|&len| len as i64));
        list(trace, &lengths, &[lengths.len()])
    })
}

pub fn size(node: &mut Node) -> Result<Vec<Value>> {
    node.expand(|trace, [x], []| list(trace, &[x.len() as i64], &[]))
}

pub fn range(node: &mut Node) -> Result<Vec<Value>> {
    // It is computed in `f64`, which is as wide as can be asked for.
    node.dtype("stash_type")?;
    node.expand(|trace, operands: [Traced; 3], []| {
        let y = if operands[0].dtype().is_float() {
            let [start, limit, delta] = operands.map(|it| read_one::<f64>(trace, it));
            let (start, limit, delta) = (start?, limit?, delta?);
            let len = match ((limit - start) / delta).ceil() {
                len if len.is_finite() => len as usize,
                _ => return invalid("delta", "a range that ends", [start, limit, delta]),
            };
            compute(trace, ("Range", &[len]), [], move |[]: [&[f64]; 0], y| {
                fill(y, |i| Ok(start + i as f64 * delta))
            })
        } else {
            let [start, limit, delta] =
                operands.map(|it| read_one::<i64>(trace, it).map(i128::from));
            let (start, limit, delta) = (start?, limit?, delta?);
            let Some(len) = (limit - start + delta - delta.signum()).checked_div(delta) else {
                return invalid("delta", "a step other than zero", 0);
            };
            let len = len.max(0).try_into().unwrap_or(usize::MAX);
            compute(trace, ("Range", &[len]), [], move |[]: [&[i64]; 0], y| {
                fill(y, |i| Ok((start + i as i128 * delta) as i64))
            })
        };
        trace.cast(y?, operands[0].dtype())
    })
}

pub fn trilu(node: &mut Node) -> Result<Vec<Value>> {
    let keeps = if node.flag("upper", true)? { Compare::Ge } else { Compare::Le };
    node.expand(move |trace, [x], [k]| {
        let &[.., rows, columns] = x.shape() else {
            return invalid("input", "two axes or more", x);
        };
        if x.is_empty() {
            return Ok(x);
        }
        let (row, column) = (iota(trace, rows, (0, 2))?, iota(trace, columns, (1, 2))?);
        let k = match k {
            Some(k) => trace.reshape(k, &[])?,
            None => trace.scalar(DType::I64, 0.0)?,
        };
        let diagonal = trace.sub(column, row)?;
        let (is_kept, zero) = (trace.apply(keeps, &[diagonal, k])?, trace.scalar(x.dtype(), 0.0)?);
        trace.select(is_kept, x, zero)
    })
}

pub fn random_normal_like(node: &mut Node) -> Result<Vec<Value>> {
    let (mean, scale) = (node.float("mean")?.unwrap_or(0.0), node.float("scale")?.unwrap_or(1.0));
    // The transform of Box and Muller.
    random_like(node, move |rng| {
        mean + scale * (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos()
    })
}

pub fn random_uniform_like(node: &mut Node) -> Result<Vec<Value>> {
    let (low, high) = (node.float("low")?.unwrap_or(0.0), node.float("high")?.unwrap_or(1.0));
    random_like(node, move |rng| low + (high - low) * rng.f64())
}

/// With a seed, each model that is loaded draws the same sequence over its runs.
fn random_like(
    node: &mut Node,
    draw: impl Fn(&mut Rng) -> f64 + Copy + Send + Sync + 'static,
) -> Result<Vec<Value>> {
    let rng = Arc::new(Mutex::new(
        node.float("seed")?.map_or_else(Rng::new, |seed| Rng::with_seed(seed.to_bits())),
    ));
    let dtype = node.dtype("dtype")?;
    node.expand(move |trace, [like], []| {
        let rng = Arc::clone(&rng);
        let source = Op::source("Random", like.shape(), move |y| {
            let mut rng = rng.lock().unwrap_or_else(PoisonError::into_inner).fork();
            fill(y, |_| Ok(draw(&mut rng)))
        });
        trace.apply(source, &[]).and_then(|it| trace.cast(it, dtype.unwrap_or(like.dtype())))
    })
}
