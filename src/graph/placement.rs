//! Chooses each value's layout and buffer, so that as few as possible are copied.
//!
//! Going forwards, each result gets the layout that suits its kernel, and a view stays one if strides
//! can express it. What is left to copy are the parts of concatenations, the outputs, and some
//! reshapes. Going backwards, the source of each copy is then computed in the copy's place, if it can be.

use std::ops::Range;
use std::sync::Arc;

use super::array::Array;
use super::kernel;
use super::op::Kind;
use super::trace::{Node, Traced};
use super::view::View;
use crate::element::DType;
use crate::op::resolve_axis;
use crate::tensor::{Layout, Strided, TensorDesc};

/// The most views through which a copy's source is followed.
const MOST_VIEWS: usize = 16;

#[derive(Clone)]
pub(super) enum Memory {
    /// These bytes of the arena.
    Arena(Range<usize>),
    Input(usize),
    Output(usize),
    Constant(Arc<Array>),
}

/// Where a value lies. The address of its `elements` counts from the start of its memory, or for an
/// input or a constant from the first element.
#[derive(Clone)]
pub(super) struct Place {
    pub memory: Memory,
    pub elements: TensorDesc,
}

/// The same, in a numbered buffer.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub buffer: usize,
    pub elements: TensorDesc,
}

pub(super) enum Buffer {
    /// So many bytes, which the arena has yet to find.
    New(usize),
    At(Memory),
}

/// A node's kernel, or one of its copies.
pub(super) struct Task {
    pub node: usize,
    pub inputs: Vec<Slot>,
    pub spare: Option<Slot>,
    pub output: Slot,
}

pub(super) struct Placement<'a> {
    nodes: &'a [Node],
    /// These three have an entry for each node. Only those that are used have a slot.
    slots: Vec<Option<Slot>>,
    is_view: Vec<bool>,
    views_of: Vec<Vec<usize>>,
    pub buffers: Vec<Buffer>,
}

/// The parts of a concatenation, given their shapes.
pub(super) fn parts<'a, B>(
    whole: Strided<B>,
    axis: isize,
    shapes: impl Iterator<Item = &'a [usize]>,
) -> impl Iterator<Item = Strided<B>> {
    let (axis, mut rest) =
        (resolve_axis(axis, whole.shape()).expect("the trace has checked it"), Some(whole));
    shapes.map_while(move |shape| {
        let (part, after) = rest.take()?.split_at(axis, shape[axis]);
        rest = Some(after);
        Some(part)
    })
}

impl<'a> Placement<'a> {
    pub fn new(nodes: &'a [Node]) -> Self {
        let (slots, is_view, views_of) =
            (vec![None; nodes.len()], vec![false; nodes.len()], vec![Vec::new(); nodes.len()]);
        let mut placement = Self { nodes, slots, is_view, views_of, buffers: Vec::new() };
        let (used, feeds_convolution) =
            (|| (0..nodes.len()).filter(|&id| nodes[id].uses > 0), feeding_convolutions(nodes));
        used().for_each(|id| {
            placement.slots[id] = Some(placement.first_slot(id, feeds_convolution[id]))
        });
        let mut is_settled = vec![false; nodes.len()];
        for id in used().rev() {
            for (source, target) in placement.copies(id) {
                placement.compute_in_place(source, target, &mut is_settled);
            }
        }
        for id in used() {
            if let (true, Kind::View(view)) = (placement.is_view[id], &nodes[id].kind) {
                placement.slots[id] = placement.viewed(view, nodes[id].inputs[0]);
            }
        }
        placement
    }

    pub fn slot(&self, value: Traced) -> Slot {
        self.slots[value.id].expect("it is used, and comes earlier")
    }

    /// The work that is left, in order.
    pub fn tasks(&mut self) -> Vec<Task> {
        let mut tasks = Vec::new();
        for (id, node) in self.nodes.iter().enumerate().filter(|(_, node)| node.uses > 0) {
            match node.kind {
                Kind::Constant(_) | Kind::Stored(_) => {}
                Kind::View(_) | Kind::Concat(_) | Kind::Output(..) => {
                    let copies = self
                        .copies(id)
                        .into_iter()
                        .map(|(source, target)| (self.slot(source), target));
                    let copies = copies.filter(|(source, target)| !source.is(target));
                    tasks.extend(copies.map(|(source, output)| Task {
                        node: id,
                        inputs: vec![source],
                        spare: None,
                        output,
                    }));
                }
                _ => {
                    let spare = kernel::spare(&node.kind, node.value.dtype(), node.value.shape());
                    let spare = spare.map(|(dtype, layout)| self.new_slot(dtype, layout));
                    let inputs = node.inputs.iter().map(|&input| self.slot(input)).collect();
                    tasks.push(Task { node: id, inputs, spare, output: self.slot(node.value) });
                }
            }
        }
        tasks.retain(|task| !task.output.elements.layout().is_empty());
        tasks
    }

    fn first_slot(&mut self, id: usize, feeds_convolution: bool) -> Slot {
        let Node { kind, inputs, value, .. } = &self.nodes[id];
        if let Kind::View(view) = kind
            && let Some(slot) = self.viewed(view, inputs[0])
        {
            self.is_view[id] = true;
            self.views_of[inputs[0].id].push(id);
            return slot;
        }
        let (memory, elements) = match kind {
            Kind::Stored(place) => (place.memory.clone(), place.elements),
            Kind::Constant(array) => (
                Memory::Constant(array.clone()),
                TensorDesc::of(array.dtype(), *array.elements().layout()),
            ),
            Kind::Output(index, layout) => {
                (Memory::Output(*index), TensorDesc::of(value.dtype(), **layout))
            }
            _ => return self.new_slot(value.dtype(), self.layout(id, feeds_convolution)),
        };
        // Values that an earlier stage has kept may be views of one buffer.
        let is_same = |buffer: &Buffer| matches!((buffer, &memory), (Buffer::At(Memory::Arena(a)), Memory::Arena(b)) if a == b);
        let known = matches!(memory, Memory::Arena(_))
            .then(|| self.buffers.iter().position(is_same))
            .flatten();
        Slot { buffer: known.unwrap_or_else(|| self.add_buffer(Buffer::At(memory))), elements }
    }

    fn new_slot(&mut self, dtype: DType, layout: Layout) -> Slot {
        let buffer = self.add_buffer(Buffer::New(layout.len() * dtype.size()));
        Slot { buffer, elements: TensorDesc::of(dtype, layout) }
    }

    fn add_buffer(&mut self, buffer: Buffer) -> usize {
        self.buffers.push(buffer);
        self.buffers.len() - 1
    }

    fn viewed(&self, view: &View, input: Traced) -> Option<Slot> {
        let slot = self.slot(input);
        Some(Slot { elements: view.apply(slot.elements)?, ..slot })
    }

    /// The dense layout in which a node is computed fastest.
    fn layout(&self, id: usize, feeds_convolution: bool) -> Layout {
        let Node { kind, inputs, value, .. } = &self.nodes[id];
        let (shape, row_major) = (value.shape(), Layout::dense(value.shape()));
        let channels_last = Layout::channels_last(shape).expect("the shape is that of a layout");
        match kind {
            _ if kind.is_conv() => channels_last,
            Kind::Int8(int8) if int8.product.is_some() => row_major,
            Kind::View(view @ View::Reshape(_))
                if feeds_convolution
                    && view
                        .undo(TensorDesc::of(value.dtype(), channels_last), inputs[0].shape())
                        .is_some() =>
            {
                channels_last
            }
            Kind::View(_) | Kind::Product(_) | Kind::MatMul | Kind::Attention(..) => row_major,
            _ if kind.runs_on_host() => row_major,
            // The others go through memory in the order of their largest input.
            _ => {
                let layouts = inputs.iter().map(|&input| *self.slot(input).elements.layout());
                let repeats = |it: &Layout| it.axes().any(|(len, stride)| len > 1 && stride == 0);
                let largest = layouts
                    .filter(|it| it.rank() == shape.len() && !repeats(it))
                    .rev()
                    .max_by_key(Layout::len);
                let spans = |it: &Layout| {
                    it.shape().iter().zip(shape).all(|(&own, &len)| own > 1 || len == 1)
                };
                match largest {
                    Some(largest) if spans(&largest) => {
                        Layout::dense_in_order(shape, largest.memory_order())
                    }
                    _ if feeds_convolution => channels_last,
                    _ => row_major,
                }
            }
        }
    }

    /// What a node copies, and where to.
    fn copies(&self, id: usize) -> Vec<(Traced, Slot)> {
        let Node { kind, inputs, value, .. } = &self.nodes[id];
        let Slot { buffer, elements } = self.slot(*value);
        let to = |(&source, elements)| (source, Slot { buffer, elements });
        match kind {
            Kind::Output(..) => vec![to((&inputs[0], elements))],
            Kind::Concat(axis) => inputs
                .iter()
                .zip(parts(elements, *axis, inputs.iter().map(Traced::shape)))
                .map(to)
                .collect(),
            Kind::View(view) if !self.is_view[id] => {
                vec![to((
                    &inputs[0],
                    view.undo(elements, inputs[0].shape()).expect("its layout was chosen so"),
                ))]
            }
            _ => Vec::new(),
        }
    }

    /// Moves the result that `source` is a view of, so that `source` is `target`, if nothing speaks against it.
    fn compute_in_place(
        &mut self,
        mut source: Traced,
        mut target: Slot,
        is_settled: &mut [bool],
    ) -> Option<()> {
        let mut is_shared = false;
        for _ in 0..MOST_VIEWS {
            let node = &self.nodes[source.id];
            is_shared |= node.uses > 1;
            let (true, Kind::View(view)) = (self.is_view[source.id], &node.kind) else { break };
            source = node.inputs[0];
            target.elements = view.undo(target.elements, source.shape())?;
        }
        let (node, layout) = (&self.nodes[source.id], target.elements.layout());
        let can_write = match &node.kind {
            Kind::Constant(_) | Kind::Stored(_) => false,
            Kind::View(View::Dense) => !self.is_view[source.id] && layout.is_row_major(),
            Kind::View(view) => {
                !self.is_view[source.id]
                    && view.undo(target.elements, node.inputs[0].shape()).is_some()
            }
            kind => !kind.runs_on_host() || layout.is_row_major(),
        };
        // Its other readers have chosen their own layouts by the order that it has.
        let suits = !is_shared
            || layout.memory_order().eq(self.slot(source).elements.layout().memory_order());
        if !can_write
            || !suits
            || source.is_empty()
            || std::mem::replace(&mut is_settled[source.id], true)
        {
            return None;
        }
        let mut pending = vec![(source.id, target.elements)];
        while let Some((id, elements)) = pending.pop() {
            for &other in &self.views_of[id] {
                let Kind::View(view) = &self.nodes[other].kind else {
                    unreachable!("it is a view")
                };
                pending.push((other, view.apply(elements)?));
            }
        }
        self.slots[source.id] = Some(target);
        Some(())
    }
}

impl Slot {
    /// Whether the two have the same elements at the same indices.
    pub fn is(&self, other: &Self) -> bool {
        let [own, others] =
            [self, other].map(|it| (it.buffer, it.elements.address(), it.elements.dtype()));
        own == others && self.elements.layout().same_addresses(other.elements.layout())
    }
}

/// For each node, whether a convolution reads it, or reads what elementwise operators make of it.
fn feeding_convolutions(nodes: &[Node]) -> Vec<bool> {
    let mut feeds = vec![false; nodes.len()];
    for (id, node) in nodes.iter().enumerate().rev().filter(|(_, node)| node.uses > 0) {
        match &node.kind {
            kind if kind.is_conv() => feeds[node.inputs[0].id] = true,
            Kind::Map(_)
            | Kind::Chain(_)
            | Kind::Quantize
            | Kind::Concat(_)
            | Kind::View(View::Slice { .. })
                if feeds[id] =>
            {
                node.inputs
                    .iter()
                    .filter(|it| it.rank() == node.value.rank())
                    .for_each(|it| feeds[it.id] = true);
            }
            _ => {}
        }
    }
    feeds
}
