//! Backward passes that are written by hand, as parts of the graph.
//!
//! [`Layer::backward`] on one of this crate's layers takes a gradient through the nodes of its last pass.
//! The other way round, a backward pass that reaches a container's child calls any `backward` that it has.

use std::collections::HashSet;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use super::backward::Flow;
use super::graph::{Edge, Rule, Trace};
use super::stacks::{Scope, Slot, Stacks};
use crate::backend::Backend;
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::nn::key::Stamp;
use crate::nn::layers::Child;
use crate::nn::{Activation, Context, Key, Module};
use crate::op::check_shape;
use crate::tensor::Layout;

/// A context's part in this.
pub(in crate::nn) struct ByHand<T: Element, D: Backend> {
    saved: Stacks<Activation<T, D>>,
    passes: Stacks<Box<Pass>>,
    /// The shape of the input of each child that has a node.
    inputs: Stacks<Layout>,
    scope: Scope,
}

/// A forward pass of one of this crate's layers that has not been answered.
struct Pass {
    nodes: Range<usize>,
    input: (Edge, Layout),
    output: (Edge, Layout),
    /// Whether a later pass has been answered with a gradient that could have been meant for this one.
    is_in_doubt: bool,
}

impl<T: Element, D: Backend> ByHand<T, D> {
    pub fn new() -> Self {
        Self {
            saved: Stacks::new(),
            passes: Stacks::new(),
            inputs: Stacks::new(),
            scope: Scope::default(),
        }
    }
}

/// What a layer with no `backward` of its own answers.
pub(in crate::nn) fn no_backward(type_name: &str) -> Error {
    Error::new(
        ErrorKind::Mode,
        "backward",
        "a layer that implements it, or else `Context::backward`",
        type_name,
    )
}

fn slip(expected: &str, got: &str) -> Error {
    Error::new(ErrorKind::Mode, "backward", expected, got)
}

fn no_pass() -> Error {
    slip("a forward pass earlier in the same `Context::record`", "none")
}

impl<T: Element, D: Backend> Context<T, D> {
    /// Keeps `tensor` for a [`Layer::backward`](crate::nn::Layer::backward) of your own, if this is within
    /// [`record`](Self::record).
    pub fn save(&mut self, key: &Key, tensor: &Activation<T, D>) {
        if let Some(time) = self.recording().map(|graph| graph.lock().next()) {
            self.by_hand.saved.push(
                key.0,
                time,
                Activation { trace: Trace::Unknown, ..tensor.clone() },
            );
        }
    }

    /// Takes back the last tensor that was saved under `key`.
    pub fn restore(&mut self, key: &Key) -> Result<Activation<T, D>> {
        let ByHand { saved, scope, .. } = &mut self.by_hand;
        let slot = saved.slots(key.0, scope).next();
        slot.and_then(|slot| saved.entries.remove(&slot)).ok_or_else(no_pass)
    }

    /// Runs the forward pass of one of this crate's layers, and notes which nodes are its.
    pub(in crate::nn) fn pass(
        &mut self,
        key: &Key,
        x: Activation<T, D>,
        forward: impl FnOnce(Activation<T, D>, &mut Self) -> Result<Activation<T, D>>,
    ) -> Result<Activation<T, D>> {
        if self.recording().is_none() {
            return forward(x, self);
        }
        let (y, pass) = self.span(true, x, forward)?;
        self.by_hand.passes.push(key.0, pass.nodes.start, Box::new(pass));
        Ok(y)
    }

    /// Runs the forward pass of a container's child, which may have a `backward` of its own.
    pub(in crate::nn) fn pass_of_child(
        &mut self,
        child: &Child<T, D>,
        x: Activation<T, D>,
    ) -> Result<Activation<T, D>> {
        if self.recording().is_none() || !child.is_users() {
            return self.forward_watched(child.layer(), x);
        }
        let (y, Pass { nodes, input, output, .. }) =
            self.span(false, x, |x, cx| cx.forward_watched(child.layer(), x))?;
        let trainable = child.layer().parameters().into_iter().filter(|it| it.1.is_trainable());
        let edges = Vec::from_iter(
            [output.0, input.0].into_iter().chain(trainable.map(|it| Edge::Parameter(it.1.key.0))),
        );
        if edges.iter().all(|&edge| edge == Edge::None) {
            return Ok(y);
        }
        let node = self.graph.lock().push(&edges, Rule::Child(child.key.0, nodes.start));
        self.by_hand.inputs.push(child.key.0, node, input.1);
        Ok(Activation { trace: Trace::Node(Arc::clone(&self.graph), node), ..y })
    }

    /// Runs a forward pass, and notes where it begins and ends.
    // Out of line, it takes no stack from inference.
    #[inline(never)]
    fn span(
        &mut self,
        is_ours: bool,
        mut x: Activation<T, D>,
        forward: impl FnOnce(Activation<T, D>, &mut Self) -> Result<Activation<T, D>>,
    ) -> Result<(Activation<T, D>, Pass)> {
        let input = (self.graph.admit(&mut x.trace)?, *x.layout());
        let mut graph = self.graph.lock();
        let (start, was_in_layer) = (graph.next(), mem::replace(&mut graph.is_in_layer, is_ours));
        drop(graph);
        let outcome = self.with_own_reads(|cx| {
            forward(x, cx).and_then(|mut y| Ok((cx.graph.admit(&mut y.trace)?, y)))
        });
        let mut graph = self.graph.lock();
        graph.is_in_layer = was_in_layer;
        let (output, y) = outcome?;
        let pass = Pass {
            nodes: start..graph.next(),
            input,
            output: (output, *y.layout()),
            is_in_doubt: false,
        };
        Ok((y, pass))
    }

    /// Answers the last pass of `layer`. Returns the gradient of its input, if that is wanted.
    pub(in crate::nn) fn answer(
        &mut self,
        (key, layer): (Stamp, &mut (impl Module<T, D> + ?Sized)),
        dy: Activation<T, D>,
        wants_input: bool,
    ) -> Result<Option<Activation<T, D>>> {
        let slots: [_; 2] = {
            let mut slots = self.by_hand.passes.slots(key, &self.by_hand.scope);
            [slots.next(), slots.next()]
        };
        let slot = slots[0].ok_or_else(no_pass)?;
        let Pass { input: (input, x), output: (output, y), ref nodes, .. } =
            *self.by_hand.passes.entries[&slot];
        let (input, nodes) = (input.node(), nodes.clone());
        check_shape("dy", dy.shape(), y.shape())?;
        if wants_input && input.is_none() {
            return Err(slip(
                "a pass whose input may have a gradient",
                "one on a constant: use `Context::input` for it",
            ));
        }
        output.node().map_or(Ok(()), |output| self.check_order(output, &dy, slot, slots[1]))?;
        self.by_hand.passes.entries.remove(&slot);
        let Some(output) = output.node() else { return Ok(None) };

        let (dy, wanted) =
            (Activation { trace: Trace::Unknown, ..dy }, input.filter(|_| wants_input));
        let course = self.course(output, nodes.start, layer, wanted.as_slice());
        let mut found = self.flow_back(course, dy, layer)?;
        self.graph.lock().spend(nodes);
        input.inspect(|&input| self.graph.lock().open(input));
        wanted.map(|input| self.returned(found.remove(&input), &x, input)).transpose()
    }

    /// Refuses a `dy` that cannot be, or need not be, that of the pass in `slot`, which gave `output`.
    fn check_order(
        &mut self,
        output: usize,
        dy: &Activation<T, D>,
        slot: Slot,
        earlier: Option<Slot>,
    ) -> Result<()> {
        let source = dy.trace.live().filter(|it| Arc::ptr_eq(it.0, &self.graph)).map(|it| it.1);
        let (mut graph, passes) = (self.graph.lock(), &mut self.by_hand.passes.entries);
        graph.settle_reads();
        graph.open_ends();
        if !graph[output].is_open {
            let expected = "the backward passes of the layers that took this one's output, first";
            return Err(slip(expected, "one that is left out or comes later"));
        }
        let (own, source) = (graph.component(output), source.map(|it| graph.component(it)));
        if source == Some(own) {
            return Ok(());
        }
        let is_in_doubt = passes[&slot].is_in_doubt;
        let earlier = earlier
            .and_then(|it| passes.get_mut(&it))
            .filter(|it| it.output.1.shape() == dy.shape());
        let other = earlier
            .as_ref()
            .and_then(|it| it.output.0.node())
            .map(|it| graph.component(it))
            .filter(|&it| it != own);
        if is_in_doubt || other.is_some() && other == source {
            let expected = "gradients that are made from their own outputs, the last pass's first, or else `Context::backward`";
            return Err(slip(expected, "one that may be of another forward pass"));
        }
        earlier.into_iter().for_each(|it| it.is_in_doubt = other.is_some());
        Ok(())
    }
}

impl<T: Element, D: Backend> Flow<'_, T, D> {
    /// Takes a gradient into the nodes of a child that is not of the given model, and so cannot be called.
    pub(super) fn pass_over(&mut self, node: usize, dy: Activation<T, D>) -> Result<()> {
        // A layer that returns its input, as one that reverses a gradient does, is nothing but its `backward`.
        if matches!(self.cx.graph.lock().edges(node), [output, input, ..] if output == input) {
            let expected =
                "each model that the gradient crosses, if it has a layer that returns its input";
            return Err(slip(
                expected,
                "one without such a layer, whose `backward` cannot be called",
            ));
        }
        self.give(0, dy)
    }

    /// Answers the pass of `child` that made `nodes`, of which it must answer those that are `needed`.
    /// Returns `false` if it has no `backward`.
    pub(super) fn call_backward(
        &mut self,
        child: &mut Child<T, D>,
        nodes: Range<usize>,
        needed: &HashSet<Edge>,
        dy: &Activation<T, D>,
    ) -> Result<bool> {
        let (wants_input, cx) = (self.wants(1), &mut *self.cx);
        let mut graph = cx.graph.lock();
        graph.edges(nodes.end)[0].node().inspect(|&output| graph.open(output));
        let scope = Scope { pass: nodes.start..nodes.end + 1, since: graph.next() };
        let outer = mem::replace(&mut cx.by_hand.scope, scope);
        drop(graph);
        let slot = cx.by_hand.inputs.slots(child.key.0, &cx.by_hand.scope).next();
        let x = slot
            .and_then(|slot| cx.by_hand.inputs.entries.remove(&slot))
            .expect("the node was noted");

        let outcome = match wants_input {
            true => child.layer_mut().backward(dy.clone(), cx).map(Some),
            false => child.layer_mut().backward_params(dy.clone(), cx).map(|()| None),
        };
        cx.by_hand.scope = outer;
        if outcome.as_ref().is_err_and(|error| *error == no_backward(child.layer().type_name())) {
            return Ok(false);
        }
        let (dx, mut graph) = (outcome?, cx.graph.lock());
        if nodes.clone().any(|it| graph.is_unanswered(it) && needed.contains(&Edge::Node(it))) {
            let expected = "one that answers each layer that the forward pass called";
            return Err(slip(expected, "one that leaves some out"));
        }
        graph.spend(nodes);
        drop(graph);
        let Some(dx) = dx else { return Ok(true) };
        check_shape("dx", dx.shape(), x.shape())?;
        self.give(1, dx).map(|()| true)
    }
}
