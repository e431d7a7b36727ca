//! Adds one operator to the graph.

use std::sync::Arc;

use super::backward::Flow;
use super::graph::{Cause, Edge, Graph, Rule, Trace};
use crate::backend::Backend;
use crate::element::Element;
use crate::error::Result;
use crate::nn::watch::Mark;
use crate::nn::{Activation, Context, Parameter};
use crate::tensor::TensorRef;

/// An operator between taking its inputs and giving its result. Inputs and parameters are numbered in
/// the order in which it took them. With nothing to record, it allocates nothing.
pub(in crate::nn) struct Operation<T: Element, D: Backend> {
    graph: Option<Arc<Graph<T, D>>>,
    edges: Vec<Edge>,
    /// Whether all the inputs are.
    is_constant: bool,
    mark: Option<Mark>,
}

impl<T: Element, D: Backend> Operation<T, D> {
    /// Takes the traces from the inputs, which the operator may then read, change and save freely.
    #[track_caller]
    pub fn new(inputs: &mut [&mut Activation<T, D>]) -> Result<Self> {
        Self::on(None, inputs)
    }

    /// The same for one that treats each element alone, and so can stream.
    #[track_caller]
    pub fn elementwise(inputs: &mut [&mut Activation<T, D>]) -> Result<Self> {
        let mark = inputs[0].mark.clone();
        if inputs.iter().all(|it| it.mark == mark) {
            inputs.iter_mut().for_each(|it| it.mark = None);
        }
        Ok(Self { mark, ..Self::on(None, inputs)? })
    }

    /// The same for a layer's, which has parameters too.
    pub fn with_parameters(
        inputs: &mut [&mut Activation<T, D>],
        parameters: &[Option<&Parameter<T, D>>],
        cx: &Context<T, D>,
    ) -> Result<Self> {
        let mut operation = Self::on(cx.recording(), inputs)?;
        if operation.graph.is_some() {
            let trainable = parameters.iter().map(|it| it.filter(|it| it.is_trainable()));
            operation
                .edges
                .extend(trainable.map(|it| it.map_or(Edge::None, |it| Edge::Parameter(it.key.0))));
        }
        Ok(operation)
    }

    /// The same for one that copies tensors. Those that are recorded activations keep their gradients.
    pub fn copying(tensors: &[&TensorRef<impl Element, impl Backend>], cx: &Context<T, D>) -> Self {
        let (graph, mut edges) = (cx.recording().cloned(), Vec::new());
        if let Some(graph) = &graph {
            let mut graph = graph.lock();
            let lent = Vec::from_iter(tensors.iter().map(|it| graph.take_read(it.tag())));
            edges.extend(
                lent.into_iter()
                    .map(|it| it.unwrap_or_else(|| Edge::Node(graph.made_by_hand(None, false)))),
            );
        }
        Self { graph, edges, is_constant: false, mark: None }
    }

    /// Treats a constant as an input, whose gradient can be asked for.
    pub fn for_input(mut self) -> Self {
        if let (Some(graph), [edge @ Edge::None]) = (&self.graph, &mut self.edges[..]) {
            *edge = Edge::Node(graph.lock().push(&[], Rule::Missing(Cause::Spent)));
        }
        self
    }

    #[track_caller]
    fn on(graph: Option<&Arc<Graph<T, D>>>, inputs: &mut [&mut Activation<T, D>]) -> Result<Self> {
        let graph =
            graph.or_else(|| inputs.iter().find_map(|it| it.trace.live()).map(|it| it.0)).cloned();
        let is_constant =
            !inputs.is_empty() && inputs.iter().all(|it| matches!(it.trace, Trace::Constant));
        let mut edges = Vec::new();
        for input in inputs {
            if let Some(graph) = &graph {
                edges.push(graph.admit(&mut input.trace)?);
            }
            input.note_write();
            (input.trace, input.mark) = (Trace::Unknown, None);
        }
        Ok(Self { graph, edges, is_constant, mark: None })
    }

    /// Whether a backward pass may want the gradient of an input or a parameter.
    pub fn needs(&self, index: usize) -> bool {
        self.edges.get(index).is_some_and(|&edge| edge != Edge::None)
    }

    pub fn needs_any(&self) -> bool {
        self.edges.iter().any(|&edge| edge != Edge::None)
    }

    /// Gives `y` its trace. `gradient` is given the gradient of `y`, and gives the flow those that it wants.
    pub fn finish(
        self,
        y: Activation<T, D>,
        gradient: impl FnOnce(Activation<T, D>, &mut Flow<T, D>) -> Result<()> + Send + 'static,
    ) -> Activation<T, D> {
        self.finish_with(y, || Rule::Gradient(Box::new(gradient)))
    }

    /// The same for a packed layer, which has no gradient.
    pub fn finish_packed(self, y: Activation<T, D>) -> Activation<T, D> {
        self.finish_with(y, || Rule::Missing(Cause::Packed))
    }

    fn finish_with(
        self,
        y: Activation<T, D>,
        rule: impl FnOnce() -> Rule<T, D>,
    ) -> Activation<T, D> {
        let (needs_any, Self { graph, edges, is_constant, mark }) = (self.needs_any(), self);
        let trace = match graph {
            Some(graph) if needs_any => {
                let node = graph.lock().push(&edges, rule());
                Trace::Node(graph, node)
            }
            None if !is_constant => Trace::Unknown,
            _ => Trace::Constant,
        };
        Activation { trace, mark, ..y }
    }
}
