//! Embedding and gather.

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::images::{picked, scattered};
use super::{Script, Scripted};
use crate::testing::array::{Array, unravel};
use crate::testing::strategies::shape;
use crate::tests::judge::Large;
use crate::{DType, Embedding, Gather};

fn draw_indices(script: &mut Script, shape: &[usize], bound: usize) -> Vec<usize> {
    let indices = Array::from_fn(shape, |_| script.random().below(bound) as f64);
    script.given("indices", DType::I64, &indices).values.iter().map(|&it| it as usize).collect()
}

#[derive(Clone, Debug)]
pub struct EmbeddingCase {
    weight: [usize; 2],
    indices: Vec<usize>,
    has_padding: bool,
}

pub fn embedding() -> impl Strategy<Value = EmbeddingCase> {
    let indices = shape(0..=3).prop_filter("too large", |it| it.iter().product::<usize>() < 300);
    ((1..40usize, select(&[0, 1, 2, 3, 8, 17, 33, 67][..])), indices, any::<bool>()).prop_map(
        |(weight, indices, has_padding)| EmbeddingCase {
            weight: weight.into(),
            indices,
            has_padding,
        },
    )
}

impl Large for EmbeddingCase {
    fn large() -> Vec<Self> {
        [([700, 70], vec![3, 300]), ([3, 20], vec![2500])]
            .map(|(weight, indices)| Self { weight, indices, has_padding: true })
            .into()
    }
}

impl Scripted for EmbeddingCase {
    fn script(&self, script: &mut Script) {
        let ([rows, width], shape) = (self.weight, [&self.indices[..], &self.weight[1..]].concat());
        let (weight, dy) = (script.input("weight", &self.weight), script.input("dy", &shape));
        let places = Vec::from_iter(
            draw_indices(script, &self.indices, rows)
                .into_iter()
                .flat_map(|row| row * width..(row + 1) * width),
        );
        script.object(
            "embedding",
            if self.has_padding {
                Embedding::new().padding_idx(rows / 2)
            } else {
                Embedding::new()
            },
        );
        script.check("embedding.forward", [("y", picked(&weight, &places, &shape))]);
        let learning = places
            .into_iter()
            .map(|place| (!self.has_padding || place / width != rows / 2).then_some(place));
        script.check("embedding.backward", [("dweight", scattered(&dy, learning, &self.weight))]);
    }
}

#[derive(Clone, Debug)]
pub struct GatherCase {
    x: Vec<usize>,
    indices: Vec<usize>,
    axis: usize,
}

pub fn gather() -> impl Strategy<Value = GatherCase> {
    (shape(1..=5), any::<(Index, u8)>(), 0..6usize).prop_map(|(mut x, (axis, shortened), count)| {
        let axis = axis.index(x.len());
        x[axis] = x[axis].max(1);
        let len = |other: usize| {
            if other == axis {
                count
            } else {
                x[other] - x[other] / 2 * usize::from(shortened >> other & 1)
            }
        };
        GatherCase { indices: (0..x.len()).map(len).collect(), x, axis }
    })
}

impl Large for GatherCase {
    fn large() -> Vec<Self> {
        vec![Self { x: vec![30, 70, 41], indices: vec![29, 90, 41], axis: 1 }]
    }
}

impl Scripted for GatherCase {
    fn script(&self, script: &mut Script) {
        let (x, dy) = (script.input("x", &self.x), script.input("dy", &self.indices));
        let places = Vec::from_iter(
            draw_indices(script, &self.indices, self.x[self.axis]).into_iter().enumerate().map(
                |(flat, index)| {
                    let mut at = unravel(&self.indices, flat);
                    at[self.axis] = index;
                    at.iter().zip(&self.x).fold(0, |flat, (at, len)| flat * len + at)
                },
            ),
        );
        script.object("gather", Gather::new(self.axis as isize));
        script.check("gather.forward", [("y", picked(&x, &places, &self.indices))]);
        script.check(
            "gather.backward",
            [("dx", scattered(&dy, places.into_iter().map(Some), &self.x))],
        );
    }
}
