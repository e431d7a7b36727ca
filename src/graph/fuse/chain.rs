//! Elementwise operators in a row, which take one trip through memory.

use crate::backend::VARIABLES;
use crate::graph::op::{Kind, MOST_INPUTS};
use crate::graph::trace::{Node, Trace, Traced};

/// The most links of a chain, which bounds the time to build one.
const MOST_LINKS: usize = 16;

/// Adds an operator to the chain, or the one operator, whose result only it reads.
pub(super) fn extend(trace: &mut Trace, y: Traced) -> Option<Traced> {
    let Node { kind: Kind::Map(function), inputs: operands, .. } = &trace.nodes[y] else {
        return None;
    };
    let (link, mut links, mut inputs) =
        operands.iter().enumerate().find_map(|(link, &operand)| {
            let before = trace
                .sole(operand)
                .filter(|_| operand.dtype() == y.dtype() && operand.shape() == y.shape())?;
            let links = match &before.kind {
                Kind::Map(first) => vec![
                    first.assignment(&[0, 1, 2].map(|it| VARIABLES + it)[..before.inputs.len()]),
                ],
                Kind::Chain(links) if links.len() < MOST_LINKS => links.clone(),
                _ => return None,
            };
            (y.dtype().is_float() && before.inputs.len() + operands.len() <= MOST_INPUTS + 1)
                .then(|| (link, links, before.inputs.clone()))
        })?;
    let numbers = Vec::from_iter(operands.iter().enumerate().map(|(index, &operand)| {
        if index == link {
            return 0;
        }
        inputs.push(operand);
        VARIABLES + inputs.len() - 1
    }));
    links.push(function.assignment(&numbers));
    trace.lower(Kind::Chain(links), &inputs).ok()
}
