//! Activations that are spelled out.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use monokern_formulas::Formula;

use super::pattern::Pattern::{self, Any, Call, Number, Product, Sum};
use crate::backend::Nonlinearity;
use crate::graph::function::Function;
use crate::graph::op::Kind;
use crate::graph::trace::{Trace, Traced};
use crate::op::Unary;

const X: Pattern = Any(0);
const ONE: Pattern = Number(1.0);
const ERF: Function = Function::Unary(Unary::Erf);
const TANH: Function = Function::activation(Formula::Tanh);
const SOFTPLUS: Function =
    Function::Activation(Nonlinearity { formula: Formula::Softplus, parameters: [1.0, 20.0] });
/// The two numbers in GELU's approximation.
const SLOPE: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
const CUBIC: f64 = 0.044715;

#[rustfmt::skip]
const FORMS: &[(Formula, Pattern)] = &[
    (Formula::Silu, Product(1.0, &[Call(Function::activation(Formula::Sigmoid), &[X]), X])),
    (Formula::Hardswish, Product(1.0, &[Call(Function::activation(Formula::Hardsigmoid), &[X]), X])),
    (Formula::Mish, Product(1.0, &[Call(TANH, &[Call(SOFTPLUS, &[X])]), X])),
    (Formula::Gelu, Product(0.5, &[Sum(&ONE, &Call(ERF, &[Product(FRAC_1_SQRT_2, &[X])])), X])),
    (Formula::GeluTanh, Product(0.5, &[
        Sum(&ONE, &Call(TANH, &[Product(SLOPE, &[Sum(&Product(CUBIC, &[X, X, X]), &X)])])), X,
    ])),
    (Formula::GeluTanh, Product(0.5, &[
        Sum(&ONE, &Call(TANH, &[Product(SLOPE, &[Sum(&ONE, &Product(CUBIC, &[X, X])), X])])), X,
    ])),
];

pub(super) fn spelled_out(trace: &mut Trace, y: Traced) -> Option<Traced> {
    let (formula, x) = FORMS
        .iter()
        .find_map(|(formula, form)| Some((*formula, *form.find(trace, y)?.values[0]?)))?;
    trace.lower(Kind::Map(Function::activation(formula)), &[x]).ok()
}
