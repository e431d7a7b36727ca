//! A graph as its author builds it, before any shape is known.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::array::Array;
use super::op::Op;
use super::trace::{Trace, Traced};
use crate::element::DType;
use crate::error::{Error, ErrorKind, Result};
use crate::tensor::MAX_RANK;

/// What folding may cost in any graph, and how many times the bytes of its constants besides.
const FOLDING_BUDGET: (usize, usize) = (1 << 28, 4);

/// A tensor in a [`Graph`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(pub(super) usize);

pub(super) enum Source {
    Input(usize),
    Constant(Arc<Array>),
    Computed,
}

type Expansion = dyn Fn(&mut Trace, &[Traced]) -> Result<Vec<Traced>> + Send + Sync;

pub(super) enum Action {
    Apply(Op),
    Expand(Box<Expansion>),
    /// Reads the condition of the branch of this number. Its output only orders it before the join.
    Decide(usize),
    /// Its inputs are that output, and then the results of each side of the branch.
    Join(usize),
}

pub(super) struct Node {
    pub action: Action,
    pub inputs: Vec<Value>,
    pub outputs: Range<usize>,
    /// The branch, and the side of it, within which alone it runs.
    pub scope: Option<(usize, bool)>,
    pub label: Arc<str>,
}

/// Operators on inputs whose types and shapes are not yet known. See the [module](super).
///
/// Building never fails. A mistake is an error of [`compile`](Self::compile), or of the run that meets it.
pub struct Graph {
    pub(super) values: Vec<Source>,
    pub(super) nodes: Vec<Node>,
    pub(super) inputs: usize,
    pub(super) branches: usize,
    pub(super) fuses: bool,
    pub(super) most_programs: usize,
    scope: Option<(usize, bool)>,
    label: Arc<str>,
    budget: usize,
    /// The small constants, by their type, shape and bytes.
    small: HashMap<(DType, Vec<usize>, Vec<u8>), Value>,
}

impl Default for Graph {
    fn default() -> Self {
        Self::new()
    }
}

impl Graph {
    /// A graph with nothing in it.
    pub fn new() -> Self {
        Self {
            values: Vec::new(),
            nodes: Vec::new(),
            inputs: 0,
            branches: 0,
            fuses: true,
            most_programs: 64,
            scope: None,
            label: "".into(),
            budget: FOLDING_BUDGET.0,
            small: HashMap::new(),
        }
    }

    /// Sets whether operators are fused, as they are by default. Without that each is a step of its
    /// own, which is slower and helps to find a fault.
    pub fn set_fusion(&mut self, fuses: bool) {
        self.fuses = fuses;
    }

    /// Sets how many programs are kept, one for each set of shapes: 64 by default, and at least one.
    pub fn set_most_programs(&mut self, count: usize) {
        self.most_programs = count;
    }

    /// Names the operators that are added from now on, in errors and profiles.
    pub fn set_label(&mut self, label: &str) {
        self.label = label.into();
    }

    /// Adds the next input.
    pub fn input(&mut self) -> Value {
        self.inputs += 1;
        self.add_value(Source::Input(self.inputs - 1))
    }

    /// Adds a constant, such as a weight.
    pub fn constant(&mut self, array: impl Into<Array>) -> Value {
        let array = array.into();
        let bytes = array.elements().layout().span().1 * array.dtype().size();
        self.budget = self.budget.saturating_add(FOLDING_BUDGET.1 * bytes);
        self.add_constant(array)
    }

    /// The elements of a value, if they follow from constants alone.
    pub fn known(&self, value: Value) -> Option<&Array> {
        match self.values.get(value.0)? {
            Source::Constant(array) => Some(array),
            _ => None,
        }
    }

    /// Adds an operator, and returns its result.
    pub fn apply(&mut self, op: impl Into<Op>, inputs: &[Value]) -> Value {
        self.add_node(Action::Apply(op.into()), inputs, 1)[0]
    }

    /// Adds operators that depend on the types, the shapes or the elements of `inputs`.
    ///
    /// `expansion` is called once those are known, and again when they change. It returns so many
    /// `outputs`, and must do the same whenever it sees the same.
    pub fn expand(
        &mut self,
        inputs: &[Value],
        outputs: usize,
        expansion: impl Fn(&mut Trace, &[Traced]) -> Result<Vec<Traced>> + Send + Sync + 'static,
    ) -> Vec<Value> {
        self.add_node(Action::Expand(Box::new(expansion)), inputs, outputs)
    }

    /// Adds two sides, of which a run computes one: the first unless the one element of `condition` is zero.
    ///
    /// `side` is called with `true` and then with `false`, and returns as many results each time.
    pub fn branch<E: From<Error>>(
        &mut self,
        condition: Value,
        mut side: impl FnMut(&mut Self, bool) -> Result<Vec<Value>, E>,
    ) -> Result<Vec<Value>, E> {
        let (branch, scope, label) = (self.branches, self.scope, Arc::clone(&self.label));
        self.branches += 1;
        let decision = self.add_node(Action::Decide(branch), &[condition], 1);
        let [first, second] = [true, false].map(|holds| {
            self.scope = Some((branch, holds));
            side(self, holds)
        });
        (self.scope, self.label) = (scope, label);
        let (first, second) = (first?, second?);
        if first.len() != second.len() {
            let expected = format_args!("{} results, as the first has", first.len());
            return Err(Error::option("side", expected, second.len()).within(&self.label).into());
        }
        Ok(self.add_node(
            Action::Join(branch),
            &[&decision, &first, &second].map(Vec::as_slice).concat(),
            first.len(),
        ))
    }

    /// Exporters repeat a few small constants thousands of times, and each would be traced.
    fn add_constant(&mut self, array: Array) -> Value {
        let layout = array.elements().layout();
        let key = (layout.len() <= MAX_RANK && layout.is_row_major())
            .then(|| (array.dtype(), array.shape().to_vec(), array.bytes().to_vec()));
        let new = Value(self.values.len());
        let value = key.map_or(new, |key| *self.small.entry(key).or_insert(new));
        if value == new { self.add_value(Source::Constant(Arc::new(array))) } else { value }
    }

    pub(super) fn add_value(&mut self, source: Source) -> Value {
        self.values.push(source);
        Value(self.values.len() - 1)
    }

    fn add_node(&mut self, action: Action, inputs: &[Value], outputs: usize) -> Vec<Value> {
        if let Some(arrays) = self.folded(&action, inputs).filter(|it| it.len() == outputs) {
            return arrays.into_iter().map(|array| self.add_constant(array)).collect();
        }
        let (first, label) = (self.values.len(), Arc::clone(&self.label));
        self.nodes.push(Node {
            action,
            inputs: inputs.to_vec(),
            outputs: first..first + outputs,
            scope: self.scope,
            label,
        });
        (0..outputs).map(|_| self.add_value(Source::Computed)).collect()
    }

    /// The results, if they follow from constants. One that fails is left for a run to report, which
    /// may never come to it.
    fn folded(&mut self, action: &Action, inputs: &[Value]) -> Option<Vec<Array>> {
        if self.budget == 0 {
            return None;
        }
        let arrays: Vec<_> =
            inputs.iter().map(|&input| self.known(input).cloned()).collect::<Option<_>>()?;
        let mut trace = Trace::new(self.budget, None);
        let inputs: Vec<_> =
            arrays.into_iter().map(|array| trace.constant(array).ok()).collect::<Option<_>>()?;
        let results = match action {
            Action::Apply(op) => trace.apply(op.clone(), &inputs).map(|it| vec![it]),
            Action::Expand(expansion) => expansion(&mut trace, &inputs),
            Action::Decide(_) | Action::Join(_) => return None,
        };
        // Its nodes count too, so that the time to build a graph is bounded.
        self.budget = trace.budget.saturating_sub(trace.work * size_of::<super::trace::Node>());
        results.ok()?.into_iter().map(|result| trace.known(result).cloned()).collect()
    }

    /// Drops the nodes and the constants that no output needs, and returns how often each value is used.
    pub(super) fn prune(&mut self, outputs: &[Value]) -> Result<Vec<usize>> {
        let foreign =
            || Error::new(ErrorKind::NotFound, "value", "one of this graph", "one from elsewhere");
        let mut uses = vec![0; self.values.len()];
        for output in outputs {
            *uses.get_mut(output.0).ok_or_else(foreign)? += 1;
        }
        let mut kept = Vec::new();
        while let Some(node) = self.nodes.pop() {
            if uses[node.outputs.clone()].iter().any(|&count| count > 0) {
                for input in &node.inputs {
                    *uses.get_mut(input.0).ok_or_else(foreign)? += 1;
                }
                kept.push(node);
            }
        }
        kept.reverse();
        (self.nodes, self.small) = (kept, HashMap::new());
        for (source, _) in self.values.iter_mut().zip(&uses).filter(|(_, count)| **count == 0) {
            *source = Source::Computed;
        }
        Ok(uses)
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph")
            .field("inputs", &self.inputs)
            .field("nodes", &self.nodes.len())
            .finish_non_exhaustive()
    }
}
