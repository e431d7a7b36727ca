//! Takes a graph's nodes in turn, and adds what each stands for to a trace.

use super::builder::{Action, Graph, Node, Source, Value};
use super::op::Kind;
use super::placement::{Memory, Place};
use super::trace::{Trace, Traced};
use crate::error::{Error, ErrorKind, Result};
use crate::tensor::TensorDesc;

/// The traced form of each value of a graph, from its definition to its last use.
struct Tracer<'a, 'r> {
    graph: &'a Graph,
    trace: &'a mut Trace<'r>,
    values: Vec<Option<Traced>>,
    /// The uses of each value that are still to come.
    uses: Vec<usize>,
    /// The side that each branch takes, if it is reached.
    sides: Vec<Option<bool>>,
}

/// Returns the traced `outputs`. `uses` is what [`Graph::prune`] gave.
pub(super) fn trace(
    graph: &Graph,
    (outputs, uses): (&[Value], &[usize]),
    inputs: &[TensorDesc],
    trace: &mut Trace,
) -> Result<Vec<Traced>> {
    let (values, sides) = (vec![None; graph.values.len()], vec![None; graph.branches]);
    let mut tracer = Tracer { graph, trace, values, uses: uses.to_vec(), sides };
    for (value, source) in graph.values.iter().enumerate() {
        if let &Source::Input(index) = source {
            let (elements, shape) = (inputs[index], super::infer::checked(inputs[index].shape())?);
            let place = Box::new(Place { memory: Memory::Input(index), elements });
            let traced =
                tracer.trace.add_node(Kind::Stored(place), &[], elements.dtype(), shape.shape())?;
            tracer.define(value, traced);
        }
    }
    for (index, node) in graph.nodes.iter().enumerate() {
        if node.scope.is_none_or(|(branch, side)| tracer.sides[branch] == Some(side)) {
            tracer.trace.current = (index, tracer.trace.nodes.len());
            tracer.visit(node).map_err(|error| error.within(&node.label))?;
        }
        node.inputs.iter().for_each(|&input| tracer.release(input));
    }
    outputs.iter().map(|&output| tracer.get(output)).collect()
}

impl Tracer<'_, '_> {
    fn visit(&mut self, node: &Node) -> Result<()> {
        let inputs = match node.action {
            Action::Join(branch) => {
                let (first, second) = node.inputs[1..].split_at(node.outputs.len());
                if self.sides[branch] == Some(true) { first } else { second }
            }
            _ => &node.inputs,
        };
        let inputs = inputs.iter().map(|&input| self.get(input)).collect::<Result<Vec<_>>>()?;
        let results = match &node.action {
            Action::Apply(op) => vec![self.trace.apply(op.clone(), &inputs)?],
            Action::Expand(expansion) => expansion(self.trace, &inputs)?,
            Action::Join(_) => inputs,
            &Action::Decide(branch) => {
                if inputs[0].len() != 1 {
                    return Err(Error::shape("condition", "one element", inputs[0].shape()));
                }
                self.sides[branch] = Some(self.trace.read(inputs[0])?.uniform() != Some(0.0));
                return Ok(());
            }
        };
        if results.len() != node.outputs.len() {
            return Err(Error::option("outputs", node.outputs.len(), results.len()));
        }
        for (value, result) in node.outputs.clone().zip(results) {
            self.trace.check(result)?;
            self.define(value, result);
        }
        Ok(())
    }

    fn get(&mut self, Value(value): Value) -> Result<Traced> {
        match (self.values[value], &self.graph.values[value]) {
            (Some(traced), _) => Ok(traced),
            (None, Source::Constant(array)) => {
                self.trace.constant(array.clone()).inspect(|&it| self.define(value, it))
            }
            _ => Err(Error::new(
                ErrorKind::NotFound,
                "value",
                "one that has been computed",
                "one from a side not taken",
            )),
        }
    }

    fn define(&mut self, value: usize, traced: Traced) {
        if self.uses[value] > 0 {
            self.values[value] = Some(traced);
            self.trace.nodes[traced.id].holders += 1;
        }
    }

    fn release(&mut self, Value(value): Value) {
        self.uses[value] -= 1;
        if let Some(traced) = self.values[value].take_if(|_| self.uses[value] == 0) {
            self.trace.nodes[traced.id].holders -= 1;
        }
    }
}
