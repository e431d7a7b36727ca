//! Elementwise formulas that change some tensors in turn.
#![expect(unsafe_code, reason = "an output may be an input too")]

use std::array::from_fn;

use monokern_formulas::Formula;

use super::ScalarOrTensor;
use crate::tensor::{Raw, RawMut};

/// Tensors of one shape and one type.
pub(crate) type Variables<'a> = [Option<RawMut<'a>>; 4];

/// Gives a formula of some [`Variables`] to the first of them.
#[derive(Clone, Copy)]
pub(crate) struct Assignment {
    formula: Formula,
    inputs: &'static [usize],
    parameters: [ScalarOrTensor<'static>; 4],
}

impl Assignment {
    pub fn new(formula: Formula, inputs: &'static [usize], parameters: &[f64]) -> Self {
        assert!([inputs.len(), parameters.len()] == [formula.inputs(), formula.parameters()]);
        Self {
            formula,
            inputs,
            parameters: from_fn(|i| {
                ScalarOrTensor::Scalar(parameters.get(i).map_or(0.0, |&it| it))
            }),
        }
    }

    /// Calls `map` with the arguments of [`Operators::map`](super::Operators::map).
    pub fn run<R>(
        &self,
        variables: &mut Variables,
        map: impl FnOnce(Formula, &[Raw], &[ScalarOrTensor], RawMut) -> R,
    ) -> R {
        let variable = |i: usize| {
            variables[self.inputs[i.min(self.inputs.len() - 1)]].as_ref().expect("it is given")
        };
        // SAFETY: the variables are borrowed for the call, and a map may write the very elements that it reads.
        let (inputs, output): ([Raw; 3], _) =
            unsafe { ([0, 1, 2].map(|i| variable(i).alias()), variable(0).alias()) };
        map(
            self.formula,
            &inputs[..self.inputs.len()],
            &self.parameters[..self.formula.parameters()],
            output,
        )
    }
}
