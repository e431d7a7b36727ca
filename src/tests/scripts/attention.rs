//! Attention, against a reference that holds every score.

use proptest::prelude::*;
use proptest::sample::select;

use super::{Script, Scripted, bounded, broadcast};
use crate::testing::array::{Array, sum};
use crate::tests::judge::Large;
use crate::{Attention, DType};

#[derive(Clone, Debug)]
pub struct AttentionCase {
    /// The batch, the heads of the keys, and the heads of the queries to each.
    heads: [usize; 3],
    /// Those of the queries and of the keys.
    lens: [usize; 2],
    /// Those of the keys and of the values.
    widths: [usize; 2],
    /// For a mask and for a bias, a bit for each axis of the scores along which it is repeated.
    masks: [Option<u8>; 2],
    is_causal: bool,
    scale: Option<f64>,
}

pub fn attention() -> impl Strategy<Value = AttentionCase> {
    let len = || prop_oneof![1 => Just(0usize), 14 => 1..12usize, 4 => 15..36usize];
    let width = || prop_oneof![12 => 1..10usize, 3 => select(&[16, 17, 33][..])];
    let heads = (prop_oneof![1 => Just(0), 30 => 1..=2usize], 1..=2usize, 1..=3usize);
    let masks = prop::array::uniform(prop::option::weighted(0.4, 0..16u8));
    let options = (masks, any::<bool>(), prop::option::of(select(&[1.0, -0.5, 12.0][..])));
    (heads, [len(), len()], [width(), width()], options).prop_map(
        |(heads, lens, widths, (masks, is_causal, scale))| AttentionCase {
            heads: heads.into(),
            lens,
            widths,
            masks,
            is_causal,
            scale,
        },
    )
}

impl Large for AttentionCase {
    fn large() -> Vec<Self> {
        let case = |heads, lens, widths, masks, is_causal| Self {
            heads,
            lens,
            widths,
            masks,
            is_causal,
            scale: None,
        };
        vec![
            case([1, 1, 1], [270, 140], [8, 5], [None; 2], true),
            case([1, 2, 2], [20, 135], [3, 9], [Some(4), Some(2)], false),
            case([1, 1, 1], [3, 4], [130, 131], [None; 2], false),
        ]
    }
}

/// One query's view of the keys.
struct Weights {
    each: Vec<f64>,
    /// The largest score and the inverse of the sum.
    statistics: [f64; 2],
    /// By how much the exponentials magnify a rounding of the scores.
    condition: f64,
}

fn row(array: &Array, index: usize) -> &[f64] {
    &array.values[index * array.shape[3]..][..array.shape[3]]
}

/// The product of two rows, and its magnitude.
fn dot(a: &[f64], b: &[f64]) -> [f64; 2] {
    let products = || a.iter().zip(b).map(|(a, b)| a * b);
    [sum(products()), sum(products().map(f64::abs))]
}

/// Rows of terms that are yet to be added up, each with its magnitude.
struct Totals(Vec<usize>, Vec<[f64; 2]>);

impl Totals {
    fn like(shape: &[usize]) -> Self {
        Self(shape.to_vec(), vec![[0.0; 2]; shape.iter().product()])
    }

    fn add(&mut self, index: usize, [factor, size]: [f64; 2], values: &[f64]) {
        for (total, value) in self.1[index * values.len()..].iter_mut().zip(values) {
            *total = [total[0] + factor * value, total[1] + (size * value).abs()];
        }
    }
}

impl Scripted for AttentionCase {
    fn script(&self, script: &mut Script) {
        let Self {
            heads: [batch, shared, sharers], lens: [len, keys], widths: [size, width], ..
        } = *self;
        let (heads, scale) = (shared * sharers, self.scale.unwrap_or((size as f64).sqrt().recip()));
        let [query, key, value, dy] = [
            ("query", heads, len, size),
            ("key", shared, keys, size),
            ("value", shared, keys, width),
            ("dy", heads, len, width),
        ]
        .map(|(name, heads, rows, columns)| script.input(name, &[batch, heads, rows, columns]));
        let (scores, nothing) = ([batch, heads, len, keys], |value| Array::new(&[], [value]));
        let [mask, bias] = self.masks.map(|it| {
            it.map(|bits| {
                Vec::from_iter(
                    (0..4).map(|axis| if bits >> axis & 1 == 1 { 1 } else { scores[axis] }),
                )
            })
        });
        let mask = mask.map_or(nothing(1.0), |shape| {
            let flags = Array::from_fn(&shape, |_| f64::from(script.random().below(3) > 0));
            script.given("mask", DType::Bool, &flags)
        });
        let bias = bias.map_or(nothing(0.0), |shape| {
            script.mapped("bias", &shape, |it| if it < -0.7 { f64::NEG_INFINITY } else { 3.0 * it })
        });
        let [mask, bias] = [mask, bias].map(|it| broadcast(&it, &scores));

        // Queries and keys are numbered through all the heads.
        let keys_of = |index: usize| (0..keys).map(move |key| index / len / sharers * keys + key);
        let weights = Vec::from_iter((0..batch * heads * len).map(|index| {
            let scores = Vec::from_iter(keys_of(index).zip(0..).map(|(at, number)| {
                let ([product, size], added) =
                    (dot(row(&query, index), row(&key, at)), row(&bias, index)[number]);
                let is_seen = row(&mask, index)[number] == 1.0
                    && added.is_finite()
                    && (!self.is_causal || number <= index % len);
                if is_seen {
                    [scale * product + added, scale.abs() * size + added.abs()]
                } else {
                    [f64::NEG_INFINITY, 0.0]
                }
            }));
            let [max, size] =
                [0, 1].map(|i| scores.iter().map(|it| it[i]).fold(f64::NEG_INFINITY, f64::max));
            let terms = Vec::from_iter(
                scores.iter().map(|it| if max.is_finite() { libm::exp(it[0] - max) } else { 0.0 }),
            );
            let inverse = if max.is_finite() { sum(terms.iter().copied()).recip() } else { 0.0 };
            Weights {
                each: terms.iter().map(|it| it * inverse).collect(),
                statistics: [max, inverse],
                condition: 1.0 + 2.0 * size.max(0.0),
            }
        }));
        let pairs = || {
            weights.iter().enumerate().flat_map(|(index, it)| {
                keys_of(index)
                    .zip(&it.each)
                    .map(move |(at, &weight)| (index, at, [weight, weight * it.condition]))
            })
        };
        let epsilons = 8 + size + width + keys.max(sharers * len);
        let mut y = Totals::like(&dy.shape);
        pairs().for_each(|(index, at, weight)| y.add(index, weight, row(&value, at)));
        let statistics = weights.iter().flat_map(
            |&Weights { statistics: [max, inverse], condition, .. }| {
                [[max, condition], [inverse, inverse * condition]]
            },
        );
        let (y, statistics) =
            (bounded(&y.0, epsilons, y.1), bounded(&[batch, heads, len, 2], epsilons, statistics));
        let attention = Attention::new().causal(self.is_causal);
        script.object("attention", self.scale.map_or(attention, |scale| attention.scale(scale)));
        script.check("attention.forward", [("y", y.clone())]);
        script.check("attention.forward", [("y", y.clone()), ("statistics", statistics.clone())]);

        script.given("statistics", script.dtype.accumulator(), &statistics.values);
        let (y, [mut dquery, mut dkey, mut dvalue]) = (
            script.given("y", script.dtype, &y.values),
            [&query, &key, &value].map(|it| Totals::like(&it.shape)),
        );
        for (index, at, weight) in pairs() {
            let [own, along] = [row(&value, at), row(&y, index)].map(|it| dot(row(&dy, index), it));
            let dscore =
                [scale * weight[0] * (own[0] - along[0]), scale * weight[1] * (own[1] + along[1])];
            dquery.add(index, dscore, row(&key, at));
            dkey.add(at, dscore, row(&query, index));
            dvalue.add(at, weight, row(&dy, index));
        }
        let gradients = [("dquery", dquery), ("dkey", dkey), ("dvalue", dvalue)];
        script.check(
            "attention.backward",
            gradients.map(|(name, it)| (name, bounded(&it.0, epsilons, it.1))),
        );
    }
}
