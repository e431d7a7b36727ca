//! Fused attention.
//!
//! PyTorch saves the logarithm of each query's sum of exponentials. We save the largest score and the
//! inverse of the sum relative to it. Each is converted to the other, so either kernel can follow either.

use monokern::{Attention, Element, Layout, Result, Tensor, TensorRef, View};

use super::gains::check_product;
use crate::torch::call::{Call, OPTION, Outcome, SHAPE, SMALL, require};
use crate::torch::strides::like;

pub fn forward<T: Element>(call: &Call) -> Outcome {
    let (attention, [query, key, value], bias) = resolve::<T>(call)?;
    call.unless(fills_blocks(&query, &key), SMALL)?;
    let rows = &query.shape()[..3];
    let (mut y, mut logs) =
        (call.output(like(query.layout())?)?, call.output(heads_inside(rows)?)?);
    call.compute(|| {
        let mut statistics = Tensor::<T::Acc>::zeros(&[rows, &[2]].concat())?;
        attention.forward_into(
            &query,
            &key,
            &value,
            None,
            bias.as_deref(),
            Some(&mut statistics),
            &mut y,
        )?;
        let all = statistics.as_slice().expect("it is row-major");
        let layout = Layout::strided(rows, &statistics.strides()[..3])?;
        let (largest, inverse) =
            (View::with_layout(all, layout)?, View::with_layout(&all[1..], layout)?);
        // A query that sees no key saves zero.
        largest.zip_into(&inverse, &mut logs, |largest, inverse| match inverse.widen() {
            0.0 => inverse,
            inverse => T::Acc::narrow(largest.widen() - inverse.ln()),
        })
    })?;
    call.finish((y, logs))
}

pub fn backward<T: Element>(call: &Call) -> Outcome {
    let (attention, [query, key, value], bias) = resolve::<T>(call)?;
    let (dy, y, logs) =
        (call.input("grad_out")?, call.input("out")?, call.input::<T::Acc>("logsumexp")?);
    // The stock backward pass is slow in 16 bits at any size.
    call.unless(fills_blocks(&query, &key) || T::DTYPE != T::Acc::DTYPE, SMALL)?;
    require(logs.shape() == &query.shape()[..3], SHAPE)?;
    let gradient = |of: &TensorRef<T>| call.output(heads_inside(of.shape())?);
    let (mut dquery, mut dkey, mut dvalue) =
        (gradient(&query)?, gradient(&key)?, gradient(&value)?);
    call.compute(|| {
        let pairs = logs.iter().flat_map(|log| [log, T::Acc::narrow(1.0)]).collect();
        let statistics = Tensor::from_vec(pairs, &[logs.shape(), &[2]].concat())?;
        let bias = bias.as_deref();
        attention.backward_into(
            &query,
            &key,
            &value,
            None,
            bias,
            &statistics,
            &y,
            &dy,
            &mut dquery,
            &mut dkey,
            &mut dvalue,
        )
    })?;
    call.finish((dquery, dkey, dvalue))
}

type Inputs<'a, T> = (Attention, [View<'a, T>; 3], Option<View<'a, T>>);

/// The descriptor, the query, the key and the value, and the additive mask.
fn resolve<'a, T: Element>(call: &'a Call) -> Outcome<Inputs<'a, T>> {
    check_product(call, T::DTYPE)?;
    let (query, key, value) = (call.input("query")?, call.input("key")?, call.input("value")?);
    let bias = call.optional("attn_mask")?;
    require(
        query.shape().len() == 4 && key.shape().len() == 4 && key.shape() == value.shape(),
        SHAPE,
    )?;
    require(bias.as_ref().is_none_or(|it| matches!(it.shape().len(), 2 | 4)), SHAPE)?;
    require(call.get::<f64>("dropout_p")? == 0.0, OPTION)?;
    let attention = Attention::new().causal(call.get("is_causal")?);
    let attention = call.get::<Option<f64>>("scale")?.map_or(attention, |it| attention.scale(it));
    Ok((attention, [query, key, value], bias))
}

/// The kernels work on blocks of queries, and stage each head's keys.
fn fills_blocks<T: Element>(query: &TensorRef<T>, key: &TensorRef<T>) -> bool {
    query.shape()[2] >= 16 && query.shape()[2].saturating_mul(key.shape()[2]) >= 64 * 64
}

/// The dense layout in which the heads, axis 1, lie inside the positions, axis 2.
fn heads_inside(shape: &[usize]) -> Result<Layout> {
    let mut swapped = shape.to_vec();
    swapped.swap(1, 2);
    let mut strides = Layout::row_major(&swapped)?.strides().to_vec();
    strides.swap(1, 2);
    Layout::strided(shape, &strides)
}
