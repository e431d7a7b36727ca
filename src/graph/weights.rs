//! Layers whose weights are constants. They are found once, whatever the shapes, so that a weight
//! can be freed when it has been packed.

use std::collections::HashMap;
use std::iter::zip;
use std::sync::{Arc, Mutex};

use super::array::Array;
use super::builder::{Action, Graph, Node, Source, Value};
use super::function::Function;
use super::op::{Kind, Op};
use super::trace::{Trace, Traced};
use super::view::View;
use crate::backend::Backend;
use crate::element::{DType, Element, with_element};
use crate::error::Result;
use crate::f16;
use crate::op::{Binary, ConvOrLinear, Linear, Reduce};
use crate::plan::PackedLayer;
use crate::sync::lock;
use crate::tensor::Layout;

/// Attention has this many projections of one input.
const PROJECTIONS: usize = 3;
/// A linear layer is packed for at least so many rows, since the next input may be longer than the first.
const TYPICAL_ROWS: usize = 64;

/// A layer that has taken on the constants after it: `y = scale × layer(x) + shift`, for each channel.
#[derive(Clone)]
struct Affine {
    layer: ConvOrLinear,
    weight: Array,
    /// The type to round it to.
    dtype: DType,
    /// The input to pack it for, in place of the first that it meets.
    example: Option<Layout>,
    scale: Vec<f64>,
    shift: Vec<f64>,
}

/// The weights of one product: of a layer, or of several whose outputs lie side by side.
pub(super) struct Weights<D: Backend>(Mutex<State<D>>);

enum State<D: Backend> {
    Loose(Vec<Affine>),
    Packed(Arc<D::Packed>),
}

/// Replaces the layers of a pruned graph that have constant weights with products that name them by number.
pub(super) fn extract<D: Backend>(graph: &mut Graph, uses: &[usize]) -> Vec<Weights<D>> {
    let mut nodes = Vec::from_iter(graph.nodes.drain(..).map(Some));
    let (mut users, mut ranks) = (vec![None; uses.len()], HashMap::new());
    for (index, node) in nodes.iter().flatten().enumerate() {
        node.inputs.iter().for_each(|input| users[input.0] = Some(index));
        if let (Some(&Kind::Rank(rank)), &[x]) = (kind_of(node), &node.inputs[..]) {
            ranks.insert(Value(node.outputs.start), (rank, x));
        }
    }

    // Each group is one product, which runs at the place of its first member.
    let (mut groups, mut open) = (Vec::<Vec<(usize, Affine)>>::new(), HashMap::new());
    for index in 0..nodes.len() {
        let Some(mut affine) = nodes[index].as_ref().and_then(|node| Affine::of(graph, node))
        else {
            continue;
        };
        let mut node = nodes[index].take().expect("it is a layer");
        let (rank, x) =
            ranks.get(&node.inputs[0]).map_or((None, node.inputs[0]), |&(rank, x)| (Some(rank), x));
        while let Some(next) =
            users[node.outputs.start].filter(|_| graph.fuses && uses[node.outputs.start] == 1)
            && let Some(next) = nodes[next].take_if(|next| {
                next.scope == node.scope && affine.absorb(graph, rank, next).is_some()
            })
        {
            node.outputs = next.outputs;
        }
        // One that could take on a residual or an activation gains more from that.
        let next =
            users[node.outputs.start].and_then(|next| nodes[next].as_ref()).and_then(kind_of);
        let joins = graph.fuses
            && matches!(affine.layer, ConvOrLinear::Linear(_))
            && !matches!(next, Some(Kind::Map(_)));
        let key = (x, rank, node.scope, affine.layer, affine.dtype, affine.weight.shape()[1]);
        let group = match open.get(&key) {
            Some(&group) if joins && Vec::len(&groups[group]) < PROJECTIONS => group,
            _ => {
                groups.push(Vec::new());
                groups.len() - 1
            }
        };
        if joins {
            open.insert(key, group);
        }
        groups[group].push((index, affine));
        nodes[index] = Some(node);
    }

    let (mut products, mut lists, mut known) =
        (HashMap::new(), Vec::<Vec<Affine>>::new(), HashMap::new());
    for group in groups {
        let (members, parts): (Vec<usize>, Vec<Affine>) = group.into_iter().unzip();
        // The two sides of a branch often share their weights.
        let number =
            *known.entry(Vec::from_iter(parts.iter().map(Affine::identity))).or_insert(lists.len());
        let mut shape = parts[0].weight.shape().to_vec();
        shape[0] = parts.iter().map(|part| part.weight.shape()[0]).sum();
        let packed = (number, parts[0].dtype, Layout::dense(&shape));
        let action = Action::Apply(Op(Kind::product(parts[0].layer, Some(packed))));
        let (whole, mut start) = (graph.add_value(Source::Computed), 0);
        let first = nodes[members[0]].as_ref().expect("it was put back");
        let (inputs, label) = (vec![first.inputs[0]], Arc::clone(&first.label));
        products.insert(
            members[0],
            Node { action, inputs, outputs: whole.0..whole.0 + 1, scope: first.scope, label },
        );
        for (&member, part) in members.iter().zip(&parts) {
            let (node, len) = (nodes[member].as_mut().expect("it was put back"), part.scale.len());
            let axis = if let ConvOrLinear::Conv(_) = part.layer { 1 } else { -1 };
            (node.action, node.inputs) =
                (Action::Apply(Op::slice(axis, start, 1, len)), vec![whole]);
            start += len;
        }
        if number == lists.len() {
            lists.push(parts);
        }
    }
    let nodes =
        nodes.into_iter().enumerate().flat_map(|(index, node)| [products.remove(&index), node]);
    graph.nodes = nodes.flatten().collect();
    lists.into_iter().map(|parts| Weights(Mutex::new(State::Loose(parts)))).collect()
}

/// Gives the integer products of a pruned graph their constant weights, which stop being inputs.
pub(super) fn extract_integers(graph: &mut Graph) {
    let (mut nodes, mut known) = (std::mem::take(&mut graph.nodes), HashMap::new());
    for Node { action, inputs, .. } in &mut nodes {
        if let (Action::Apply(Op(Kind::Int8(int8))), &[_, _, weight, zeros]) = (action, &inputs[..])
            && let Some(product) = &mut int8.product
            && let (Some(weight), Some(zeros)) = (graph.known(weight), graph.known(zeros))
            && let Some(weights) = product.constant(weight, zeros)
        {
            // The two sides of a branch often share their weights.
            let identity =
                [weight, zeros].map(|it| (it.elements().address().addr(), *it.elements().layout()));
            product.weights = Some(Arc::clone(
                known.entry((product.conv, identity)).or_insert(Arc::new(weights)),
            ));
            inputs.truncate(2);
        }
    }
    graph.nodes = nodes;
}

fn kind_of(node: &Node) -> Option<&Kind> {
    if let Action::Apply(Op(kind)) = &node.action { Some(kind) } else { None }
}

impl Affine {
    /// The layer that a node is, if its weight and any bias are constants that fit it.
    fn of(graph: &Graph, node: &Node) -> Option<Self> {
        let weight = graph.known(*node.inputs.get(1)?).filter(|it| it.dtype().is_float())?;
        let (layer, weight) = match (kind_of(node)?, weight.shape().len(), node.inputs.len()) {
            (Kind::MatMul, 2, 2) => {
                (ConvOrLinear::Linear(Linear::new()), weight.viewed(&View::Permute(vec![1, 0]))?)
            }
            (Kind::Product(product), 2.., ..=3) => (product.layer, weight.clone()),
            _ => return None,
        };
        let channels = match layer {
            ConvOrLinear::Conv(conv) if conv.transposed => {
                weight.shape()[1].checked_mul(conv.groups)?
            }
            _ => weight.shape()[0],
        };
        // A weight that repeats its elements could be of any size.
        let layout = weight.elements().layout();
        if layout.is_empty() || layout.len().max(channels) > layout.span().1 {
            return None;
        }
        let shift = match node.inputs.get(2) {
            Some(&bias) => graph
                .known(bias)
                .filter(|it| it.shape() == [channels] && it.dtype() == weight.dtype())?
                .to_vec()
                .ok()?,
            None => vec![0.0; channels],
        };
        let module =
            if let Kind::Product(product) = kind_of(node)? { product.module } else { None };
        let (dtype, example) = (module.map_or(weight.dtype(), |it| it.0), module.map(|it| it.1));
        Some(Self { layer, weight, dtype, example, scale: vec![1.0; channels], shift })
    }

    /// Takes on the node that alone uses its output, if that scales and shifts each channel by finite
    /// numbers. A linear layer's input has this `rank`, if that is known.
    fn absorb(&mut self, graph: &Graph, rank: Option<usize>, next: &Node) -> Option<()> {
        let channels = self.scale.len();
        let (rank, axis) = match self.layer {
            ConvOrLinear::Conv(_) => (self.weight.shape().len(), 1),
            ConvOrLinear::Linear(_) => (rank.unwrap_or(1), rank.unwrap_or(1).checked_sub(1)?),
        };
        let (scale, shift): (Vec<f64>, Vec<f64>) = match (kind_of(next)?, &next.inputs[..]) {
            (&Kind::Map(Function::Binary(binary)), &[a, b]) => {
                let constant = graph
                    .known(b)
                    .or(graph.known(a).filter(|_| matches!(binary, Binary::Add | Binary::Mul)))?;
                let shape =
                    Vec::from_iter((0..rank).map(|it| if it == axis { channels } else { 1 }));
                let values = constant
                    .viewed(&View::Expand(shape))
                    .filter(|it| it.dtype() == self.weight.dtype())?;
                let pair = |value: f64| match binary {
                    Binary::Add => Some((1.0, value)),
                    Binary::Sub => Some((1.0, -value)),
                    Binary::Mul => Some((value, 0.0)),
                    Binary::Div => Some((value.recip(), 0.0)),
                    _ => None,
                };
                values.to_vec().ok()?.into_iter().map(pair).collect::<Option<_>>()?
            }
            (Kind::BatchNorm(norm), &[_, weight, bias, mean, var])
                if axis == 1 && norm.check(&[1, channels]).is_ok() =>
            {
                let values = |it| {
                    graph.known(it).filter(|it| it.shape() == [channels])?.to_vec::<f64>().ok()
                };
                let [weight, bias, mean, var] =
                    [values(weight)?, values(bias)?, values(mean)?, values(var)?];
                let scale = |i: usize| weight[i] / (var[i] + norm.eps).sqrt();
                (0..channels).map(|i| (scale(i), bias[i] - mean[i] * scale(i))).unzip()
            }
            _ => return None,
        };
        let (scale, shift): (Vec<f64>, Vec<f64>) = (0..channels)
            .map(|i| (self.scale[i] * scale[i], self.shift[i] * scale[i] + shift[i]))
            .unzip();
        let largest = with_element!(self.dtype, |T| T::MAX.widen());
        let in_range = scale.iter().chain(&shift).all(|it| it.abs() <= largest)
            && (scale == self.scale || self.bears(&scale, largest).is_ok_and(|it| it));
        in_range.then(|| (self.scale, self.shift) = (scale, shift))
    }

    /// Whether the weight of each channel stays within its type's range at this scale.
    fn bears(&self, scale: &[f64], largest: f64) -> Result<bool> {
        // The other types underflow only far below any number that a network computes with.
        let least = if self.dtype == DType::F16 { f64::from(f16::MIN_POSITIVE) } else { 0.0 };
        let mut trace = Trace::new(usize::MAX, None);
        let grouped = self.grouped(&mut trace)?;
        let [low, high] = [Reduce::min(), Reduce::max()].map(|reduce| {
            let extremes = trace.apply(reduce.axes(&[1, 3]), &[grouped])?;
            trace.read(extremes)?.to_vec::<f64>()
        });
        Ok(zip(low?, high?).zip(scale).all(|((low, high), scale)| {
            let (peak, scale) = (high.max(-low), scale.abs());
            peak * scale <= largest && (scale == 0.0 || peak * scale >= least.min(peak))
        }))
    }

    /// It is the same for two that would pack the same.
    fn identity(&self) -> impl Eq + std::hash::Hash + use<> {
        let (weight, numbers) = (self.weight.elements(), self.scale.iter().chain(&self.shift));
        (
            self.layer,
            weight.address().addr(),
            *weight.layout(),
            Vec::from_iter(numbers.map(|it| it.to_bits())),
        )
    }

    /// The weight with four axes, of which the first and the third give the output channel.
    fn grouped(&self, trace: &mut Trace) -> Result<Traced> {
        let (weight, shape) = (trace.constant(self.weight.clone())?, self.weight.shape());
        // A transposed convolution has its output channels on axis 1, one group after another along axis 0.
        let [groups, inputs, outputs] = match self.layer {
            ConvOrLinear::Conv(conv) if conv.transposed => {
                [conv.groups, shape[0] / conv.groups, shape[1]]
            }
            _ => [1, 1, shape[0]],
        };
        let rest = weight.len() / (groups * inputs * outputs).max(1);
        trace.reshape(weight, &[groups, inputs, outputs, rest])
    }

    /// The weight with its scale, which is applied in the type of sums and rounded once.
    fn scaled(&self, trace: &mut Trace) -> Result<Traced> {
        if self.scale.iter().all(|&it| it == 1.0) {
            return trace.constant(self.weight.clone()).and_then(|it| trace.cast(it, self.dtype));
        }
        let (grouped, wide) = (self.grouped(trace)?, self.weight.dtype().accumulator());
        let shape = [grouped.shape()[0], 1, grouped.shape()[2], 1];
        let scale = trace.constant(Array::from_slice(&self.scale, &shape)?)?;
        let (grouped, scale) = (trace.cast(grouped, wide)?, trace.cast(scale, wide)?);
        let scaled = trace.mul(grouped, scale).and_then(|it| trace.cast(it, self.dtype))?;
        trace.reshape(scaled, self.weight.shape())
    }
}

impl<D: Backend> Weights<D> {
    /// The packed weights. The first call packs them for inputs like `x`, and frees the loose ones.
    pub fn packed(&self, device: &D, layer: ConvOrLinear, x: &Layout) -> Result<Arc<D::Packed>> {
        let mut state = lock(&self.0);
        let packed = match &*state {
            State::Packed(packed) => return Ok(Arc::clone(packed)),
            State::Loose(parts) => {
                let ready = Ready::new(device, parts, x)?;
                with_element!(ready.weight.dtype(), |T| ready.pack::<T>(layer))?
            }
        };
        *state = State::Packed(Arc::clone(&packed));
        Ok(packed)
    }
}

/// What a product is packed from.
struct Ready<D: Backend> {
    weight: Array<D>,
    /// There is none if it is all zeros.
    bias: Option<Array<D>>,
    example: Layout,
}

impl<D: Backend> Ready<D> {
    // Out of line and boxed, it takes no stack from packing.
    #[inline(never)]
    fn new(device: &D, parts: &[Affine], x: &Layout) -> Result<Box<Self>> {
        let mut trace = Trace::new(usize::MAX, None);
        let weights =
            parts.iter().map(|part| part.scaled(&mut trace)).collect::<Result<Vec<_>>>()?;
        let (weight, shift) = (
            trace.concat(&weights, 0)?,
            Vec::from_iter(parts.iter().flat_map(|it| &it.shift).copied()),
        );
        let bias = shift
            .iter()
            .any(|&it| it != 0.0)
            .then(|| Array::from_slice(&shift, &[shift.len()])?.cast(weight.dtype())?.on(device));
        let example = match (parts[0].example, parts[0].layer, weight.shape()[1]) {
            (Some(example), ..) => example,
            (_, ConvOrLinear::Linear(_), inputs) => {
                Layout::row_major(&[(x.len() / inputs).max(TYPICAL_ROWS), inputs])?
            }
            (_, ConvOrLinear::Conv(_), _) => Layout::channels_last(x.shape())?,
        };
        Ok(Box::new(Self {
            weight: trace.read(weight)?.on(device)?,
            bias: bias.transpose()?,
            example,
        }))
    }

    #[inline(never)]
    fn pack<T: Element>(&self, layer: ConvOrLinear) -> Result<Arc<D::Packed>> {
        let (weight, bias) =
            (self.weight.view::<T>()?, self.bias.as_ref().map(Array::view::<T>).transpose()?);
        PackedLayer::new(layer, &self.example, &weight, bias.as_deref())
            .map(PackedLayer::into_weights)
    }
}
