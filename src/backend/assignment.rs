//! Elementwise formulas that change some tensors in turn.
#![expect(unsafe_code, reason = "an output may be an input too")]

use std::array::from_fn;

use monokern_formulas::Formula;

use super::ScalarOrTensor;
use crate::tensor::{Raw, RawMut};

/// The most tensors that a list of assignments changes.
pub(crate) const VARIABLES: usize = 4;

/// Tensors of one shape and one type.
pub(crate) type Variables<'a> = [Option<RawMut<'a>>; VARIABLES];

/// Gives one of the [`Variables`] a formula of some operands. Those are numbered: first the
/// variables, and from [`VARIABLES`] on the inputs, which are only read.
#[derive(Clone, Copy)]
pub(crate) struct Assignment {
    target: usize,
    formula: Formula,
    operands: [usize; 3],
    parameters: [f64; 4],
}

impl Assignment {
    pub fn new(target: usize, formula: Formula, operands: &[usize], parameters: &[f64]) -> Self {
        assert!([operands.len(), parameters.len()] == [formula.inputs(), formula.parameters()]);
        Self {
            target,
            formula,
            operands: from_fn(|i| operands.get(i).map_or(target, |&it| it)),
            parameters: from_fn(|i| parameters.get(i).map_or(0.0, |&it| it)),
        }
    }

    pub fn formula(&self) -> Formula {
        self.formula
    }

    /// Calls `map` with the arguments of [`Operators::map`](super::Operators::map).
    pub fn run<'a, R>(
        &self,
        variables: &mut Variables,
        input: impl Fn(usize) -> Raw<'a>,
        map: impl FnOnce(Formula, &[Raw], &[ScalarOrTensor], RawMut) -> R,
    ) -> R {
        let variable = |index: usize| variables[index].as_ref().expect("it is given");
        // SAFETY: the variables are borrowed for the call, and a map may write the very elements that it reads.
        let (operands, output): ([Raw; 3], _) = unsafe {
            let operand = |index: usize| match index.checked_sub(VARIABLES) {
                Some(index) => input(index),
                None => variable(index).alias(),
            };
            (self.operands.map(operand), variable(self.target).alias())
        };
        let (formula, parameters) = (self.formula, self.parameters.map(ScalarOrTensor::Scalar));
        map(formula, &operands[..formula.inputs()], &parameters[..formula.parameters()], output)
    }
}
