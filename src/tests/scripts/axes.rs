//! Reductions along axes, and softmax.

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::{Script, Scripted, bounded, repeats};
use crate::testing::array::{Array, sum};
use crate::testing::strategies::shape;
use crate::testing::tolerance::Sums;
use crate::tests::judge::Large;
use crate::{ArgMax, LogSoftmax, Reduce, Softmax};

/// A shape, and some of its axes.
#[derive(Clone, Debug)]
struct Lines {
    shape: Vec<usize>,
    axes: Vec<isize>,
}

impl Lines {
    fn along_one() -> impl Strategy<Value = Self> {
        (shape(1..=5), any::<(Index, bool)>()).prop_map(|(shape, (axis, is_negative))| {
            let axis = axis.index(shape.len()) as isize
                - if is_negative { shape.len() as isize } else { 0 };
            Self { shape, axes: vec![axis] }
        })
    }

    /// Long rows, short ones, and long ones across the others.
    fn large() -> impl Iterator<Item = Self> {
        [(vec![7, 9001], 1), (vec![9001, 7], 1), (vec![2, 1500, 21], 1)]
            .into_iter()
            .map(|(shape, axis)| Self { shape, axes: vec![axis] })
    }

    fn has_elements(&self) -> bool {
        self.axes
            .iter()
            .all(|&axis| self.shape[axis.rem_euclid(self.shape.len() as isize) as usize] > 0)
    }

    /// The shape of a reduction.
    fn reduced(&self, keepdim: bool) -> Vec<usize> {
        let rank = self.shape.len() as isize;
        let is_reduced =
            |axis: isize| self.axes.contains(&axis) || self.axes.contains(&(axis - rank));
        (0..rank)
            .filter_map(|axis| {
                if is_reduced(axis) {
                    keepdim.then_some(1)
                } else {
                    Some(self.shape[axis as usize])
                }
            })
            .collect()
    }

    /// The values of each line.
    fn of(&self, array: &Array) -> Vec<Vec<f64>> {
        repeats(&self.reduced(true), &self.shape)
            .iter()
            .map(|line| line.iter().map(|&flat| array.values[flat]).collect())
            .collect()
    }

    /// A result for each element, given the lines of them.
    fn gathered(&self, epsilons: usize, lines: impl IntoIterator<Item = Vec<[f64; 2]>>) -> Sums {
        let mut results = vec![[0.0; 2]; self.shape.iter().product()];
        let places = repeats(&self.reduced(true), &self.shape).into_iter().flatten();
        places.zip(lines.into_iter().flatten()).for_each(|(flat, result)| results[flat] = result);
        bounded(&self.shape, epsilons, results)
    }

    /// Values with ties, and in some cases NaN or −∞.
    fn draw_with_ties(&self, script: &mut Script) -> Array {
        let special = script.random().pick(&[-1.0, -1.0, f64::NAN, f64::NEG_INFINITY]);
        script.mapped("x", &self.shape, |x| if x < -0.97 { special } else { (8.0 * x).round() })
    }
}

fn largest(line: &[f64]) -> f64 {
    line.iter().fold(f64::NEG_INFINITY, |best, &x| if x > best || x.is_nan() { x } else { best })
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Function {
    Sum,
    Mean,
    Var(f64),
    /// With the sign that makes it a maximum.
    Extreme(f64),
}

#[derive(Clone, Debug)]
pub struct ReduceCase(Function, Lines, bool);

pub fn reduce() -> impl Strategy<Value = ReduceCase> {
    use Function::*;
    let functions = select(&[Sum, Mean, Var(0.0), Var(1.0), Extreme(1.0), Extreme(-1.0)][..]);
    let cases = (functions, shape(0..=6), any::<(u8, bool)>()).prop_map(
        |(function, shape, (bits, keepdim))| {
            let axes =
                (0..shape.len() as isize).rev().filter(|axis| bits >> axis & 1 == 1).collect();
            ReduceCase(function, Lines { shape, axes }, keepdim)
        },
    );
    cases.prop_filter("no elements", |it| !matches!(it.0, Extreme(_)) || it.1.has_elements())
}

impl Large for ReduceCase {
    fn large() -> Vec<Self> {
        Lines::large()
            .zip([Function::Var(1.0), Function::Mean, Function::Extreme(1.0)])
            .map(|(lines, it)| Self(it, lines, false))
            .collect()
    }
}

impl Scripted for ReduceCase {
    fn script(&self, script: &mut Script) {
        let &Self(function, ref lines, keepdim) = self;
        let (reduce, x) = match function {
            Function::Sum => (Reduce::sum(), script.input("x", &lines.shape)),
            Function::Mean => (Reduce::mean(), script.input("x", &lines.shape)),
            Function::Var(correction) => (
                Reduce::var().correction(correction),
                script.mapped("x", &lines.shape, |x| x + 40.0),
            ),
            Function::Extreme(sign) => (
                if sign > 0.0 { Reduce::max() } else { Reduce::min() },
                lines.draw_with_ties(script),
            ),
        };
        let (shape, x) = (lines.reduced(keepdim), lines.of(&x));
        let dy = script.input("dy", &shape);
        let (values, gradients): (Vec<_>, Vec<_>) =
            x.iter().zip(dy.values).map(|(line, dy)| function.of(line, dy)).unzip();
        let epsilons =
            if let Function::Extreme(_) = function { 0 } else { 8 + x.first().map_or(0, Vec::len) };
        script.object("reduce", reduce.axes(&lines.axes).keepdim(keepdim));
        script.check("reduce.forward", [("y", bounded(&shape, epsilons, values))]);
        script.check("reduce.backward", [("dx", lines.gathered(epsilons + 1, gradients))]);
    }
}

impl Function {
    /// Its value for one line, and the gradient of each element.
    fn of(self, line: &[f64], dy: f64) -> ([f64; 2], Vec<[f64; 2]>) {
        let (count, total) =
            (line.len() as f64, |term: &dyn Fn(f64) -> f64| sum(line.iter().map(|&x| term(x))));
        let each = |gradient: &dyn Fn(f64) -> [f64; 2]| line.iter().map(|&x| gradient(x)).collect();
        match self {
            Self::Sum => ([total(&|x| x), total(&f64::abs)], each(&|_| [dy; 2])),
            Self::Mean => {
                ([total(&|x| x), total(&f64::abs)].map(|it| it / count), each(&|_| [dy / count; 2]))
            }
            Self::Var(correction) => {
                // Distances from one of them are exact, and keep the reference from cancelling.
                let first = line.first().copied().unwrap_or(0.0);
                let (mean, freedom) =
                    (total(&|x| x - first) / count, (count - correction).max(0.0));
                let (centred, spread) =
                    (|x| x - first - mean, total(&|x| (x - first).abs()) / count);
                (
                    [total(&|x| centred(x).powi(2)) / freedom; 2],
                    each(&|x| {
                        [centred(x), centred(x).abs() + spread].map(|it| dy * 2.0 * it / freedom)
                    }),
                )
            }
            Self::Extreme(sign) => {
                let best = sign * largest(&Vec::from_iter(line.iter().map(|x| sign * x)));
                let ties = total(&|x| f64::from(x == best));
                ([best; 2], each(&|x| [dy / ties * f64::from(x == best); 2]))
            }
        }
    }
}

#[derive(Clone, Debug)]
pub struct ArgMaxCase(Lines, bool);

pub fn argmax() -> impl Strategy<Value = ArgMaxCase> {
    (Lines::along_one().prop_filter("no elements", Lines::has_elements), any::<bool>())
        .prop_map(|(lines, keepdim)| ArgMaxCase(lines, keepdim))
}

impl Large for ArgMaxCase {
    fn large() -> Vec<Self> {
        Lines::large().map(|lines| Self(lines, false)).collect()
    }
}

impl Scripted for ArgMaxCase {
    fn script(&self, script: &mut Script) {
        let &Self(ref lines, keepdim) = self;
        // With few ties, the first maximum may be in any piece of a long line.
        let x = if script.random().coin() {
            lines.draw_with_ties(script)
        } else {
            script.input("x", &lines.shape)
        };
        let first = |line: Vec<f64>| {
            let best = largest(&line);
            line.iter().position(|&x| x == best || x.is_nan()).unwrap() as f64
        };
        script.object("argmax", ArgMax::new(lines.axes[0]).keepdim(keepdim));
        script.check(
            "argmax.forward",
            [(
                "indices",
                Sums::copied(Array::new(
                    &lines.reduced(keepdim),
                    lines.of(&x).into_iter().map(first),
                )),
            )],
        );
    }
}

/// Whether it is the logarithm.
#[derive(Clone, Debug)]
pub struct SoftmaxCase<const LOG: bool>(Lines);

pub fn softmax() -> impl Strategy<Value = SoftmaxCase<false>> {
    Lines::along_one().prop_map(SoftmaxCase)
}

pub fn log_softmax() -> impl Strategy<Value = SoftmaxCase<true>> {
    Lines::along_one().prop_map(SoftmaxCase)
}

impl<const LOG: bool> Large for SoftmaxCase<LOG> {
    fn large() -> Vec<Self> {
        Lines::large().map(Self).collect()
    }
}

impl<const LOG: bool> Scripted for SoftmaxCase<LOG> {
    fn script(&self, script: &mut Script) {
        let (Self(lines), name) = (self, if LOG { "log_softmax" } else { "softmax" });
        let (centre, spread) =
            (script.random().pick(&[0.0, 0.0, 1000.0]), script.random().pick(&[1.0, 8.0, 90.0]));
        let special =
            script.random().pick(&[centre, f64::NEG_INFINITY, f64::NEG_INFINITY, f64::NAN]);
        let x = lines.of(&script
            .mapped("x", &lines.shape, |x| if x < -0.999 { special } else { centre + spread * x }));
        let epsilons = 6 + x.first().map_or(0, Vec::len);
        let forward = x.iter().map(|line| {
            let max = largest(line);
            let total = sum(line.iter().map(|x| libm::exp(x - max)));
            // The exponential magnifies the rounding of a distance from the maximum.
            let each = |gap: f64| {
                if LOG {
                    [gap - libm::log(total), 1.0 - gap + libm::log(total)]
                } else {
                    [1.0, 1.0 - gap].map(|it| it * libm::exp(gap) / total)
                }
            };
            line.iter().map(|x| each(x - max)).collect()
        });
        let y = lines.gathered(epsilons, forward);
        if LOG {
            script.object(name, LogSoftmax::new(lines.axes[0]))
        } else {
            script.object(name, Softmax::new(lines.axes[0]))
        }
        script.check(&format!("{name}.forward"), [("y", y.clone())]);

        let (y, dy) =
            (script.given("y", script.dtype, &y.values), script.input("dy", &lines.shape));
        let backward = lines.of(&y).into_iter().zip(lines.of(&dy)).map(|(y, dy)| {
            let pairs = || y.iter().zip(&dy).map(|(&y, &dy)| (y, dy));
            let terms = || pairs().map(|(y, dy)| if LOG { dy } else { dy * y });
            let (total, size) = (sum(terms()), sum(terms().map(f64::abs)));
            let each = |(y, dy): (f64, f64)| {
                if LOG {
                    [dy - libm::exp(y) * total, dy.abs() + libm::exp(y) * size]
                } else {
                    [y * (dy - total), y * (dy.abs() + size)]
                }
            };
            pairs().map(each).collect()
        });
        script.check(&format!("{name}.backward"), [("dx", lines.gathered(epsilons, backward))]);
    }
}
