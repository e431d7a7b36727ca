//! RMS norm and group norm, and the fused form of these and of layer norm.

use proptest::prelude::*;
use proptest::sample::select;

use super::{Script, Scripted, bounded, broadcast, summed_to};
use crate::testing::array::{Array, sum, volume};
use crate::testing::reference::activation::Reference;
use crate::testing::strategies::shape;
use crate::testing::tolerance::Sums;
use crate::tests::judge::Large;
use crate::{DType, GroupNorm, LayerNorm, Nonlinearity, RmsNorm, Silu};

const EPS: f64 = 1.0 / 1024.0;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    /// With so many axes in a row.
    Layer(usize),
    Rms(usize),
    Group(usize),
    Instance,
}

#[derive(Clone, Debug)]
pub struct NormCase {
    kind: Kind,
    shape: Vec<usize>,
    is_affine: bool,
    /// What the values lie around.
    centre: f64,
}

fn cases(shapes: impl Strategy<Value = (Kind, Vec<usize>)>) -> impl Strategy<Value = NormCase> {
    (shapes, any::<bool>(), select(&[0.0, 0.0, 5.0, -100.0][..]))
        .prop_map(|((kind, shape), is_affine, centre)| NormCase { kind, shape, is_affine, centre })
}

pub fn rms_norm() -> impl Strategy<Value = NormCase> {
    let kinds = select(&[Kind::Rms, Kind::Rms, Kind::Layer as fn(usize) -> Kind][..]);
    cases(
        (kinds, shape(1..=5), select(&[1, 1, 2, 3][..]))
            .prop_map(|(kind, shape, axes)| (kind(shape.len().min(axes)), shape)),
    )
}

pub fn group_norm() -> impl Strategy<Value = NormCase> {
    cases((shape(2..=5), 0..5usize).prop_map(|(mut shape, groups)| {
        shape[1] *= groups.max(1);
        (if groups == 0 { Kind::Instance } else { Kind::Group(groups) }, shape)
    }))
}

impl Large for NormCase {
    fn large() -> Vec<Self> {
        let shapes = [
            (Kind::Rms(1), vec![3, 150, 300]),
            (Kind::Group(4), vec![3, 20, 41, 23]),
            (Kind::Group(1), vec![2, 1100, 9]),
        ];
        shapes.map(|(kind, shape)| Self { kind, shape, is_affine: true, centre: 3.0 }).into()
    }
}

/// A row's normalized values, each with how far a rounding of the mean can move it, and its statistics.
struct Row {
    normalized: Vec<[f64; 2]>,
    mean: [f64; 2],
    invstd: f64,
}

impl NormCase {
    /// The shape of a statistic, and that of a parameter as it is given and as it broadcasts.
    fn shapes(&self) -> [Vec<usize>; 3] {
        let groups = match self.kind {
            Kind::Layer(axes) | Kind::Rms(axes) => {
                let (rows, row) = self.shape.split_at(self.shape.len() - axes);
                return [rows, row, row].map(Vec::from);
            }
            Kind::Group(groups) => groups,
            Kind::Instance => self.shape[1],
        };
        [
            vec![self.shape[0], groups],
            vec![self.shape[1]],
            [vec![self.shape[1]], vec![1; self.shape.len() - 2]].concat(),
        ]
    }

    fn is_centred(&self) -> bool {
        !matches!(self.kind, Kind::Rms(_))
    }

    fn rows(&self, x: &Array) -> Vec<Row> {
        let count = volume(&self.shapes()[0]);
        let len = x.values.len() / count.max(1);
        let row = |values: &[f64]| {
            let mean_of = |term: &dyn Fn(f64) -> f64| {
                sum(values.iter().map(|&x| term(x))) / len.max(1) as f64
            };
            let mean =
                if self.is_centred() { [mean_of(&|x| x), mean_of(&f64::abs)] } else { [0.0; 2] };
            let invstd = if len == 0 {
                0.0
            } else {
                (mean_of(&|x| (x - mean[0]).powi(2)) + EPS).sqrt().recip()
            };
            let normalized = values
                .iter()
                .map(|x| [x - mean[0], (x - mean[0]).abs() + mean[1]].map(|it| it * invstd))
                .collect();
            Row { normalized, mean, invstd }
        };
        (0..count).map(|index| row(&x.values[index * len..][..len])).collect()
    }

    /// The output and the statistics.
    fn forward(&self, rows: &[Row], [weight, bias]: &[Array; 2]) -> Vec<(&'static str, Sums)> {
        let (statistics, epsilons) = (&self.shapes()[0], epsilons(rows));
        let each =
            rows.iter().flat_map(|row| &row.normalized).zip(weight.values.iter().zip(&bias.values));
        let y = bounded(
            &self.shape,
            epsilons,
            each.map(|([x, size], (weight, bias))| {
                [x * weight + bias, size * weight.abs() + bias.abs()]
            }),
        );
        let invstd = bounded(
            statistics,
            epsilons,
            rows.iter().map(|row| [row.invstd, row.invstd * (1.0 + row.mean[1] * row.invstd)]),
        );
        let mean = bounded(statistics, epsilons, rows.iter().map(|row| row.mean));
        [("y", y), ("invstd", invstd)]
            .into_iter()
            .chain(self.is_centred().then_some(("mean", mean)))
            .collect()
    }

    /// The gradients of `x` and of the parameters.
    fn backward(&self, rows: &[Row], dy: &Array, weight: &Array) -> Vec<(&'static str, Sums)> {
        let ([_, given, spread], flow, len) =
            (self.shapes(), dy.times(weight), rows.first().map_or(0, |row| row.normalized.len()));
        let dx = rows.iter().zip(flow.values.chunks(len.max(1))).flat_map(|(row, flow)| {
            let pairs = || row.normalized.iter().zip(flow);
            let mean = |term: &dyn Fn([f64; 2], f64) -> f64| {
                sum(pairs().map(|(&x, &flow)| term(x, flow))) / len as f64
            };
            let shift = if self.is_centred() {
                [mean(&|_, flow| flow), mean(&|_, flow| flow.abs())]
            } else {
                [0.0; 2]
            };
            let along = [
                mean(&|x, flow| x[0] * flow),
                mean(&|x, flow| (x[0] * flow).abs()),
                mean(&|x, flow| x[1] * flow.abs()),
            ];
            let size = |x: [f64; 2], flow: f64| {
                flow.abs() + shift[1] + x[1] * along[1] + x[0].abs() * along[2]
            };
            Vec::from_iter(pairs().map(|(&x, &flow)| {
                [flow - shift[0] - x[0] * along[0], size(x, flow)].map(|it| it * row.invstd)
            }))
        });
        let total = |terms: Sums| {
            let Sums { values, magnitudes, terms, .. } = summed_to(&terms, &spread);
            Sums::new(
                Array::new(&given, values.values),
                Array::new(&given, magnitudes.values),
                terms,
            )
        };
        let products = rows
            .iter()
            .flat_map(|row| &row.normalized)
            .zip(&dy.values)
            .map(|(x, dy)| x.map(|it| it * dy));
        let gradients = [
            ("dx", bounded(&self.shape, epsilons(rows), dx)),
            ("dweight", total(bounded(&self.shape, 4, products))),
        ];
        gradients
            .into_iter()
            .chain(self.is_centred().then(|| ("dbias", total(Sums::of(dy.clone())))))
            .collect()
    }
}

fn epsilons(rows: &[Row]) -> usize {
    8 + rows.first().map_or(0, |row| row.normalized.len())
}

impl Scripted for NormCase {
    fn script(&self, script: &mut Script) {
        let name = match self.kind {
            Kind::Layer(axes) => {
                ("layer_norm", script.object("layer_norm", LayerNorm::new().axes(axes).eps(EPS)))
            }
            Kind::Rms(axes) => {
                ("rms_norm", script.object("rms_norm", RmsNorm::new().axes(axes).eps(EPS)))
            }
            Kind::Group(groups) => {
                ("group_norm", script.object("group_norm", GroupNorm::new(groups).eps(EPS)))
            }
            Kind::Instance => {
                ("group_norm", script.object("group_norm", GroupNorm::instance().eps(EPS)))
            }
        }
        .0;
        let ([_, given, spread], x) =
            (self.shapes(), script.mapped("x", &self.shape, |x| x + self.centre));
        let parameters = [("weight", 1.0, true), ("bias", 0.0, self.is_centred())].map(
            |(name, default, exists)| {
                let values = if self.is_affine && exists {
                    Array::new(&spread, script.parameter(name, &given).values)
                } else {
                    Array::new(&[], [default])
                };
                broadcast(&values, &self.shape)
            },
        );
        let rows = self.rows(&x);
        let outputs = self.forward(&rows, &parameters);
        script.check(&format!("{name}.forward"), outputs.clone());
        outputs[1..].iter().for_each(|(name, saved)| {
            _ = script.given(name, script.dtype.accumulator(), &saved.values)
        });
        let dy = script.input("dy", &self.shape);
        script.check(&format!("{name}.backward"), self.backward(&rows, &dy, &parameters[0]));

        let [adds, keeps_sum, activates] = [(); 3].map(|()| script.random().below(3) > 0);
        let x = if adds {
            script.input("residual", &self.shape).zip(&x, |a, b| script.round(a + b))
        } else {
            x
        };
        let mut outputs = self.forward(&self.rows(&x), &parameters);
        if activates {
            script.object("activation", Nonlinearity::from(Silu::new()));
            // What the activation gets has been rounded, by up to so many epsilons of the accumulator.
            let rounding = match script.dtype {
                DType::F16 => 8192.0,
                DType::Bf16 => 65536.0,
                _ => 1.0,
            };
            let y = &mut outputs[0].1;
            y.magnitudes = y
                .magnitudes
                .zip(&y.values, |size, y| 2.0 * size + (y.abs() + 1e-4) * rounding / 8.0);
            y.values = y.values.map(|y| Silu::new().value(y));
        }
        outputs.extend((adds && keeps_sum).then(|| ("sum", Sums::copied(x))));
        script.check(&format!("{name}.forward_fused"), outputs);
    }
}
