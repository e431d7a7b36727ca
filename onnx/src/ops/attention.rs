//! `Attention` and `RotaryEmbedding`.

use monokern::graph::{Op, Trace, Traced, Value};
use monokern::{Attention, Binary, Compare, DType, MatMul, Softmax, Tanh};

use super::reduce::{Reduction, along};
use super::support::{full, invalid, iota, with_scalar};
use crate::error::Result;
use crate::node::Node;

#[derive(Clone, Copy)]
struct Options {
    is_causal: bool,
    /// How far a query sees to the left and to the right, unless that is negative.
    window: [i64; 2],
    scale: Option<f64>,
    softcap: f64,
    precision: Option<DType>,
    /// Which stage of the scores is an output, if one is.
    shown: Option<usize>,
}

/// `x` as `(batch, heads, length, size)`. With three axes, its last holds so many heads.
fn by_heads(trace: &mut Trace, x: Traced, heads: Option<usize>) -> monokern::Result<Traced> {
    match (x.shape(), heads) {
        ([_, _, _, _], _) => Ok(x),
        (&[batch, len, width], Some(heads @ 1..)) => trace
            .reshape(x, &[batch, len, heads, width / heads])
            .and_then(|it| trace.permute(it, &[0, 2, 1, 3])),
        _ => invalid("input", "four axes, or three and a number of heads", x),
    }
}

/// The reverse, if the input had three axes.
fn like_input(trace: &mut Trace, y: Traced, input: Traced) -> monokern::Result<Traced> {
    let (&[batch, heads, len, size], 3) = (y.shape(), input.rank()) else { return Ok(y) };
    trace.permute(y, &[0, 2, 1, 3]).and_then(|it| trace.reshape(it, &[batch, len, heads * size]))
}

pub fn attention(node: &mut Node) -> Result<Vec<Value>> {
    let (query_heads, key_heads) = (node.size("q_num_heads")?, node.size("kv_num_heads")?);
    let options = Options {
        is_causal: node.flag("is_causal", false)?,
        window: [
            node.int("left_window_size")?.unwrap_or(-1),
            node.int("right_window_size")?.unwrap_or(-1),
        ],
        scale: node.float("scale")?,
        softcap: node.float("softcap")?.unwrap_or(0.0),
        precision: node.dtype("softmax_precision")?,
        shown: Some(node.size("qk_matmul_output_mode")?.unwrap_or(0)).filter(|_| node.outputs > 3),
    };
    if let Some(mode @ 4..) = options.shown {
        node.lacks(format_args!("qk_matmul_output_mode = {mode}"));
    }
    node.expand_several(
        4,
        move |trace, [input, key, value], [mask, past_key, past_value, lengths]| {
            let query = by_heads(trace, input, query_heads)?;
            let mut cached = |new, past: Option<Traced>| {
                by_heads(trace, new, key_heads)
                    .and_then(|new| past.map_or(Ok(new), |past| trace.concat(&[past, new], 2)))
            };
            let (key, value) = (cached(key, past_key)?, cached(value, past_value)?);
            let past = past_key.map_or(0, |it| it.shape()[2]);
            let is_plain = options.softcap == 0.0
                && options.shown.is_none()
                && options.precision.is_none_or(|it| it != DType::F64);
            // The kernel has a causal mask of its own, which starts at the first key.
            let kernel_masks = is_plain && options.is_causal && past == 0 && lengths.is_none();
            let limits = Options { is_causal: options.is_causal && !kernel_masks, ..options };
            let bias = limits.bias(trace, [query, key], (mask, past, lengths))?;
            let (y, scores) = if is_plain {
                let attention = options
                    .scale
                    .map_or(Attention::new(), |scale| Attention::new().scale(scale))
                    .causal(kernel_masks);
                (
                    trace.apply(
                        attention,
                        &Vec::from_iter([query, key, value].into_iter().chain(bias)),
                    )?,
                    None,
                )
            } else {
                options.spelled_out(trace, [query, key, value], bias)?
            };
            Ok([like_input(trace, y, input)?, key, value].into_iter().chain(scores).collect())
        },
    )
}

impl Options {
    /// What is added to the scores: the mask, and negative infinity for the keys that a query cannot see.
    fn bias(
        &self,
        trace: &mut Trace,
        [query, key]: [Traced; 2],
        (mask, past, lengths): (Option<Traced>, usize, Option<Traced>),
    ) -> monokern::Result<Option<Traced>> {
        let (queries, keys) = (query.shape()[2], key.shape()[2]);
        let (zero, hidden) =
            (trace.scalar(query.dtype(), 0.0)?, trace.scalar(query.dtype(), f64::NEG_INFINITY)?);
        let mut bias = match mask {
            Some(mask) if mask.dtype() == DType::Bool => Some(trace.select(mask, zero, hidden)?),
            mask => mask.map(|it| trace.cast(it, query.dtype())).transpose()?,
        };
        if let Some(short) = bias
            && let [rows @ .., len] = short.shape()
            && *len < keys
        {
            let rest = trace.expand(hidden, &[rows, &[keys - len]].concat())?;
            bias = Some(trace.concat(&[short, rest], rows.len())?);
        }

        let lengths = lengths.map(|it| trace.reshape(it, &[it.len(), 1, 1, 1])).transpose()?;
        let first = match lengths {
            Some(lengths) => with_scalar(trace, Binary::Sub, lengths, queries as f64)?,
            None => trace.scalar(DType::I64, past as f64)?,
        };
        let (row, column) = (iota(trace, queries, (0, 2))?, iota(trace, keys, (1, 2))?);
        let row = trace.add(row, first)?;
        let (left, right) = (self.window[0], if self.is_causal { 0 } else { self.window[1] });
        let mut limits = Vec::from_iter(lengths.map(|it| (Compare::Lt, it)));
        for (compare, op, reach) in
            [(Compare::Ge, Binary::Sub, left), (Compare::Le, Binary::Add, right)]
        {
            limits.extend(
                (reach >= 0)
                    .then(|| with_scalar(trace, op, row, reach.min(1 << 40) as f64))
                    .transpose()?
                    .map(|it| (compare, it)),
            );
        }
        for (compare, limit) in limits {
            let is_seen = trace.apply(compare, &[column, limit])?;
            bias = Some(trace.select(is_seen, bias.unwrap_or(zero), hidden)?);
        }
        Ok(bias)
    }

    /// The output, and the scores if they are shown.
    fn spelled_out(
        &self,
        trace: &mut Trace,
        [query, key, value]: [Traced; 3],
        bias: Option<Traced>,
    ) -> monokern::Result<(Traced, Option<Traced>)> {
        let mut for_each_head = |x: Traced| {
            let (&[batch, shared, len, size], heads) = (x.shape(), query.shape()[1]) else {
                unreachable!("it has four axes")
            };
            let apart = trace.reshape(x, &[batch, shared, 1, len, size])?;
            trace
                .expand(apart, &[batch, shared, heads / shared.max(1), len, size])
                .and_then(|it| trace.reshape(it, &[batch, heads, len, size]))
        };
        let (key, value) = (for_each_head(key)?, for_each_head(value)?);
        let (dtype, wide) = (
            query.dtype(),
            if self.precision == Some(DType::F64) {
                DType::F64
            } else {
                query.dtype().accumulator()
            },
        );
        let operands =
            [trace.cast(query, wide)?, trace.cast(key, wide).and_then(|it| trace.transpose(it))?];
        let scale = self.scale.unwrap_or((query.shape()[3] as f64).sqrt().recip());
        let raw = trace
            .apply(MatMul::new(), &operands)
            .and_then(|it| with_scalar(trace, Binary::Mul, it, scale))?;
        let mut capped = raw;
        if self.softcap != 0.0 {
            let share = with_scalar(trace, Binary::Div, raw, self.softcap)
                .and_then(|it| trace.apply(Tanh::new(), &[it]))?;
            capped = with_scalar(trace, Binary::Mul, share, self.softcap)?;
        }
        let biased = bias.map_or(Ok(capped), |bias| {
            trace.cast(bias, wide).and_then(|bias| trace.add(capped, bias))
        })?;
        let sees_none = along(trace, Reduction::Max, biased, &[3])
            .and_then(|it| with_scalar(trace, Compare::Eq, it, f64::NEG_INFINITY))?;
        let (zero, softmax) =
            (full(trace, wide, 0.0, &[])?, trace.apply(Softmax::new(-1), &[biased])?);
        let weights = trace.select(sees_none, zero, softmax)?;
        let y = trace
            .cast(value, wide)
            .and_then(|value| trace.apply(MatMul::new(), &[weights, value]))?;
        let shown = self.shown.and_then(|stage| [raw, capped, biased, weights].get(stage).copied());
        Ok((trace.cast(y, dtype)?, shown.map(|it| trace.cast(it, dtype)).transpose()?))
    }
}

pub fn rotary_embedding(node: &mut Node) -> Result<Vec<Value>> {
    let (is_interleaved, heads) = (node.flag("interleaved", false)?, node.size("num_heads")?);
    let rotated = node.size("rotary_embedding_dim")?.filter(|&it| it > 0);
    node.expand(move |trace, [input, cos, sin], [positions]| {
        let x = by_heads(trace, input, heads)?;
        let (size, half) = (x.shape()[3], rotated.unwrap_or(x.shape()[3]) / 2);
        let mut angles = |table: Traced| match positions
            .map_or(Ok(table), |it| trace.apply(Op::take(0), &[table, it]))?
        {
            rows if rows.rank() == 3 && rows.shape()[2] == half => {
                trace.reshape(rows, &[rows.shape()[0], 1, rows.shape()[1], half])
            }
            _ => invalid("cos_cache", format_args!("{half} angles for each position"), table),
        };
        let (cos, sin) = (angles(cos)?, angles(sin)?);
        let (step, second) = if is_interleaved { (2, 1) } else { (1, half) };
        let (a, b) = (
            trace.apply(Op::slice(3, 0, step, half), &[x])?,
            trace.apply(Op::slice(3, second, step, half), &[x])?,
        );
        let [a_cos, b_sin, a_sin, b_cos] =
            [(a, cos), (b, sin), (a, sin), (b, cos)].map(|(x, angle)| trace.mul(x, angle));
        let mut parts = vec![trace.sub(a_cos?, b_sin?)?, trace.add(a_sin?, b_cos?)?];
        if is_interleaved {
            let columns = parts
                .iter()
                .map(|it| trace.reshape(*it, &[a.shape(), &[1]].concat()))
                .collect::<monokern::Result<Vec<_>>>()?;
            parts = vec![
                trace
                    .concat(&columns, 4)
                    .and_then(|it| trace.reshape(it, &[&x.shape()[..3], &[2 * half]].concat()))?,
            ];
        }
        parts.push(trace.slice(x, 3, 2 * half..size)?);
        trace.concat(&parts, 3).and_then(|y| like_input(trace, y, input))
    })
}
