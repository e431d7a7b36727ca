//! Keeps a value that is read by hand from cutting the graph in silence.
//!
//! Nothing tells what a program does with the elements that it reads. So each activation that it makes
//! afterwards depends on them, by a node with no gradient. That is an error only if a backward pass needs it.

use std::collections::BTreeMap;
use std::mem;

use super::graph::{Cause, Edge, Nodes, Place, Rule};
use crate::backend::Backend;
use crate::element::Element;
use crate::nn::Context;
use crate::nn::key::Stamp;

/// The [tag](crate::TensorRef::tag) that a constant is lent with. Recorded values have higher ones.
pub(super) const CONSTANT: usize = 1;

#[derive(Default)]
pub(super) struct Reads {
    /// Those that nothing depends on yet, by node. `Context::input` and `concat` can take them back.
    fresh: BTreeMap<usize, Read>,
    settled: Option<Settled>,
    time: usize,
}

struct Read {
    place: Place,
    count: usize,
    time: usize,
}

#[derive(Clone, Copy)]
struct Settled {
    /// A node that depends on every value that has been read.
    all: usize,
    last: usize,
    place: Place,
}

impl<T: Element, D: Backend> Nodes<T, D> {
    /// Notes a read of a node's value, and returns the tag to lend it with.
    pub(super) fn read(&mut self, node: usize, place: Place) -> usize {
        self.reads.time += 1;
        let read = self.reads.fresh.entry(node).or_insert(Read { place, count: 0, time: 0 });
        (read.count, read.time) = (read.count + 1, self.reads.time);
        if self[node].tag == 0 {
            self[node].tag = Stamp::new().number().saturating_add(CONSTANT + 1);
            self.lent.insert(self[node].tag, node);
        }
        self[node].tag
    }

    /// The edge to the activation that was lent with `tag`, if any was. That no longer counts as a read.
    pub(super) fn take_read(&mut self, tag: usize) -> Option<Edge> {
        let Some(&node) = self.lent.get(&tag) else {
            return (tag == CONSTANT).then_some(Edge::None);
        };
        match self.reads.fresh.get_mut(&node) {
            Some(read) if read.count > 1 => read.count -= 1,
            _ => drop(self.reads.fresh.remove(&node)),
        }
        Some(Edge::Node(node))
    }

    pub(super) fn settle_reads(&mut self) {
        let mut fresh = Vec::from_iter(mem::take(&mut self.reads.fresh));
        fresh.sort_by_key(|it| it.1.time);
        for (node, Read { place, .. }) in fresh {
            let earlier = self.reads.settled.map_or(Edge::None, |it| Edge::Node(it.all));
            let all =
                self.push_apart(&[earlier, Edge::Node(node)], Rule::Missing(Cause::Read(place)));
            self.reads.settled = Some(Settled { all, last: node, place });
            self.open(node);
        }
    }

    /// Adds the node of a new activation, or of one that was `changed`. If it `follows` from the last
    /// read, it counts as a part of the same pass.
    pub(super) fn made_by_hand(&mut self, changed: Option<(usize, Place)>, follows: bool) -> usize {
        self.settle_reads();
        let reads = self.reads.settled;
        let edges = [changed.map(|it| it.0), reads.map(|it| it.all)]
            .map(|it| it.map_or(Edge::None, Edge::Node));
        let cause =
            changed.map(|it| Cause::Changed(it.1)).or(reads.map(|it| Cause::Read(it.place)));
        let node = self.push_apart(&edges, Rule::Missing(cause.unwrap_or(Cause::Spent)));
        let relatives = [changed.map(|it| it.0), reads.filter(|_| follows).map(|it| it.last)];
        relatives.into_iter().flatten().for_each(|it| self.connect(node, it));
        node
    }
}

impl<T: Element, D: Backend> Context<T, D> {
    /// Runs a layer's pass or a gradient. What it reads can reach later values only through its result.
    pub(super) fn with_own_reads<R>(&mut self, run: impl FnOnce(&mut Self) -> R) -> R {
        let outer = mem::take(&mut self.graph.lock().reads);
        let outcome = run(self);
        let mut graph = self.graph.lock();
        graph.settle_reads();
        graph.reads = outer;
        outcome
    }
}
