//! Keeps a value that is read by hand from cutting the graph in silence.
//!
//! Nothing tells what a program does with the elements that it reads. So each activation that it makes
//! afterwards depends on them, by a node with no gradient. That is an error only if a backward pass needs it.

use super::graph::{Cause, Edge, Nodes, Place, Rule};
use crate::backend::Backend;
use crate::element::{DType, Element};
use crate::tensor::{Layout, TensorRef};

/// A loop may read a few activations in turn, an element at a time.
const ALTERNATING: usize = 8;

type Elements = (usize, DType, Layout);

#[derive(Default)]
pub(super) struct Reads {
    /// Those since the last node was added. `Context::input` and `concat` can take them back.
    fresh: Vec<Read>,
    pub settled: Option<Settled>,
}

struct Read {
    node: usize,
    /// Unless they have been changed since the node made them.
    elements: Option<Elements>,
    place: Place,
    count: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Settled {
    /// A node that depends on every value that has been read.
    all: usize,
    last: usize,
    place: Place,
}

fn elements<U: Element>(tensor: &TensorRef<U, impl Backend>) -> Elements {
    (tensor.as_ptr().addr(), U::DTYPE, *tensor.layout())
}

impl<T: Element, D: Backend> Nodes<T, D> {
    pub(super) fn read(&mut self, node: usize, unchanged: Option<&TensorRef<T, D>>, place: Place) {
        let (fresh, elements) = (&mut self.reads.fresh, unchanged.map(elements));
        match fresh
            .iter_mut()
            .rev()
            .take(ALTERNATING)
            .find(|it| (it.node, it.elements) == (node, elements))
        {
            Some(read) => read.count += 1,
            None => fresh.push(Read { node, elements, place, count: 1 }),
        }
    }

    /// The node whose value was just lent as `tensor`. That no longer counts as a read.
    pub(super) fn take_read(
        &mut self,
        tensor: &TensorRef<impl Element, impl Backend>,
    ) -> Option<usize> {
        let (fresh, wanted) = (&mut self.reads.fresh, Some(elements(tensor)));
        let index = fresh.iter().rposition(|it| it.elements == wanted)?;
        fresh[index].count -= 1;
        Some(if fresh[index].count == 0 { fresh.remove(index).node } else { fresh[index].node })
    }

    pub(super) fn settle_reads(&mut self) {
        for Read { node, place, .. } in std::mem::take(&mut self.reads.fresh) {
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
