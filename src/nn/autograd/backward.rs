//! Takes a gradient back through the graph.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use super::graph::{Cause, Edge, Rule, Trace};
use crate::backend::Backend;
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::nn::buffers::Buffers;
use crate::nn::key::Stamp;
use crate::nn::layers::Child;
use crate::nn::{Activation, Context, Module, PartsMut};
use crate::op::{Add, ParamGrads};
use crate::tensor::{Layout, TensorRef, ViewMut};

impl<T: Element, D: Backend> Context<T, D> {
    /// Adds the gradient of `loss`, which has one element, to each trainable parameter of `module`.
    ///
    /// Call it within [`record`](Self::record). It computes only what those parameters need, and frees
    /// each saved tensor once it has used it. For several models, give a tuple: `&mut (&mut a, &mut b)`.
    /// A loss that depends on none of the parameters is an error.
    pub fn backward(
        &mut self,
        loss: &Activation<T, D>,
        module: &mut (impl Module<T, D> + ?Sized),
    ) -> Result<()> {
        self.gradients(loss, module, []).map(drop)
    }

    /// The same, but it also returns the gradients of some recorded `values`, such as inputs. With no
    /// model, give `&mut ()`.
    pub fn gradients<const N: usize>(
        &mut self,
        loss: &Activation<T, D>,
        module: &mut (impl Module<T, D> + ?Sized),
        values: [&Activation<T, D>; N],
    ) -> Result<[Activation<T, D>; N]> {
        if loss.layout().len() != 1 {
            return Err(Error::shape("loss", "one element", loss.shape()));
        }
        let root = self.node_of("loss", loss)?;
        let nodes =
            values.iter().map(|it| self.node_of("values", it)).collect::<Result<Vec<_>>>()?;
        let course = self.course(root, 0, module, &nodes);
        if N == 0 && !course.needed.contains(&Edge::Node(root)) {
            let expected = "one with a trainable parameter that the loss depends on";
            return Err(Error::new(ErrorKind::Mode, "module", expected, "one with none"));
        }
        self.graph.lock().settle_reads();
        let found = self.flow_back(course, loss.filled(loss.shape(), 1.0)?, module);
        self.loss_scale = 1.0;
        let found = found?;
        let gradient = |(node, value): (&usize, &Activation<T, D>)| {
            self.returned(found.get(node).cloned(), value.layout(), root)
        };
        let gradients = nodes.iter().zip(values).map(gradient).collect::<Result<Vec<_>>>()?;
        Ok(gradients.try_into().expect("there is one for each value"))
    }

    fn node_of(&self, argument: &'static str, value: &Activation<T, D>) -> Result<usize> {
        let expected = "a value that this `Context::record` has recorded, from an input or a trainable parameter";
        let node =
            value.trace.live().map(|_| self.graph.admit(&mut value.trace.clone())).transpose()?;
        let got = if self.recording().is_some() { "another" } else { "a call outside `record`" };
        node.and_then(Edge::node)
            .ok_or_else(|| Error::new(ErrorKind::Mode, argument, expected, got))
    }

    /// A gradient for the caller, which is zeros if none arrived. It stems from the node `source`.
    pub(super) fn returned(
        &mut self,
        gradient: Option<Activation<T, D>>,
        of: &Layout,
        source: usize,
    ) -> Result<Activation<T, D>> {
        let gradient =
            gradient.map_or_else(|| self.memory.zeros(of.result_like(of.shape())?), Ok)?;
        let node = self.graph.lock().push(&[Edge::Node(source)], Rule::Missing(Cause::Gradient));
        Ok(Activation { trace: Trace::Node(Arc::clone(&self.graph), node), ..gradient })
    }

    /// Takes `dy` along a course, to the parameters of `module`. Returns the gradients of the wanted nodes.
    pub(super) fn flow_back(
        &mut self,
        Course { root, floor, wanted, needed }: Course,
        dy: Activation<T, D>,
        module: &mut (impl Module<T, D> + ?Sized),
    ) -> Result<HashMap<usize, Activation<T, D>>> {
        let (mut children, mut found) = (users_children(module), HashMap::new());
        let mut sums = Sums { nodes: BTreeMap::from([(root, dy)]), parameters: BTreeMap::new() };

        while let Some((node, dy)) = sums.nodes.pop_last() {
            if wanted.contains(&node) {
                found.insert(node, dy.clone());
            }
            let mut graph = self.graph.lock();
            let edges = Vec::from_iter(
                graph
                    .edges(node)
                    .iter()
                    .map(|&it| if needed.contains(&it) { it } else { Edge::None }),
            );
            if node < floor || edges.iter().all(|&it| it == Edge::None) {
                continue;
            }
            if let Rule::Missing(cause) = graph[node].rule {
                return Err(cause.error());
            }
            let rule = mem::replace(&mut graph[node].rule, Rule::Missing(Cause::Spent));
            drop(graph);
            self.with_own_reads(|cx| {
                let flow = &mut Flow { cx, edges, sums: &mut sums };
                match rule {
                    Rule::Gradient(gradient) => gradient(dy, flow),
                    Rule::Child(key, start) => {
                        flow.through_child(&mut children, key, start..node, &needed, dy)
                    }
                    Rule::Missing(_) => unreachable!("it was refused"),
                }
            })?;
        }
        drop(children);
        for (_, parameter) in module.parameters_mut() {
            sums.parameters
                .remove(&parameter.key.0)
                .map_or(Ok(()), |sum| parameter.accumulate(sum, self))?;
        }
        Ok(found)
    }

    /// Finds the nodes from `floor` on that lead from `root` to the parameters of `module` or to `wanted`.
    pub(super) fn course<'a>(
        &self,
        root: usize,
        floor: usize,
        module: &mut (impl Module<T, D> + ?Sized),
        wanted: &'a [usize],
    ) -> Course<'a> {
        let parameters = module.parameters_mut().into_iter().filter(|it| it.1.is_trainable());
        let mut needed = HashSet::from_iter(parameters.map(|it| Edge::Parameter(it.1.key.0)));
        needed.extend(wanted.iter().map(|&it| Edge::Node(it)));
        let (graph, mut reached, mut frontier) =
            (self.graph.lock(), Vec::new(), BTreeSet::from([root]));
        while let Some(node) = frontier.pop_last().filter(|&node| node >= floor) {
            reached.push(node);
            frontier.extend(graph.edges(node).iter().filter_map(|edge| edge.node()));
        }
        for node in reached.into_iter().rev() {
            if graph.edges(node).iter().any(|edge| needed.contains(edge)) {
                needed.insert(Edge::Node(node));
            }
        }
        Course { root, floor, wanted, needed }
    }
}

/// Where a backward pass goes.
pub(super) struct Course<'a> {
    root: usize,
    floor: usize,
    wanted: &'a [usize],
    needed: HashSet<Edge>,
}

/// Children of containers with their names, by their keys. `None` is one with no `backward` of its own.
type Children<'a, T, D> = HashMap<Stamp, Option<(String, &'a mut Child<T, D>)>>;

/// The outermost children of containers that are not this crate's own layers.
fn users_children<T: Element, D: Backend>(
    module: &mut (impl Module<T, D> + ?Sized),
) -> Children<'_, T, D> {
    let children = PartsMut::children(module, |_, child| child.is_users());
    children.into_iter().map(|(name, child)| (child.key.0, Some((name, child)))).collect()
}

/// The gradients that have arrived so far.
struct Sums<T: Element, D: Backend> {
    nodes: BTreeMap<usize, Activation<T, D>>,
    parameters: BTreeMap<Stamp, Activation<T::Acc, D>>,
}

/// Where one node's gradients go. Inputs have the numbers that its [`Operation`](super::Operation) gave them.
pub(in crate::nn) struct Flow<'a, T: Element, D: Backend> {
    pub cx: &'a mut Context<T, D>,
    edges: Vec<Edge>,
    sums: &'a mut Sums<T, D>,
}

impl<T: Element, D: Backend> Flow<'_, T, D> {
    pub fn wants(&self, index: usize) -> bool {
        self.edges.get(index).is_some_and(|&edge| edge != Edge::None)
    }

    /// Takes `dy` through the child that recorded these `nodes`, by its own `backward` if it has one.
    fn through_child(
        &mut self,
        children: &mut Children<T, D>,
        key: Stamp,
        nodes: Range<usize>,
        needed: &HashSet<Edge>,
        dy: Activation<T, D>,
    ) -> Result<()> {
        let Some(entry) = children.get_mut(&key) else { return self.pass_over(nodes.end, dy) };
        if let Some((name, child)) = entry
            && self.call_backward(child, nodes, needed, &dy).map_err(|error| error.within(name))?
        {
            return Ok(());
        }
        // With no `backward` of its own it is like any other nodes, among which are its children.
        if let Some((_, child)) = entry.take() {
            children.extend(users_children(child.layer_mut()));
        }
        self.give(0, dy)
    }

    /// Adds to an input's gradient, if that is wanted.
    pub fn give(&mut self, index: usize, given: Activation<impl Element, D>) -> Result<()> {
        // The given one goes first, as the sum may be a clone of it that is to be added to in place.
        fn add<U: Element, D: Backend>(
            earlier: Option<Activation<U, D>>,
            given: Activation<impl Element, D>,
            home: &Arc<Buffers<U, D>>,
        ) -> Result<Activation<U, D>> {
            let term = given.convert(home)?;
            drop(given);
            match earlier {
                Some(earlier) => earlier + term,
                None => Ok(term),
            }
        }
        let (Sums { nodes, parameters }, memory) = (&mut *self.sums, &self.cx.memory);
        match self.edges[index] {
            Edge::None => {}
            Edge::Node(node) => {
                let sum = add(nodes.remove(&node), given, &memory.buffers)?;
                nodes.insert(node, sum);
            }
            Edge::Parameter(key) => {
                let sum = add(parameters.remove(&key), given, &memory.wide_buffers)?;
                parameters.insert(key, sum);
            }
        }
        Ok(())
    }

    /// Has `write` compute a gradient with this layout, if it is wanted.
    pub fn write(
        &mut self,
        index: usize,
        layout: Layout,
        write: impl FnOnce(&mut TensorRef<T, D>) -> Result<()>,
    ) -> Result<()> {
        if !self.wants(index) {
            return Ok(());
        }
        let mut gradient = self.cx.memory.blank(layout)?;
        write(gradient.make_mut()?)?;
        self.give(index, gradient)
    }

    /// Adds to the `part` of the only input's gradient. Many small parts cost no more than the whole.
    pub fn give_part(
        &mut self,
        whole: &Layout,
        part: impl FnOnce(ViewMut<T, D>) -> Result<ViewMut<T, D>>,
        given: &TensorRef<T, D>,
    ) -> Result<()> {
        let Edge::Node(node) = self.edges[0] else { return Ok(()) };
        let zeros =
            || self.cx.memory.zeros(Layout::dense_in_order(whole.shape(), whole.memory_order()));
        let mut sum = self.sums.nodes.remove(&node).map_or_else(zeros, Ok)?;
        Add::new().forward_in_place(&mut *part(sum.make_mut()?.view_mut())?, given)?;
        self.sums.nodes.insert(node, sum);
        Ok(())
    }

    /// Has `write` compute the wanted gradients of a weight and a bias, which are inputs 1 and 2.
    pub fn write_parameters<U: Element>(
        &mut self,
        layouts: [Option<Layout>; 2],
        home: &Arc<Buffers<U, D>>,
        write: impl FnOnce(ParamGrads<U, D>, &mut Context<T, D>) -> Result<()>,
    ) -> Result<()> {
        let blank = |i: usize| {
            layouts[i]
                .filter(|_| self.wants(1 + i))
                .map(|it| Activation::blank(home, it))
                .transpose()
        };
        let mut gradients = [blank(0)?, blank(1)?];
        let [weight, bias] =
            gradients.each_mut().map(|it| it.as_mut().map(Activation::make_mut).transpose());
        write(ParamGrads { weight: weight?, bias: bias?, ..ParamGrads::new() }, self.cx)?;
        (1..)
            .zip(gradients)
            .try_for_each(|(index, it)| it.map_or(Ok(()), |it| self.give(index, it)))
    }
}
