//! Scaled dot-product attention.

use monokern_formulas::Formula;
use monokern_macros::operator;

use super::broadcast::{self, with_rank};
use super::kinds::{AccIn, AccOut, BoolIn, In, Out};
use super::unary::map;
use super::{check_optional, check_shape};
use crate::backend::{AttentionBackward, Backend, RawAttention};
use crate::error::{Error, Result};
use crate::tensor::{Layout, Strided};

/// `y = softmax(scale × query · keyᵀ + bias) · value`, as in
/// `torch.nn.functional.scaled_dot_product_attention`. No score is stored, so memory is linear in the
/// lengths, in both passes.
///
/// | tensor | shape |
/// | --- | --- |
/// | `query` | `(N, H, L, E)` |
/// | `key` | `(N, H_kv, S, E)` |
/// | `value` | `(N, H_kv, S, E_v)` |
/// | `mask`, `bias` | any that broadcasts to `(N, H, L, S)` |
/// | `y` | `(N, H, L, E_v)` |
/// | `statistics` | `(N, H, L, 2)`, of type [`Element::Acc`](crate::Element::Acc) |
///
/// All may lack `N`, or `N` and `H`. If `H_kv` is less than `H` it must divide it, and neighbouring heads
/// of the queries share one of the keys. Any strides will do, so heads can be views of one projection.
///
/// A query sees a key where `mask` is true, where `bias` is not −∞, and if it is
/// [causal](Self::causal) only up to its own index. One that sees no key gives zeros, and no gradient.
/// A hidden key and its value must still be finite. `bias` has no gradient.
///
/// ```
/// use monokern::{Attention, Tensor};
///
/// let (query, key) = (Tensor::<f32>::zeros(&[1, 2, 3, 8])?, Tensor::zeros(&[1, 1, 3, 8])?);
/// let value = Tensor::from_vec(vec![2.0, 4.0, 12.0], &[1, 1, 3, 1])?;
/// let attention = Attention::new().causal(true);
/// let mut y = attention.forward(&query, &key, &value, None, None)?;
/// assert_eq!(y.to_vec()?, [2.0, 3.0, 6.0, 2.0, 3.0, 6.0]);
///
/// let (mut statistics, dy) = (Tensor::zeros(&[1, 2, 3, 2])?, Tensor::full(y.shape(), 1.0)?);
/// attention.forward_into(&query, &key, &value, None, None, Some(&mut statistics), &mut y)?;
/// let (dquery, dkey, dvalue) = attention.backward(&query, &key, &value, None, None, &statistics, &y, &dy)?;
/// assert_eq!(format!("{:.3}", dvalue.to_vec()?[2]), "0.667");
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Attention {
    scale: Option<f64>,
    is_causal: bool,
}

/// The row-major layout of `query`'s shape with another last axis.
fn with_columns(query: &[usize], columns: usize) -> Result<Layout> {
    let ([leading @ .., _], 2..=4) = (query, query.len()) else {
        return Err(Error::shape("query", "two to four axes", query));
    };
    let mut shape = [columns; 4];
    shape[..leading.len()].copy_from_slice(leading);
    Layout::row_major(&shape[..query.len()])
}

/// A tensor with its heads split among so many of the keys'.
fn grouped<B>(view: Strided<B>, heads: usize) -> Strided<B> {
    with_rank(view, 4).split(1, heads)
}

#[operator(attention, optional)]
impl Attention {
    /// Attention in which each query may see every key, with a scale of `1 / sqrt(E)`.
    pub const fn new() -> Self {
        Self { scale: None, is_causal: false }
    }

    /// Sets the factor of the products.
    pub const fn scale(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Whether query `i` sees only the keys up to `i`, whatever the two lengths are. So queries that
    /// continue from earlier keys need a `mask` instead.
    pub const fn causal(self, is_causal: bool) -> Self {
        Self { is_causal, ..self }
    }

    /// Returns the row-major output. The other form also fills `statistics`, which the backward pass
    /// needs: each query's largest score, and the inverse of the sum of its weights.
    #[pass(y = with_columns(query.shape(), value.shape().last().map_or(0, |&it| it)), statistics = with_columns(query.shape(), 2))]
    fn forward(
        &self,
        device: &impl Backend,
        query: In,
        key: In,
        value: In,
        mask: Option<BoolIn>,
        bias: Option<In>,
        statistics: Option<AccOut>,
        y: Out,
    ) -> Result<()> {
        let job = self.resolve([query, key, value], [mask, bias])?;
        check_shape(
            "y",
            y.shape(),
            self.forward_layout_of_y(query.layout(), value.layout())?.shape(),
        )?;
        check_optional("statistics", &statistics, with_columns(query.shape(), 2)?.shape())?;
        let Some(job) = job.filter(|_| !y.layout().is_empty() || statistics.is_some()) else {
            return Ok(());
        };
        let heads = job.key.shape()[1];
        device.attention_forward(&job, statistics.map(|it| grouped(it, heads)), grouped(y, heads))
    }

    /// Returns the gradients of the query, the key and the value, given what the forward pass gave and
    /// the gradient of its output.
    #[pass(dquery = Layout::row_major(query.shape()), dkey = Layout::row_major(key.shape()), dvalue = Layout::row_major(value.shape()))]
    fn backward(
        &self,
        device: &impl Backend,
        query: In,
        key: In,
        value: In,
        mask: Option<BoolIn>,
        bias: Option<In>,
        statistics: AccIn,
        y: In,
        dy: In,
        dquery: Out,
        dkey: Out,
        dvalue: Out,
    ) -> Result<()> {
        let job = self.resolve([query, key, value], [mask, bias])?;
        check_shape("statistics", statistics.shape(), with_columns(query.shape(), 2)?.shape())?;
        check_shape(
            "y",
            y.shape(),
            self.forward_layout_of_y(query.layout(), value.layout())?.shape(),
        )?;
        check_shape("dy", dy.shape(), y.shape())?;
        check_shape("dquery", dquery.shape(), query.shape())?;
        check_shape("dkey", dkey.shape(), key.shape())?;
        check_shape("dvalue", dvalue.shape(), value.shape())?;
        let gradients = [dquery, dkey, dvalue];
        let Some(forward) = job.filter(|_| !y.layout().is_empty() && !value.layout().is_empty())
        else {
            return gradients
                .into_iter()
                .try_for_each(|it| map(device, (Formula::Fill, 0.0), &[], it));
        };
        let heads = forward.key.shape()[1];
        let [statistics, y, dy] = [statistics, y, dy].map(|it| grouped(it, heads));
        device.attention_backward(
            &AttentionBackward { forward, statistics, y, dy },
            gradients.map(|it| grouped(it, heads)),
        )
    }

    /// Checks the inputs, and returns them as a backend takes them, unless there are no queries.
    fn resolve<'a>(
        &self,
        [query, key, value]: [In<'a>; 3],
        [mask, bias]: [Option<In<'a>>; 2],
    ) -> Result<Option<RawAttention<'a>>> {
        let rank = with_columns(query.shape(), 1)?.rank();
        let shape = |view: In| {
            if view.shape().len() == rank {
                with_rank(view, 4).shape().try_into().ok()
            } else {
                None
            }
        };
        let [batch, heads, len, size]: [usize; 4] = shape(query).expect("it has that rank");
        if size == 0 {
            return Err(Error::shape("query", "a last axis that is not empty", query.shape()));
        }
        let fits = |&[n, shared, _, columns]: &[usize; 4]| {
            [n, columns] == [batch, size] && heads.is_multiple_of(shared)
        };
        let Some([_, shared, keys, _]) = shape(key).filter(fits) else {
            let expected = format_args!(
                "the rank and the last axis of the query's {:?}, any batch that it has, and a divisor of any heads",
                query.shape()
            );
            return Err(Error::shape("key", expected, key.shape()));
        };
        if shape(value).is_none_or(|it| it[..3] != [batch, shared, keys]) {
            return Err(Error::shape(
                "value",
                format_args!("the key's shape {:?}, with any last axis", key.shape()),
                value.shape(),
            ));
        }
        let scale = self.scale.unwrap_or((size as f64).sqrt().recip());
        if !scale.is_finite() {
            return Err(Error::option("scale", "a finite number", scale));
        }
        let scores = &[batch, heads, len, keys][4 - rank..];
        let [mask, bias] = [("mask", mask), ("bias", bias)]
            .map(|(name, it)| it.map(|it| broadcast::to(scores, name, it)).transpose());
        let (mask, bias) = (mask?, bias?);
        Ok((!query.layout().is_empty()).then(|| {
            let ([query, key, value], [mask, bias]) = (
                [query, key, value].map(|it| grouped(it, shared)),
                [mask, bias].map(|it| it.map(|it| grouped(it, shared))),
            );
            RawAttention { query, key, value, mask, bias, scale, is_causal: self.is_causal }
        }))
    }
}
