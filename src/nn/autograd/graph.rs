//! The nodes of a recording.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut, Range};
use std::panic::Location;
use std::sync::{Arc, Mutex, MutexGuard};

use super::backward::Flow;
use super::reads::{CONSTANT, Reads};
use crate::backend::Backend;
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::nn::Activation;
use crate::nn::key::Stamp;
use crate::sync::lock;

pub(super) type Place = &'static Location<'static>;

/// Where an activation came from. A node of a recording that has ended counts as `Unknown`.
#[derive(Clone)]
pub(in crate::nn) enum Trace<T: Element, D: Backend> {
    /// It was made by hand, or outside a recording.
    Unknown,
    /// No gradient is wanted of it.
    Constant,
    Node(Arc<Graph<T, D>>, usize),
    /// It was that node's value, until it was changed by hand.
    Changed(Arc<Graph<T, D>>, usize, Place),
}

impl<T: Element, D: Backend> Trace<T, D> {
    /// Its graph and its node, if those are still recording.
    pub(super) fn live(&self) -> Option<(&Arc<Graph<T, D>>, usize)> {
        let (Self::Node(graph, node) | Self::Changed(graph, node, _)) = self else { return None };
        (*node >= graph.lock().first).then_some((graph, *node))
    }

    /// Notes that the elements are about to be written by hand.
    pub fn change(&mut self, place: Place) {
        let changed = self.live().map(|(graph, node)| {
            graph.lock().open(node);
            Self::Changed(Arc::clone(graph), node, place)
        });
        if !matches!(self, Self::Changed(..)) {
            *self = changed.unwrap_or(Self::Unknown);
        }
    }

    /// Notes that they are being read by hand, and returns the tag to lend them with.
    #[inline]
    pub fn read(&self, place: Place) -> usize {
        let tag = self.live().map_or(0, |(graph, node)| graph.lock().read(node, place));
        match self {
            Self::Node(..) => tag,
            Self::Constant => CONSTANT,
            Self::Unknown | Self::Changed(..) => 0,
        }
    }
}

/// What a node passes a gradient to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Edge {
    None,
    Node(usize),
    Parameter(Stamp),
}

impl Edge {
    pub fn node(self) -> Option<usize> {
        if let Self::Node(node) = self { Some(node) } else { None }
    }
}

pub(super) type Gradient<T, D> = dyn FnOnce(Activation<T, D>, &mut Flow<T, D>) -> Result<()> + Send;

/// How a node turns its gradient into those of its inputs.
pub(super) enum Rule<T: Element, D: Backend> {
    /// It holds what the forward pass saved.
    Gradient(Box<Gradient<T, D>>),
    /// A container's child with this key, whose nodes begin at this one. It may have a `backward` of its own.
    /// The edges are its output, its input and its parameters.
    Child(Stamp, usize),
    Missing(Cause),
}

/// Why a node has no gradient.
#[derive(Clone, Copy)]
pub(in crate::nn) enum Cause {
    Changed(Place),
    /// It is a new activation, made after a recorded one was read here.
    Read(Place),
    Packed,
    Gradient,
    Spent,
}

impl Cause {
    pub fn error(self) -> Error {
        const BY_HAND: &str = "use operators, `with_gradient` or a layer with a `backward` in a `Sequential` of the given model";
        let got = match self {
            Self::Changed(place) => format!("one that was changed by hand at {place}: {BY_HAND}"),
            Self::Read(place) => format!(
                "a new one, which may stem from the value that was read by hand at {place}: {BY_HAND}; if no \
                 gradient is meant to flow, `detach` that value or make the new one with `Context::constant`"
            ),
            Self::Packed => {
                "the output of a packed layer: freeze it and what comes before it".into()
            }
            Self::Gradient => "a gradient, which has none itself: `detach` it".into(),
            Self::Spent => {
                "one that an earlier backward pass has used up: add the losses, and make one".into()
            }
        };
        Error::new(ErrorKind::Mode, "backward", "values whose gradients are known", got)
    }
}

pub(in crate::nn) struct Node<T: Element, D: Backend> {
    edges: Range<usize>,
    pub(super) rule: Rule<T, D>,
    /// What its value is lent with, once it has been.
    pub(super) tag: usize,
    // The rest serves to find slips in backward passes that are written by hand.
    /// An earlier node that it is connected with, or itself.
    relative: usize,
    is_in_layer: bool,
    is_used: bool,
    /// Whether a gradient can have reached it without passing through a layer that is still unanswered.
    pub is_open: bool,
}

pub(in crate::nn) struct Graph<T: Element, D: Backend>(Mutex<Nodes<T, D>>);

pub(in crate::nn) struct Nodes<T: Element, D: Backend> {
    /// The number of this recording's first node.
    first: usize,
    nodes: Vec<Node<T, D>>,
    edges: Vec<Edge>,
    pub(super) reads: Reads,
    /// The nodes, by their tags.
    pub(super) lent: BTreeMap<usize, usize>,
    /// Whether one of this crate's layers is running.
    pub(super) is_in_layer: bool,
    /// The nodes before this have been through [`open_ends`](Self::open_ends).
    ends_opened: usize,
}

impl<T: Element, D: Backend> Graph<T, D> {
    pub fn new() -> Arc<Self> {
        let (nodes, edges, reads, lent) = Default::default();
        Arc::new(Self(Mutex::new(Nodes {
            first: 0,
            nodes,
            edges,
            reads,
            lent,
            is_in_layer: false,
            ends_opened: 0,
        })))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Nodes<T, D>> {
        lock(&self.0)
    }

    /// Ends the recording, and frees what it saved.
    pub fn clear(&self) {
        let mut graph = self.lock();
        let next = graph.next();
        (graph.first, graph.ends_opened, graph.is_in_layer) = (next, next, false);
        graph.nodes.clear();
        graph.edges.clear();
        graph.lent.clear();
        graph.reads = Reads::default();
    }

    /// The edge to an activation. One that has no node yet is given one.
    pub(super) fn admit(self: &Arc<Self>, trace: &mut Trace<T, D>) -> Result<Edge> {
        let live = trace.live();
        if live.is_some_and(|(graph, _)| !Arc::ptr_eq(graph, self)) {
            return Err(Error::new(
                ErrorKind::Mode,
                "activation",
                "one of this recording",
                "one of another context's",
            ));
        }
        let node = match (&*trace, live) {
            (Trace::Constant, _) => return Ok(Edge::None),
            (Trace::Node(..), Some((_, node))) => return Ok(Edge::Node(node)),
            (&Trace::Changed(.., place), Some((_, node))) => {
                self.lock().made_by_hand(Some((node, place)), true)
            }
            _ => self.lock().made_by_hand(None, true),
        };
        *trace = Trace::Node(Arc::clone(self), node);
        Ok(Edge::Node(node))
    }
}

impl<T: Element, D: Backend> Nodes<T, D> {
    /// The number of the next node.
    pub(super) fn next(&self) -> usize {
        self.first + self.nodes.len()
    }

    pub(super) fn edges(&self, node: usize) -> &[Edge] {
        &self.edges[self[node].edges.clone()]
    }

    /// Adds a node that is computed from `edges`.
    pub(super) fn push(&mut self, edges: &[Edge], rule: Rule<T, D>) -> usize {
        let node = self.push_apart(edges, rule);
        for input in edges.iter().filter_map(|edge| edge.node()) {
            self[input].is_used = true;
            self.connect(node, input);
        }
        node
    }

    /// Adds a node that only may depend on `edges`.
    pub(super) fn push_apart(&mut self, edges: &[Edge], rule: Rule<T, D>) -> usize {
        let (relative, start) = (self.next(), self.edges.len());
        self.edges.extend(edges);
        let (edges, is_in_layer) = (start..self.edges.len(), self.is_in_layer);
        self.nodes.push(Node {
            edges,
            rule,
            tag: 0,
            relative,
            is_in_layer,
            is_used: false,
            is_open: false,
        });
        relative
    }

    /// Whether a node is of a pass of one of this crate's layers, and no gradient has gone through it.
    pub(super) fn is_unanswered(&self, node: usize) -> bool {
        self[node].is_in_layer && matches!(self[node].rule, Rule::Gradient(_))
    }

    /// Frees what some nodes have saved.
    pub(super) fn spend(&mut self, nodes: Range<usize>) {
        nodes.for_each(|node| self[node].rule = Rule::Missing(Cause::Spent));
    }

    /// The first of the nodes that `node` is connected with, in either direction.
    pub(super) fn component(&mut self, mut node: usize) -> usize {
        while self[node].relative != node {
            self[node].relative = self[self[node].relative].relative;
            node = self[node].relative;
        }
        node
    }

    pub(super) fn connect(&mut self, a: usize, b: usize) {
        let (a, b) = (self.component(a), self.component(b));
        self[a.max(b)].relative = a.min(b);
    }

    /// Opens a node, and those that it was computed from outside any layer.
    pub(super) fn open(&mut self, node: usize) {
        let (mut next, mut others) = (Some(node), Vec::new());
        while let Some(node) = next.take().or_else(|| others.pop()) {
            if !std::mem::replace(&mut self[node].is_open, true) && !self[node].is_in_layer {
                others.extend(self.edges(node).iter().filter_map(|edge| edge.node()));
            }
        }
    }

    /// Opens the nodes that nothing is computed from, which are where backward passes start.
    pub(super) fn open_ends(&mut self) {
        let next = self.next();
        for node in std::mem::replace(&mut self.ends_opened, next)..next {
            if !self[node].is_used {
                self.open(node);
            }
        }
    }
}

impl<T: Element, D: Backend> Index<usize> for Nodes<T, D> {
    type Output = Node<T, D>;

    fn index(&self, node: usize) -> &Node<T, D> {
        &self.nodes[node - self.first]
    }
}

impl<T: Element, D: Backend> IndexMut<usize> for Nodes<T, D> {
    fn index_mut(&mut self, node: usize) -> &mut Node<T, D> {
        &mut self.nodes[node - self.first]
    }
}
