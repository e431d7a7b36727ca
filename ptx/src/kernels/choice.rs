//! Applies a formula that is chosen at run time, by a branch that all threads take alike. So the
//! kernels do not multiply with the formulas.

use monokern_formulas::Formula;

use crate::builder::{Element, Param, Real, Reg, either, for_range};

/// Formulas in ascending order, and what says which of them to apply.
pub(super) struct Choice<A> {
    formulas: Vec<Formula>,
    number: Reg<u32>,
    parameters: Vec<Reg<A>>,
}

impl<A: Real + Element> Choice<A> {
    /// The one with that `number` among those that are `wanted`.
    pub fn new(
        wanted: impl Fn(Formula) -> bool,
        number: Reg<u32>,
        parameter: impl Fn(usize) -> Param<f64>,
    ) -> Self {
        let formulas = Vec::from_iter(Formula::ALL.iter().copied().filter(|&it| wanted(it)));
        let most = formulas.iter().map(|it| it.parameters()).max().unwrap_or(0);
        Self {
            formulas,
            number,
            parameters: (0..most).map(|i| A::from_f64(parameter(i).get())).collect(),
        }
    }

    pub fn apply(&self, inputs: &[Reg<A>]) -> Reg<A> {
        let result = Reg::undefined();
        self.search(&self.formulas, inputs, result);
        result
    }

    fn search(&self, formulas: &[Formula], inputs: &[Reg<A>], result: Reg<A>) {
        if let [only] = formulas {
            return result
                .set(only.apply(&[inputs, &self.parameters[..only.parameters()]].concat())[0]);
        }
        let (lower, upper) = formulas.split_at(formulas.len() / 2);
        either(self.number.lt(upper[0] as u32), |is_lower| {
            self.search(if is_lower { lower } else { upper }, inputs, result)
        });
    }

    /// Replaces the first of each element's inputs with the result. A loop rotates the elements through
    /// the first one's registers, so that the formulas' code is there only once.
    pub fn apply_to_each(&self, elements: &[Vec<Reg<A>>]) {
        for_range(0, elements.len() as u32, 1, |_| {
            let result = self.apply(&elements[0]);
            for pair in elements.windows(2) {
                pair[0].iter().zip(&pair[1]).for_each(|(value, &next)| value.set(next));
            }
            elements[elements.len() - 1][0].set(result);
        });
    }
}
