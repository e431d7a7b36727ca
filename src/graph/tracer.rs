//! Takes a graph's nodes in turn, and adds what each stands for to a trace.

use super::builder::{Action, Graph, Node, Source, Value};
use super::trace::{Trace, Traced};
use crate::error::{Error, ErrorKind, Result};

/// The traced node of each value of a graph, from its definition to its last use.
struct Tracer<'a, 'r> {
    graph: &'a Graph,
    trace: &'a mut Trace<'r>,
    values: Vec<Option<usize>>,
    /// The uses of each value that are still to come.
    uses: Vec<usize>,
    /// The side that each branch takes, if it is reached.
    sides: Vec<Option<bool>>,
}

/// A graph with its outputs, which a trace can [call](Trace::call) any number of times, as a loop
/// does its body.
#[derive(Debug)]
pub struct Subgraph {
    pub(super) graph: Graph,
    outputs: Vec<Value>,
    uses: Vec<usize>,
}

impl Graph {
    /// Ends the graph in these `outputs`.
    pub fn into_subgraph(mut self, outputs: &[Value]) -> Result<Subgraph> {
        Ok(Subgraph { uses: self.prune(outputs)?, graph: self, outputs: outputs.to_vec() })
    }
}

impl Trace<'_> {
    /// Adds the operators of a subgraph, and returns its outputs. Its weights are not packed.
    pub fn call(&mut self, subgraph: &Subgraph, inputs: &[Traced]) -> Result<Vec<Traced>> {
        inputs.iter().try_for_each(|&input| self.check(input))?;
        self.visit(subgraph, inputs, false)
    }

    /// Only the outermost graph's nodes are the origins of what is traced.
    pub(super) fn visit(
        &mut self,
        subgraph: &Subgraph,
        inputs: &[Traced],
        is_outermost: bool,
    ) -> Result<Vec<Traced>> {
        let Subgraph { graph, outputs, uses } = subgraph;
        if inputs.len() != graph.inputs {
            return Err(Error::option("inputs", graph.inputs, inputs.len()));
        }
        self.count_work(graph.values.len())?;
        if is_outermost {
            self.nodes.reserve(2 * graph.nodes.len());
        }
        let (values, sides) = (vec![None; graph.values.len()], vec![None; graph.branches]);
        let mut tracer = Tracer { graph, trace: self, values, uses: uses.clone(), sides };
        for (value, source) in graph.values.iter().enumerate() {
            if let &Source::Input(index) = source {
                tracer.define(value, inputs[index]);
            }
        }
        for (index, node) in graph.nodes.iter().enumerate() {
            if is_outermost {
                tracer.trace.current = (index, tracer.trace.nodes.len());
            }
            if node.scope.is_none_or(|(branch, side)| tracer.sides[branch] == Some(side)) {
                tracer.visit(node).map_err(|error| error.within(&node.label))?;
            }
            node.inputs.iter().for_each(|&input| tracer.release(input));
        }
        outputs
            .iter()
            .map(|&output| tracer.get(output).inspect(|_| tracer.release(output)))
            .collect()
    }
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
            (Some(id), _) => Ok(self.trace.nodes[id].value),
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
            self.values[value] = Some(traced.id);
            self.trace.nodes[traced.id].holders += 1;
        }
    }

    fn release(&mut self, Value(value): Value) {
        self.uses[value] -= 1;
        if let Some(id) = self.values[value].take_if(|_| self.uses[value] == 0) {
            self.trace.nodes[id].holders -= 1;
        }
    }
}
