//! Elementary functions, arithmetic with broadcasting, comparisons and dropout.

use std::f64::consts::FRAC_2_SQRT_PI;

use proptest::prelude::*;
use proptest::sample::select as one_of;

use super::{Script, Scripted, bounded, broadcast, summed_to};
use crate::testing::array::Array;
use crate::testing::strategies::shape;
use crate::testing::tolerance::Sums;
use crate::tests::calls::{SPECIAL, Sweep, sweep};
use crate::tests::judge::Large;
use crate::{Binary, Compare, DType, Dropout, Unary};

const LARGE: &[usize] = &[3, 19, 41, 43];

#[derive(Clone, Debug)]
pub struct UnaryCase(Unary, Vec<usize>);

pub fn unary() -> impl Strategy<Value = UnaryCase> {
    (one_of(Unary::ALL), shape(0..=8)).prop_map(|(function, shape)| UnaryCase(function, shape))
}

impl Large for UnaryCase {
    fn large() -> Vec<Self> {
        vec![Self(Unary::Exp, LARGE.into())]
    }
}

impl Scripted for UnaryCase {
    fn script(&self, script: &mut Script) {
        let x = script.mapped("x", &self.1, |x| 4.5 * x);
        check_unary(self.0, &x, script);
    }
}

impl Scripted for Sweep<Unary> {
    fn script(&self, script: &mut Script) {
        // These reach the magnitudes that only `f64` has, and the multiples of π / 2 that are hardest to reduce.
        let far = (0..u64::MAX).step_by(usize::MAX / 4099).map(f64::from_bits);
        let turns = (1..4000).map(|n| f64::from(n * n) * std::f64::consts::FRAC_PI_2);
        let values = Vec::from_iter(sweep().values.into_iter().chain(far).chain(turns));
        let x = script.given("x", script.dtype, &Array::new(&[values.len()], values));
        check_unary(self.0, &x, script);
    }
}

fn check_unary(function: Unary, x: &Array, script: &mut Script) {
    let bell = |x: f64| {
        libm::exp(-x * x) * (1.0 - if x.abs() < 40.0 { x.mul_add(x, -x * x) } else { 0.0 })
    };
    // The value, the gradient given `dy`, and the epsilons by which they may err.
    type Gradient<'a> = &'a dyn Fn(f64, f64) -> f64;
    let (value, gradient, epsilons): (fn(f64) -> f64, Gradient, _) = match function {
        Unary::Neg => (|x| -x, &|_, dy| -dy, 0),
        Unary::Abs => (f64::abs, &|x, dy| if x.abs() > 0.0 { dy * x.signum() } else { 0.0 }, 0),
        Unary::Exp => (libm::exp, &|x, dy| dy * libm::exp(x), 2),
        Unary::Log => (libm::log, &|x, dy| dy / x, 2),
        Unary::Sqrt => (libm::sqrt, &|x, dy| dy / (2.0 * libm::sqrt(x)), 1),
        Unary::Erf => (libm::erf, &|x, dy| dy * FRAC_2_SQRT_PI * bell(x), 4),
        Unary::Sin => (libm::sin, &|x, dy| dy * libm::cos(x), 3),
        Unary::Cos => (libm::cos, &|x, dy| -dy * libm::sin(x), 3),
        Unary::Round => (libm::rint, &|_, _| 0.0, 0),
        Unary::Floor => (libm::floor, &|_, _| 0.0, 0),
        Unary::Ceil => (libm::ceil, &|_, _| 0.0, 0),
        Unary::Trunc => (libm::trunc, &|_, _| 0.0, 0),
    };
    script.object("unary", function);
    script.check("unary.forward", [("y", Sums { terms: epsilons, ..Sums::of(x.map(value)) })]);
    // A smaller `dy` would bring back within range a derivative that has overflowed.
    let dy = script.mapped("dy", &x.shape, |dy| dy + dy.signum());
    script.check(
        "unary.backward",
        [("dx", Sums { terms: epsilons, ..Sums::of(x.zip(&dy, gradient)) })],
    );
}

/// Shapes that broadcast to the first.
fn broadcasting<const N: usize>() -> impl Strategy<Value = [Vec<usize>; N]> {
    let part =
        (prop_oneof![2 => Just(0u8), 3 => any::<u8>()], prop_oneof![2 => Just(0), 1 => 0..4usize]);
    (shape(0..=6), prop::array::uniform(part)).prop_map(|(whole, parts)| {
        parts.map(|(repeated, missing): (u8, usize)| {
            (missing..whole.len())
                .map(|axis| if repeated >> axis & 1 == 1 { 1 } else { whole[axis] })
                .collect()
        })
    })
}

fn common(shapes: &[Vec<usize>]) -> Vec<usize> {
    let len = |back: usize| {
        shapes
            .iter()
            .filter_map(|it| it.iter().rev().nth(back).copied())
            .find(|&len| len != 1)
            .unwrap_or(1)
    };
    (0..shapes.iter().map(Vec::len).max().unwrap()).rev().map(len).collect()
}

#[derive(Clone, Debug)]
pub struct BinaryCase(Binary, [Vec<usize>; 2]);

pub fn binary() -> impl Strategy<Value = BinaryCase> {
    (one_of(Binary::ALL), broadcasting())
        .prop_map(|(function, shapes)| BinaryCase(function, shapes))
}

impl Large for BinaryCase {
    fn large() -> Vec<Self> {
        vec![
            Self(Binary::Mul, [LARGE.into(), vec![19, 1, 1]]),
            Self(Binary::Maximum, [vec![300, 1], vec![290]]),
        ]
    }
}

impl Scripted for BinaryCase {
    fn script(&self, script: &mut Script) {
        let is_power = self.0 == Binary::Pow;
        let a = script.mapped("a", &self.1[0], |a| if is_power { a.abs() + 0.25 } else { a });
        let b = script
            .mapped("b", &self.1[1], |b| if self.0 == Binary::Div { b + b.signum() } else { b });
        let shape = common(&self.1);
        let (dy, operands) = (script.input("dy", &shape), [&a, &b].map(|it| broadcast(it, &shape)));
        check_binary(self.0, &operands, script);
        let gradients = (0..dy.values.len()).map(|i| {
            derivatives(self.0, operands.each_ref().map(|it| it.values[i]))
                .map(|it| it * dy.values[i])
        });
        for (side, (pass, name)) in
            [("binary.backward_a", "da"), ("binary.backward_b", "db")].into_iter().enumerate()
        {
            let terms = bounded(
                &shape,
                if is_power { 8 } else { 2 },
                gradients.clone().map(|it| [it[side]; 2]),
            );
            script.check(pass, [(name, summed_to(&terms, &self.1[side]))]);
        }
    }
}

impl Scripted for Sweep<Binary> {
    fn script(&self, script: &mut Script) {
        let whole = [0.0, 1.0, 2.0, 3.0, 0.5, 1e9 + 1.0, 16_777_215.0, 1e-40, 1e30];
        let special = Vec::from_iter(whole.into_iter().flat_map(|it| [it, -it]).chain(SPECIAL));
        let mut pairs =
            Vec::from_iter(special.iter().flat_map(|&a| special.iter().map(move |&b| [a, b])));
        // Each meets an exponent that takes it anywhere in the range of `f32`, and a whole one.
        for a in sweep().values.into_iter().step_by(5) {
            let exponent = 100.0 * script.random().real() / a.abs().ln();
            pairs.extend([[a, exponent], [a, exponent.round()]]);
        }
        let operands = [("a", 0), ("b", 1)].map(|(name, side)| {
            script.given(
                name,
                script.dtype,
                &Array::new(&[pairs.len()], pairs.iter().map(|it| it[side])),
            )
        });
        check_binary(self.0, &operands, script);
    }
}

fn check_binary(function: Binary, [a, b]: &[Array; 2], script: &mut Script) {
    let y = a.zip(b, |a, b| match function {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Pow => libm::pow(a, b),
        _ if a.is_nan() || b.is_nan() => f64::NAN,
        Binary::Minimum => a.min(b),
        Binary::Maximum => a.max(b),
    });
    let expected = match function {
        Binary::Pow => bounded(
            &y.shape,
            2,
            y.values.iter().map(|&y| [y, y * (1.0 + y.abs().ln().abs() / 32.0)]),
        ),
        _ => Sums::copied(y),
    };
    script.object("binary", function);
    script.check(
        "binary.forward",
        [(
            "y",
            Sums { terms: expected.terms.max(usize::from(script.dtype.size() == 2)), ..expected },
        )],
    );
}

fn derivatives(function: Binary, [a, b]: [f64; 2]) -> [f64; 2] {
    let share = |wins: bool| if a == b { 0.5 } else { f64::from(wins) };
    match function {
        Binary::Add => [1.0, 1.0],
        Binary::Sub => [1.0, -1.0],
        Binary::Mul => [b, a],
        Binary::Div => [1.0 / b, -a / (b * b)],
        Binary::Pow => [b * libm::pow(a, b) / a, libm::pow(a, b) * libm::log(a)],
        Binary::Minimum => [share(a < b), share(b < a)],
        Binary::Maximum => [share(a > b), share(b > a)],
    }
}

#[derive(Clone, Debug)]
pub struct CompareCase(Compare, [Vec<usize>; 2]);

pub fn compare() -> impl Strategy<Value = CompareCase> {
    (one_of(Compare::ALL), broadcasting())
        .prop_map(|(function, shapes)| CompareCase(function, shapes))
}

impl Large for CompareCase {
    fn large() -> Vec<Self> {
        vec![Self(Compare::Le, [LARGE.into(), vec![43]])]
    }
}

/// A few whole numbers, and NaN.
fn coarse(value: f64) -> f64 {
    if value < -0.9 { f64::NAN } else { (2.0 * value).round() }
}

impl Scripted for CompareCase {
    fn script(&self, script: &mut Script) {
        let [a, b] = [("a", 0), ("b", 1)].map(|(name, side)| {
            broadcast(&script.mapped(name, &self.1[side], coarse), &common(&self.1))
        });
        let holds = a.zip(&b, |a, b| {
            f64::from(match self.0 {
                Compare::Eq => a == b,
                Compare::Ne => a != b,
                Compare::Lt => a < b,
                Compare::Le => a <= b,
                Compare::Gt => a > b,
                Compare::Ge => a >= b,
            })
        });
        script.object("compare", self.0);
        script.check("compare.forward", [("y", Sums::copied(holds))]);
    }
}

#[derive(Clone, Debug)]
pub struct SelectCase([Vec<usize>; 3]);

pub fn select() -> impl Strategy<Value = SelectCase> {
    broadcasting().prop_map(SelectCase)
}

impl Large for SelectCase {
    fn large() -> Vec<Self> {
        vec![Self([LARGE.into(), vec![], vec![41, 43]])]
    }
}

impl Scripted for SelectCase {
    fn script(&self, script: &mut Script) {
        let (shape, flags) =
            (common(&self.0), Array::from_fn(&self.0[2], |_| f64::from(script.random().coin())));
        let [a, b] = [("a", 0), ("b", 1)]
            .map(|(name, side)| broadcast(&script.mapped(name, &self.0[side], coarse), &shape));
        let (holds, dy) = (
            broadcast(&script.given("condition", DType::Bool, &flags), &shape),
            script.input("dy", &shape),
        );
        let y =
            Array::from_fn(
                &shape,
                |i| if holds.values[i] == 1.0 { a.values[i] } else { b.values[i] },
            );
        script.check("select.forward", [("y", Sums::copied(y))]);
        script.check(
            "select.backward_a",
            [("da", summed_to(&Sums::copied(dy.times(&holds)), &self.0[0]))],
        );
        script.check(
            "select.backward_b",
            [("db", summed_to(&Sums::copied(dy.times(&holds.map(|it| 1.0 - it))), &self.0[1]))],
        );
    }
}

#[derive(Clone, Debug)]
pub struct DropoutCase(Vec<usize>, f64, [u64; 2]);

pub fn dropout() -> impl Strategy<Value = DropoutCase> {
    (shape(0..=8), one_of(&[0.5, 0.1, 0.9, 0.0, 1.0][..]), any::<[u64; 2]>())
        .prop_map(|(shape, p, draw)| DropoutCase(shape, p, draw))
}

impl Large for DropoutCase {
    fn large() -> Vec<Self> {
        vec![Self(LARGE.into(), 0.25, [7, 1 << 40])]
    }
}

/// Philox4x32-10 on 128 bits, as its paper gives it.
fn random_word(index: usize, [seed, counter]: [u64; 2]) -> u32 {
    let mut words = [index as u64 / 4, counter].map(|it| [it as u32, (it >> 32) as u32]).concat();
    for round in 0..10u32 {
        let key = [(seed as u32, 0x9e3779b9), ((seed >> 32) as u32, 0xbb67ae85)]
            .map(|(key, bump)| key.wrapping_add(round.wrapping_mul(bump)));
        let [first, second] = [0xd2511f53 * u64::from(words[0]), 0xcd9e8d57 * u64::from(words[2])];
        words = vec![
            (second >> 32) as u32 ^ key[0] ^ words[1],
            second as u32,
            (first >> 32) as u32 ^ key[1] ^ words[3],
            first as u32,
        ];
    }
    words[index % 4]
}

impl Scripted for DropoutCase {
    fn script(&self, script: &mut Script) {
        let &Self(ref shape, p, draw @ [seed, counter]) = self;
        let factors = Array::from_fn(shape, |i| {
            if f64::from(random_word(i, draw)) < p * 2f64.powi(32) { 0.0 } else { 1.0 / (1.0 - p) }
        });
        script.object("dropout", Dropout::new(p, seed, counter));
        for (pass, input, output) in
            [("dropout.forward", "x", "y"), ("dropout.backward", "dy", "dx")]
        {
            let values = script.input(input, shape);
            script.check(pass, [(output, Sums::of(values.times(&factors)))]);
        }
    }
}
