//! The elementwise operators.

use monokern_formulas::Formula;

use crate::backend::{Assignment, Nonlinearity};
use crate::op::{Binary, Compare, Unary};

/// A function of the elements at one index. Its operands broadcast.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Function {
    Unary(Unary),
    Activation(Nonlinearity),
    Binary(Binary),
    Compare(Compare),
    Select,
}

impl Function {
    /// The activation with this formula, which takes no parameters.
    pub const fn activation(formula: Formula) -> Self {
        Self::Activation(Nonlinearity { formula, parameters: [0.0; 2] })
    }

    /// Its formula on floats, and the parameters that this takes, followed by anything.
    pub fn formula(self) -> (Formula, [f64; 4]) {
        let (formula, [first, second]) = match self {
            Self::Unary(unary) => {
                let [(formula, parameter), _] = unary.formulas();
                (formula, [parameter; 2])
            }
            Self::Activation(Nonlinearity { formula, parameters }) => (formula, parameters),
            Self::Binary(binary) => binary.formula(),
            Self::Compare(compare) => return (Formula::Compare, compare.holds()),
            Self::Select => (Formula::Select, [0.0; 2]),
        };
        (formula, [first, second, 0.0, 0.0])
    }

    /// Gives the first variable its value for these operands.
    pub fn assignment(self, operands: &[usize]) -> Assignment {
        let (formula, parameters) = self.formula();
        Assignment::new(0, formula, operands, &parameters[..formula.parameters()])
    }

    pub fn name(self) -> String {
        match self {
            Self::Unary(unary) => format!("{unary:?}"),
            Self::Activation(activation) => format!("{:?}", activation.formula),
            Self::Binary(binary) => format!("{binary:?}"),
            Self::Compare(compare) => format!("{compare:?}"),
            Self::Select => "Select".into(),
        }
    }
}
